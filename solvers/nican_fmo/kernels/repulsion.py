"""Two-electron integrals, a column at a time, and the Fock matrix from them.

A tile is up to `LANES` consecutive shell pairs of one class: a row of its first and its end.
Its column holds its integrals with other pairs, by [pair][their functions][its functions][lane].
A column of unique integrals stops at the tile's own end, leaves out negligible pairs, and is
weighted so that each integral stands for all eight of its permutations.
"""

from typing import Any

from nican_fmo.basis import CLASS, COLUMN, COUNT, DEGREE, FIRST, HEIGHT, ROW, START, WIDTH, Classes
from nican_fmo.hermite import LANES, Floats, Hermite, Integers
from nican_fmo.kernels.coulomb import BOUND, CLOUD, interact, unpack
from nican_fmo.kernels.simd import (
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

_AHEAD = 4096 // (8 * LANES)


@inlined
def _describe(shapes: Integers, pairs: Integers, index: int) -> Any:
    pair = pointer(pairs, index * pairs.shape[1])
    return pair, pointer(shapes, pair[CLASS] * shapes.shape[1])


@inlined
def _least_bound(bounds: Floats, first: int, end: int, threshold: float) -> float:
    """The bound below which a pair has no part in this tile's column."""
    largest = 0.0
    for index in range(first, end):
        largest = max(largest, bounds[index])
    return threshold / largest


@kernel
def measure(
    shapes: Integers,
    pairs: Integers,
    bounds: Floats,
    tiles: Integers,
    threshold: float,
    out: Integers,
) -> None:
    """Count the doubles in each tile's column of unique integrals."""
    for tile in range(len(tiles)):
        least = _least_bound(bounds, tiles[tile, 0], tiles[tile, 1], threshold)
        count = 0
        for index in range(tiles[tile, 1]):
            if bounds[index] >= least:
                _, shape = _describe(shapes, pairs, index)
                count += shape[HEIGHT] * shape[WIDTH]
        _, shape = _describe(shapes, pairs, tiles[tile, 0])
        out[tile] = count * shape[HEIGHT] * shape[WIDTH] * LANES


@inlined
def _spread_out(work: Any, count: int) -> None:
    """Add one cloud's part to its pair's integrals with the lanes' `count` derivatives."""
    half, size, starts, derivatives, coefficient, factor, sums, stride, r = work
    for function in range(size):
        row = half + function * count
        for term in range(starts[function], starts[function + 1]):
            if coefficient[term]:
                weight, both = spread(factor * coefficient[term]), derivatives[term] * stride
                for t in range(count):
                    row[t] += weight * r[sums[both + t]]


@kernel
def fill(
    hermite: Hermite,
    classes: Classes,
    pairs: Integers,
    bounds: Floats,
    clouds: Floats,
    offsets: Integers,
    coefficients: Floats,
    tiles: Integers,
    unique: bool,
    threshold: float,
    scratch: Floats,
    integrals: Floats,
) -> None:
    """Write the tiles' columns one after another."""
    out = rows(pointer(integrals, 0))
    derivatives, stride = pointer(classes.derivatives, 0), hermite.sums.shape[1]
    sums = pointer(hermite.sums, 0)
    for tile in range(len(tiles)):
        first, end = tiles[tile, 0], tiles[tile, 1]
        _, ket = _describe(classes.shapes, pairs, first)
        ket_starts, ket_size = pointer(classes.starts, ket[START]), ket[HEIGHT] * ket[WIDTH]
        count = hermite.counts[ket[DEGREE]]
        span = CLOUD + ket_starts[ket_size] - ket_starts[0]
        depth = 0
        for index in range(first, end):
            depth = max(depth, pairs[index, COUNT])

        # Each layer holds one cloud of each pair and its coefficients. Spare lanes get zeros.
        packed = aligned_rows(scratch)
        for layer in range(depth):
            into = scalars(packed + layer * span)
            largest = 0.0
            for lane in range(LANES):
                pair, _ = _describe(classes.shapes, pairs, min(first + lane, end - 1))
                at = pair[FIRST] + min(layer, pair[COUNT] - 1)
                factor = 0.5 if unique and pair[ROW] == pair[COLUMN] else 1.0
                if first + lane < end and layer < pair[COUNT]:
                    largest = max(largest, clouds[at, BOUND])
                else:
                    factor = 0.0
                for k in range(BOUND):
                    into[k * LANES + lane] = clouds[at, k]
                coefficient = pointer(coefficients, offsets[at])
                for term in range(span - CLOUD):
                    sign = hermite.signs[derivatives[ket_starts[0] + term]]
                    into[(CLOUD + term) * LANES + lane] = factor * sign * coefficient[term]
            into[BOUND * LANES] = threshold / largest

        least = _least_bound(bounds, first, end, threshold) if unique else 0.0
        for index in range(end if unique else len(pairs)):
            if bounds[index] < least:
                continue
            pair, bra = _describe(classes.shapes, pairs, index)
            starts, size = pointer(classes.starts, bra[START]), bra[HEIGHT] * bra[WIDTH]
            factor = 0.5 if unique and pair[ROW] == pair[COLUMN] else 1.0
            if unique and index >= first:
                factor *= 0.5
            recipe = unpack(hermite, bra[DEGREE] + ket[DEGREE])
            half = packed + depth * span
            r = half + size * count
            for k in range(size * ket_size):
                out[k] = 0.0
            for layer in range(depth):
                lanes = packed + layer * span
                smallest = scalars(lanes)[BOUND * LANES]
                if clouds[pair[FIRST], BOUND] < smallest:
                    break
                for k in range(size * count):
                    half[k] = 0.0
                for at in range(pair[FIRST], pair[FIRST] + pair[COUNT]):
                    cloud = pointer(clouds, CLOUD * at)
                    if cloud[BOUND] < smallest:
                        break
                    interact(recipe, cloud, lanes, r)
                    coefficient = pointer(coefficients, offsets[at] - starts[0])
                    work = half, size, starts, derivatives, coefficient, factor, sums, stride, r
                    if count == 1:
                        _spread_out(work, 1)
                    elif count == 4:
                        _spread_out(work, 4)
                    elif count == 10:
                        _spread_out(work, 10)
                    else:
                        _spread_out(work, count)
                weights = lanes + (CLOUD - ket_starts[0])
                for function in range(size):
                    row, block = half + function * count, out + function * ket_size
                    for k in range(ket_size):
                        value = block[k]
                        for term in range(ket_starts[k], ket_starts[k + 1]):
                            value += weights[term] * row[derivatives[term]]
                        block[k] = value
            out = out + size * ket_size


@inlined
def _contract(work: Any, height: int, width: int) -> None:
    """Digest one pair's integrals with a tile whose shells have these sizes."""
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
        _, ket = _describe(shapes, pairs, first)
        height, width = ket[HEIGHT], ket[WIDTH]
        sides = height + width

        # The density that the lanes meet is gathered once, so the loop below only streams.
        own = aligned_rows(scratch)
        coulomb = own + height * width
        crossed = coulomb + height * width
        exchange = crossed + n * sides
        for lane in range(LANES):
            pair, _ = _describe(shapes, pairs, min(first + lane, end - 1))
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

        least = _least_bound(bounds, first, end, threshold)
        worthwhile = least * (cutoff / threshold)
        for index in range(end):
            if bounds[index] < least:
                continue
            pair, bra = _describe(shapes, pairs, index)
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
            pair, _ = _describe(shapes, pairs, first + lane)
            for side in range(sides):
                at = pair[ROW] + side if side < height else pair[COLUMN] + side - height
                line = pointer(fock, at * n)
                for a in range(n):
                    line[a] -= 0.5 * scalars(exchange)[(a * sides + side) * LANES + lane]
                for d in range(width if side < height else 0):
                    share = scalars(coulomb)[(side * width + d) * LANES + lane]
                    line[pair[COLUMN] + d] += 2.0 * share
