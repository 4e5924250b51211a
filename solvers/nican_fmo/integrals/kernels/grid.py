"""The values and gradients of basis functions on a block of neighbouring points.

A function is R A, with R = sum_k c_k exp(-a_k r²) and A a polynomial in x, y and z about its atom:

    d(R A)/dx = R dA/dx + x A R',        R' = -2 sum_k a_k c_k exp(-a_k r²)
"""

import math
from typing import Any

from llvmlite import ir

from nican.base.vectors import LONG, Writer, instruction
from nican_fmo.integrals.kernels.simd import (
    aligned_rows,
    any_less,
    inlined,
    kernel,
    lanes_type,
    pointer,
    rows,
    spread,
)
from nican_fmo.integrals.kernels.tables import LANES
from nican_fmo.model.arrays import Floats, Integers

BLOCK = 128
"""The points in a block."""
_VECTORS = BLOCK // LANES
_VANISHING = 36.0
"""A primitive is left out of a block on which a r² stays above this."""

ATOM, MOMENTUM, FIRST_FUNCTION, FIRST_PRIMITIVE, END_PRIMITIVE = range(5)
"""The columns of the table of contractions."""


@instruction(lanes_type, returns=lanes_type)
def _exp(w: Writer, x: Any) -> Any:
    """exp(x) = 2^n exp(x - n ln 2) for x <= 0, to 1e-14. LLVM's own takes a lane at a time."""
    b = w.builder
    integers = ir.VectorType(LONG, LANES)

    def constant(value: float) -> Any:
        return x.type([value] * LANES)

    x = w.call("maxnum", x, constant(-200.0))
    n = w.call("rint", b.fmul(x, constant(1 / math.log(2))))
    rest = w.fma(n, constant(-math.log(2)), x)
    series = constant(1 / math.factorial(11))
    for order in range(10, -1, -1):
        series = w.fma(series, rest, constant(1 / math.factorial(order)))
    exponent_bits = b.shl(b.fptosi(n, integers), integers([52] * LANES))
    return b.bitcast(b.add(b.bitcast(series, integers), exponent_bits), x.type)


@inlined
def _any_within(squares: Any, limit: float) -> bool:
    for v in range(_VECTORS):  # noqa: SIM110 (Numba has no `any` of a generator)
        if any_less(squares[v], limit):
            return True
    return False


def scratch_size(top: int) -> int:
    """The doubles that `evaluate` needs for angular momenta up to `top`."""
    return BLOCK * (3 + 3 * (top + 3)) + LANES


@kernel
def evaluate(
    points: Floats,
    positions: Floats,
    contractions: Integers,
    reaches: Floats,
    primitives: Floats,
    first_terms: Integers,
    powers: Integers,
    factors: Floats,
    scratch: Floats,
    values: Floats,
    present: Integers,
) -> int:
    """Return how many functions reach `points`, which are by [axis][point].

    Their numbers go to `present`, and their values to `values`, by [function][0, x, y, z][point].
    `reaches` holds each contraction's largest r², and `primitives` rows of a and c. The terms of a
    function's polynomial are its rows of `powers` and `factors`, from its place in `first_terms`.
    """
    squares = aligned_rows(scratch)
    radial = squares + _VECTORS
    slope = radial + _VECTORS
    monomials = slope + _VECTORS  # By [power + 1][axis], so that a derivative finds a row for -1.
    offsets = monomials + 6 * _VECTORS
    for v in range(3 * _VECTORS):
        monomials[v] = 0.0
        monomials[3 * _VECTORS + v] = 1.0
    count = 0
    atom = -1
    highest = 1
    for row in range(len(contractions) - 1):
        if contractions[row, ATOM] != atom:
            atom = contractions[row, ATOM]
            highest = 1
            _measure_from(positions[atom], rows(pointer(points, 0)), offsets, squares)
        if not _any_within(squares, reaches[row]):
            continue
        while highest < contractions[row, MOMENTUM]:
            lower = monomials + 3 * _VECTORS * (highest + 1)
            for v in range(3 * _VECTORS):
                lower[3 * _VECTORS + v] = lower[v] * offsets[v]
            highest += 1
        own = primitives[contractions[row, FIRST_PRIMITIVE] : contractions[row, END_PRIMITIVE]]
        _radial_part(own, squares, radial, slope)
        for function in range(
            contractions[row, FIRST_FUNCTION], contractions[row + 1, FIRST_FUNCTION]
        ):
            out = rows(pointer(values, 4 * BLOCK * count))
            terms = first_terms[function], first_terms[function + 1]
            _times_polynomial(powers, factors, terms, monomials, radial, slope, out)
            present[count] = function
            count += 1
    return count


@inlined
def _measure_from(position: Floats, points: Any, offsets: Any, squares: Any) -> None:
    for v in range(_VECTORS):
        square = spread(0.0)
        for axis in range(3):
            offset = points[axis * _VECTORS + v] - position[axis]
            offsets[axis * _VECTORS + v] = offset
            square += offset * offset
        squares[v] = square


@inlined
def _radial_part(primitives: Floats, squares: Any, radial: Any, slope: Any) -> None:
    """R and R'."""
    for v in range(_VECTORS):
        radial[v] = 0.0
        slope[v] = 0.0
    for k in range(len(primitives)):
        exponent = primitives[k, 0]
        if _any_within(squares, _VANISHING / exponent):
            for v in range(_VECTORS):
                gaussian = primitives[k, 1] * _exp(-exponent * squares[v])
                radial[v] += gaussian
                slope[v] += -2 * exponent * gaussian


@inlined
def _times_polynomial(
    powers: Integers,
    factors: Floats,
    terms: tuple[int, int],
    monomials: Any,
    radial: Any,
    slope: Any,
    out: Any,
) -> None:
    """R A and its gradient."""
    step = 3 * _VECTORS
    for v in range(4 * _VECTORS):
        out[v] = 0.0
    for term in range(*terms):
        i = powers[term, 0]
        j = powers[term, 1]
        k = powers[term, 2]
        for v in range(_VECTORS):
            x = monomials + (step + v)  # Then x[step * i] is x^i.
            y = x + _VECTORS
            z = y + _VECTORS
            monomial = x[step * i] * y[step * j] * z[step * k]
            own = factors[term] * radial[v]
            outward = factors[term] * slope[v] * monomial
            along_x = i * x[step * (i - 1)] * y[step * j] * z[step * k]
            along_y = j * x[step * i] * y[step * (j - 1)] * z[step * k]
            along_z = k * x[step * i] * y[step * j] * z[step * (k - 1)]
            out[v] += own * monomial
            out[_VECTORS + v] += own * along_x + outward * x[step]
            out[2 * _VECTORS + v] += own * along_y + outward * y[step]
            out[3 * _VECTORS + v] += own * along_z + outward * z[step]


@kernel
def gather(matrix: Floats, present: Integers, out: Floats) -> None:
    """out = matrix[present, present], which NumPy does many times more slowly."""
    for m in range(len(present)):
        for n in range(len(present)):
            out[m, n] = matrix[present[m], present[n]]


@kernel
def scatter(block: Floats, present: Integers, matrix: Floats) -> None:
    """matrix[present, present] += block"""
    for m in range(len(present)):
        for n in range(len(present)):
            matrix[present[m], present[n]] += block[m, n]


@kernel
def sum_over_functions(values: Floats, weights: Floats, out: Floats) -> None:
    """out[d, p] = sum_m values[m, d, p] weights[m, p]"""
    ours = rows(pointer(values, 0))
    theirs = rows(pointer(weights, 0))
    sums = rows(pointer(out, 0))
    for v in range(4 * _VECTORS):
        sums[v] = 0.0
    for m in range(len(values)):
        for d in range(4):
            for v in range(_VECTORS):
                sums[d * _VECTORS + v] += (
                    ours[(4 * m + d) * _VECTORS + v] * theirs[m * _VECTORS + v]
                )


@kernel
def sum_over_derivatives(values: Floats, weights: Floats, out: Floats) -> None:
    """out[m, p] = sum_d values[m, d, p] weights[d, p]"""
    ours = rows(pointer(values, 0))
    theirs = rows(pointer(weights, 0))
    sums = rows(pointer(out, 0))
    for m in range(len(values)):
        for v in range(_VECTORS):
            total = spread(0.0)
            for d in range(4):
                total += ours[(4 * m + d) * _VECTORS + v] * theirs[d * _VECTORS + v]
            sums[m * _VECTORS + v] = total
