"""The Fock matrix from the columns of unique integrals that `repulsion` lays out."""

from typing import Any

from nican_fmo.integrals.kernels.repulsion import describe, least_bound
from nican_fmo.integrals.kernels.simd import (
    aligned_rows,
    inlined,
    kernel,
    pointer,
    prefetch,
    rows,
    scalars,
    spread,
    total,
)
from nican_fmo.integrals.kernels.tables import COLUMN, HEIGHT, LANES, ROW, WIDTH
from nican_fmo.model.arrays import Floats, Integers

_AHEAD = 4096 // (8 * LANES)
"""A page of vectors: the processor does not fetch across pages by itself."""


@inlined
def _contract(work: Any, height: int, width: int) -> None:
    """Digest one pair's integrals (ab|cd) with a tile whose shells have these sizes.

    The scratch holds the density and J over cd (`own` and `coulomb`), then the density and K
    between every function and the tile's c and d (`crossed` and `exchange`).
    """
    pair, bra, n, density, fock, own, column = work
    sides = height + width
    coulomb = own + height * width
    crossed = coulomb + height * width
    exchange = crossed + n * sides
    for a in range(pair[ROW], pair[ROW] + bra[HEIGHT]):
        density_a, exchange_a = crossed + a * sides, exchange + a * sides
        for b in range(pair[COLUMN], pair[COLUMN] + bra[WIDTH]):
            density_b, exchange_b = crossed + b * sides, exchange + b * sides
            weight, ab = spread(density[a * n + b]), spread(0.0)
            for c in range(height):
                ac, bc, cd = spread(0.0), spread(0.0), spread(0.0)
                with_a, with_b = density_a[c], density_b[c]
                for d in range(width):
                    prefetch(column + d + _AHEAD)
                    value = column[d]
                    cd += value * own[c * width + d]
                    coulomb[c * width + d] += value * weight
                    ac += value * density_b[height + d]
                    bc += value * density_a[height + d]
                    exchange_a[height + d] += value * with_b
                    exchange_b[height + d] += value * with_a
                ab += cd
                exchange_a[c] += ac
                exchange_b[c] += bc
                column = column + width
            fock[a * n + b] += 2.0 * total(ab)


@kernel
def digest(
    shapes: Integers,
    pairs: Integers,
    bounds: Floats,
    tiles: Integers,
    threshold: float,
    cutoff: float,
    integrals: Floats,
    density: Floats,
    scratch: Floats,
    fock: Floats,
) -> None:
    """Add these columns' share of J - K/2 to `fock`, which is then to be added to its transpose.

    `threshold` is the one that filled the columns. Integrals bound by `cutoff` are passed over.
    """
    column, n = rows(pointer(integrals, 0)), len(density)
    for tile in range(len(tiles)):
        first, end = tiles[tile, 0], tiles[tile, 1]
        _, ket = describe(shapes, pairs, first)
        height, width = ket[HEIGHT], ket[WIDTH]
        sides = height + width

        # The density that the lanes meet is gathered once, so the loop below only streams.
        own = aligned_rows(scratch)
        coulomb = own + height * width
        crossed = coulomb + height * width
        exchange = crossed + n * sides
        for lane in range(LANES):
            pair, _ = describe(shapes, pairs, min(first + lane, end - 1))
            for side in range(sides):
                at = pair[ROW] + side if side < height else pair[COLUMN] + side - height
                line = pointer(density, at * n)
                for a in range(n):
                    scalars(crossed)[(a * sides + side) * LANES + lane] = line[a]
                for d in range(width if side < height else 0):
                    scalars(own)[(side * width + d) * LANES + lane] = line[pair[COLUMN] + d]
        for k in range(height * width):
            coulomb[k] = 0.0
        for k in range(n * sides):
            exchange[k] = 0.0

        least = least_bound(bounds, first, end, threshold)
        worthwhile = least * (cutoff / threshold)
        for index in range(end):
            if bounds[index] < least:
                continue
            pair, bra = describe(shapes, pairs, index)
            if bounds[index] >= worthwhile:
                work = pair, bra, n, pointer(density, 0), pointer(fock, 0), own, column
                # With these sizes known, the commonest classes compile to straight code.
                if height == 1 and width == 1:
                    _contract(work, 1, 1)
                elif height == 4 and width == 1:
                    _contract(work, 4, 1)
                elif width == 1:
                    _contract(work, height, 1)
                elif width == 4:
                    _contract(work, height, 4)
                else:
                    _contract(work, height, width)
            column = column + bra[HEIGHT] * bra[WIDTH] * height * width

        for lane in range(end - first):
            pair, _ = describe(shapes, pairs, first + lane)
            for side in range(sides):
                at = pair[ROW] + side if side < height else pair[COLUMN] + side - height
                line = pointer(fock, at * n)
                for a in range(n):
                    line[a] -= 0.5 * scalars(exchange)[(a * sides + side) * LANES + lane]
                for d in range(width if side < height else 0):
                    share = scalars(coulomb)[(side * width + d) * LANES + lane]
                    line[pair[COLUMN] + d] += 2.0 * share
