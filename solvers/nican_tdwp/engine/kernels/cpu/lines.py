"""Numba intrinsics that scale, turn, add and transpose lines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from nican.base.vectors import INT, LONG, Writer, instruction
from nican_tdwp.engine.kernels.cpu.instructions import ADDRESS, COUNT, FLOAT, HALF, LINE, NUMBER
from nican_tdwp.engine.layout import LANES, LINE_BYTES

_QUAD = ir.VectorType(ir.DoubleType(), 4)
_TOGETHER = 4
"""Lines that are turned side by side: one line's series alone waits on itself at every term."""


@instruction(ADDRESS, NUMBER)
def scale(w: Writer, line: Any, factor: Any) -> None:
    w.store(w.builder.fmul(w.load(line, LINE), w.spread(factor, LINE)), line)


@instruction(ADDRESS, ADDRESS, NUMBER, NUMBER)
def add(w: Writer, total: Any, source: Any, real: Any, imaginary: Any) -> None:
    """total += (real + i imaginary) source"""
    line = w.load(source, LINE)
    along = w.fma(line, w.spread(real, LINE), w.load(total, LINE))
    w.store(w.add_imaginary(along, w.builder.fmul(line, w.spread(imaginary, LINE))), total)


@instruction(ADDRESS)
def prefetch(w: Writer, address: Any) -> None:
    w.prefetch(address)


@instruction(ADDRESS, ADDRESS)
def transpose(w: Writer, source: Any, target: Any) -> None:
    """Copy a square of lines, with lines and lanes exchanged. A double holds one complex64."""
    for top in range(0, LANES, 4):
        for left in range(0, LANES, 4):
            rows = [w.load(source, _QUAD, (top + i) * LINE_BYTES + 8 * left) for i in range(4)]
            for odd in (0, 1):
                order = [odd, 4 + odd, 2 + odd, 6 + odd]
                upper = w.pick(rows[0], order, rows[1])
                lower = w.pick(rows[2], order, rows[3])
                for far in (0, 2):
                    column = w.pick(upper, [far, far + 1, far + 4, far + 5], lower)
                    w.store(column, target, (left + odd + far) * LINE_BYTES + 8 * top)


@instruction(ADDRESS, COUNT, ADDRESS, ADDRESS, NUMBER)
def potential_phase(
    w: Writer, tile: Any, count: Any, points: Any, potential: Any, rate: Any
) -> None:
    """tile[line] *= exp(i pi rate potential[points[line]])"""

    def half_turns(line: Any) -> Any:
        values = w.load(potential, HALF, w.entry(points, line), 4 * LANES)
        return w.builder.fmul(values, w.spread(rate, HALF))

    _turn_each(w, tile, count, half_turns)


@instruction(ADDRESS, COUNT, ADDRESS, ADDRESS)
def kinetic_phase(w: Writer, tile: Any, count: Any, rates: Any, weights: Any) -> None:
    """tile[line] *= exp(i pi (rates[line, 0] weights[0] + rates[line, 1] weights[1]))"""
    first, second = (w.load(weights, HALF, term, 4 * LANES) for term in range(2))

    def half_turns(line: Any) -> Any:
        own = w.moved(rates, line, 8)
        one, other = (w.spread(w.load(own, FLOAT, term, 4), HALF) for term in range(2))
        return w.fma(other, second, w.builder.fmul(one, first))

    _turn_each(w, tile, count, half_turns)


def _turn_each(w: Writer, tile: Any, count: Any, half_turns: Callable[[Any], Any]) -> None:
    """tile[line] *= exp(i pi half_turns(line))"""
    b = w.builder
    grouped = b.sub(count, b.srem(count, LONG(_TOGETHER)))
    for start, stop, together in ((LONG(0), grouped, _TOGETHER), (grouped, count, 1)):
        with cgutils.for_range_slice(b, start, stop, LONG(together)) as (first, _):
            lines = [b.add(first, LONG(i)) for i in range(together)]
            factors = _cosines_and_sines(w, [half_turns(line) for line in lines])
            for line, (cosine, sine) in zip(lines, factors, strict=True):
                values = w.load(tile, LINE, line, LINE_BYTES)
                turned = w.add_imaginary(b.fmul(values, cosine), b.fmul(values, sine))
                w.store(turned, tile, line, LINE_BYTES)


def _cosines_and_sines(w: Writer, half_turns: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Of pi times each vector, as lines that have every value twice."""
    b = w.builder
    integers = ir.VectorType(INT, LANES)
    # In this order, doubling the values later moves none from one half of a register to the other.
    order = [0, 1, 4, 5, 2, 3, 6, 7]
    twice = [order.index(element // 2) for element in range(2 * LANES)]
    angles = [w.pick(each, order) for each in half_turns]
    wholes = [w.call("rint", angle) for angle in angles]
    rests = [b.fsub(angle, whole) for angle, whole in zip(angles, wholes, strict=True)]
    squares = [b.fmul(rest, rest) for rest in rests]

    def series(even: Callable[[np.ndarray], np.ndarray], degree: int) -> list[Any]:
        *lower, highest = (HALF([float(c)] * LANES) for c in _fit(even, degree))
        totals = [highest] * len(squares)
        for coefficient in reversed(lower):
            totals = [w.fma(*pair, coefficient) for pair in zip(totals, squares, strict=True)]
        return totals

    def signed(value: Any, whole: Any) -> Any:
        """An odd number of half turns changes the sign."""
        sign = b.shl(b.fptosi(whole, integers), integers([31] * LANES))
        return w.pick(b.bitcast(b.xor(b.bitcast(value, integers), sign), HALF), twice)

    cosines = series(lambda x: np.cos(np.pi * x), 5)
    sincs = series(lambda x: np.pi * np.sinc(x), 4)
    return [
        (signed(cosine, whole), signed(b.fmul(sinc, rest), whole))
        for cosine, sinc, rest, whole in zip(cosines, sincs, rests, wholes, strict=True)
    ]


def _fit(even: Callable[[np.ndarray], np.ndarray], degree: int) -> np.ndarray:
    """Coefficients in x² of an even function on [-1/2, 1/2], good to single precision."""
    fit = np.polynomial.Chebyshev.interpolate(lambda s: even(np.sqrt(s)), degree, [0, 0.25])
    return fit.convert(kind=np.polynomial.Polynomial).coef.astype(np.float32)
