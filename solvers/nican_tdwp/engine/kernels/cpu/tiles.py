"""Compiled loops that run an encoded program on tiles, each of which stays in cache throughout.

Constants are passed to helpers as `np.int64`, or Numba would compile those again for each value.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from nican.base.compiling import helper, kernel
from nican_tdwp.engine.exchange_kinds import SQUARE_BYTES
from nican_tdwp.engine.kernels.cpu import lines, packing, products
from nican_tdwp.engine.kernels.cpu.products import PANEL
from nican_tdwp.engine.kernels.encoding import (
    COMPLEX,
    KINETIC_PHASE,
    PAIRED,
    POTENTIAL_PHASE,
    PROBE,
    REAL,
)
from nican_tdwp.engine.layout import LANES, LINE_BYTES

_WHOLE_BYTES = SQUARE_BYTES[32]
_AHEAD = 4
"""How many squares ahead a gather asks for memory; its stride hides it from the prefetcher."""

Program = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The table, integers and numbers of an `encoding.Code`."""


@helper
def _address(array: np.ndarray) -> np.int64:
    return np.int64(array.ctypes.data)


@helper
def _multiply(
    parts: int,
    sets: int,
    inputs: int,
    outputs: int,
    matrix: int,
    tile: int,
    sources: int,
    result: int,
    targets: int,
    packed: int,
) -> None:
    """result[targets[set]] = matrix @ tile[sources[set]], panel by panel."""
    tallest = PANEL // parts
    panels = (outputs + tallest - 1) // tallest
    low = outputs // panels
    taller = outputs % panels
    for number in range(sets):
        own = sources + 4 * inputs * number
        upcoming = own + 4 * inputs if number + 1 < sets else own
        panel = matrix
        for index in range(panels):
            height = low + 1 if index < taller else low
            common = height, inputs, panel, packed, targets, result
            if index == 0 and parts == REAL:
                products.real_first_panel(*common, tile, own, upcoming)
            elif index == 0:
                products.complex_first_panel(*common, tile, own, upcoming)
            elif parts == REAL:
                products.real_panel(*common)
            else:
                products.complex_panel(*common)
            panel += 4 * parts * height * inputs
            targets += 4 * height


@helper
def _multiply_in_pairs(
    sets: int, size: int, matrices: int, tile: int, entries: np.ndarray, packed: int
) -> None:
    """The sets are followed in `entries` by 0, 1, 2 and so on. An odd one pairs with itself."""
    in_order = _address(entries[sets * size :])
    stride = size * LINE_BYTES
    parts = packed + stride
    real = np.int64(REAL)
    once = np.int64(1)
    for number in range(0, sets, 2):
        first = entries[number * size :]
        second = entries[min(number + 1, sets - 1) * size :]
        for i in range(size):
            pair = tile + first[i] * LINE_BYTES, tile + second[i] * LINE_BYTES
            products.split(*pair, parts + i * LINE_BYTES, stride)
        for which in range(3):
            matrix = matrices + 4 * which * size * size
            part = parts + which * stride
            _multiply(real, once, size, size, matrix, part, in_order, part, in_order, packed)
        for i in range(size):
            pair = tile + first[i] * LINE_BYTES, tile + second[i] * LINE_BYTES
            products.join(*pair, parts + i * LINE_BYTES, stride)


@helper
def _add_samples(samples: int, count: int, phases: np.ndarray, sums: int, probes: int) -> None:
    """sums[energy, value or slope, :count] += phases[energy] samples[value or slope, :count]"""
    for row in range(2 * len(phases)):
        phase = phases[row // 2]
        totals = sums + row * probes * LINE_BYTES
        sampled = samples + row % 2 * count * LINE_BYTES
        for offset in range(0, count * LINE_BYTES, LINE_BYTES):
            lines.add(totals + offset, sampled + offset, phase.real, phase.imag)


@helper
def _run(
    program: Program,
    tile: int,
    number: int,
    beside: int,
    phases: np.ndarray,
    probes: int,
    packed: int,
) -> None:
    """Run a program on tile `number`. `beside` is the address of its potential or its sums."""
    table, integers, numbers = program
    for line in range(len(table)):
        kind, count, size, first_integer, first_number, variant_numbers, extra = table[line]
        if variant_numbers:
            first_number += variant_numbers * integers[extra + number]
        entries = integers[first_integer:]
        values = numbers[first_number:]
        sources = _address(entries)
        matrix = _address(values)
        if kind == REAL and size <= PANEL:
            products.real_whole(size, count, matrix, sources, tile)
        elif kind == COMPLEX and size <= PANEL // COMPLEX:
            products.complex_whole(size, count, matrix, sources, tile)
        elif kind in (REAL, COMPLEX):
            _multiply(kind, count, size, size, matrix, tile, sources, tile, sources, packed)
        elif kind == PAIRED:
            _multiply_in_pairs(count, size, matrix, tile, entries, packed)
        elif kind == KINETIC_PHASE:
            weights = _address(values[extra + 2 * LANES * number :])
            lines.kinetic_phase(tile, count, _address(values), weights)
        elif kind == POTENTIAL_PHASE:
            lines.potential_phase(tile, count, sources, beside, values[0])
        elif kind == PROBE:
            samples = packed + size * LINE_BYTES
            targets = _address(entries[count * size :])
            parts = np.int64(COMPLEX)
            outputs = np.int64(2)
            _multiply(parts, count, size, outputs, matrix, tile, sources, samples, targets, packed)
            _add_samples(samples, count, phases, beside + extra * LINE_BYTES, probes)
        else:
            for i in range(count):
                lines.scale(tile + entries[i] * LINE_BYTES, values[i])


@kernel
def run_rows(
    program: Program, state: np.ndarray, sums: np.ndarray, phases: np.ndarray, packed: int
) -> None:
    """Run a program along the columns of each tile of rows, where it lies."""
    for number in range(len(state)):
        tile = _address(state) + number * state.strides[0]
        beside = _address(sums) + number * sums.strides[0]
        _run(program, tile, number, beside, phases, sums.shape[3], packed)


@helper
def _move(
    parts: np.ndarray, first: int, count: int, work: int, stride: int, spare: int, back: bool
) -> None:
    """Between `count` tiles of the parts' columns and the work buffer's, `stride` bytes apart.

    A square that lies packed in a message goes through the one at `spare`.
    """
    for part in range(len(parts)):
        address, squares, step, square_bytes = parts[part]
        address += first * square_bytes
        for _ in range(squares):
            for tile in range(count):
                here = work + tile * stride
                there = address + tile * square_bytes
                packing.prefetch_square(there + _AHEAD * step, square_bytes)
                if square_bytes == _WHOLE_BYTES and back:
                    lines.transpose(here, there)
                elif square_bytes == _WHOLE_BYTES:
                    lines.transpose(there, here)
                elif back:
                    lines.transpose(here, spare)
                    packing.pack_square(spare, there, square_bytes)
                else:
                    packing.unpack_square(there, spare, square_bytes)
                    lines.transpose(spare, here)
            address += step
            work += _WHOLE_BYTES


@kernel
def run_columns(
    program: Program,
    parts: np.ndarray,
    start: int,
    stop: int,
    number: int,
    potential: np.ndarray,
    work: np.ndarray,
    packed: int,
) -> None:
    """Gather all rows of some tiles of columns, run a program along them, and put them back.

    `parts` holds an address, a count of row tiles, their stride and the bytes of a square for each
    owner of rows. Of the block that they hold, whose first tile has this `number`, take tiles
    `start` to `stop`.
    """
    no_phases = work[0, 0, :0]
    no_probes = np.int64(0)
    buffer = _address(work)
    stride = work.strides[0]
    for first in range(start, stop, len(work)):
        count = min(len(work), stop - first)
        _move(parts, first, count, buffer, stride, packed, np.bool_(False))
        for i in range(count):
            tile = buffer + i * stride
            beside = _address(potential) + (first + i) * potential.strides[0]
            _run(program, tile, number + first + i, beside, no_phases, no_probes, packed)
        _move(parts, first, count, buffer, stride, packed, np.bool_(True))


@partial(kernel, fastmath=True)
def add_densities(state: np.ndarray, totals: np.ndarray) -> None:
    for tile in range(len(state)):
        for column in range(len(totals)):
            total = np.float32(0)
            for lane in range(LANES):
                value = state[tile, column, lane]
                total += value.real * value.real + value.imag * value.imag
            totals[column] += total


@partial(kernel, fastmath=True)
def add_currents(sums: np.ndarray, marked: np.ndarray, totals: np.ndarray) -> None:
    for tile in range(len(sums)):
        for energy in range(sums.shape[1]):
            for probe in range(sums.shape[3]):
                total = np.float32(0)
                of_marked = np.float32(0)
                for lane in range(LANES):
                    value = sums[tile, energy, 0, probe, lane]
                    slope = sums[tile, energy, 1, probe, lane]
                    current = value.real * slope.imag - value.imag * slope.real
                    total += current
                    of_marked += current if marked[tile, probe, lane] else np.float32(0)
                totals[0, energy, probe] += total
                totals[1, energy, probe] += of_marked
