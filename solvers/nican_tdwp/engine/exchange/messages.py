"""The pipelined exchanges of Zhou, Lu, Zhang and Zhang, J. Chem. Phys. 160, 202502 (2024).

While a rank works on one block, the next is on its way in and the last on its way back. Rows that
lie on the rank's own node are used in place, unless there is no other node: messages were then
asked for by name.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial

import numpy as np
from mpi4py import MPI

from nican_tdwp.engine.exchange.sweep import Exchange, Work, columns_of
from nican_tdwp.engine.exchange.wave_function import WaveFunction
from nican_tdwp.engine.exchange_kinds import ONE_SIDED, TWO_SIDED
from nican_tdwp.engine.layout import LANES, LINE_BYTES, aligned_zeros

_FORTH = 1
_BACK = 2


class Pipeline(Exchange, ABC):
    def __init__(self, state: WaveFunction, kcol: int) -> None:
        super().__init__(state, kcol)
        self.blocks = self.layout.blocks(kcol)
        self.own_blocks = self.blocks[self.comm.rank]
        # Each rank starts with its successor, so that no rank is everyone's first.
        ring = np.roll(np.arange(self.comm.size), -self.comm.rank).tolist()
        self.near = {self.comm.rank: state.own} if state.is_all_shared else state.reachable
        self.remote = [rank for rank in ring if rank not in self.near]
        self._held = [
            {rank: self._buffer(rank, self.comm.rank) for rank in self.remote} for _ in range(3)
        ]
        """Blocks arriving, being worked on and leaving."""

    @property
    def gathered(self) -> int | None:
        return None

    def sweep(self, work: Work) -> None:
        self._meet()
        rounds = len(self.own_blocks)
        for turn in range(-1, rounds + 1):
            requests = self._fetch(turn + 1) if turn + 1 < rounds else []
            if turn > 0:
                requests += self._give_back(turn - 1)
            if 0 <= turn < rounds:
                block = self.own_blocks[turn]
                parts = {rank: columns_of(rows, block) for rank, rows in self.near.items()}
                parts |= {rank: self._part(rank, turn) for rank in self.remote}
                work([parts[rank] for rank in sorted(parts)], block, partial(self._poll, requests))
            with self.state.waiting():
                MPI.Request.Waitall(requests)
            if turn > 0:
                self._settle(turn - 1)
        self._meet()

    def _poll(self, requests: list[MPI.Request]) -> bool:
        """Most MPI libraries move data only inside a call. Returns whether calls can now stop."""
        if not MPI.Request.Testall(requests):
            return False
        self.comm.Iprobe()  # Over a network, what other ranks asked for may still need this one.
        return self.state.is_all_shared

    def _buffer(self, holder: int, worker: int) -> np.ndarray:
        """Room for one rank's rows of another's widest block."""
        tiles = len(self.layout.rows[holder]) * max(map(len, self.blocks[worker]))
        return aligned_zeros([tiles * LANES * LANES])

    def _shaped(self, buffer: np.ndarray, holder: int, block: range) -> np.ndarray:
        return np.ndarray((len(self.layout.rows[holder]), len(block) * LANES, LANES), "c8", buffer)

    def _part(self, holder: int, turn: int) -> np.ndarray:
        return self._shaped(self._held[turn % 3][holder], holder, self.own_blocks[turn])

    def _meet(self) -> None:
        self.state.meet()

    @abstractmethod
    def _fetch(self, turn: int) -> list[MPI.Request]: ...

    @abstractmethod
    def _give_back(self, turn: int) -> list[MPI.Request]: ...

    def _settle(self, turn: int) -> None:
        """Called once a round's blocks have been given back."""


class TwoSided(Pipeline):
    """Each rank sends its rows of the others' blocks, and receives them again."""

    kind = TWO_SIDED

    def __init__(self, state: WaveFunction, kcol: int) -> None:
        super().__init__(state, kcol)
        self._lent, self._returned = (
            {rank: self._buffer(self.comm.rank, rank) for rank in self.remote} for _ in range(2)
        )

    def _boxes(self, boxes: dict[int, np.ndarray], turn: int) -> Iterator[tuple[int, np.ndarray]]:
        for rank in self.remote:
            yield rank, self._shaped(boxes[rank], self.comm.rank, self.blocks[rank][turn])

    def _fetch(self, turn: int) -> list[MPI.Request]:
        requests = [self.comm.Irecv(self._part(rank, turn), rank, _FORTH) for rank in self.remote]
        for rank, box in self._boxes(self._lent, turn):
            self.state.kernels.copy(box, columns_of(self.state.own, self.blocks[rank][turn]))
            requests.append(self.comm.Isend(box, rank, _FORTH))
        return requests

    def _give_back(self, turn: int) -> list[MPI.Request]:
        return [
            *(self.comm.Irecv(box, rank, _BACK) for rank, box in self._boxes(self._returned, turn)),
            *(self.comm.Isend(self._part(rank, turn), rank, _BACK) for rank in self.remote),
        ]

    def _settle(self, turn: int) -> None:
        for rank, box in self._boxes(self._returned, turn):
            self.state.kernels.copy(columns_of(self.state.own, self.blocks[rank][turn]), box)


class OneSided(Pipeline):
    """The wave function is a window: each rank gets its next block and puts back its last."""

    kind = ONE_SIDED

    def __init__(self, state: WaveFunction, kcol: int) -> None:
        super().__init__(state, kcol)
        # In a window that MPI allocated itself, a transfer is one copy and needs no second rank.
        if state.window is not None and state.is_all_shared:
            self._window = state.window
        else:
            self._window = MPI.Win.Create(state.own, state.own.itemsize, comm=self.comm)
            self._window.Lock_all(MPI.MODE_NOCHECK)
        self._types: dict[tuple[int, int], MPI.Datatype] = {}

    def close(self) -> None:
        if self._window is not self.state.window:
            self._window.Unlock_all()
            self._window.Free()
        for datatype in self._types.values():
            datatype.Free()

    def _meet(self) -> None:
        with self.state.waiting():
            self._window.Flush_all()
            self._window.Sync()
            self.comm.Barrier()
            self._window.Sync()
        self.state.meet()

    def _transfers(
        self, turn: int
    ) -> Iterator[tuple[np.ndarray, int, tuple[int, int, MPI.Datatype]]]:
        """For each other rank: the buffer, the rank, and where the block lies in its window."""
        for rank in self.remote:
            part = self._part(rank, turn)
            if not part.size:
                continue
            offset = self.own_blocks[turn].start * LANES * LANES
            yield part, rank, (offset, 1, self._strided(len(part), part[0].size))

    def _strided(self, row_tiles: int, run: int) -> MPI.Datatype:
        """A run of elements in each of some tiles of rows."""
        if (row_tiles, run) not in self._types:
            stride = self.state.own.shape[1] * LINE_BYTES
            datatype = MPI.C_FLOAT_COMPLEX.Create_hvector(row_tiles, run, stride)
            self._types[row_tiles, run] = datatype.Commit()
        return self._types[row_tiles, run]

    def _fetch(self, turn: int) -> list[MPI.Request]:
        return [self._window.Rget(*transfer) for transfer in self._transfers(turn)]

    def _give_back(self, turn: int) -> list[MPI.Request]:
        return [self._window.Rput(*transfer) for transfer in self._transfers(turn)]
