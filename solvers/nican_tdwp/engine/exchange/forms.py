"""The forms in which the wave function travels: single precision, or fewer bits a number.

A message that holds no amplitude is left out. For that, its real and imaginary parts must lie under
a floor, so low that all that lies under it has a norm below `dropped_norm`. The packet's is 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nican_tdwp.engine.exchange_kinds import SQUARE_BYTES
from nican_tdwp.engine.kernels import Kernels
from nican_tdwp.engine.kernels.cpu import packing
from nican_tdwp.engine.kernels.cpu.backend import CpuKernels
from nican_tdwp.engine.layout import LANES


class Parcel(NamedTuple):
    """One message: some rows of a block of columns, to or from one rank."""

    peer: int
    values: Any
    """[row tile, column, lane], or None if they are worked on where they lie in the box."""
    box: np.ndarray
    """The bytes in which it travels."""
    far_start: int
    """Where the box's twin lies among the peer's."""


class Form:
    """`bits` under 32 need ranks on CPUs. `elements` are those of the whole wave function."""

    def __init__(self, bits: int, kernels: Kernels, elements: int) -> None:
        self.kernels = kernels
        self.square_bytes = SQUARE_BYTES[bits]
        self.is_rounded = bits < 32
        # About a twentieth of one rounding to these bits, or one rounding in single precision.
        self.dropped_norm = 2.0 ** -(bits + 4) if self.is_rounded else 2.0**-24
        """The most that is left out each time that the whole wave function travels."""
        self.floor = self.dropped_norm / math.sqrt(2 * elements)

    def as_part(self, box: np.ndarray, row_tiles: int, column_tiles: int) -> np.ndarray:
        """A box, as `Kernels.along_columns` works on it."""
        if self.is_rounded:
            return box.reshape(row_tiles, column_tiles, self.square_bytes)
        return box.view(np.complex64).reshape(row_tiles, column_tiles * LANES, LANES)

    def pack(self, parcels: Sequence[Parcel]) -> list[int]:
        """Fill their boxes. Returns the bytes of each that have to be sent."""
        self._convert(parcels, packs=True)
        return [0 if self._is_empty(parcel.box) else len(parcel.box) for parcel in parcels]

    def unpack(self, parcels: Sequence[Parcel], sizes: Sequence[int]) -> None:
        """Set their values from boxes of which so many bytes came."""
        for parcel, size in zip(parcels, sizes, strict=True):
            if not size:
                parcel.box.fill(0)
        self._convert(parcels, packs=False)

    def _is_empty(self, box: np.ndarray) -> bool:
        numbers = box.view(np.float32)
        if self.is_rounded:
            numbers = numbers[:: self.square_bytes // 4]  # The squares' scales.
        glance = numbers[len(numbers) // 2]
        return abs(glance) < self.floor and max(numbers.max(), -numbers.min()) < self.floor

    def _convert(self, parcels: Sequence[Parcel], packs: bool) -> None:
        pairs = [(values, box) for _, values, box, _ in parcels if values is not None]
        if pairs and self.is_rounded:
            self._convert_rounded(pairs, packs)
            return
        for values, box in pairs:
            boxed = box.view(np.complex64).reshape(values.shape)
            if packs:
                self.kernels.copy(boxed, values)
            else:
                self.kernels.copy(values, boxed)

    def _convert_rounded(self, pairs: Sequence[tuple[np.ndarray, np.ndarray]], packs: bool) -> None:
        assert isinstance(self.kernels, CpuKernels)
        table = np.array([_where(values, box) for values, box in pairs])
        parts = self.kernels.threads

        def run(thread: int, piece: slice) -> None:
            for part in range(piece.start, piece.stop):
                packing.convert(table, self.square_bytes, packs, part, parts)

        # An element is packed far sooner than it is propagated, so threads need more of them.
        self.kernels.spread(run, parts, sum(values.size for values, _ in pairs) // 16)


def _where(values: np.ndarray, box: np.ndarray) -> tuple[int, ...]:
    """A line of the table of `packing.convert`."""
    column_tiles = values.shape[1] // LANES
    return values.ctypes.data, len(values), values.strides[0], column_tiles, box.ctypes.data
