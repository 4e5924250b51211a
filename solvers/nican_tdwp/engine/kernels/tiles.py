"""Compiled loops that run an encoded program on tiles, each of which stays in cache throughout."""

from __future__ import annotations

import numpy as np
from numba import njit

from nican_tdwp.engine.kernels import vectors
from nican_tdwp.engine.kernels.encoding import COMPLEX, KICK, PHASE, PROBE, REAL
from nican_tdwp.engine.kernels.vectors import PANEL, SMALL
from nican_tdwp.engine.layout import LANES, LINE_BYTES

SQUARE_BYTES = LANES * LINE_BYTES
_AHEAD = 4
"""How many squares ahead a gather asks for memory; its stride hides it from the prefetcher."""

_compiled = njit(cache=True, nogil=True, error_model="numpy")
_inner = njit(nogil=True, error_model="numpy", _nrt=False)


@_inner
def _multiply(
    parts: int,
    inputs: int,
    outputs: int,
    sets: int,
    matrix: int,
    sources: np.ndarray,
    tile: int,
    targets: int,
    result: int,
    packed: int,
) -> None:
    tallest = PANEL // parts
    panels = (outputs + tallest - 1) // tallest
    low, taller = outputs // panels, outputs % panels
    for number in range(sets):
        later = min(number + 1, sets - 1) * inputs
        for i in range(inputs):
            entry = sources[np.uint64(number * inputs + i)]
            vectors.prefetch(tile + sources[np.uint64(later + i)] * LINE_BYTES)
            vectors.copy_line(tile + entry * LINE_BYTES, packed + i * LINE_BYTES)
        panel = matrix
        for index in range(panels):
            height = low + (index < taller)
            if parts == 1:
                vectors.real_panel(height, inputs, panel, packed, targets, result)
            else:
                vectors.complex_panel(height, inputs, panel, packed, targets, result)
            panel += 4 * parts * height * inputs
            targets += 4 * height


@_inner
def _run(
    table: np.ndarray,
    integers: np.ndarray,
    numbers: np.ndarray,
    tile: int,
    number: int,
    beside: int,
    phases: np.ndarray,
    probes: int,
    packed: int,
) -> None:
    """Run a program on tile `number`. `beside` is the address of its potential or its sums."""
    for line in range(len(table)):
        kind, count, inputs, first_integer, first_number, stride, extra = table[line]
        entries, values = integers[first_integer:], numbers[first_number:]
        if kind in (REAL, COMPLEX):
            variant = integers[extra + number] if stride else 0
            matrix = np.int64(values.ctypes.data) + 4 * stride * variant
            targets = np.int64(entries.ctypes.data)
            if inputs * kind > SMALL:
                _multiply(kind, inputs, inputs, count, matrix, entries, tile, targets, tile, packed)
            elif kind == REAL:
                vectors.real_small(inputs, count, matrix, targets, tile)
            else:
                vectors.complex_small(inputs, count, matrix, targets, tile)
        elif kind == PHASE:
            weights = np.int64(values.ctypes.data) + 4 * (extra + 2 * LANES * number)
            for i in range(count):
                vectors.turn_line_twice(
                    tile + i * LINE_BYTES, weights, values[2 * i], values[2 * i + 1]
                )
        elif kind == KICK:
            for i in range(count):
                potential = beside + entries[i] * 4 * LANES
                vectors.turn_line(tile + i * LINE_BYTES, potential, values[0])
        elif kind == PROBE:
            samples = packed + inputs * LINE_BYTES
            matrix = np.int64(values.ctypes.data)
            targets = np.int64(entries.ctypes.data) + 4 * count * inputs
            _multiply(
                np.int64(COMPLEX),
                inputs,
                np.int64(2),
                count,
                matrix,
                entries,
                tile,
                targets,
                samples,
                packed,
            )
            for row in range(2 * len(phases)):
                phase = phases[row // 2]
                sums = beside + (row * probes + extra) * LINE_BYTES
                sampled = samples + (row % 2) * count * LINE_BYTES
                for offset in range(0, count * LINE_BYTES, LINE_BYTES):
                    vectors.add_line(sums + offset, sampled + offset, phase.real, phase.imag)
        else:
            for i in range(count):
                vectors.scale_line(tile + entries[i] * LINE_BYTES, values[i])


@_compiled
def run_rows(
    table: np.ndarray,
    integers: np.ndarray,
    numbers: np.ndarray,
    state: np.ndarray,
    sums: np.ndarray,
    phases: np.ndarray,
    packed: int,
) -> None:
    """Run a program along the columns of each tile of rows, where it lies."""
    for number in range(len(state)):
        tile = np.int64(state.ctypes.data) + number * state.strides[0]
        beside = np.int64(sums.ctypes.data) + number * sums.strides[0]
        _run(table, integers, numbers, tile, number, beside, phases, sums.shape[3], packed)


@_inner
def _move(parts: np.ndarray, first: int, count: int, work: int, stride: int, back: bool) -> None:
    for part in range(len(parts)):
        address, squares, step = parts[part]
        address += first * SQUARE_BYTES
        for _ in range(squares):
            for tile in range(count):
                here, there = work + tile * stride, address + tile * SQUARE_BYTES
                for offset in range(0, SQUARE_BYTES, LINE_BYTES):
                    vectors.prefetch(there + _AHEAD * step + offset)
                if back:
                    vectors.transpose_lines(here, there)
                else:
                    vectors.transpose_lines(there, here)
            address += step
            work += SQUARE_BYTES


@_compiled
def run_columns(
    table: np.ndarray,
    integers: np.ndarray,
    numbers: np.ndarray,
    parts: np.ndarray,
    start: int,
    stop: int,
    number: int,
    potential: np.ndarray,
    work: np.ndarray,
    packed: int,
) -> None:
    """Gather all rows of some tiles of columns, run a program along them, and put them back.

    `parts` holds an address, a count of row tiles and their stride for each owner of rows. Of the
    block that they hold, whose first tile has this `number`, take tiles `start` to `stop`.
    """
    no_phases = np.empty(0, np.complex64)
    buffer, stride = np.int64(work.ctypes.data), work.strides[0]
    for first in range(start, stop, len(work)):
        count = min(len(work), stop - first)
        _move(parts, first, count, buffer, stride, np.bool_(False))
        for i in range(count):
            beside = np.int64(potential.ctypes.data) + (first + i) * potential.strides[0]
            tile, probes = buffer + i * stride, np.int64(0)
            _run(
                table,
                integers,
                numbers,
                tile,
                number + first + i,
                beside,
                no_phases,
                probes,
                packed,
            )
        _move(parts, first, count, buffer, stride, np.bool_(True))


@njit(cache=True, nogil=True, fastmath=True)
def densities(state: np.ndarray) -> np.ndarray:
    totals = np.zeros(state.shape[1])
    for tile in range(len(state)):
        for column in range(len(totals)):
            total = np.float32(0)
            for lane in range(LANES):
                value = state[tile, column, lane]
                total += value.real * value.real + value.imag * value.imag
            totals[column] += total
    return totals


@njit(cache=True, nogil=True, fastmath=True)
def currents(sums: np.ndarray) -> np.ndarray:
    totals = np.zeros((sums.shape[1], sums.shape[3]))
    for tile in range(len(sums)):
        for energy in range(sums.shape[1]):
            for probe in range(sums.shape[3]):
                total = np.float32(0)
                for lane in range(LANES):
                    value = sums[tile, energy, 0, probe, lane]
                    slope = sums[tile, energy, 1, probe, lane]
                    total += value.real * slope.imag - value.imag * slope.real
                totals[energy, probe] += total
    return totals
