"""The two-electron part of the Fock matrix: this rank's share, from kept or fresh integrals."""

import numpy as np

from nican_fmo.integrals.kernels import digestion, repulsion
from nican_fmo.integrals.kernels.tables import CLASS, COUNT, LANES, NEGLIGIBLE_INTEGRAL
from nican_fmo.integrals.products import Products
from nican_fmo.model.arrays import Floats, Integers, aligned

_CHANGE = 0.2
"""A matrix whose elements are all below this is a change in a density, and not a whole one."""
_ERROR_PER_TOLERANCE = 3e-4
_MOST_ERROR = 1e-8
"""For a neglected integral times the change. A Fock element's error is about twenty of these."""
_LOOSEST = 1e-4


class IntegralColumns:
    """An n-mer's two-electron integrals, in the tiles of `kernels.repulsion`."""

    def __init__(self, products: Products) -> None:
        self.products = products
        basis = products.basis
        classes = products.pairs[:, CLASS]
        places = np.arange(len(classes)) - np.searchsorted(classes, classes)
        firsts = np.flatnonzero(places % LANES == 0)
        self.tiles = np.column_stack([firsts, np.append(firsts[1:], len(classes))])
        self.widths = basis.products[classes[firsts]]
        """The products of functions in each tile's pairs."""
        self.scratch_size = basis.scratch_size(classes, products.pairs[:, COUNT], products.size)

    @property
    def nbytes(self) -> int:
        return self.products.nbytes + 8 * self.scratch_size

    def sizes(self, threshold: float) -> Integers:
        """The doubles in each tile's column of unique integrals."""
        sizes = np.empty(len(self.tiles), dtype=np.int64)
        repulsion.measure(*self._pairs(), self.tiles, threshold, sizes)
        return sizes

    def fill(self, tiles: Integers, unique: bool, threshold: float, out: Floats) -> None:
        own = self.products
        repulsion.fill(
            *(own.basis.hermite, own.basis.classes),
            *(own.pairs, own.bounds, own.gaussians, own.offsets, own.coefficients),
            *(tiles, unique, threshold, np.empty(self.scratch_size), out),
        )

    def digest(
        self,
        tiles: Integers,
        threshold: float,
        cutoff: float,
        integrals: Floats,
        density: Floats,
        factors: tuple[float, float],
        half: Floats,
    ) -> None:
        scratch = np.empty(self.scratch_size)
        digestion.digest(
            *self._pairs(), tiles, threshold, cutoff, integrals, density, *factors, scratch, half
        )

    def _pairs(self) -> tuple[Integers, Integers, Floats]:
        return self.products.basis.classes.shapes, self.products.pairs, self.products.bounds


def deal(costs: Integers, ranks: int) -> Integers:
    """Give each tile to the rank with the least so far. The first tiles are the smallest."""
    owners = np.zeros(len(costs), dtype=np.int64)
    loads = np.zeros(ranks)
    if ranks > 1:
        for item in reversed(range(len(costs))):
            owners[item] = loads.argmin()
            loads[owners[item]] += costs[item]
    return owners


class Repulsion:
    """Maps a density to this rank's share of J and K.

    It keeps as many integrals as `room_bytes` holds, and computes the others at each call.
    """

    def __init__(
        self, columns: IntegralColumns, room_bytes: float, rank: int = 0, ranks: int = 1
    ) -> None:
        self._columns = columns
        sizes = columns.sizes(NEGLIGIBLE_INTEGRAL)
        mine = np.flatnonzero(deal(sizes, ranks) == rank)
        kept = np.ones(len(mine), dtype=bool)
        if 8 * sizes[mine].sum() > room_bytes:
            # The first tiles have the most primitives for each integral, so they gain the most.
            kept = 8 * (sizes[mine].cumsum() + sizes[mine].max(initial=0)) <= room_bytes
        self._kept = columns.tiles[mine[kept]]
        self._fresh = columns.tiles[mine[~kept]]
        self._integrals = aligned(int(sizes[mine[kept]].sum()))
        self._column = aligned(int(sizes[mine[~kept]].max(initial=0)))
        columns.fill(self._kept, True, NEGLIGIBLE_INTEGRAL, self._integrals)

    @property
    def complete(self) -> bool:
        return not len(self._fresh)

    @property
    def nbytes(self) -> int:
        return self._integrals.nbytes + self._column.nbytes

    def __call__(
        self, density: Floats, coulomb: float = 1.0, exchange: float = -0.5, tolerance: float = 0.0
    ) -> Floats:
        """Return this rank's share of coulomb * J + exchange * K.

        The smaller the density, the more integrals are passed over, so pass changes in it. For a
        change, more are passed over the looser the `tolerance` of the SCF that it serves.
        """
        factors = coulomb, exchange
        columns = self._columns
        half = np.zeros(density.shape)
        largest = np.abs(density).max()
        # An integral meets up to four elements of the density in one of the Fock matrix.
        cutoff = NEGLIGIBLE_INTEGRAL / min(1.0, 4 * largest + 1e-5)
        # Each integral sums many Gaussians, whose errors must stay below the cutoff together.
        threshold = max(NEGLIGIBLE_INTEGRAL, cutoff / 30)
        if largest < _CHANGE:
            allowed = min(_ERROR_PER_TOLERANCE * tolerance, _MOST_ERROR)
            threshold = max(threshold, min(allowed / (largest + 1e-12), _LOOSEST))
            cutoff = max(cutoff, threshold)
        columns.digest(
            self._kept, NEGLIGIBLE_INTEGRAL, cutoff, self._integrals, density, factors, half
        )
        for tile in self._fresh[:, None]:
            columns.fill(tile, True, threshold, self._column)
            columns.digest(tile, threshold, cutoff, self._column, density, factors, half)
        return half + half.T
