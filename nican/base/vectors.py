"""State vector operations to LLVM, which lowers them for the processor at hand.

Numba's own vectoriser fails on both solvers' inner loops, which are short and steered by tables.
So those loops are built of intrinsics: functions that write LLVM instructions with a `Writer`.

    @instruction(types.int64, types.float32)
    def scale(w, address, factor):
        eight = ir.VectorType(ir.FloatType(), 8)
        w.store(w.builder.fmul(w.load(address, eight), w.spread(factor, eight)), address)
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

INT = ir.IntType(32)
LONG = ir.IntType(64)
_BYTE = ir.IntType(8)


class Writer:
    """Short names for the instructions that the intrinsics are made of.

    An address is an integer or a pointer, and is moved on by `offset * stride` bytes.
    """

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def moved(self, address: Any, offset: Any, stride: int = 1) -> Any:
        """address + offset * stride"""
        offset = LONG(offset) if isinstance(offset, int) else offset
        return self.builder.add(address, self.builder.mul(offset, LONG(stride)))

    def pointer(self, address: Any, kind: Any, offset: Any = 0, stride: int = 1) -> Any:
        offset = LONG(offset) if isinstance(offset, int) else offset
        convert = self.builder.inttoptr if address.type == LONG else self.builder.bitcast
        start = convert(address, _BYTE.as_pointer())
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
        """Ask for a cache line ahead of its use. The address need not be valid."""
        pointer = self.pointer(address, _BYTE, offset, stride)
        self._call("prefetch.p0", ir.VoidType(), [pointer, INT(0), INT(3), INT(1)])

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
        return self._call(f"{name}.{_suffix(kind)}", kind, vectors)

    def total(self, vector: Any) -> Any:
        """The sum of the elements, in any order."""
        zero = vector.type.element(-0.0)
        name = f"vector.reduce.fadd.{_suffix(vector.type)}"
        return self._call(name, zero.type, [zero, vector], fastmath=("reassoc",))

    def fma(self, left: Any, right: Any, total: Any) -> Any:
        return self.call("fmuladd", left, right, total)

    def add_imaginary(self, total: Any, numbers: Any) -> Any:
        """total + i numbers, for vectors in which real and imaginary parts alternate."""
        count = numbers.type.count
        swapped = self.pick(numbers, [element ^ 1 for element in range(count)])
        return self.fma(swapped, numbers.type([-1.0, 1.0] * (count // 2)), total)

    @contextmanager
    def loop(self, count: Any) -> Iterator[Any]:
        """Yield the index of a loop that runs at least once.

        LLVM may not unroll it: on loops this short the remainder costs more than unrolling saves.
        """
        b = self.builder
        before = b.block
        body = b.append_basic_block()
        after = b.append_basic_block()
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

    def _call(self, name: str, returns: Any, values: Sequence[Any], **flags: Any) -> Any:
        signature = ir.FunctionType(returns, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, values, **flags)


def _suffix(kind: Any) -> str:
    """How LLVM's functions name a type of vector, such as v8f64."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


def instruction(*kinds: Any, returns: Any = types.void) -> Callable[[Callable[..., Any]], Any]:
    """Make a Numba intrinsic of a function that writes it.

    The function gets a `Writer`, and then the arguments, cast to the Numba types `kinds`.
    """

    def decorate(write: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = cgutils.unpack_tuple(builder, arguments[0])
            cast = [
                context.cast(builder, value, given, wanted)
                for value, given, wanted in zip(values, signature.args[0], kinds, strict=True)
            ]
            result = write(Writer(builder), *cast)
            return context.get_dummy_value() if result is None else result

        def typer(context: Any, *arguments: Any) -> Any:
            return returns(types.StarArgTuple.from_types(arguments)), generate

        typer.__name__ = write.__name__
        return intrinsic(typer)

    return decorate
