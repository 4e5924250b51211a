"""Products of two shells as clouds, and the maps between matrices and clouds."""

import math

from nican_fmo.basis import (
    CLASS,
    COLUMN,
    COUNT,
    FIRST,
    HEIGHT,
    ROW,
    START,
    WIDTH,
    Classes,
    Primitives,
)
from nican_fmo.hermite import NEGLIGIBLE_CLOUD, Floats, Hermite, Integers
from nican_fmo.kernels.coulomb import BOUND, CLOUD
from nican_fmo.kernels.simd import inlined, kernel, pointer


@inlined
def _expand_axis(
    e: Floats, axis: int, la: int, lb: int, to_a: float, to_b: float, half: float, b: float
) -> None:
    """One axis's coefficients e[i, j, t], and its kinetic factors in e[i, j, -1]."""
    e[axis, 0, 0, 0] = 1.0
    for i in range(la + 1):
        for j in range(0 if i else 1, lb + 3):
            k, m, shift = (i, j - 1, to_b) if j else (i - 1, j, to_a)
            new = pointer(e, ((axis * e.shape[1] + i) * e.shape[2] + j) * e.shape[3])
            old = pointer(e, ((axis * e.shape[1] + k) * e.shape[2] + m) * e.shape[3])
            new[0] = shift * old[0] + old[1]
            for t in range(1, i + j + 1):
                new[t] = half * old[t - 1] + shift * old[t] + (t + 1) * old[t + 1]
        for j in range(lb + 1):
            kinetic = b * ((2 * j + 1) * e[axis, i, j, 0] - 2 * b * e[axis, i, j + 2, 0])
            if j > 1:
                kinetic -= j * (j - 1) / 2 * e[axis, i, j - 2, 0]
            e[axis, i, j, -1] = kinetic


@kernel
def expand(
    hermite: Hermite,
    classes: Classes,
    primitives: Primitives,
    shells: Integers,
    centres: Floats,
    which: Integers,
    e: Floats,
    pairs: Integers,
    bounds: Floats,
    clouds: Floats,
    offsets: Integers,
    coefficients: Floats,
    overlap: Floats,
    kinetic: Floats,
) -> tuple[int, int]:
    """Fill the arrays from `pairs` on for these pairs of shells; return the numbers used.

    A shell is a row of first primitive, primitives, highest l and first function. Each pair's
    clouds come out sorted by falling bound. `overlap` and `kinetic` get one block for each pair.
    """
    used = filled = 0
    table, last = pointer(e, 0), e.shape[3] - 1
    for pair in range(len(which)):
        a, b = which[pair, 0], which[pair, 1]
        shape = pointer(classes.shapes, pairs[pair, CLASS] * classes.shapes.shape[1])
        starts = pointer(classes.starts, shape[START])
        functions = shape[HEIGHT] * shape[WIDTH]
        terms = starts[functions] - starts[0]
        square = 0.0
        for axis in range(3):
            square += (centres[a, axis] - centres[b, axis]) ** 2
        pairs[pair, FIRST] = used
        for i in range(shells[a, 0], shells[a, 0] + shells[a, 1]):
            # On one shell, primitives i, j and j, i make the same cloud.
            for j in range(shells[b, 0], i + 1 if a == b else shells[b, 0] + shells[b, 1]):
                alpha, beta = primitives.exponents[i], primitives.exponents[j]
                width = 1 / (alpha + beta)
                if alpha * beta * width * square > 40:
                    continue
                charge = math.exp(-alpha * beta * width * square) * math.pi * width
                charge *= math.sqrt(math.pi * width)
                cloud, out = pointer(clouds, CLOUD * used), pointer(coefficients, filled)
                for term in range(terms):
                    out[term] = 0.0
                for turn in range(2 if a == b and i != j else 1):
                    k, m = (j, i) if turn else (i, j)
                    for axis in range(3):
                        centre = (alpha * centres[a, axis] + beta * centres[b, axis]) * width
                        cloud[axis] = centre
                        to_a, to_b = centre - centres[a, axis], centre - centres[b, axis]
                        exponent = primitives.exponents[m]
                        la, lb = shells[a, 2], shells[b, 2]
                        _expand_axis(e, axis, la, lb, to_a, to_b, width / 2, exponent)
                    left = pointer(primitives.weights, k * primitives.weights.shape[1])
                    right = pointer(primitives.weights, m * primitives.weights.shape[1])
                    for entry in range(shape[FIRST], shape[FIRST] + shape[COUNT]):
                        step = pointer(classes.recipes, entry * classes.recipes.shape[1])
                        weight = charge * classes.factors[entry] * left[step[1]] * right[step[2]]
                        x, y, z = table[step[3]], table[step[4]], table[step[5]]
                        out[step[0]] += weight * x * y * z
                        if classes.derivatives[starts[0] + step[0]] == 0:
                            row, column = shells[a, 3] + step[1], shells[b, 3] + step[2]
                            overlap[row, column] += weight * x * y * z
                            kinetic[row, column] += weight * (
                                table[step[3] + last] * y * z
                                + x * (table[step[4] + last] * z + y * table[step[5] + last])
                            )
                root, bound = math.sqrt(alpha + beta), 0.0
                for function in range(functions):
                    size, power, degree = 0.0, math.sqrt(root), 0
                    for term in range(starts[function], starts[function + 1]):
                        derivative = classes.derivatives[term]
                        while derivative >= hermite.counts[degree]:
                            power, degree = power * root, degree + 1
                        size += abs(out[term - starts[0]]) * hermite.norms[derivative] * power
                    bound = max(bound, size)
                if bound < NEGLIGIBLE_CLOUD:
                    continue
                cloud[3], cloud[BOUND], offsets[used] = width, bound, filled
                bounds[pair] += bound
                for at in range(used, pairs[pair, FIRST], -1):
                    if clouds[at - 1, BOUND] >= bound:
                        break
                    for k in range(CLOUD):
                        clouds[at - 1, k], clouds[at, k] = clouds[at, k], clouds[at - 1, k]
                    offsets[at - 1], offsets[at] = offsets[at], offsets[at - 1]
                used, filled = used + 1, filled + terms
        pairs[pair, COUNT] = used - pairs[pair, FIRST]
    return used, filled


@kernel
def transfer(
    classes: Classes,
    pairs: Integers,
    layout: Integers,
    offsets: Integers,
    coefficients: Floats,
    matrix: Floats,
    values: Floats,
    to_clouds: bool,
) -> None:
    """Add a symmetric matrix to the clouds' derivatives, or those to one half of a matrix."""
    for index in range(len(pairs)):
        pair = pointer(pairs, index * pairs.shape[1])
        shape = pointer(classes.shapes, pair[CLASS] * classes.shapes.shape[1])
        starts = pointer(classes.starts, shape[START])
        factor = (0.5 if pair[ROW] == pair[COLUMN] else 1.0) * (2.0 if to_clouds else 1.0)
        derivatives = pointer(classes.derivatives, 0)
        for cloud in range(pair[FIRST], pair[FIRST] + pair[COUNT]):
            value = pointer(values, layout[cloud, 1])
            coefficient = pointer(coefficients, offsets[cloud] - starts[0])
            for a in range(shape[HEIGHT]):
                row = pointer(matrix, (pair[ROW] + a) * len(matrix) + pair[COLUMN])
                for b in range(shape[WIDTH]):
                    function = a * shape[WIDTH] + b
                    for term in range(starts[function], starts[function + 1]):
                        if to_clouds:
                            value[derivatives[term]] += factor * coefficient[term] * row[b]
                        else:
                            row[b] += factor * coefficient[term] * value[derivatives[term]]


@kernel
def weigh(hermite: Hermite, layout: Integers, weights: Floats, clouds: Floats) -> None:
    """Set each cloud's Schwarz bound from the weights of its derivatives."""
    for cloud in range(len(clouds)):
        root = 1 / math.sqrt(clouds[cloud, 3])
        bound, power, first = 0.0, math.sqrt(root), 0
        for degree in range(layout[cloud, 0] + 1):
            for t in range(first, hermite.counts[degree]):
                bound += abs(weights[layout[cloud, 1] + t]) * hermite.norms[t] * power
            power, first = power * root, hermite.counts[degree]
        clouds[cloud, BOUND] = bound
