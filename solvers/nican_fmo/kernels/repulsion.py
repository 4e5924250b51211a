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
from nican_fmo.kernels.simd import inlined, kernel, pointer, rows, scalars, spread, total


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
        packed = rows(pointer(scratch, 0))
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
                    for function in range(size):
                        row = half + function * count
                        for term in range(starts[function], starts[function + 1]):
                            if coefficient[term]:
                                weight = spread(factor * coefficient[term])
                                both = pointer(hermite.sums, derivatives[term] * stride)
                                for t in range(count):
                                    row[t] += weight * r[both[t]]
                weights = lanes + (CLOUD - ket_starts[0])
                for function in range(size):
                    row, block = half + function * count, out + function * ket_size
                    for k in range(ket_size):
                        value = block[k]
                        for term in range(ket_starts[k], ket_starts[k + 1]):
                            value += weights[term] * row[derivatives[term]]
                        block[k] = value
            out = out + size * ket_size


@kernel
def digest(
    shapes: Integers,
    pairs: Integers,
    bounds: Floats,
    tiles: Integers,
    threshold: float,
    integrals: Floats,
    density: Floats,
    scratch: Floats,
    fock: Floats,
) -> None:
    """Add these columns' share of J - K/2 to `fock`, which is then to be added to its transpose."""
    column, n = rows(pointer(integrals, 0)), len(density)
    for tile in range(len(tiles)):
        first, end = tiles[tile, 0], tiles[tile, 1]
        _, ket = _describe(shapes, pairs, first)
        height, width = ket[HEIGHT], ket[WIDTH]
        sides = height + width

        # The density that the lanes meet is gathered once, so the loop below only streams.
        own = rows(pointer(scratch, 0))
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
        for index in range(end):
            if bounds[index] < least:
                continue
            pair, bra = _describe(shapes, pairs, index)
            for a in range(pair[ROW], pair[ROW] + bra[HEIGHT]):
                density_a, exchange_a = crossed + a * sides, exchange + a * sides
                for b in range(pair[COLUMN], pair[COLUMN] + bra[WIDTH]):
                    density_b, exchange_b = crossed + b * sides, exchange + b * sides
                    weight, ab = spread(pointer(density, a * n)[b]), spread(0.0)
                    for k in range(height * width):
                        value = column[k]
                        ab += value * own[k]
                        coulomb[k] += value * weight
                    pointer(fock, a * n)[b] += 2.0 * total(ab)
                    for c in range(height):
                        ac, bc = spread(0.0), spread(0.0)
                        for d in range(height, sides):
                            value = column[d - height]
                            ac += value * density_b[d]
                            bc += value * density_a[d]
                            exchange_a[d] += value * density_b[c]
                            exchange_b[d] += value * density_a[c]
                        exchange_a[c] += ac
                        exchange_b[c] += bc
                        column = column + width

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
