"""How much of an n-mer survives screening, foreseen from distances alone and without the kernels.

It is tabulated once for each two elements, against their distance.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from nican_fmo.basis import DEGREE, Basis
from nican_fmo.hermite import (
    LANES,
    NEGLIGIBLE_CLOUD,
    NEGLIGIBLE_INTEGRAL,
    Floats,
)
from nican_fmo.nmers import Members, Structure

_STEP_BOHR, _STEPS = 0.25, 240
_BINS = 27
"""Half decades of the Schwarz bound, downwards from 10."""
_CLOUDS, _HELD, _UNSCREENED, _DERIVATIVES = range(_BINS, _BINS + 4)
_MEETS = np.clip(
    2 * (2 - math.log10(NEGLIGIBLE_INTEGRAL)) + 0.5 - np.add.outer(*[np.arange(_BINS)] * 2), 0, 1
)


@dataclass(frozen=True)
class Sketch:
    """An n-mer's sizes after screening."""

    size: int
    products: float
    widest: int
    integrals: float
    clouds: float
    held: float
    """The doubles in its `Products`."""
    unscreened: float
    """The same while they are being built."""
    derivatives: float
    scratch: int


class Sketcher:
    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        numbers, self._elements = np.unique(structure.system.numbers, return_inverse=True)
        basis, keys = structure.basis, numbers.tolist()
        self._table = np.array([[_tabulate(basis, a, b) for b in keys] for a in keys])
        self._shape = cache(lambda present: _shape(basis, [keys[k] for k in present]))

    def __call__(self, members: Members) -> Sketch:
        atoms = self.structure.atoms_of(members)
        positions, elements = self.structure.positions[atoms], self._elements[atoms]
        distances = np.linalg.norm(positions[:, None] - positions, axis=2)
        steps = np.minimum(np.rint(distances / _STEP_BOHR), _STEPS - 1).astype(int)
        sums = self._table[elements[:, None], elements, steps].sum(axis=(0, 1))
        widest, padding, scratch = self._shape(frozenset(elements.tolist()))
        size, bins = int(self.structure.atom_sizes[atoms].sum()), sums[:_BINS]
        products = float(bins.sum())
        return Sketch(
            size=size,
            products=products,
            widest=widest,
            integrals=float(bins @ _MEETS @ bins) / 2 * (1 + padding / products) + padding**2 / 20,
            clouds=sums[_CLOUDS],
            held=sums[_HELD] + 2 * size**2,
            unscreened=sums[_UNSCREENED] + 6 * size**2,
            derivatives=sums[_DERIVATIVES],
            scratch=LANES * max(scratch, 2 * widest + 4 * size * math.isqrt(widest)),
        )


def _shape(basis: Basis, keys: list[int]) -> tuple[int, float, int]:
    """The widest class, the products that idle lanes add, and the rows of the kernel's scratch."""
    types = np.concatenate([basis.types_of[key] for key in keys])
    classes = basis.class_of[np.ix_(basis.kinds[types], basis.kinds[types])]
    widest, degree = basis.products[classes].max(), basis.classes.shapes[classes, DEGREE].max()
    packed = (np.outer(*[basis.rows[types, 1]] * 2) * (5 + basis.terms[classes])).max()
    counts = basis.hermite.counts
    scratch = packed + widest * counts[degree] + counts[2 * degree] + 2 * degree + 4
    return int(widest), float(LANES * basis.products[np.unique(classes)].sum()), int(scratch)


def _tabulate(basis: Basis, one: int, other: int) -> Floats:
    """Half of what two atoms add to an n-mer's sizes, or at distance zero what one atom does."""
    table = np.zeros((_STEPS, _DERIVATIVES + 1))
    for a, b in itertools.product(basis.types_of[one].tolist(), basis.types_of[other].tolist()):
        kind = basis.class_of[basis.kinds[a], basis.kinds[b]]
        bounds = _bounds(basis, a, b)
        clouds = (bounds > NEGLIGIBLE_CLOUD).sum(axis=0)
        bins = np.clip(2 * (1 - np.log10(bounds.sum(axis=0) + 1e-99)), 0, _BINS - 1).astype(int)
        products = basis.products[kind] * (clouds > 0) / 2
        products[0] *= 1 + (a == b)
        table[np.arange(_STEPS), bins] += products
        table[:, _CLOUDS] += clouds / 2
        table[:, _HELD] += (clouds * (11 + basis.terms[kind]) + 6) / 2
        table[:, _UNSCREENED] += (len(bounds) * (6 + basis.terms[kind]) + 20) / 2
        table[:, _DERIVATIVES] += (
            clouds * basis.hermite.counts[basis.classes.shapes[kind, DEGREE]] / 2
        )
    return table


def _bounds(basis: Basis, a: int, b: int) -> Floats:
    """Roughly the Schwarz bounds of two shells' clouds, by cloud and distance."""
    distance = np.arange(_STEPS) * _STEP_BOHR
    (first, count, la), (second, others, lb) = basis.rows[[a, b]]
    i, j = np.mgrid[first : first + count, second : second + others].reshape(2, -1)
    exponents, weights = basis.primitives.exponents[:, None], abs(basis.primitives.weights)
    p = exponents[i] + exponents[j]
    bound = np.exp(-np.minimum(exponents[i] * exponents[j] / p * distance**2, 200))
    bound *= (np.pi / p) ** 1.5 * p**0.25 / (4 * np.pi)
    for own, far, l in ((i, j, la), (j, i, lb)):
        reach = 0.8 * exponents[far] / p * distance + 0.7 / np.sqrt(p)
        bound *= weights[own].max(axis=1)[:, None] * reach**l * (2 * l + 1) ** 0.5
    return bound
