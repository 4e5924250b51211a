"""A program as three flat arrays, which compiled code can walk."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nican_tdwp.engine.layout import LANES
from nican_tdwp.engine.stages import Blocks, Kick, Mix, Phase, Probe, Scale, Stage

REAL, COMPLEX, PHASE, KICK, PROBE, SCALE = 1, 2, 3, 4, 5, 6
"""The kinds of operation. The first two also count the parts of a matrix element."""


class Code(NamedTuple):
    table: np.ndarray
    """For each operation: its kind, how many sets or entries it acts on, a set's size, where its
    integers and its numbers start, the numbers in one variant (0 if it has no others), and where
    the variants of the tiles are listed, or a probe's sums or a phase's weights start."""
    integers: np.ndarray
    numbers: np.ndarray
    scratch_lines: int
    """The most lines that one operation sets aside."""


class Pool:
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
    table, scratch = [], 0
    integers, numbers = Pool(np.int32), Pool(np.float32)
    for stage in program:
        match stage:
            case Mix(blocks, variant):
                listed = 0 if variant is None else integers.add(variant[::LANES])
                for block in blocks:
                    kind = COMPLEX if np.iscomplexobj(block.matrices) else REAL
                    panels = _panels(block, kind, panel)
                    stride = 0 if variant is None else panels.shape[1]
                    places = integers.add(block.source), numbers.add(panels)
                    table.append((kind, *block.source.shape, *places, stride, listed))
                    scratch = max(scratch, block.source.shape[1])
            case Phase(rates, weights):
                pad = ((0, 2 - len(rates)), (0, 0))
                by_tile = np.pad(weights, pad).reshape(2, -1, LANES).swapaxes(0, 1)
                first = numbers.add(np.pad(rates, pad).T / -np.pi)
                table.append((PHASE, rates.shape[1], 0, 0, first, 0, numbers.add(by_tile) - first))
            case Kick(points, time):
                places = integers.add(points), numbers.add(np.array(time / -np.pi))
                table.append((KICK, len(points), 0, *places, 0, 0))
            case Probe(block, first):
                count, inputs = block.source.shape
                samples = np.arange(2 * count).reshape(2, count).T
                panels = _panels(block, COMPLEX, panel)
                places = integers.add(np.append(block.source, samples)), numbers.add(panels)
                table.append((PROBE, count, inputs, *places, 0, first))
                scratch = max(scratch, inputs + 2 * count)
            case Scale(entries, factors):
                places = integers.add(entries), numbers.add(factors)
                table.append((SCALE, len(entries), 0, *places, 0, 0))
    return Code(
        np.array(table, np.int64),
        integers.joined(),
        numbers.joined(),
        scratch,
    )


def _panels(block: Blocks, parts: int, panel: int) -> np.ndarray:
    """[variant, number]: panels of nearly equal height, taller first, each column by column."""
    matrices = block.matrices.astype(np.complex64 if parts == COMPLEX else np.float32)
    count = -(-matrices.shape[1] // (panel // parts))
    panels = [
        rows.swapaxes(1, 2).reshape(len(rows), -1) for rows in np.array_split(matrices, count, 1)
    ]
    return np.ascontiguousarray(np.concatenate(panels, axis=1)).view(np.float32)
