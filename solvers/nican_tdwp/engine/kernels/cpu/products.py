"""Numba intrinsics that multiply sets of lines by a small matrix, real or complex.

A matrix is stored as panels of rows, each column by column. A panel's sums stay in registers.
`sources` and `targets` are addresses of lists of line numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import config
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from nican.base.vectors import Writer, instruction
from nican_tdwp.engine.kernels.cpu.instructions import ADDRESS, COUNT, FLOAT, LINE
from nican_tdwp.engine.layout import LANES, LINE_BYTES

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
PANEL = 12 if "+avx512f" in _FEATURES else 6
"""How many lines of sums fit in the vector registers, beside the operands."""

Read = Callable[[Any], Any]


def _write_panel(
    w: Writer, parts: int, rows: int, inputs: Any, matrix: Any, read: Read, targets: Any, tile: Any
) -> None:
    """tile[targets[row]] = sum over inputs of matrix[input, row] read(input)

    If `inputs` is a Python integer, the sum is written out in full.
    """
    b = w.builder
    sums = [cgutils.alloca_once_value(b, LINE(None)) for _ in range(parts * rows)]

    def add_column(i: Any) -> None:
        line = read(i)
        column = w.moved(matrix, i, 4 * len(sums))
        for place, total in enumerate(sums):
            element = w.spread(w.load(column, FLOAT, place, 4), LINE)
            b.store(w.fma(element, line, b.load(total)), total)

    if isinstance(inputs, int):
        for i in range(inputs):
            add_column(i)
    else:
        with w.loop(inputs) as i:
            add_column(i)
    for row in range(rows):
        real, *imaginary = (b.load(total) for total in sums[parts * row : parts * (row + 1)])
        value = w.add_imaginary(real, *imaginary) if imaginary else real
        w.store(value, tile, w.entry(targets, row), LINE_BYTES)


def _products(parts: int) -> tuple[Any, Any, Any]:
    """The intrinsics for a matrix whose elements have one part (real) or two (complex)."""

    @instruction(COUNT, COUNT, ADDRESS, ADDRESS, ADDRESS)
    def whole(w: Writer, size: Any, sets: Any, matrix: Any, sources: Any, tile: Any) -> None:
        """Multiply each set in place by a matrix of one panel."""

        def write(rows: int) -> None:
            with cgutils.for_range(w.builder, sets) as loop:
                own = w.moved(sources, loop.index, 4 * rows)

                def read(i: Any) -> Any:
                    return w.load(tile, LINE, w.entry(own, i), LINE_BYTES)

                _write_panel(w, parts, rows, rows, matrix, read, own, tile)

        w.for_sizes(size, PANEL // parts, write)

    @instruction(COUNT, COUNT, *[ADDRESS] * 7)
    def first_panel(w: Writer, *arguments: Any) -> None:
        """As `panel`, but it reads the set from the tile, and leaves it packed for the others.

        Copying, and asking for the next set's lines, then hide behind the arithmetic.
        """
        height, inputs, matrix, packed, targets, result, tile, sources, upcoming = arguments

        def read(i: Any) -> Any:
            w.prefetch(tile, w.entry(upcoming, i), LINE_BYTES)
            line = w.load(tile, LINE, w.entry(sources, i), LINE_BYTES)
            w.store(line, packed, i, LINE_BYTES)
            return line

        def write(rows: int) -> None:
            _write_panel(w, parts, rows, inputs, matrix, read, targets, result)

        w.for_sizes(height, PANEL // parts, write)

    @instruction(COUNT, COUNT, *[ADDRESS] * 4)
    def panel(w: Writer, *arguments: Any) -> None:
        """result[targets[row]] = sum over inputs of matrix[input, row] packed[input]"""
        height, inputs, matrix, packed, targets, result = arguments

        def read(i: Any) -> Any:
            return w.load(packed, LINE, i, LINE_BYTES)

        def write(rows: int) -> None:
            _write_panel(w, parts, rows, inputs, matrix, read, targets, result)

        w.for_sizes(height, PANEL // parts, write)

    return whole, first_panel, panel


real_whole, real_first_panel, real_panel = _products(1)
complex_whole, complex_first_panel, complex_panel = _products(2)


def _regrouped(w: Writer, first: Any, second: Any) -> list[Any]:
    """Two lines as one of their real parts and one of their imaginary parts, or back again."""
    evens = range(0, 2 * LANES, 2)
    order = [element + other for element in evens for other in (0, 2 * LANES)]
    return [w.pick(first, [element + part for element in order], second) for part in range(2)]


@instruction(ADDRESS, ADDRESS, ADDRESS, COUNT)
def split(w: Writer, first: Any, second: Any, parts: Any, stride: Any) -> None:
    """Write x, y and x + y of two lines x + i y, `stride` bytes apart."""
    x, y = _regrouped(w, w.load(first, LINE), w.load(second, LINE))
    for number, part in enumerate((x, y, w.builder.fadd(x, y))):
        w.store(part, w.moved(parts, stride, number))


@instruction(ADDRESS, ADDRESS, ADDRESS, COUNT)
def join(w: Writer, first: Any, second: Any, parts: Any, stride: Any) -> None:
    """Make two lines (A + i B)(x + i y) of A x, B y and (A + B)(x + y)."""
    b = w.builder
    ax, by, both = (w.load(w.moved(parts, stride, number), LINE) for number in range(3))
    lines = _regrouped(w, b.fsub(ax, by), b.fsub(both, b.fadd(ax, by)))
    for line, address in zip(lines, (first, second), strict=True):
        w.store(line, address)
