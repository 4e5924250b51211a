"""The wave function in 16, 20 or 24 bits a number, for messages between nodes.

The 64 complex numbers of a square (8 columns of 8 rows) share a scale s, which is the largest of
their real and imaginary parts. With b bits, each part x becomes the integer nearest to m x / s,
where m = 2^(b - 1) - 2. It thus comes back within s / 2m.

A packed square has the scale, and then the integers' highest 16 bits. For every 4 bits more it has
one more line of 16 words, each of which holds those 4 bits of 8 integers.

The kernels work on a batch of messages. A line of their `table` holds the address of the values,
their tiles of rows, the bytes from one such tile to the next, their tiles of columns, and the
address of the message. Each thread takes one `part` of every message's rows.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from nican.base.compiling import helper, kernel
from nican.base.vectors import INT, LONG, Writer, instruction
from nican_tdwp.engine.exchange_kinds import ROUNDED_BITS, SCALE_BYTES, SQUARE_BYTES
from nican_tdwp.engine.kernels.cpu import lines
from nican_tdwp.engine.kernels.cpu.instructions import ADDRESS, COUNT, FLOAT, LINE
from nican_tdwp.engine.layout import LANES, LINE_BYTES

_WHOLE_BYTES = SQUARE_BYTES[32]
_SHORT_LINE_BYTES = LINE_BYTES // 2
_INTEGERS = ir.VectorType(INT, 2 * LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_LEAST_SCALE = 1e-20
"""With a lower one, numbers would come back denormal, and those are slow."""
_AHEAD = 4
"""How many tiles of rows ahead memory is asked for; their stride hides them from the prefetcher."""


def _each(integer: int) -> Any:
    return _INTEGERS([integer] * _INTEGERS.count)


def _unit(w: Writer, scale: Any, bits: int) -> Any:
    """s / m. Both directions start from this float, as its rounding would else drift the norm.

    m is one short of what the bits hold, because with 24 of them m x / s may round up past it.
    """
    return w.builder.fdiv(scale, FLOAT(2.0 ** (bits - 1) - 2))


def _for_its_bits(w: Writer, square_bytes: Any, write: Callable[[int], None]) -> None:
    """Write the code for each number of bits, and run that whose squares have this size."""
    for bits in ROUNDED_BITS:
        with w.builder.if_then(w.builder.icmp_signed("==", square_bytes, LONG(SQUARE_BYTES[bits]))):
            write(bits)


def _scale_of(w: Writer, square: Any) -> Any:
    """Floats of one sign are in the order of their bits. What is no number comes last of all."""
    b = w.builder

    def larger(first: Any, second: Any) -> Any:
        return b.select(b.icmp_signed(">", first, second), first, second)

    largest = _each(int(np.float32(_LEAST_SCALE).view(np.int32)))
    for line in range(LANES):
        unsigned = b.and_(w.load(square, _INTEGERS, line, LINE_BYTES), _each(0x7FFFFFFF))
        largest = larger(largest, unsigned)
    for half in (8, 4, 2, 1):
        largest = larger(w.pick(largest, range(half)), w.pick(largest, range(half, 2 * half)))
    return b.bitcast(b.extract_element(largest, INT(0)), FLOAT)


@instruction(ADDRESS, ADDRESS, COUNT)
def pack_square(w: Writer, square: Any, packed: Any, square_bytes: Any) -> None:
    b = w.builder
    scale = _scale_of(w, square)
    w.store(scale, packed)
    highest = w.moved(packed, SCALE_BYTES)
    lower = w.moved(packed, SQUARE_BYTES[16])

    def write(bits: int) -> None:
        factor = w.spread(b.fdiv(FLOAT(1.0), _unit(w, scale, bits)), LINE)
        words = [_each(0)] * ((bits - 16) // 4)
        for line in range(LANES):
            nearest = w.call("rint", b.fmul(w.load(square, LINE, line, LINE_BYTES), factor))
            integers = b.fptosi(nearest, _INTEGERS)
            for place, word in enumerate(words):
                words[place] = b.or_(word, b.shl(b.and_(integers, _each(15)), _each(4 * line)))
                integers = b.ashr(integers, _each(4))
            w.store(b.trunc(integers, _SHORTS), highest, line, _SHORT_LINE_BYTES)
        for place, word in enumerate(words):
            w.store(word, lower, place, LINE_BYTES)

    _for_its_bits(w, square_bytes, write)


@instruction(ADDRESS, ADDRESS, COUNT)
def unpack_square(w: Writer, packed: Any, square: Any, square_bytes: Any) -> None:
    b = w.builder
    scale = w.load(packed, FLOAT)
    highest = w.moved(packed, SCALE_BYTES)
    lower = w.moved(packed, SQUARE_BYTES[16])

    def write(bits: int) -> None:
        factor = w.spread(_unit(w, scale, bits), LINE)
        words = [w.load(lower, _INTEGERS, place, LINE_BYTES) for place in range((bits - 16) // 4)]
        for line in range(LANES):
            integers = b.sext(w.load(highest, _SHORTS, line, _SHORT_LINE_BYTES), _INTEGERS)
            for word in reversed(words):
                four_bits = b.and_(b.lshr(word, _each(4 * line)), _each(15))
                integers = b.or_(b.shl(integers, _each(4)), four_bits)
            w.store(b.fmul(b.sitofp(integers, LINE), factor), square, line, LINE_BYTES)

    _for_its_bits(w, square_bytes, write)


@helper
def prefetch_square(square: int, square_bytes: int) -> None:
    for offset in range(0, square_bytes, LINE_BYTES):
        lines.prefetch(square + offset)


@kernel
def convert(table: np.ndarray, square_bytes: int, packs: bool, part: int, parts: int) -> None:
    """Pack the values into the messages, or else unpack them."""
    for message in range(len(table)):
        address, rows, stride, columns, box = table[message]
        for row in range(rows * part // parts, rows * (part + 1) // parts):
            for column in range(columns):
                square = address + row * stride + column * _WHOLE_BYTES
                packed = box + (row * columns + column) * square_bytes
                prefetch_square(square + _AHEAD * stride, np.int64(_WHOLE_BYTES))
                if packs:
                    pack_square(square, packed, square_bytes)
                else:
                    unpack_square(packed, square, square_bytes)
