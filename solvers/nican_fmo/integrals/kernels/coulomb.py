"""The Coulomb interaction of one Hermite Gaussian with `LANES` others at once.

Two unit charges with exponents p and q, whose centres differ by (x, y, z) of length r, repel each
other by R^0_000. With 1 / a = 1 / p + 1 / q and the Boys function F_n, its derivatives follow from

    R^n_000 = 2 sqrt(a / pi) (-2 a)^n F_n(a r^2)
    R^n_(t+1,u,v) = x R^(n+1)_tuv + t R^(n+1)_(t-1,u,v)

and likewise along y and z. The R^n_000 are called the seeds here.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nican_fmo.integrals.kernels.hermite import tables
from nican_fmo.integrals.kernels.simd import (
    FUSED,
    aligned_rows,
    any_less,
    inlined,
    kernel,
    look_up,
    pointer,
    scalars,
    sqrt,
    where_less,
)
from nican_fmo.integrals.kernels.tables import (
    BOUND,
    BOYS_ROWS_PER_UNIT,
    GAUSSIAN,
    HIGHEST,
    INVERSE_EXPONENT,
    LANES,
    OFFSET,
    Hermite,
)
from nican_fmo.model.arrays import Floats, Integers

_UNROLLED = 4
"""Up to this degree the recursion is straight code."""


def unrolled(loop: Callable[[Any, int], None]) -> Any:
    """Inline a loop over `count` derivatives, as straight code for the commonest counts."""
    body = inlined(loop)

    def choose(work: Any, count: int) -> None:
        if count == 1:
            body(work, 1)
        elif count == 4:
            body(work, 4)
        elif count == 10:
            body(work, 10)
        else:
            body(work, count)

    return inlined(choose)


def _emit_recursion(builder: Any, r: Any, degree: int) -> None:
    table = tables(_UNROLLED // 4)
    count = int(table.counts[degree])
    places = [builder.gep(r, [ir.IntType(64)(k)]) for k in range(count + degree + 4)]
    loaded = [builder.load(place, align=8) for place in places[count:]]
    axes = loaded[:3]
    seeds = loaded[3:]

    @cache
    def value(i: int, n: int) -> Any:
        if i == 0:
            return seeds[n]
        axis, one, two = table.steps[i].tolist()
        result = builder.fmul(axes[axis], value(one, n + 1), flags=FUSED)
        if order := float(table.orders[i]):
            lower = builder.fmul(value(two, n + 1), result.type([order] * LANES), flags=FUSED)
            result = builder.fadd(result, lower, flags=FUSED)
        return result

    for i in range(count):
        builder.store(value(i, 0), places[i], align=8)


@intrinsic
def _recur_unrolled(typing: Any, degree: Any, r: Any) -> Any:
    """Do the recursion of `interact` in registers if the degree is low, and say whether it was."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        end = builder.append_basic_block()
        switch = builder.switch(values[0], end)
        for case in range(_UNROLLED + 1):
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(case, builder.block)
            _emit_recursion(builder, values[1], case)
            builder.branch(end)
        builder.position_at_end(end)
        return builder.icmp_signed("<=", values[0], values[0].type(_UNROLLED))

    return types.boolean(types.intp, r), lower


@inlined
def unpack(hermite: Hermite, degree: int) -> Any:
    """What `interact` needs for one total degree."""
    grid = hermite.boys.shape[1]
    boys = pointer(hermite.boys, degree * grid * hermite.boys.shape[2])
    counts = pointer(hermite.counts, 0)
    steps = pointer(hermite.steps, 0)
    return degree, boys, grid - 1.0, counts, steps, pointer(hermite.orders, 0)


@inlined
def _seed_near(
    boys: Any, far_row: float, degree: int, square: Any, inverse_exponent: Any, seeds: Any
) -> None:
    """The seeds R_000 of each order, from the Boys function. Lanes out of reach use its limit."""
    reach = inverse_exponent * ((far_row - 1.0) / BOYS_ROWS_PER_UNIT)
    inverse = 1.0 / where_less(square, reach, inverse_exponent, square)
    t = square * inverse
    position = where_less(square, reach, t * BOYS_ROWS_PER_UNIT, far_row)
    row, c0, c1, c2, c3, c4, c5, c6, decay = look_up(boys, position)
    d = row - position
    value = c0 + d * (c1 + d * (c2 + d * (c3 + d * (c4 + d * (c5 + d * c6)))))
    if degree:
        # The lower orders follow from the highest and exp(-t), which is a series in d too.
        d = d * (1.0 / BOYS_ROWS_PER_UNIT)
        tail = 1 / 24 + d * (1 / 120 + d * (1 / 720 + d * (1 / 5040)))
        decay *= 1.0 + d * (1.0 + d * (0.5 + d * (1 / 6 + d * tail)))
        t = t + t
        for n in range(degree, 0, -1):
            seeds[n] = value
            value = (t * value + decay) * (1.0 / (2 * n - 1))
    scale = sqrt(inverse)
    seeds[0] = value * scale
    inverse *= -2.0
    for n in range(1, degree + 1):
        scale *= inverse
        seeds[n] *= scale


@inlined
def interact(recipe: Any, gaussian: Any, lanes: Any, r: Any) -> None:
    """Fill r with the derivatives R_tuv, by the Gaussian's centre, of its repulsion with the lanes.

    The 3 + degree + 1 rows after them are scratch.
    """
    degree, boys, far_row, counts, steps, orders = recipe
    x = gaussian[0] - lanes[0]
    y = gaussian[1] - lanes[1]
    z = gaussian[2] - lanes[2]
    inverse_exponent = gaussian[INVERSE_EXPONENT] + lanes[INVERSE_EXPONENT]
    square = x * x + y * y + z * z
    axes = r + counts[degree]
    seeds = axes + 3
    if any_less(square, inverse_exponent * ((far_row - 1.0) / BOYS_ROWS_PER_UNIT)):
        _seed_near(boys, far_row, degree, square, inverse_exponent, seeds)
    else:  # The Gaussians act as points.
        inverse = 1.0 / square
        value = sqrt(inverse)
        seeds[0] = value
        for n in range(1, degree + 1):
            value *= inverse * (1.0 - 2 * n)
            seeds[n] = value
    axes[0] = x
    axes[1] = y
    axes[2] = z
    if _recur_unrolled(degree, r):
        return
    r[0] = seeds[degree]
    for level in range(1, degree + 1):
        # Going downwards, each step reads only rows that still hold the level before.
        for i in range(counts[level] - 1, 3, -1):
            value = axes[steps[3 * i]] * r[steps[3 * i + 1]]
            if orders[i]:
                value += orders[i] * r[steps[3 * i + 2]]
            r[i] = value
        value = r[0]
        r[1] = axes[0] * value
        r[2] = axes[1] * value
        r[3] = axes[2] * value
        r[0] = seeds[degree - level]


@unrolled
def _gather(work: Any, terms: int) -> None:
    """Add the potential of a source with so many derivatives to each of the lanes' sums."""
    sums, count, table, stride, weight, r = work
    for t in range(count):
        value = weight[0] * r[t]
        for u in range(1, terms):
            value += weight[u] * r[table[t * stride + u]]
        sums[t] += value


@kernel
def add_potential(
    hermite: Hermite,
    targets: Floats,
    target_layout: Integers,
    chosen: Integers,
    sources: Floats,
    source_layout: Integers,
    weights: Floats,
    factor: float,
    threshold: float,
    scratch: Floats,
    potential: Floats,
) -> None:
    """Add the sources' potential at each derivative t of each chosen target Q:

        potential_Qt += factor (-1)^t sum_Pu weights_Pu R_(t+u)(P - Q)

    The layouts index `potential` and `weights`. Sort `chosen` by degree and bound, for speed.
    """
    stride = hermite.sums.shape[1]
    lanes = aligned_rows(scratch)
    sums = lanes + BOUND
    r = sums + stride
    first = 0
    while first < len(chosen):
        degree = target_layout[chosen[first], HIGHEST]
        used = 0
        bound = 0.0
        # The lanes take targets of one degree. Spare lanes repeat the last.
        for lane in range(LANES):
            if (
                first + used < len(chosen)
                and target_layout[chosen[first + used], HIGHEST] == degree
            ):
                used += 1
            target = pointer(targets, GAUSSIAN * chosen[first + used - 1])
            bound = max(bound, target[BOUND])
            for k in range(BOUND):
                scalars(lanes)[k * LANES + lane] = target[k]
        count = hermite.counts[degree]
        for t in range(count):
            sums[t] = 0.0
        for index in range(len(sources)):
            source = pointer(sources, GAUSSIAN * index)
            if source[BOUND] * bound < threshold:
                continue
            layout = pointer(source_layout, 2 * index)
            interact(unpack(hermite, degree + layout[HIGHEST]), source, lanes, r)
            weight = pointer(weights, layout[OFFSET])
            work = sums, count, pointer(hermite.sums, 0), stride, weight, r
            _gather(work, pointer(hermite.counts, 0)[layout[HIGHEST]])
        for lane in range(used):
            into = pointer(potential, target_layout[chosen[first + lane], OFFSET])
            for t in range(count):
                into[t] += factor * hermite.signs[t] * scalars(sums)[t * LANES + lane]
        first += used
