"""Numba intrinsics for 16-byte accesses on a card. They use a quarter of the instructions."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda.extending import intrinsic


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any]:
    """To four 32-bit numbers, at a flat index that counts a complex element as two."""
    kind = signature.args[0]
    vector = ir.VectorType(context.get_data_type(_number(kind)), 4)
    data = context.make_array(kind)(context, builder, arguments[0]).data
    start = builder.gep(builder.bitcast(data, vector.element.as_pointer()), [arguments[1]])
    return builder.bitcast(start, vector.as_pointer()), vector


def _number(array: Any) -> Any:
    return getattr(array.dtype, "underlying_float", array.dtype)


@intrinsic
def load4(typing_context: Any, array: Any, index: Any) -> Any:
    """Four numbers in one 16-byte access, which Numba has no spelling for."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.load(_pointer(context, builder, signature, arguments)[0], align=16)
        values = [builder.extract_element(vector, ir.IntType(32)(i)) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(_number(array), 4)(array, index), generate


@intrinsic
def store4(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, kind = _pointer(context, builder, signature, arguments)
        vector = kind(ir.Undefined)
        for i in range(4):
            value = builder.extract_value(arguments[2], i)
            vector = builder.insert_element(vector, value, ir.IntType(32)(i))
        builder.store(vector, pointer, align=16)
        return context.get_dummy_value()

    return types.void(array, index, types.UniTuple(_number(array), 4)), generate
