"""The MP2 correlation energy, with its work and its memory divided over a group of ranks.

Each rank turns its tiles' columns into (ia|mn) for a batch of occupied orbitals i. The ranks then
trade, so that each has every mn for some i, and finishes those to (ia|jb).
"""

from typing import Any

import numpy as np

from nican_fmo.integrals.kernels.tables import (
    CLASS,
    COLUMN,
    HEIGHT,
    LANES,
    NEGLIGIBLE_INTEGRAL,
    ROW,
    WIDTH,
)
from nican_fmo.integrals.repulsion import IntegralColumns, deal
from nican_fmo.methods.memory import mp2_doubles
from nican_fmo.model.arrays import Floats, Integers, Mask, aligned, starts_of


def correlation(
    columns: IntegralColumns,
    levels: Floats,
    orbitals: Floats,
    filled: int,
    room_bytes: float,
    comm: Any,
) -> float:
    """Collective. The first `filled` orbitals are occupied, and the frozen core is left out.

    A batch is as large as `room_bytes` allows, and each batch computes the integrals anew.
    """
    empty = len(levels) - filled
    if not filled or not empty:
        return 0.0
    occupied, virtual = orbitals[:, :filled].T.copy(), orbitals[:, filled:].T.copy()
    gaps = levels[:filled, None] - levels[filled:]
    products, owners = columns.products, deal(columns.widths, comm.size)
    sizes = products.basis.products[products.pairs[:, CLASS]]
    by_pair = _places(columns, starts_of(sizes), np.ones_like(sizes), int(sizes.sum()))
    by_rank, shares = _after_trade(columns, owners, comm.size)

    room_bytes -= 8 * mp2_doubles(products.size, filled, empty, sizes.sum(), columns.widths.max())
    fitting = comm.bcast(int(min(filled, max(1, room_bytes // (8 * empty * shares.max())))))
    energy = 0.0
    for batch in np.array_split(np.arange(filled), -(-filled // fitting)):
        half = _first_half(columns, owners == comm.rank, by_pair, occupied[batch], virtual)
        for first in range(0, len(batch), comm.size):
            whole = _trade(half[first : first + comm.size], shares, comm)
            if whole is not None:
                exchange = _second_half(whole, by_rank, occupied, virtual)
                amplitudes = gaps[batch[first + comm.rank], :, None, None] + gaps
                np.divide(exchange, amplitudes, out=amplitudes)
                energy += 2 * np.vdot(amplitudes, exchange)
                energy -= np.einsum("ajb,bja", amplitudes, exchange)
                del exchange, amplitudes  # The budget has no room for two of each at once.
            del whole
        del half
    return float(comm.allreduce(energy))


def _after_trade(
    columns: IntegralColumns, owners: Integers, ranks: int
) -> tuple[Integers, Integers]:
    """The places of the products mn once they lie rank by rank, and each rank's number of them.

    Within a tile they lie function by function, and then lane by lane.
    """
    lanes = np.diff(columns.tiles)[:, 0]
    lengths = columns.widths * lanes
    order = np.argsort(owners, kind="stable")
    tile_starts = np.empty_like(lengths)
    tile_starts[order] = starts_of(lengths[order])
    firsts = (tile_starts - columns.tiles[:, 0]).repeat(lanes) + np.arange(lanes.sum())
    places = _places(columns, firsts, lanes.repeat(lanes), int(lengths.sum()))
    return places, np.bincount(owners, lengths, ranks).astype(np.int64)


def _places(
    columns: IntegralColumns, firsts: Integers, strides: Integers, nowhere: int
) -> Integers:
    """For each two functions, the place of their product, given each pair's first and stride.

    A product that was screened out gets `nowhere`, where the caller keeps a zero.
    """
    products = columns.products
    places = np.full((products.size, products.size), nowhere)
    for kind in set(products.pairs[:, CLASS].tolist()):
        chosen = products.pairs[:, CLASS] == kind
        shape, pairs = products.basis.classes.shapes[kind], products.pairs[chosen]
        within = np.arange(shape[HEIGHT] * shape[WIDTH])[:, None]
        rows = pairs[:, ROW] + within // shape[WIDTH]
        others = pairs[:, COLUMN] + within % shape[WIDTH]
        places[rows, others] = places[others, rows] = firsts[chosen] + within * strides[chosen]
    return places


def _first_half(
    columns: IntegralColumns, mine: Mask, places: Integers, occupied: Floats, virtual: Floats
) -> Floats:
    """(ia|mn) by [i][mn][a], for the products mn of this rank's tiles."""
    products, tiles, widths = columns.products, columns.tiles[mine], columns.widths[mine]
    length = int(products.basis.products[products.pairs[:, CLASS]].sum())
    half = np.empty((len(occupied), widths @ np.diff(tiles)[:, 0], len(virtual)))
    buffer = aligned((length + 1) * int(widths.max(initial=0)) * LANES)
    square = np.empty((products.size, products.size, LANES))
    done = 0
    for tile, width in zip(tiles, widths, strict=True):
        column = buffer[: (length + 1) * width * LANES].reshape(-1, LANES)
        column[length * width :] = 0
        columns.fill(tile[None], False, NEGLIGIBLE_INTEGRAL, column.ravel())
        lanes, spaced = tile[1] - tile[0], places * width
        for function in range(width):
            column[function:].take(spaced, axis=0, out=square, mode="clip")
            quarter = (occupied @ square.reshape(len(square), -1)).reshape(len(occupied), -1, LANES)
            rows = quarter[:, :, :lanes].transpose(0, 2, 1).reshape(-1, len(square))
            half[:, done : done + lanes] = (rows @ virtual.T).reshape(len(occupied), lanes, -1)
            done += lanes
    return half


def _trade(half: Floats, shares: Integers, comm: Any) -> Floats | None:
    """Give rank r all of (ia|mn) for the r-th of these i, if there is one. Zeros end its rows."""
    empty, mine = half.shape[2], comm.rank < len(half)
    whole = np.empty((shares.sum() * mine + 1, empty))
    whole[-1] = 0
    sent = half[0].size * (np.arange(comm.size) < len(half))
    comm.Alltoallv([half, sent.tolist()], [whole, (empty * shares * mine).tolist()])
    return whole if mine else None


def _second_half(whole: Floats, places: Integers, occupied: Floats, virtual: Floats) -> Floats:
    """(ia|jb) by [b][j][a], for one i."""
    quarter = np.empty((len(places), len(occupied), len(virtual)))
    for row, out in zip(places, quarter, strict=True):
        np.matmul(occupied, whole.take(row, axis=0), out=out)
    return (virtual @ quarter.reshape(len(places), -1)).reshape(len(virtual), len(occupied), -1)
