"""The fused kernels for NVIDIA cards, in Numba. `passes` explains the first one's tables.

In CuPy's own operations a step of the paper's Method-I takes some fifty passes over the card's
memory, most of them for matrices too small to keep cuBLAS busy.
"""

from __future__ import annotations

from typing import Any

from numba import cuda, float32, int32, types

from nican_tdwp.engine.kernels.encoding import KINETIC_PHASE, POTENTIAL_PHASE, REAL
from nican_tdwp.engine.kernels.gpu.cuda_stages import (
    SLOT,
    STAGED,
    TILES,
    kinetic_phase,
    load_bundle,
    multiply_items,
    potential_phase,
    scale,
    store_bundle,
)
from nican_tdwp.engine.kernels.gpu.cuda_vectors import load4, store4
from nican_tdwp.engine.kernels.gpu.passes import ITEM
from nican_tdwp.engine.layout import LANES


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
    repeats: int,
) -> None:
    """A block of threads takes one bundle through `repeats` groups of tiles, one after another.

    `strides` are the floats from group to group, from tile to tile in a group, and from entry to
    entry. Tile 0 of `data` is `first_tile` of all lanes.
    """
    shared = cuda.shared.array(0, float32, alignment=16)
    groups = (tiles + TILES - 1) // TILES
    bundle, run = divmod(int32(cuda.blockIdx.x), int32((groups + repeats - 1) // repeats))
    first = bounds[bundle]
    count = int32(bounds[bundle + 1] - bounds[bundle])
    # A thread has two lanes of each half of a tile, so that its accesses fill whole sectors.
    quad = int32(cuda.threadIdx.x)
    lane = 2 * (quad % 2)
    stride = strides[2]
    for group in range(int32(run * repeats), int32(min((run + 1) * repeats, groups))):
        # A thread past the last tile repeats that tile's work, and stores nothing.
        tile = int32(min(group * TILES + quad // 2, tiles - 1))
        is_real = tile == group * TILES + quad // 2
        base = group * strides[0] + tile % TILES * strides[1] + 2 * lane
        source = int32(4 * quad + cuda.blockDim.y * STAGED)
        target = int32(source + slots * SLOT)
        load_bundle(shared, source, count, loaded[first:], data, base, stride)
        for stage in range(len(table)):
            kind = table[stage, 0]
            first_integer = table[stage, 1]
            first_number = table[stage, 2]
            if kind == REAL:
                firsts = table[stage, 3] + bundle
                listed = table[stage, 4]
                start = integers[firsts] * ITEM
                stop = integers[firsts + 1] * ITEM
                items = integers[first_integer + start : first_integer + stop]
                buffers = source, target if stage < len(table) - 1 else int32(-1)
                own = integers[listed + first_tile + tile] if listed >= 0 else int32(0)
                last = int32(-1)
                cuda.syncthreads()
                # An item's threads share one matrix, so each variant in the group takes a turn.
                for other in range(group * TILES, min(group * TILES + TILES, tiles)):
                    variant = integers[listed + first_tile + other] if listed >= 0 else int32(0)
                    if variant != last:
                        keep = is_real and variant == own
                        last = variant
                        multiply_items(
                            shared, buffers, items, numbers, variant, keep, data, base, stride
                        )
                source, target = target, source
                cuda.syncthreads()
            # In the other stages a thread keeps to the slots that it loads, and waits for no one.
            elif kind == POTENTIAL_PHASE:
                entries = integers[first_integer + first :]
                where = tile * points * LANES + lane
                potential_phase(
                    shared, source, count, entries, potential, where, numbers[first_number]
                )
            elif kind == KINETIC_PHASE:
                weights = first_number + ((2 * len(loaded) + 3) & -4)
                weights += 2 * ((first_tile + tile) * LANES + lane)
                kinetic_phase(shared, source, count, numbers, first_number + 2 * first, weights)
            else:
                scale(shared, source, count, numbers[first_number + first :])
        if is_real and table[len(table) - 1, 0] != REAL:
            store_bundle(shared, source, count, stored[first:], data, base, stride)


def transpose(rows: Any, work: Any, first: int, back: bool) -> None:
    """Between rows[tile, column, lane] and work[group, row, column], from row tile `first` on.

    Each thread moves two rows of two columns. A block has one row tile of four column tiles.
    """
    tile, group = divmod(cuda.blockIdx.x, len(work))
    pair = cuda.threadIdx.x % 4
    column = 2 * (cuda.threadIdx.x // 4)
    if group * TILES * LANES + column >= rows.shape[1]:
        return
    here = tile * (rows.strides[0] // 4) + (group * TILES * LANES + column) * 2 * LANES + 4 * pair
    there = (group * work.shape[1] + (first + tile) * LANES + 2 * pair) * SLOT + 2 * column
    if back:
        a = load4(work, there)
        b = load4(work, there + SLOT)
        store4(rows, here, (a[0], a[1], b[0], b[1]))
        store4(rows, here + 2 * LANES, (a[2], a[3], b[2], b[3]))
    else:
        a = load4(rows, here)
        b = load4(rows, here + 2 * LANES)
        store4(work, there, (a[0], a[1], b[0], b[1]))
        store4(work, there + SLOT, (a[2], a[3], b[2], b[3]))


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
