"""The MP2 correlation energy, with its work and its memory divided over a group of ranks.

With occupied orbitals i and j, virtual orbitals a and b, and orbital energies e:

    E = sum_ijab (ia|jb) [(c_os + c_ss) (ia|jb) - c_ss (ib|ja)] / (e_i + e_j - e_a - e_b)

The weights of the pairs of opposite and of the same spin, c_os and c_ss, are 1 in plain MP2.
Each rank turns its tiles' columns into (ia|mn) for a batch of orbitals i. The ranks then exchange
these, so that each has every mn for some i, and finishes those to (ia|jb).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nican_fmo.integrals.kernels.tables import CLASS, LANES, NEGLIGIBLE_INTEGRAL
from nican_fmo.integrals.repulsion import IntegralColumns, deal
from nican_fmo.methods.memory import mp2_doubles
from nican_fmo.model.arrays import Floats, Integers, Mask, aligned, starts_of
from nican_fmo.model.levels import SpinScales


@dataclass(frozen=True, eq=False)
class ActiveOrbitals:
    """The canonical orbitals that MP2 correlates, which are all but the frozen core."""

    occupied: Floats
    """The orbitals as rows over the functions, as are the virtual ones."""
    virtual: Floats
    gaps: Floats
    """e_i - e_a, by [i][a]."""

    @classmethod
    def split(cls, energies: Floats, orbitals: Floats, occupied: int) -> "ActiveOrbitals":
        """Divide orbitals that are given as columns, of which the first so many are occupied."""
        return cls(
            occupied=orbitals[:, :occupied].T.copy(),
            virtual=orbitals[:, occupied:].T.copy(),
            gaps=energies[:occupied, None] - energies[occupied:],
        )


def correlation(
    columns: IntegralColumns,
    active: ActiveOrbitals,
    scales: SpinScales,
    room_bytes: float,
    comm: Any,
    partners: ActiveOrbitals | None = None,
) -> float:
    """Return the correlation energy. Call it on every rank of `comm` alike.

    A batch is as large as `room_bytes` allows, and each batch computes the integrals anew.
    j and b are taken from `partners`, if those are another spin's orbitals.
    """
    partners = partners or active
    occupied, virtual = active.gaps.shape
    if not active.gaps.size or not partners.gaps.size:
        return 0.0
    products = columns.products
    owners = deal(columns.widths, comm.size)
    by_pair = products.places_by_pair()
    by_rank, shares = _after_exchange(columns, owners, comm.size)

    most_occupied, most_virtual = map(max, active.gaps.shape, partners.gaps.shape)
    room_bytes -= 8 * mp2_doubles(
        products.size, most_occupied, most_virtual, int(shares.sum()), columns.widths.max()
    )
    orbital_bytes = 8 * virtual * shares.max()
    batch_size = comm.bcast(int(min(occupied, max(1, room_bytes / orbital_bytes))))
    energy = 0.0
    for batch in np.array_split(np.arange(occupied), math.ceil(occupied / batch_size)):
        mine = owners == comm.rank
        half = _first_half(columns, mine, by_pair, active.occupied[batch], active.virtual)
        for first in range(0, len(batch), comm.size):
            one_each = slice(first, first + comm.size)
            whole = exchange(half[one_each], shares, comm)
            if whole is not None:
                i = batch[one_each][comm.rank]
                integrals = _second_half(whole, by_rank, partners)
                energy += _orbital_energy(integrals, active.gaps[i], partners.gaps, scales)
                del integrals
            del whole  # The budget has no room for two of these, nor of `half`.
        del half
    return float(comm.allreduce(energy))


def over_spins(
    correlate: Callable[..., float], spins: Sequence[ActiveOrbitals], scales: SpinScales
) -> float:
    """Return a closed shell's energy, or UMP2's sum over pairs of alpha, beta and unlike spins.

    `correlate` is a `correlation` function that lacks only its orbitals and their weights.
    """
    if len(spins) == 1:
        return correlate(active=spins[0], scales=scales)
    alpha, beta = spins
    alike = sum(correlate(active=own, scales=SpinScales(0.0, scales.same / 2)) for own in spins)
    return alike + correlate(active=beta, scales=SpinScales(scales.opposite, 0.0), partners=alpha)


def _orbital_energy(integrals: Floats, gaps_i: Floats, gaps: Floats, scales: SpinScales) -> float:
    """Return the terms of E that hold orbital i, given its (ia|jb) by [b][j][a]."""
    denominators = np.add(gaps.T[:, :, None], gaps_i, order="C")
    amplitudes = np.divide(integrals, denominators, out=denominators)
    energy = (scales.opposite + scales.same) * np.vdot(amplitudes, integrals)
    if scales.same:
        energy -= scales.same * np.einsum("ajb,bja", amplitudes, integrals)
    return float(energy)


def _after_exchange(
    columns: IntegralColumns, owners: Integers, ranks: int
) -> tuple[Integers, Integers]:
    """Return the places of the products mn once they lie rank by rank, and each rank's number.

    Within a tile they lie function by function, and then lane by lane.
    """
    lanes = np.diff(columns.tiles)[:, 0]
    lengths = columns.widths * lanes
    order = np.argsort(owners, kind="stable")
    tile_starts = np.empty_like(lengths)
    tile_starts[order] = starts_of(lengths[order])
    firsts = (tile_starts - columns.tiles[:, 0]).repeat(lanes) + np.arange(lanes.sum())
    places = columns.products.places(firsts, lanes.repeat(lanes))
    return places, np.bincount(owners, lengths, ranks).astype(np.int64)


def _first_half(
    columns: IntegralColumns, mine: Mask, places: Integers, occupied: Floats, virtual: Floats
) -> Floats:
    """Return (ia|mn) by [i][mn][a], for the products mn of this rank's tiles."""
    products = columns.products
    tiles = columns.tiles[mine]
    widths = columns.widths[mine]
    length = int(products.basis.products[products.pairs[:, CLASS]].sum())
    half = np.empty((len(occupied), widths @ np.diff(tiles)[:, 0], len(virtual)))
    buffer = aligned((length + 1) * int(widths.max(initial=0)) * LANES)
    square = np.empty((products.size, products.size, LANES))
    done = 0
    for tile, width in zip(tiles, widths, strict=True):
        column = buffer[: (length + 1) * width * LANES].reshape(-1, LANES)
        column[length * width :] = 0
        columns.fill(tile[None], False, NEGLIGIBLE_INTEGRAL, column.ravel())
        lanes = tile[1] - tile[0]
        spaced = places * width
        for function in range(width):
            column[function:].take(spaced, axis=0, out=square, mode="clip")
            half[:, done : done + lanes] = to_orbitals(square, lanes, occupied, virtual)
            done += lanes
    return half


def to_orbitals(square: Floats, lanes: int, occupied: Floats, virtual: Floats) -> Floats:
    """Turn (mn|x) by [m][n][x] into (ia|x) by [i][x][a], for the first so many lanes x."""
    functions = len(square)
    quarter = (occupied @ square.reshape(functions, -1)).reshape(len(occupied), functions, LANES)
    rows = quarter[:, :, :lanes].transpose(0, 2, 1).reshape(-1, functions)
    return (rows @ virtual.T).reshape(len(occupied), lanes, -1)


def exchange(half: Floats, shares: Integers, comm: Any) -> Floats | None:
    """Give rank r all ranks' rows of (ia|x) for the r-th of these orbitals i, if there is one.

    `half` is by [i][x][a], and `shares` counts each rank's x. A row of zeros ends the result.
    """
    virtual = half.shape[2]
    sent = [half[0].size if rank < len(half) else 0 for rank in range(comm.size)]
    if comm.rank >= len(half):
        comm.Alltoallv([half, sent], [np.empty(0, half.dtype), [0] * comm.size])
        return None
    whole = np.empty((shares.sum() + 1, virtual), half.dtype)
    whole[-1] = 0
    comm.Alltoallv([half, sent], [whole, (virtual * shares).tolist()])
    return whole


def _second_half(whole: Floats, places: Integers, active: ActiveOrbitals) -> Floats:
    """Return (ia|jb) by [b][j][a] for one i, given its (ia|mn) by [mn][a]."""
    occupied, virtual = active.gaps.shape
    quarter = np.empty((len(places), occupied, whole.shape[1]))
    for row, out in zip(places, quarter, strict=True):
        np.matmul(active.occupied, whole.take(row, axis=0), out=out)
    return (active.virtual @ quarter.reshape(len(places), -1)).reshape(virtual, occupied, -1)
