"""A program as three flat arrays, which compiled code can walk."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nican_tdwp.engine.layout import LANES
from nican_tdwp.engine.operators.stages import (
    Blocks,
    KineticPhase,
    Mix,
    PotentialPhase,
    Probe,
    Scale,
    Stage,
)

REAL = 1
COMPLEX = 2
KINETIC_PHASE = 3
POTENTIAL_PHASE = 4
PROBE = 5
SCALE = 6
PAIRED = 7
"""The kinds of operation. The first two also count the parts of a matrix element.

PAIRED is a complex product on two sets at a time, made of three real products in place of four.
"""

_PAIRING_COST = 8
"""What regrouping a pair of sets costs, as if each real matrix had this many more columns."""


class Operation(NamedTuple):
    """A line of a program's table."""

    kind: int
    length: int
    """How many sets or entries it acts on."""
    set_size: int = 0
    first_integer: int = 0
    first_number: int = 0
    variant_numbers: int = 0
    """The numbers in one variant of its matrix, or 0 if there are no others."""
    extra: int = 0
    """Where the tiles' variants are listed, or where a probe's sums or a phase's weights start."""


class Code(NamedTuple):
    table: np.ndarray
    integers: np.ndarray
    numbers: np.ndarray
    scratch_lines: int
    """The most lines that one operation sets aside."""


class PackedArrays:
    """Arrays laid end to end, each starting at a multiple of 16 bytes."""

    def __init__(self, dtype: type) -> None:
        self.parts: list[np.ndarray] = [np.zeros(0, dtype)]
        self.size = 0

    def add(self, *arrays: np.ndarray) -> int:
        start = self.size
        for array in arrays:
            flat = np.asarray(array, self.parts[0].dtype).ravel()
            self.parts += [flat, np.zeros(-flat.size % 4, flat.dtype)]
            self.size += flat.size + self.parts[-1].size
        return start

    def joined(self) -> np.ndarray:
        return np.concatenate(self.parts)


def encode(program: list[Stage], panel: int) -> Code:
    """`panel` is the most rows of a real matrix that the kernel multiplies at once."""
    table = []
    integers = PackedArrays(np.int32)
    numbers = PackedArrays(np.float32)
    for stage in program:
        match stage:
            case Mix(blocks, variant):
                listed = 0 if variant is None else integers.add(variant[::LANES])
                for block in blocks:
                    kind, entries, panels = _product(block, panel)
                    places = integers.add(entries), numbers.add(panels)
                    sets, size = block.source.shape
                    each = 0 if variant is None else panels.shape[1]
                    table.append(Operation(kind, sets, size, *places, each, listed))
            case KineticPhase(rates, weights):
                two_terms = ((0, 2 - len(rates)), (0, 0))
                by_tile = np.pad(weights, two_terms).reshape(2, -1, LANES).swapaxes(0, 1)
                first = numbers.add(np.pad(rates, two_terms).T / -np.pi)
                after = numbers.add(by_tile) - first
                table.append(
                    Operation(KINETIC_PHASE, rates.shape[1], first_number=first, extra=after)
                )
            case PotentialPhase(points, time):
                places = integers.add(points), numbers.add(np.array(time / -np.pi))
                table.append(Operation(POTENTIAL_PHASE, len(points), 0, *places))
            case Probe(block, first):
                sets, size = block.source.shape
                samples = np.arange(2 * sets).reshape(2, sets).T
                panels = _panels(block.matrices.astype(np.complex64), panel // COMPLEX)
                places = integers.add(np.append(block.source, samples)), numbers.add(panels)
                table.append(Operation(PROBE, sets, size, *places, extra=first))
            case Scale(entries, factors):
                places = integers.add(entries), numbers.add(factors)
                table.append(Operation(SCALE, len(entries), 0, *places))
    scratch_lines = max(map(_scratch_lines, table), default=0)
    return Code(np.array(table, np.int64), integers.joined(), numbers.joined(), scratch_lines)


def _product(block: Blocks, panel: int) -> tuple[int, np.ndarray, np.ndarray]:
    """The cheapest kind of operation for a block, with its integers and its numbers."""
    (sets, size) = block.source.shape
    matrices = block.matrices
    if not np.iscomplexobj(matrices):
        return REAL, block.source, _panels(matrices.astype(np.float32), panel)
    pairs = (sets + 1) // 2
    if 3 * pairs * (size + _PAIRING_COST) >= 2 * sets * size:
        return COMPLEX, block.source, _panels(matrices.astype(np.complex64), panel // COMPLEX)
    parts = (matrices.real, matrices.imag, matrices.real + matrices.imag)
    panels = np.hstack([_panels(part.astype(np.float32), panel) for part in parts])
    return PAIRED, np.append(block.source, np.arange(size)), panels


def _panels(matrices: np.ndarray, tallest: int) -> np.ndarray:
    """[variant, number]: panels of nearly equal height, taller first, each column by column."""
    count = -(-matrices.shape[1] // tallest)
    panels = [
        rows.swapaxes(1, 2).reshape(len(rows), -1) for rows in np.array_split(matrices, count, 1)
    ]
    return np.ascontiguousarray(np.hstack(panels)).view(np.float32)


def _scratch_lines(operation: Operation) -> int:
    """A packed set, and after it a pair's three parts or a probe's samples."""
    after = {PAIRED: 3 * operation.set_size, PROBE: 2 * operation.length}
    return operation.set_size + after.get(operation.kind, 0)
