"""How to state vector operations to LLVM, which lowers them for the processor at hand.

Numba's own vectoriser does not keep a panel of a matrix product in registers, and BLAS is slow on
blocks this small and cannot gather. So `lines` and `products` write Numba intrinsics. They work on
lines: eight complex64 lanes, which fill one cache line. Memory is addressed by integers, in bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nican_tdwp.engine.layout import LANES

FLOAT, INT, LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
LINE, HALF = ir.VectorType(FLOAT, 2 * LANES), ir.VectorType(FLOAT, LANES)
"""LLVM's types. `HALF` holds one real number for each lane."""

ADDRESS = COUNT = types.int64
NUMBER = types.float32
"""Numba's types, for the arguments of an intrinsic."""


class Writer:
    """Short names for the instructions that the intrinsics are made of."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def moved(self, address: Any, offset: Any, stride: int = 1) -> Any:
        """address + offset * stride"""
        offset = LONG(offset) if isinstance(offset, int) else offset
        return self.builder.add(address, self.builder.mul(offset, LONG(stride)))

    def pointer(self, address: Any, kind: Any, offset: Any = 0, stride: int = 1) -> Any:
        offset = LONG(offset) if isinstance(offset, int) else offset
        start = self.builder.inttoptr(address, ir.IntType(8).as_pointer())
        moved = self.builder.gep(start, [self.builder.mul(offset, LONG(stride))])
        return self.builder.bitcast(moved, kind.as_pointer())

    def load(self, address: Any, kind: Any, offset: Any = 0, stride: int = 1) -> Any:
        return self.builder.load(self.pointer(address, kind, offset, stride), align=4)

    def store(self, value: Any, address: Any, offset: Any = 0, stride: int = 1) -> None:
        self.builder.store(value, self.pointer(address, value.type, offset, stride), align=4)

    def entry(self, entries: Any, number: Any) -> Any:
        """An item of a list of int32."""
        return self.builder.sext(self.load(entries, INT, number, 4), LONG)

    def prefetch(self, address: Any, offset: Any = 0, stride: int = 1) -> None:
        pointer = self.pointer(address, ir.IntType(8), offset, stride)
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, INT, INT, INT])
        function = self._function("prefetch.p0", signature)
        self.builder.call(function, [pointer, INT(0), INT(3), INT(1)])

    def pick(self, first: Any, order: Sequence[int], second: Any = None) -> Any:
        """The elements of two vectors, numbered through both, in this order."""
        mask = ir.Constant(ir.VectorType(INT, len(order)), list(order))
        return self.builder.shuffle_vector(first, first if second is None else second, mask)

    def spread(self, value: Any, kind: Any) -> Any:
        """A vector with this value in every element."""
        single = self.builder.insert_element(kind(ir.Undefined), value, INT(0))
        return self.pick(single, [0] * kind.count)

    def call(self, name: str, *vectors: Any) -> Any:
        """One of LLVM's functions that act on each element."""
        kind = vectors[0].type
        signature = ir.FunctionType(kind, [kind] * len(vectors))
        return self.builder.call(self._function(f"{name}.v{kind.count}f32", signature), vectors)

    def fma(self, left: Any, right: Any, total: Any) -> Any:
        return self.call("fmuladd", left, right, total)

    def add_imaginary(self, total: Any, line: Any) -> Any:
        """total + i line"""
        swapped = self.pick(line, [element ^ 1 for element in range(2 * LANES)])
        return self.fma(swapped, LINE([-1.0, 1.0] * LANES), total)

    @contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        """Yield the index of a loop that runs at least once.

        LLVM may not unroll it: on loops this short the remainder costs more than unrolling saves.
        """
        b = self.builder
        before, body, after = b.block, b.append_basic_block(), b.append_basic_block()
        b.branch(body)
        b.position_at_end(body)
        index = b.phi(LONG)
        index.add_incoming(LONG(0), before)
        yield index
        following = b.add(index, LONG(1))
        index.add_incoming(following, b.block)
        back = b.cbranch(b.icmp_signed("!=", following, count), body, after)
        hint = b.module.add_metadata(["llvm.loop.unroll.disable"])
        hints = ir.MDValue(b.module, [], str(len(b.module.metadata)))
        hints.operands = (hints, hint)  # LLVM wants a loop's hints to begin with themselves.
        back.set_metadata("llvm.loop", hints)
        b.position_at_end(after)

    def for_sizes(self, size: Any, largest: int, write: Callable[[int], None]) -> None:
        """Write the code for each size up to the largest, and a jump to that of `size`."""
        done = self.builder.append_basic_block()
        switch = self.builder.switch(size, done)
        for constant in range(1, largest + 1):
            case = self.builder.append_basic_block()
            switch.add_case(LONG(constant), case)
            self.builder.position_at_end(case)
            write(constant)
            self.builder.branch(done)
        self.builder.position_at_end(done)

    def _function(self, name: str, signature: Any) -> Any:
        return cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")


def instruction(*kinds: Any) -> Callable[[Callable[..., None]], Any]:
    """Make an intrinsic, with arguments of these Numba types, of a function that writes it."""

    def decorate(write: Callable[..., None]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], strict=True)
            pairs = zip(given, kinds, strict=True)
            write(Writer(builder), *(context.cast(builder, *old, new) for old, new in pairs))
            return context.get_dummy_value()

        def typer(context: Any, *arguments: Any) -> Any:
            return types.void(types.StarArgTuple.from_types(arguments)), generate

        typer.__name__ = write.__name__
        return intrinsic(typer)

    return decorate
