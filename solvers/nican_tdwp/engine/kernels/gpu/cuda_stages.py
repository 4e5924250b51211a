"""The stages as one thread of a card does them, on a bundle in shared memory.

`source` is where this thread's lanes of the bundle's first slot lie, and `count` its slots.
"""

from __future__ import annotations

from typing import Any

from numba import cuda, float32, int32, types
from numba.cuda import libdevice

from nican_tdwp.engine.kernels.gpu.cuda_vectors import load4, store4
from nican_tdwp.engine.kernels.gpu.passes import ITEM, PANEL
from nican_tdwp.engine.layout import LANES

TILES = 4
"""A block of threads works on this many tiles, which are 32 lanes."""
QUADS = 8
"""A thread works on four lanes, so this many threads share an item."""
SLOT = 64
"""The floats of a slot in shared memory: each thread's first two lanes, then its other two."""
STAGED = QUADS * PANEL + 4
"""The floats of shared memory for each item's columns; the spare four keep the banks apart."""
_BATCH = 8
"""A thread asks for this many slots before it waits for the first."""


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
    sums: Any, shared: Any, source: int, staged: int, item: Any, numbers: Any, variant: int
) -> None:
    """sums[row, lanes] of one item.

    Its threads fetch a column of the panel each, well ahead, and share them at `staged`.
    """
    slot, size, column, stride = item
    inputs = int32(abs(size))
    quad = int32(cuda.threadIdx.x)
    height = int32((inputs * (2 if size < 0 else 1) + PANEL - 1) & -PANEL)
    column = int32(column + variant * stride)
    at = int32(source + slot * SLOT)
    team = int32(0xFF << (QUADS * (cuda.threadIdx.y % 4)))
    for row in range(PANEL):
        for lane in range(8):
            sums[row, lane] = 0
    own = int32(column + min(quad, inputs - 1) * height)
    upper = load4(numbers, own)
    lower = load4(numbers, own + 4)
    done = int32(0)
    while done < inputs:
        cuda.syncwarp(team)
        store4(shared, staged + quad * PANEL, upper)
        store4(shared, staged + quad * PANEL + 4, lower)
        cuda.syncwarp(team)
        here = staged
        end = int32(staged + PANEL * min(QUADS, inputs - done))
        done = int32(done + QUADS)
        if done + quad < inputs:
            own = int32(column + (done + quad) * height)
            upper = load4(numbers, own)
            lower = load4(numbers, own + 4)
        while here < end:
            elements = load4(shared, here) + load4(shared, here + 4)
            values = load4(shared, at) + load4(shared, at + SLOT // 2)
            here = int32(here + PANEL)
            at = int32(at + SLOT)
            for row in range(PANEL):
                for lane in range(8):
                    sums[row, lane] += elements[row] * values[lane]
    if size < 0:
        for row in range(PANEL // 2):
            for lane in range(0, 8, 2):
                real = sums[2 * row, lane] - sums[2 * row + 1, lane + 1]
                imaginary = sums[2 * row, lane + 1] + sums[2 * row + 1, lane]
                sums[row, lane] = real
                sums[row, lane + 1] = imaginary


@_device
def _store_row(array: Any, at: int, apart: int, rows: Any, row: int) -> None:
    store4(array, at, (rows[row, 0], rows[row, 1], rows[row, 2], rows[row, 3]))
    store4(array, at + apart, (rows[row, 4], rows[row, 5], rows[row, 6], rows[row, 7]))


@_device
def _look_up(found: Any, entries: Any, first: int, count: int) -> None:
    """A batch of this thread's entries, all asked for before any is used."""
    for row in range(_BATCH):
        found[row] = entries[types.uint32(min(first + row * cuda.blockDim.y, count - 1))]


@_device
def load_bundle(
    shared: Any, source: int, count: int, entries: Any, data: Any, base: int, stride: int
) -> None:
    found = cuda.local.array(_BATCH, int32)
    rows = cuda.local.array((_BATCH, 8), float32)
    first = int32(cuda.threadIdx.y)
    step = int32(cuda.blockDim.y)
    while first < count:
        _look_up(found, entries, first, count)
        for row in range(_BATCH):
            at = base + found[row] * stride
            values = load4(data, at) + load4(data, at + LANES)
            for lane in range(8):
                rows[row, lane] = values[lane]
        for row in range(_BATCH):
            if first < count:
                _store_row(shared, source + first * SLOT, SLOT // 2, rows, row)
            first = int32(first + step)


@_device
def potential_phase(
    shared: Any, source: int, count: int, points: Any, potential: Any, base: int, rate: float
) -> None:
    found = cuda.local.array(_BATCH, int32)
    angles = cuda.local.array((_BATCH, 4), float32)
    first = int32(cuda.threadIdx.y)
    step = int32(cuda.blockDim.y)
    while first < count:
        _look_up(found, points, first, count)
        for row in range(_BATCH):
            at = base + found[row] * LANES
            for lane in range(4):
                angles[row, lane] = potential[types.uint64(at + lane % 2 + lane // 2 * 4)]
        for row in range(_BATCH):
            if first < count:
                for half in range(2):
                    at = source + first * SLOT + half * (SLOT // 2)
                    left = rate * angles[row, 2 * half]
                    right = rate * angles[row, 2 * half + 1]
                    store4(shared, at, _turned(load4(shared, at), left, right))
            first = int32(first + step)


@_device
def multiply_items(
    shared: Any,
    buffers: tuple[int, int],
    items: Any,
    numbers: Any,
    variant: int,
    keep: bool,
    data: Any,
    base: int,
    stride: int,
) -> None:
    """From the first buffer to the second or, if that is negative, to `data`."""
    sums = cuda.local.array((PANEL, 8), float32)
    own = int32(cuda.threadIdx.y)
    item = int32(own * ITEM)
    while item < len(items):
        _multiply(
            sums, shared, buffers[0], int32(own * STAGED), load4(items, item), numbers, variant
        )
        places = load4(items, item + 4) + load4(items, item + 8)
        for row in range(PANEL):
            if keep and places[row] >= 0 and buffers[1] >= 0:
                _store_row(shared, int32(buffers[1] + places[row] * SLOT), SLOT // 2, sums, row)
            elif keep and places[row] >= 0:
                _store_row(data, base + places[row] * stride, LANES, sums, row)
        item = int32(item + cuda.blockDim.y * ITEM)


@_device
def kinetic_phase(
    shared: Any, source: int, count: int, numbers: Any, rates: int, weights: int
) -> None:
    u = load4(numbers, weights)
    v = load4(numbers, weights + LANES)
    found = cuda.local.array((_BATCH, 2), float32)
    first = int32(cuda.threadIdx.y)
    step = int32(cuda.blockDim.y)
    while first < count:
        for row in range(_BATCH):
            for term in range(2):
                at = rates + 2 * min(first + row * step, count - 1) + term
                found[row, term] = numbers[types.uint32(at)]
        for row in range(_BATCH):
            if first < count:
                x = found[row, 0]
                y = found[row, 1]
                at = source + first * SLOT
                a = load4(shared, at)
                b = load4(shared, at + SLOT // 2)
                store4(shared, at, _turned(a, x * u[0] + y * u[1], x * u[2] + y * u[3]))
                b = _turned(b, x * v[0] + y * v[1], x * v[2] + y * v[3])
                store4(shared, at + SLOT // 2, b)
            first = int32(first + step)


@_device
def scale(shared: Any, source: int, count: int, factors: Any) -> None:
    for slot in range(int32(cuda.threadIdx.y), count, int32(cuda.blockDim.y)):
        x = factors[slot]
        if x != 1:
            for half in range(2):
                at = source + slot * SLOT + half * (SLOT // 2)
                a = load4(shared, at)
                store4(shared, at, (x * a[0], x * a[1], x * a[2], x * a[3]))


@_device
def store_bundle(
    shared: Any, source: int, count: int, entries: Any, data: Any, base: int, stride: int
) -> None:
    found = cuda.local.array(_BATCH, int32)
    first = int32(cuda.threadIdx.y)
    step = int32(cuda.blockDim.y)
    while first < count:
        _look_up(found, entries, first, count)
        for row in range(_BATCH):
            if first < count:
                at = source + first * SLOT
                place = base + found[row] * stride
                store4(data, place, load4(shared, at))
                store4(data, place + LANES, load4(shared, at + SLOT // 2))
            first = int32(first + step)
