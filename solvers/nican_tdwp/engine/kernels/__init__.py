"""What runs the programs of `stages`: compiled tiles on a CPU, or an array library on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, Protocol

import numpy as np

from nican.protocol.work import Slot
from nican_tdwp.engine.operators.stages import Stage
from nican_tdwp.engine.sizes import has_gpu_libraries

Poll = Callable[[], None]
"""Lets MPI move data. It must be called from the thread that was given it."""


class Kernels(Protocol):
    """The wave function is `state[row tile, column, lane]`, and the flux sums are
    `sums[row tile, energy, value or slope, probe, lane]`."""

    device: str
    library: Any
    """NumPy or CuPy."""
    threads: int
    on_host: Set[str]
    """The arrays that a card has no room for."""

    def make_room(self, arrays: Mapping[str, int]) -> None:
        """Decide where the arrays will lie, given their names and bytes."""

    def zeros(self, name: str, shape: Sequence[int], dtype: type = np.complex64) -> Any:
        """One of the arrays that `sizes.memory` names, where these kernels want it."""

    def copy(self, target: Any, source: Any) -> None:
        """`target[...] = source`, wherever each of them lies."""

    def prepare(self, program: list[Stage], entries: int) -> Any:
        """Bring a program on this many entries into the form that the other methods take."""

    def along_rows(
        self, program: Any, state: Any, sums: Any, phases: np.ndarray, poll: Poll | None = None
    ) -> None:
        """Run a program on each row. `phases` holds each energy's factor for its probes."""

    def along_columns(
        self,
        program: Any,
        parts: Sequence[Any],
        first: int,
        potential: Any,
        kcol: int | None,
        poll: Poll | None,
    ) -> None:
        """Run a program on each column of a block, `kcol` columns at a time.

        The block is `parts`, one under another, and starts at column tile `first`.
        On a CPU, a part may also be a packed message, as [row tile, column tile, byte].
        `potential[tile, point, lane]` is the block's own. `poll` is called now and then.
        """

    def densities(self, state: Any) -> np.ndarray:
        """The sum of |state|² in each column."""

    def currents(self, sums: Any, marked: np.ndarray) -> np.ndarray:
        """[2, energy, probe]: the sum of Im conj(value) slope over all rows, and over those that
        are `marked[row tile, probe, lane]`."""

    def close(self) -> None:
        """Give back threads and buffers."""


def uses_card(device: str, slot: Slot) -> bool:
    return device == "gpu" or (device == "auto" and slot.gpu is not None)


def choose_kernels(device: str, slot: Slot) -> Kernels:
    """Use the card that the manager gave. Without a manager, "gpu" takes the first one."""
    if uses_card(device, slot):
        has_gpu_libraries(required=True)
        from nican_tdwp.engine.kernels.gpu.backend import GpuKernels

        return GpuKernels(slot.gpu or 0, slot.threads)
    from nican_tdwp.engine.kernels.cpu.backend import CpuKernels

    return CpuKernels(slot.threads)
