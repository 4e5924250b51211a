"""How much of an n-mer survives screening, foreseen from distances alone and without the kernels.

It is tabulated once for each two elements, against their distance.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from nican_fmo.expansion.neighbours import Members
from nican_fmo.expansion.nmers import Structure
from nican_fmo.integrals.kernels.tables import (
    COUNT,
    DEGREE,
    GAUSSIAN,
    LANES,
    NEGLIGIBLE_GAUSSIAN,
    NEGLIGIBLE_INTEGRAL,
    PAIR,
)
from nican_fmo.integrals.shells import Basis
from nican_fmo.model.arrays import Floats, Integers

_STEP_BOHR = 0.25
_STEPS = 240
_ATOMS_AT_ONCE = 64
_BINS = 27
"""A table's first columns count products by Schwarz bound, in half decades downwards from 10."""
_GAUSSIANS, _HELD, _UNSCREENED, _DERIVATIVES = range(_BINS, _BINS + 4)
_LAST_SUM = 2 * (2 - math.log10(NEGLIGIBLE_INTEGRAL))
_MEETS = np.clip(_LAST_SUM + 0.5 - np.add.outer(np.arange(_BINS), np.arange(_BINS)), 0, 1)
"""The part of the integrals between two bins that survives."""

# The numbers that `Products` holds for each Gaussian and each pair, besides the coefficients.
_PER_GAUSSIAN = GAUSSIAN + 6
_PER_PAIR = PAIR + 1
_PER_GAUSSIAN_UNSCREENED = GAUSSIAN + 1
_PER_PAIR_UNSCREENED = 20


@dataclass(frozen=True)
class ScreenedSizes:
    """An n-mer's sizes after screening."""

    size: int
    """Its functions."""
    products: float
    """Of two functions."""
    widest: int
    """The most products in one pair of shells."""
    integrals: float
    gaussians: float
    held: float
    """The doubles in its `Products`."""
    unscreened: float
    """The same while they are being built."""
    derivatives: float
    """Of all its Gaussians."""
    scratch: int
    """The doubles that the kernels work in."""


class SizeEstimator:
    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        numbers, self._elements = np.unique(structure.system.numbers, return_inverse=True)
        basis = structure.basis
        keys = numbers.tolist()
        self._table = np.array([[_tabulate(basis, a, b) for b in keys] for a in keys])
        self._classes = cache(lambda present: _classes(basis, [keys[k] for k in present]))

    def __call__(self, members: Members) -> ScreenedSizes:
        atoms = self.structure.atoms_of(members)
        positions = self.structure.positions[atoms]
        elements = self._elements[atoms]
        sums = np.zeros(self._table.shape[-1])
        for first in range(0, len(atoms), _ATOMS_AT_ONCE):
            some = slice(first, first + _ATOMS_AT_ONCE)
            distances = np.linalg.norm(positions[some, None] - positions, axis=2)
            steps = np.minimum(np.rint(distances / _STEP_BOHR), _STEPS - 1).astype(int)
            sums += self._table[elements[some, None], elements, steps].sum(axis=(0, 1))
        basis = self.structure.basis
        classes, depths = self._classes(frozenset(elements.tolist()))
        size = int(self.structure.atom_sizes[atoms].sum())
        bins = sums[:_BINS]
        products = float(bins.sum())
        # Each class ends in a tile with idle lanes, whose integrals are held too.
        idle = float(LANES * basis.products[classes].sum())
        return ScreenedSizes(
            size=size,
            products=products,
            widest=int(basis.products[classes].max()),
            integrals=float(bins @ _MEETS @ bins) / 2 * (1 + idle / products) + idle**2 / 20,
            gaussians=sums[_GAUSSIANS],
            held=sums[_HELD] + 2 * size**2,
            unscreened=sums[_UNSCREENED] + 6 * size**2,
            derivatives=sums[_DERIVATIVES],
            scratch=basis.scratch_size(classes, depths, size),
        )


def _classes(basis: Basis, keys: list[int]) -> tuple[Integers, Integers]:
    """The classes that these elements make, and the most Gaussians that a pair of each can have."""
    types = np.concatenate([basis.types_of[key] for key in keys])
    kinds = basis.kinds[types]
    primitives = basis.rows[types, COUNT]
    depths = np.zeros_like(basis.products)
    np.maximum.at(depths, basis.class_of[np.ix_(kinds, kinds)], np.outer(primitives, primitives))
    classes = np.flatnonzero(depths)
    return classes, depths[classes]


def _tabulate(basis: Basis, one: int, other: int) -> Floats:
    """Half of what two atoms add to an n-mer's sizes, or at distance zero what one atom does."""
    table = np.zeros((_STEPS, _DERIVATIVES + 1))
    for a, b in itertools.product(basis.types_of[one].tolist(), basis.types_of[other].tolist()):
        kind = basis.class_of[basis.kinds[a], basis.kinds[b]]
        bounds = _bounds(basis, a, b)
        gaussians = (bounds > NEGLIGIBLE_GAUSSIAN).sum(axis=0)
        bins = np.clip(2 * (1 - np.log10(bounds.sum(axis=0) + 1e-99)), 0, _BINS - 1).astype(int)
        products = np.where(gaussians > 0, basis.products[kind] / 2, 0.0)
        if a == b:
            products[0] *= 2  # A shell meets itself once, and any other in both orders.
        table[np.arange(_STEPS), bins] += products
        table[:, _GAUSSIANS] += gaussians / 2
        terms = basis.terms[kind]
        derivatives = basis.hermite.counts[basis.classes.shapes[kind, DEGREE]]
        table[:, _HELD] += (gaussians * (_PER_GAUSSIAN + terms) + _PER_PAIR) / 2
        unscreened = len(bounds) * (_PER_GAUSSIAN_UNSCREENED + terms) + _PER_PAIR_UNSCREENED
        table[:, _UNSCREENED] += unscreened / 2
        table[:, _DERIVATIVES] += gaussians * derivatives / 2
    return table


def _bounds(basis: Basis, a: int, b: int) -> Floats:
    """Roughly the Schwarz bounds of two shells' Gaussians, by Gaussian and distance."""
    distance = np.arange(_STEPS) * _STEP_BOHR
    (first, count, la), (second, others, lb) = basis.rows[[a, b]]
    i, j = np.mgrid[first : first + count, second : second + others].reshape(2, -1)
    exponents = basis.primitives.exponents[:, None]
    weights = abs(basis.primitives.weights)
    p = exponents[i] + exponents[j]
    bound = np.exp(-np.minimum(exponents[i] * exponents[j] / p * distance**2, 200))
    bound *= (np.pi / p) ** 1.5 * p**0.25 / (4 * np.pi)
    for own, far, l in ((i, j, la), (j, i, lb)):
        # An angular part grows as the distance from its atom to the Gaussian's bulk, to the l.
        reach = 0.8 * exponents[far] / p * distance + 0.7 / np.sqrt(p)
        bound *= weights[own].max(axis=1)[:, None] * reach**l * (2 * l + 1) ** 0.5
    return bound
