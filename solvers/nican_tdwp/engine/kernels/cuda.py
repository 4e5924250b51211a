"""The two fused kernels for NVIDIA cards, in Numba. `passes` explains the first one's tables.

In CuPy's own operations a step of the paper's Method-I takes some fifty passes over the card's
memory, most of them for matrices too small to keep cuBLAS busy.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import cuda, float32, int32, types
from numba.cuda import libdevice
from numba.cuda.extending import intrinsic

from nican_tdwp.engine.kernels.encoding import KICK, PHASE, REAL
from nican_tdwp.engine.kernels.passes import ITEM, PANEL
from nican_tdwp.engine.layout import LANES

TILES = 4
"""A block of threads works on this many tiles, which are 32 lanes."""
QUADS = 8
"""A thread works on four lanes, so this many threads share an item."""
SLOT = 64
"""The floats of a slot in shared memory: each quad's first two lanes, then its last two."""


def _vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    kind = ir.VectorType(context.get_data_type(signature.args[0].dtype), 4)
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), kind.as_pointer())


@intrinsic
def _load4(typing_context: Any, array: Any, index: Any) -> Any:
    """array[index : index + 4] in one 16-byte access, which Numba has no spelling for."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.load(_vector_pointer(context, builder, signature, arguments), align=16)
        values = [builder.extract_element(vector, ir.IntType(32)(i)) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(array.dtype, 4)(array, index), generate


@intrinsic
def _store4(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _vector_pointer(context, builder, signature, arguments)
        vector = pointer.type.pointee(ir.Undefined)
        for i in range(4):
            value = builder.extract_value(arguments[2], i)
            vector = builder.insert_element(vector, value, ir.IntType(32)(i))
        builder.store(vector, pointer, align=16)
        return context.get_dummy_value()

    return types.void(array, index, types.UniTuple(array.dtype, 4)), generate


_device = cuda.jit(device=True, inline="always")


@_device
def _turned(pair: Any, first: float, second: float) -> Any:
    """Two complex numbers, times exp(i pi first) and exp(i pi second)."""
    s, c = libdevice.sincospif(first)
    t, d = libdevice.sincospif(second)
    return (
        c * pair[0] - s * pair[1],
        c * pair[1] + s * pair[0],
        d * pair[2] - t * pair[3],
        d * pair[3] + t * pair[2],
    )


@_device
def _multiply(
    shared: Any, source: int, target: int, integers: Any, item: int, numbers: Any, variant: int
) -> None:
    slot, size, column, stride = _load4(integers, item)
    inputs = int32(abs(size))
    height = int32((inputs * (2 if size < 0 else 1) + PANEL - 1) & -PANEL)
    column, at = int32(column + variant * stride), int32(source + slot * SLOT)
    sums = cuda.local.array((PANEL, 8), float32)
    for row in range(PANEL):
        for lane in range(8):
            sums[row, lane] = 0
    upper, lower = _load4(numbers, column), _load4(numbers, column + 4)
    for _ in range(inputs):
        # The next column is asked for before this one is used; the pool ends in spare numbers.
        elements, column = upper + lower, int32(column + height)
        upper, lower = _load4(numbers, column), _load4(numbers, column + 4)
        values, at = _load4(shared, at) + _load4(shared, at + SLOT // 2), int32(at + SLOT)
        for row in range(PANEL):
            for lane in range(8):
                sums[row, lane] += elements[row] * values[lane]
    if size < 0:
        for row in range(PANEL // 2):
            for lane in range(0, 8, 2):
                real = sums[2 * row, lane] - sums[2 * row + 1, lane + 1]
                imaginary = sums[2 * row, lane + 1] + sums[2 * row + 1, lane]
                sums[row, lane], sums[row, lane + 1] = real, imaginary
    slots = _load4(integers, item + 4) + _load4(integers, item + 8)
    for row in range(PANEL):
        if slots[row] >= 0:
            at = int32(target + slots[row] * SLOT)
            _store4(shared, at, (sums[row, 0], sums[row, 1], sums[row, 2], sums[row, 3]))
            _store4(
                shared, at + SLOT // 2, (sums[row, 4], sums[row, 5], sums[row, 6], sums[row, 7])
            )


def run_pass(
    table: Any,
    bounds: Any,
    loaded: Any,
    stored: Any,
    integers: Any,
    numbers: Any,
    slots: int,
    data: Any,
    strides: tuple[int, int, int],
    tiles: int,
    first_tile: int,
    potential: Any,
    points: int,
) -> None:
    """`strides` are the floats from one block's tiles to the next's, from tile to tile among a
    block's, and from entry to entry. Tile 0 of `data` is `first_tile` of all lanes."""
    shared = cuda.shared.array(0, float32, alignment=16)
    groups = (tiles + TILES - 1) // TILES
    bundle, group = divmod(int32(cuda.blockIdx.x), int32(groups))
    quad, own, step = cuda.threadIdx.x, int32(cuda.threadIdx.y), int32(cuda.blockDim.y)
    # A thread past the last tile repeats that tile's work, and stores nothing.
    tile = min(group * TILES + quad // 2, tiles - 1)
    base = group * strides[0] + tile % TILES * strides[1] + quad % 2 * LANES
    first, count = bounds[bundle], int32(bounds[bundle + 1] - bounds[bundle])
    source, target = int32(4 * quad), int32(4 * quad + slots * SLOT)

    for slot in range(own, count, 2 * step):
        other = min(slot + step, count - 1) if slot + step < count else slot
        here, there = (
            base + loaded[first + slot] * strides[2],
            base + loaded[first + other] * strides[2],
        )
        a, b = _load4(data, here), _load4(data, here + 4)
        c, d = _load4(data, there), _load4(data, there + 4)
        _store4(shared, source + slot * SLOT, a)
        _store4(shared, source + slot * SLOT + SLOT // 2, b)
        _store4(shared, source + other * SLOT, c)
        _store4(shared, source + other * SLOT + SLOT // 2, d)

    for stage in range(len(table)):
        cuda.syncthreads()
        kind, first_integer, first_number = table[stage, 0], table[stage, 1], table[stage, 2]
        if kind == REAL:
            firsts, listed = table[stage, 3] + bundle, table[stage, 4]
            variant = integers[listed + first_tile + tile] if listed >= 0 else int32(0)
            for item in range(integers[firsts] + own, integers[firsts + 1], step):
                at = first_integer + item * ITEM
                _multiply(shared, source, target, integers, at, numbers, variant)
            source, target = target, source
            continue
        for slot in range(own, count, step):
            at, entry = source + slot * SLOT, first + slot
            a, b = _load4(shared, at), _load4(shared, at + SLOT // 2)
            if kind == PHASE:
                lane = (first_tile + tile) * LANES + quad % 2 * 4
                weights = first_number + ((2 * len(loaded) + 3) & -4) + 2 * lane
                u, v = _load4(numbers, weights), _load4(numbers, weights + 4)
                x, y = numbers[first_number + 2 * entry], numbers[first_number + 2 * entry + 1]
                a = _turned(a, x * u[0] + y * u[1], x * u[2] + y * u[3])
                b = _turned(b, x * v[0] + y * v[1], x * v[2] + y * v[3])
            elif kind == KICK:
                point = tile * points + integers[first_integer + entry]
                u, x = _load4(potential, point * LANES + quad % 2 * 4), numbers[first_number]
                a, b = _turned(a, x * u[0], x * u[1]), _turned(b, x * u[2], x * u[3])
            else:
                x = numbers[first_number + entry]
                a = x * a[0], x * a[1], x * a[2], x * a[3]
                b = x * b[0], x * b[1], x * b[2], x * b[3]
            _store4(shared, at, a)
            _store4(shared, at + SLOT // 2, b)

    cuda.syncthreads()
    if group * TILES + quad // 2 < tiles:
        for slot in range(own, count, step):
            here = base + stored[first + slot] * strides[2]
            _store4(data, here, _load4(shared, source + slot * SLOT))
            _store4(data, here + 4, _load4(shared, source + slot * SLOT + SLOT // 2))


def run_probe(source: Any, matrix: Any, first: int, state: Any, sums: Any, phases: Any) -> None:
    """One thread for each tile, set and lane."""
    rest, lane = divmod(cuda.grid(1), LANES)
    tile, number = divmod(rest, len(source))
    if tile >= len(state):
        return
    value = slope = types.complex64(0)
    for i in range(source.shape[1]):
        element = state[tile, source[number, i], lane]
        value += matrix[0, i] * element
        slope += matrix[1, i] * element
    for energy in range(len(phases)):
        sums[tile, energy, 0, first + number, lane] += phases[energy] * value
        sums[tile, energy, 1, first + number, lane] += phases[energy] * slope
