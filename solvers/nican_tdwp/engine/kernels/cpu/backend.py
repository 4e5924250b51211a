"""Programs on a CPU: compiled loops over tiles, shared among threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

import numpy as np

from nican_tdwp.engine.exchange_kinds import SQUARE_BYTES
from nican_tdwp.engine.kernels.cpu import products, tiles
from nican_tdwp.engine.kernels.encoding import Code, encode
from nican_tdwp.engine.layout import LANES, aligned_zeros
from nican_tdwp.engine.operators.stages import Stage

T = TypeVar("T")

_PIECES = 16
"""Pieces of a pass for each thread. They are taken in turn, so a slow thread takes fewer."""
_SMALLEST_PIECE = 2**14
"""Elements. Less takes about as long to hand over as to compute."""
_BUFFERED_BYTES = 3 * 2**20
"""About what a socket of Linux holds. If more travels for each tile, it would run empty."""
_POLL_EVERY_S = 2e-3


class CpuKernels:
    device = "cpu"
    library: Any = np
    on_host: Set[str] = frozenset()

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(1024)  # It starts a thread only when none is idle.
        self._buffers: dict[tuple[str, int], np.ndarray] = {}

    def close(self) -> None:
        self._pool.shutdown()
        self._buffers.clear()

    def make_room(self, arrays: Mapping[str, int]) -> None:
        pass

    def zeros(self, name: str, shape: Sequence[int], dtype: type = np.complex64) -> np.ndarray:
        return aligned_zeros(shape, dtype)

    def copy(self, target: np.ndarray, source: np.ndarray) -> None:
        # An element is copied far sooner than it is propagated, so threads need more of them.
        self.spread(lambda _, at: np.copyto(target[at], source[at]), len(target), target.size // 16)

    def prepare(self, program: list[Stage], entries: int) -> Code:
        return encode(program, products.PANEL)

    def along_rows(
        self,
        program: Code,
        state: np.ndarray,
        sums: np.ndarray,
        phases: np.ndarray,
        poll: Callable[[], object] | None = None,
    ) -> None:
        def run(thread: int, piece: slice) -> None:
            scratch = self._scratch(thread, program)
            tiles.run_rows(program[:3], state[piece], sums[piece], phases, scratch)

        self.spread(run, len(state), state.size, poll)

    def along_columns(
        self,
        program: Code,
        parts: Sequence[np.ndarray],
        first: int,
        potential: np.ndarray,
        kcol: int | None,
        poll: Callable[[], object] | None,
    ) -> None:
        table = np.array([_where(part) for part in parts])
        rows = sum(map(len, parts)) * LANES
        shape = (math.ceil((kcol or 1) / LANES), rows, LANES)

        def run(thread: int, piece: slice) -> None:
            work = self._buffer("work", thread, shape)
            scratch = self._scratch(thread, program)
            tiles.run_columns(
                program[:3], table, piece.start, piece.stop, first, potential, work, scratch
            )

        travelling_bytes = rows // LANES * table[:, 3].min()
        elements = len(potential) * rows * LANES
        self.spread(run, len(potential), elements, poll, travelling_bytes > _BUFFERED_BYTES)

    def densities(self, state: np.ndarray) -> np.ndarray:
        return self._summed(tiles.add_densities, [state], (state.shape[1],))

    def currents(self, sums: np.ndarray, marked: np.ndarray) -> np.ndarray:
        return self._summed(tiles.add_currents, [sums, marked], (2, sums.shape[1], sums.shape[3]))

    def _summed(
        self, add: Callable[..., None], arrays: list[np.ndarray], shape: tuple[int, ...]
    ) -> np.ndarray:
        """Each piece has its own totals, so the sum does not depend on the threads' turns."""

        def totals_of(_: int, piece: slice) -> np.ndarray:
            totals = np.zeros(shape)
            add(*(array[piece] for array in arrays), totals)
            return totals

        return sum(self.spread(totals_of, len(arrays[0]), arrays[0].size), np.zeros(shape))

    def spread(
        self,
        work: Callable[[int, slice], T],
        count: int,
        elements: int,
        poll: Callable[[], object] | None = None,
        is_slow: bool = False,
    ) -> list[T]:
        """Call `work(thread, piece)` on pieces of `count` items.

        The caller is thread 0. It polls before each of its pieces, and while it waits for the other
        threads. It only polls if there is a thread to spare, or if each item `is_slow`.
        """
        pieces = min(_PIECES * self.threads, elements // _SMALLEST_PIECE)
        if pieces < 2 or (self.threads == 1 and poll is None):
            if poll:
                poll()
            return [work(0, slice(0, count))] if count else []
        results: dict[int, T] = {}
        turns = iter(list(_tapering(count, count // pieces * 4, self.threads)))

        def take_turns(thread: int, poll: Callable[[], object] | None) -> None:
            for piece in turns:
                results[piece.start] = work(thread, piece)
                if poll:
                    poll()

        only_polls = poll is not None and (count < self.threads or is_slow)
        helpers = range(0 if only_polls else 1, min(self.threads, count))
        others = [self._pool.submit(take_turns, thread, None) for thread in helpers]
        try:
            if poll:
                poll()
            if not only_polls:
                take_turns(0, poll)
            while poll and others and wait(others, _POLL_EVERY_S).not_done:
                poll()
        finally:
            for other in others:
                other.result()
        return [results[start] for start in sorted(results)]

    def _buffer(self, name: str, thread: int, shape: tuple[int, ...]) -> np.ndarray:
        key = name, thread
        if key not in self._buffers or self._buffers[key].shape != shape:
            self._buffers.pop(key, None)
            self._buffers[key] = aligned_zeros(shape)
        return self._buffers[key]

    def _scratch(self, thread: int, program: Code) -> int:
        lines = max(program.scratch_lines, LANES)
        return self._buffer(f"{lines} lines", thread, (lines, LANES)).ctypes.data


def _where(part: np.ndarray) -> tuple[int, int, int, int]:
    """A line of the `parts` of `tiles.run_columns`."""
    is_packed = part.dtype == np.uint8
    square_bytes = part.shape[2] if is_packed else SQUARE_BYTES[32]
    return part.ctypes.data, len(part), part.strides[0], square_bytes


def _tapering(count: int, longest: int, threads: int) -> Iterator[slice]:
    """Pieces that shrink towards the end, so that the threads finish together."""
    start = 0
    while start < count:
        length = max(1, min(longest, (count - start) // (2 * threads)))
        yield slice(start, start + length)
        start += length
