"""Numba intrinsics on lines: eight complex64 lanes, which fill one cache line.

Numba's own vectoriser does not keep a panel of a matrix product in registers, and BLAS is slow on
blocks this small and cannot gather. These state the vector operations to LLVM, which lowers them
for the processor at hand. Memory is addressed by integers, in bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from nican_tdwp.engine.layout import LANES, LINE_BYTES

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
PANEL = 12 if "+avx512f" in _FEATURES else 6
"""How many lines of sums fit in the vector registers, beside the operands."""
SMALL = 6
"""A real matrix up to this size, or a complex one up to half of it, is written out in full."""

_FLOAT, _INT, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_LINE, _HALF = ir.VectorType(_FLOAT, 2 * LANES), ir.VectorType(_FLOAT, LANES)
_QUAD = ir.VectorType(ir.DoubleType(), 4)


class _Writer:
    """Short names for the instructions that the intrinsics are made of."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def at(self, address: Any, kind: Any, offset: Any = 0, stride: int = 1) -> Any:
        offset = _LONG(offset) if isinstance(offset, int) else offset
        start = self.builder.inttoptr(address, ir.IntType(8).as_pointer())
        moved = self.builder.gep(start, [self.builder.mul(offset, _LONG(stride))])
        return self.builder.bitcast(moved, kind.as_pointer())

    def load(self, address: Any, kind: Any, offset: Any = 0, stride: int = 1) -> Any:
        return self.builder.load(self.at(address, kind, offset, stride), align=4)

    def store(self, value: Any, address: Any, offset: Any = 0, stride: int = 1) -> None:
        self.builder.store(value, self.at(address, value.type, offset, stride), align=4)

    def pick(self, first: Any, order: Sequence[int], second: Any = None) -> Any:
        mask = ir.Constant(ir.VectorType(_INT, len(order)), list(order))
        return self.builder.shuffle_vector(first, first if second is None else second, mask)

    def spread(self, value: Any, kind: Any) -> Any:
        single = self.builder.insert_element(kind(ir.Undefined), value, _INT(0))
        return self.pick(single, [0] * kind.count)

    def call(self, name: str, *vectors: Any) -> Any:
        kind = vectors[0].type
        signature = ir.FunctionType(kind, [kind] * len(vectors))
        full_name = f"llvm.{name}.v{kind.count}f32"
        function = cgutils.get_or_insert_function(self.builder.module, signature, full_name)
        return self.builder.call(function, vectors)

    def fma(self, left: Any, right: Any, total: Any) -> Any:
        return self.call("fmuladd", left, right, total)

    def add_imaginary(self, total: Any, line: Any) -> Any:
        """total + i line"""
        swapped = self.pick(line, [lane ^ 1 for lane in range(2 * LANES)])
        return self.fma(swapped, _LINE([-1.0, 1.0] * LANES), total)

    def rotate(self, address: Any, half_turns: Any) -> None:
        """Multiply the line at an address by exp(i pi half_turns)."""
        b = self.builder
        whole = self.call("rint", half_turns)
        rest = b.fsub(half_turns, whole)
        square = b.fmul(rest, rest)
        integers = ir.VectorType(_INT, LANES)
        sign = b.shl(b.fptosi(whole, integers), integers([31] * LANES))

        def series(coefficients: np.ndarray) -> Any:
            total = _HALF([float(coefficients[-1])] * LANES)
            for coefficient in coefficients[-2::-1]:
                total = self.fma(total, square, _HALF([float(coefficient)] * LANES))
            return b.bitcast(b.xor(b.bitcast(total, integers), sign), _HALF)

        cosine = series(_fit(lambda x: np.cos(np.pi * x), 5))
        sine = b.fmul(series(_fit(lambda x: np.pi * np.sinc(x), 4)), rest)
        twice = [lane // 2 for lane in range(2 * LANES)]
        line = self.load(address, _LINE)
        along = b.fmul(line, self.pick(cosine, twice))
        self.store(self.add_imaginary(along, b.fmul(line, self.pick(sine, twice))), address)


def _fit(even: Callable[[np.ndarray], np.ndarray], degree: int) -> np.ndarray:
    """Coefficients in x² of an even function on [-1/2, 1/2], good to single precision."""
    fit = np.polynomial.Chebyshev.interpolate(lambda s: even(np.sqrt(s)), degree, [0, 0.25])
    return fit.convert(kind=np.polynomial.Polynomial).coef.astype(np.float32)


def _instruction(*kinds: Any) -> Callable[[Callable[..., None]], Any]:
    """Make an intrinsic, with arguments of these Numba types, of a function that writes it."""

    def decorate(write: Callable[..., None]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], strict=True)
            pairs = zip(given, kinds, strict=True)
            write(_Writer(builder), *(context.cast(builder, *old, new) for old, new in pairs))
            return context.get_dummy_value()

        def typer(context: Any, *arguments: Any) -> Any:
            return types.void(types.StarArgTuple.from_types(arguments)), generate

        typer.__name__ = write.__name__
        return intrinsic(typer)

    return decorate


_ADDRESS = _COUNT = types.int64
_NUMBER = types.float32


@_instruction(_ADDRESS, _ADDRESS)
def copy_line(w: _Writer, source: Any, target: Any) -> None:
    w.store(w.load(source, _LINE), target)


@_instruction(_ADDRESS, _NUMBER)
def scale_line(w: _Writer, line: Any, factor: Any) -> None:
    w.store(w.builder.fmul(w.load(line, _LINE), w.spread(factor, _LINE)), line)


@_instruction(_ADDRESS, _ADDRESS, _NUMBER, _NUMBER)
def add_line(w: _Writer, total: Any, source: Any, real: Any, imaginary: Any) -> None:
    """total += (real + i imaginary) source"""
    line = w.load(source, _LINE)
    along = w.fma(line, w.spread(real, _LINE), w.load(total, _LINE))
    w.store(w.add_imaginary(along, w.builder.fmul(line, w.spread(imaginary, _LINE))), total)


@_instruction(_ADDRESS, _ADDRESS, _NUMBER)
def turn_line(w: _Writer, line: Any, weights: Any, rate: Any) -> None:
    """line *= exp(i pi rate weights)"""
    w.rotate(line, w.builder.fmul(w.load(weights, _HALF), w.spread(rate, _HALF)))


@_instruction(_ADDRESS, _ADDRESS, _NUMBER, _NUMBER)
def turn_line_twice(w: _Writer, line: Any, weights: Any, first: Any, second: Any) -> None:
    """line *= exp(i pi (first weights[0] + second weights[1]))"""
    angle = w.builder.fmul(w.load(weights, _HALF), w.spread(first, _HALF))
    w.rotate(line, w.fma(w.load(weights, _HALF, 4 * LANES), w.spread(second, _HALF), angle))


@_instruction(_ADDRESS)
def prefetch(w: _Writer, address: Any) -> None:
    pointer = w.at(address, ir.IntType(8))
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(w.builder.module, signature, "llvm.prefetch.p0")
    w.builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])


@_instruction(_ADDRESS, _ADDRESS)
def transpose_lines(w: _Writer, source: Any, target: Any) -> None:
    """Copy a square of lines, with lines and lanes exchanged. A double holds one complex64."""
    for top in range(0, LANES, 4):
        for left in range(0, LANES, 4):
            rows = [w.load(source, _QUAD, (top + i) * LINE_BYTES + 8 * left) for i in range(4)]
            for odd in (0, 1):
                order = [odd, 4 + odd, 2 + odd, 6 + odd]
                upper, lower = w.pick(rows[0], order, rows[1]), w.pick(rows[2], order, rows[3])
                for far in (0, 2):
                    column = w.pick(upper, [far, far + 1, far + 4, far + 5], lower)
                    w.store(column, target, (left + odd + far) * LINE_BYTES + 8 * top)


def _for_sizes(w: _Writer, size: Any, largest: int, write: Callable[[int], None]) -> None:
    """Write the code for each size up to the largest, and a jump to that of `size`."""
    done = w.builder.append_basic_block()
    switch = w.builder.switch(size, done)
    for constant in range(1, largest + 1):
        case = w.builder.append_basic_block()
        switch.add_case(_LONG(constant), case)
        w.builder.position_at_end(case)
        write(constant)
        w.builder.branch(done)
    w.builder.position_at_end(done)


def _products(parts: int) -> tuple[Any, Any]:
    """Products of a real (one part) or complex (two parts) matrix with lines."""

    def entry(w: _Writer, entries: Any, number: Any) -> Any:
        return w.builder.sext(w.load(entries, _INT, number, 4), _LONG)

    def joined(w: _Writer, sums: Sequence[Any]) -> Any:
        return sums[0] if parts == 1 else w.add_imaginary(*sums)

    @_instruction(_COUNT, _COUNT, _ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS)
    def panel(
        w: _Writer, height: Any, inputs: Any, matrix: Any, lines: Any, entries: Any, base: Any
    ) -> None:
        """base[entries[row]] = sum over inputs of matrix[input, row] lines[input]"""
        b = w.builder

        def write(rows: int) -> None:
            sums = [cgutils.alloca_once_value(b, _LINE(None)) for _ in range(rows * parts)]
            with cgutils.for_range(b, inputs) as loop:
                line = w.load(lines, _LINE, loop.index, LINE_BYTES)
                column = w.at(matrix, _FLOAT, loop.index, 4 * len(sums))
                for row, total in enumerate(sums):
                    element = w.spread(b.load(b.gep(column, [_INT(row)])), _LINE)
                    b.store(w.fma(element, line, b.load(total)), total)
            for row in range(rows):
                value = joined(w, [b.load(total) for total in sums[parts * row :][:parts]])
                w.store(value, base, entry(w, entries, row), LINE_BYTES)

        _for_sizes(w, height, PANEL // parts, write)

    @_instruction(_COUNT, _COUNT, _ADDRESS, _ADDRESS, _ADDRESS)
    def small(w: _Writer, size: Any, sets: Any, matrix: Any, entries: Any, base: Any) -> None:
        """Multiply each set of base[entries] in place by matrix[input, row], all in registers."""
        b = w.builder

        def write(count: int) -> None:
            with cgutils.for_range(b, sets) as loop:
                first = b.add(entries, b.mul(loop.index, _LONG(4 * count)))
                places = [entry(w, first, i) for i in range(count)]
                lines = [w.load(base, _LINE, place, LINE_BYTES) for place in places]
                for row, place in enumerate(places):
                    sums = []
                    for part in range(parts):
                        at = [(i * count + row) * parts + part for i in range(count)]
                        elements = [w.spread(w.load(matrix, _FLOAT, i, 4), _LINE) for i in at]
                        total = b.fmul(elements[0], lines[0])
                        for element, line in zip(elements[1:], lines[1:], strict=True):
                            total = w.fma(element, line, total)
                        sums.append(total)
                    w.store(joined(w, sums), base, place, LINE_BYTES)

        _for_sizes(w, size, SMALL // parts, write)

    return panel, small


real_panel, real_small = _products(1)
complex_panel, complex_small = _products(2)
