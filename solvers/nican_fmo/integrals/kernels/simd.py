"""A vector of `LANES` doubles as a Numba value.

The integral loops are short and steered by tables, which LLVM's loop vectoriser handles badly.
With this type each statement works on all lanes, in whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import int64, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nican.base import compiling
from nican_fmo.integrals.kernels.tables import BOYS_COLUMNS, LANES

_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
FUSED = ("contract",)

kernel, inlined = compiling.kernel, partial(compiling.helper, forceinline=True)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


class _Rows(types.Type):
    """An unchecked pointer to consecutive vectors. Adding n moves it on by n of them."""

    def __init__(self) -> None:
        super().__init__("Rows")


lanes_type, rows_type = _Lanes(), _Rows()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))
register_model(_Rows)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR.as_pointer())
)


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == lanes_type:
        return value
    value = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [_spread(context, builder, *each) for each in zip(signature.args, values, strict=True)]


def _call(builder: Any, name: str, returns: Any, *values: Any, **flags: Any) -> Any:
    shape = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, shape, name), values, **flags
    )


def _define_arithmetic(function: Callable[..., Any], instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=FUSED)

    type_callable(function)(lambda _: lambda a, b: lanes_type if lanes_type in (a, b) else None)
    for kinds in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(function, *kinds)(lower)


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.iadd, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.imul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")

type_callable(operator.add)(lambda _: lambda a, b: rows_type if a == rows_type else None)
type_callable(operator.getitem)(lambda _: lambda a, b: lanes_type if a == rows_type else None)
type_callable(operator.setitem)(lambda _: lambda a, b, c: types.none if a == rows_type else None)


@lower_builtin(operator.add, _Rows, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.intp)])


@lower_builtin(operator.getitem, _Rows, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_advance(context, builder, signature, values), align=8)


@lower_builtin(operator.setitem, _Rows, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = _spread(context, builder, signature.args[2], values[2])
    builder.store(value, _advance(context, builder, signature, values), align=8)
    return context.get_dummy_value()


@intrinsic
def pointer(typing: Any, array: Any, offset: Any) -> Any:
    """An unchecked pointer into a contiguous array, which the kernel's caller must keep alive."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])

    return types.CPointer(array.dtype)(array, types.intp), lower


@intrinsic
def rows(typing: Any, start: Any) -> Any:
    """The doubles at a pointer, seen as vectors."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], _VECTOR.as_pointer())

    return rows_type(start), lower


@inlined
def aligned_rows(array: Any) -> Any:
    """An array's vectors from its first whole cache line on, which skips up to seven doubles."""
    return rows(pointer(array, -int64(array.ctypes.data) % 64 // 8))


@intrinsic
def scalars(typing: Any, start: Any) -> Any:
    """The vectors at a pointer, seen as doubles."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(start), lower


@intrinsic
def prefetch(typing: Any, start: Any) -> Any:
    """Ask for a vector's first cache line ahead of its use. The address need not be valid."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(values[0], ir.IntType(8).as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *map(_INDEX, (0, 3, 1)))
        return context.get_dummy_value()

    return types.none(start), lower


@intrinsic
def spread(typing: Any, value: Any) -> Any:
    return lanes_type(value), lambda *arguments: _operands(*arguments)[0]


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, f"llvm.sqrt.v{LANES}f64", _VECTOR, values[0])

    return lanes_type(value), lower


@intrinsic
def total(typing: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()(-0.0)
        return _call(builder, name, zero.type, zero, values[0], fastmath=("reassoc",))

    return types.float64(value), lower


@intrinsic
def where_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, yes, no = _operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered("<", a, b), yes, no)

    return lanes_type(left, right, then, otherwise), lower


@intrinsic
def any_less(typing: Any, left: Any, right: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        less = builder.fcmp_ordered("<", *_operands(context, builder, signature, values))
        bits = builder.bitcast(less, ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(left, right), lower


@intrinsic
def look_up(typing: Any, table: Any, position: Any) -> Any:
    """Each lane's nearest row of a table: its number, then its `BOYS_COLUMNS` columns."""
    returns = types.UniTuple(lanes_type, 1 + BOYS_COLUMNS)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shifted = builder.fadd(values[1], _VECTOR([0.5] * LANES))
        numbers = builder.fptosi(shifted, ir.VectorType(_INDEX, LANES))
        row_type = ir.VectorType(ir.DoubleType(), BOYS_COLUMNS)
        start = builder.bitcast(values[0], row_type.as_pointer())
        columns = [_VECTOR(ir.Undefined)] * BOYS_COLUMNS
        for lane in map(_INDEX, range(LANES)):
            row = builder.load(
                builder.gep(start, [builder.extract_element(numbers, lane)]), align=8
            )
            columns = [
                builder.insert_element(column, builder.extract_element(row, _INDEX(k)), lane)
                for k, column in enumerate(columns)
            ]
        return context.make_tuple(builder, returns, [builder.sitofp(numbers, _VECTOR), *columns])

    return returns(table, position), lower
