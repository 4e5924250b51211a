"""All the bound levels of a diatomic molecule below some energy, for every rotation at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np

from nican_tdwp.coordinates.dvr import SineGrid, with_fixed_signs
from nican_tdwp.model.constants import EV, Array

_SHORTEST_BOHR = 0.2
_MARGIN_BOHR = 1.5
"""The grid goes this far past the longest bond."""
_MOST_BEYOND = 0.02
"""A state with more than this share in the margin is not bound."""
_HEADROOM = 8 * EV


@dataclass(frozen=True, eq=False)
class DiatomLevels:
    """In the order of j, and then of v."""

    quanta: Array
    """[level, (v, j)]"""
    energies: Array
    grid: SineGrid
    coefficients: Array
    """[level, sine of the grid]"""

    def vibrations(self, j: int, bonds: Array) -> Array:
        """[bond, v]: the vibrational functions with this j."""
        sines = self.grid.sines(np.maximum(bonds, self.grid.start))
        return sines @ self.coefficients[self.quanta[:, 1] == j].T


def diatom_levels(
    potential: Callable[[Array], Array], mass: float, longest_bond: float, energy: float
) -> DiatomLevels:
    """The eigenstates of H = -1/(2m) d²/dr² + j(j + 1) / (2m r²) + V(r) below this energy."""
    end = longest_bond + _MARGIN_BOHR
    depth = energy - potential(np.linspace(_SHORTEST_BOHR, end, 100)).min()
    wavenumber = math.sqrt(2 * mass * (max(depth, 0) + _HEADROOM))
    grid = SineGrid(_SHORTEST_BOHR, end, max(60, math.ceil(end * wavenumber / math.pi)))
    bonds = grid.points
    vibration = grid.kinetic(mass) + np.diag(potential(bonds))
    quanta: list[tuple[int, int]] = []
    energies: list[float] = []
    functions: list[Array] = []
    for j in count():
        values, states = np.linalg.eigh(vibration + np.diag(j * (j + 1) / (2 * mass * bonds**2)))
        is_bound = (states[bonds > longest_bond] ** 2).sum(axis=0) < _MOST_BEYOND
        kept = np.flatnonzero(is_bound & (values < energy))
        if not len(kept):
            break
        quanta += [(v, j) for v in range(len(kept))]
        energies += list(values[kept])
        functions += list(with_fixed_signs(states[:, kept].T))
    coefficients = np.reshape(functions, (-1, grid.size)) @ grid.transform
    return DiatomLevels(
        np.array(quanta, int).reshape(-1, 2), np.array(energies), grid, coefficients
    )
