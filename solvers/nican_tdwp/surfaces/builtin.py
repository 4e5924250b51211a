"""Model surfaces in the London-Eyring-Polanyi-Sato form, in hartree and bohr."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from nican.base.config import suggest
from nican.errors import InputError
from nican_tdwp.coordinates.system import ReactionSystem
from nican_tdwp.coordinates.vectors import Vector, distance
from nican_tdwp.model.constants import EV
from nican_tdwp.surfaces.surface import Surface


class Bond(NamedTuple):
    depth: float
    steepness: float
    length: float
    sato: float

    def decay(self, r: Any) -> Any:
        return np.exp(self.steepness * (self.length - r))

    def integrals(self, r: Any) -> tuple[Any, Any]:
        """The Coulomb and the exchange integral, with x = exp(-steepness (r - length)):

        Q = D ((3 + S) x² - (2 + 6S) x) / (4 (1 + S))
        J = D ((1 + 3S) x² - (6 + 2S) x) / (4 (1 + S))
        """
        x = self.decay(r)
        scale = self.depth / (4 * (1 + self.sato))
        s = self.sato
        coulomb = x * (scale * (3 + s) * x - scale * (2 + 6 * s))
        return coulomb, x * (scale * (1 + 3 * s) * x - scale * (6 + 2 * s))


def leps(bonds: Sequence[Bond], atoms: Sequence[Vector]) -> Any:
    """V = Q1 + Q2 + Q3 - sqrt(((J1 - J2)² + (J2 - J3)² + (J3 - J1)²) / 2), zero for free atoms.

    `bonds` are those of the pairs (0, 1), (0, 2) and (1, 2).
    """
    (q1, j1), (q2, j2), (q3, j3) = (
        bond.integrals(distance(*pair))
        for bond, pair in zip(bonds, combinations(atoms, 2), strict=True)
    )
    return q1 + q2 + q3 - np.sqrt(0.5 * ((j1 - j2) ** 2 + (j2 - j3) ** 2 + (j3 - j1) ** 2))


_NH = Bond(0.18, 1.10, 1.913, 0.15)
_HH = Bond(0.1745, 1.028, 1.401, 0.15)


def model_nh4(atoms: Sequence[Vector]) -> Any:
    """LEPS in X, Y and N; Morse bonds to the spectators; bends, which fade as Y leaves."""
    x, y, n, z1, z2 = atoms

    def bend(a: Vector, b: Vector) -> Any:
        dot = sum((a[i] - n[i]) * (b[i] - n[i]) for i in range(3))
        return 0.08 * (dot / (distance(a, n) * distance(b, n)) + 0.29) ** 2

    attached = 0.5 * (1 - np.tanh(1.5 * (distance(n, y) - 3)))
    reactant = _NH.depth + bend(z1, z2) + attached * (bend(y, z1) + bend(y, z2))
    for z in (z1, z2):
        reactant = reactant + _NH.depth * (1 - _NH.decay(distance(n, z))) ** 2
    repulsion = 1.5 * (np.exp(-1.8 * distance(x, z1)) + np.exp(-1.8 * distance(x, z2)))
    return leps((_HH, _NH, _NH), (x, y, n)) + repulsion + reactant


_LEPS_BONDS = {
    "leps-h3": {"HH": Bond(4.7462 * EV, 1.02766, 1.40199, 0.15)},
    "leps-fh2": {
        "HH": Bond(4.7462 * EV, 1.02766, 1.40199, 0.106),
        "FH": Bond(6.1229 * EV, 1.17409, 1.73288, 0.167),
    },
}
_ELEMENTS = {"leps-h3": "HHH", "leps-fh2": "FHH", "model-nh4": "HHNHH"}


def builtin_surface(name: str, system: ReactionSystem) -> Surface:
    known = name.strip().lower()
    if known not in _ELEMENTS:
        raise InputError(
            f"There is no surface '{name}'. {suggest(name, list(_ELEMENTS))} A published one is "
            'named as in "chempotpy:NH4_VBMM_2010".'
        )
    is_leps = known in _LEPS_BONDS
    if "".join(sorted(system.elements) if is_leps else system.elements) != _ELEMENTS[known]:
        raise InputError(
            f"The surface {known} is for the atoms {' '.join(_ELEMENTS[known])}"
            f"{'' if is_leps else ' as X, Y, N, Z1 and Z2'}, but [tdwp.atoms] has "
            f"{' '.join(system.elements)}. Change one or the other; an isotope is a mass_u."
        )
    if not is_leps:
        return Surface(known, model_nh4, known, on_device=True)
    pairs = combinations(system.elements, 2)
    bonds = [_LEPS_BONDS[known]["".join(sorted(pair))] for pair in pairs]
    return Surface(known, partial(leps, bonds), known, on_device=True)
