"""Moving the bytes of boxes between ranks, by two-sided or by one-sided MPI.

Every transfer is one run of bytes. MPI could gather strided rows itself, but over TCP it takes
several times as long for that as our own copy does.
"""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence

import numpy as np
from mpi4py import MPI

from nican_tdwp.engine.exchange.forms import Parcel
from nican_tdwp.engine.exchange.wave_function import WaveFunction, fits_shared_memory
from nican_tdwp.engine.layout import aligned_zeros

_POLL_EVERY_S = 5e-4
_PATIENCE_S = 1e-2
"""After waiting so long, a rank offers its core to others: the one that it awaits may need it."""

Steps = Generator[None, None, Sequence[int]]
"""Yields while it has to wait, and returns the bytes that each parcel had."""


class Transfer:
    """A batch of parcels on its way out or in."""

    def __init__(self, parcels: Sequence[Parcel], steps: Steps) -> None:
        self.parcels = parcels
        self.sizes: Sequence[int] = ()
        self.is_done = False
        self._steps = steps

    def advance(self) -> None:
        try:
            next(self._steps)
        except StopIteration as end:
            self.sizes = end.value
            self.is_done = True


class Link(ABC):
    """Transfers begin at the next poll, so that other threads can compute meanwhile.

    Making and closing a link are collective.
    """

    boxes: np.ndarray
    """The bytes in which all parcels' boxes lie."""

    def __init__(self, state: WaveFunction, box_bytes: int) -> None:
        self.state = state
        # A block stays on its way between steps, while checkpoints send messages of their own.
        self.comm = state.comm.Dup()
        self._pending: list[Transfer] = []
        self._poll_at = 0.0

    def send(self, parcels: Sequence[Parcel], sizes: Sequence[int], tag: int) -> Transfer:
        return self._begin(Transfer(parcels, self._sending(parcels, sizes, tag)))

    def receive(self, parcels: Sequence[Parcel], tag: int) -> Transfer:
        return self._begin(Transfer(parcels, self._receiving(parcels, tag)))

    def _begin(self, transfer: Transfer) -> Transfer:
        self._pending.append(transfer)
        self._poll_at = 0.0
        return transfer

    def poll(self) -> None:
        """Most MPI libraries move data only inside a call, and that includes what others put."""
        if time.perf_counter() >= self._poll_at:
            self._advance()

    def _advance(self) -> None:
        for transfer in self._pending:
            transfer.advance()
        self._pending = [transfer for transfer in self._pending if not transfer.is_done]
        if not self._pending:
            self.comm.Iprobe()
        self._poll_at = time.perf_counter() + _POLL_EVERY_S

    def wait(self, transfers: Sequence[Transfer]) -> None:
        with self.state.waiting():
            impatient_at = time.perf_counter() + _PATIENCE_S
            while not all(transfer.is_done for transfer in transfers):
                self._advance()
                if time.perf_counter() > impatient_at:
                    os.sched_yield()

    def close(self) -> None:
        self.wait(self._pending)
        self.comm.Free()

    @abstractmethod
    def _sending(self, parcels: Sequence[Parcel], sizes: Sequence[int], tag: int) -> Steps: ...

    @abstractmethod
    def _receiving(self, parcels: Sequence[Parcel], tag: int) -> Steps: ...


class TwoSidedLink(Link):
    def __init__(self, state: WaveFunction, box_bytes: int) -> None:
        super().__init__(state, box_bytes)
        self.boxes = aligned_zeros([box_bytes], np.uint8)

    def _sending(self, parcels: Sequence[Parcel], sizes: Sequence[int], tag: int) -> Steps:
        requests = [
            self.comm.Isend([parcel.box, size, MPI.BYTE], parcel.peer, tag)
            for parcel, size in zip(parcels, sizes, strict=True)
        ]
        while not MPI.Request.Testall(requests):
            yield
        return sizes

    def _receiving(self, parcels: Sequence[Parcel], tag: int) -> Steps:
        requests = [self.comm.Irecv([each.box, MPI.BYTE], each.peer, tag) for each in parcels]
        statuses = [MPI.Status() for _ in parcels]
        while not MPI.Request.Testall(requests, statuses):
            yield
        return [status.Get_count() for status in statuses]


class OneSidedLink(Link):
    """The boxes are a window. A sender puts a parcel into the receiver's, and sends a notice.

    A `Get` would need no notice, but its request waits behind whatever its rank is sending, so
    that the two directions of a wire take turns. A `Flush` waits likewise. Without one the notice
    may overtake the parcel, so it has a checksum, and the receiver waits until the box has that.

    The receiver has no say in when its box is filled: the sender must know that it is free.
    """

    def __init__(self, state: WaveFunction, box_bytes: int) -> None:
        super().__init__(state, box_bytes)
        # In a node's shared memory, a transfer is one copy and needs no second rank.
        if state.is_all_shared and fits_shared_memory(self.comm, box_bytes):
            self._window = MPI.Win.Allocate_shared(box_bytes, comm=self.comm)
            self.boxes = np.asarray(self._window.tomemory())
        else:
            self.boxes = aligned_zeros([box_bytes], np.uint8)
            self._window = MPI.Win.Create(self.boxes, comm=self.comm)
        self._window.Lock_all(MPI.MODE_NOCHECK)

    def close(self) -> None:
        self.wait(self._pending)
        self._window.Unlock_all()
        self._window.Free()
        super().close()

    def _sending(self, parcels: Sequence[Parcel], sizes: Sequence[int], tag: int) -> Steps:
        notices = np.zeros((len(parcels), 2), np.int64)
        requests = []
        for parcel, size, notice in zip(parcels, sizes, notices, strict=True):
            sent = parcel.box[:size]
            notice[:] = (size, _checksum(sent))
            if size:
                place = (parcel.far_start, size, MPI.BYTE)
                requests.append(self._window.Rput([sent, MPI.BYTE], parcel.peer, place))
            requests.append(self.comm.Isend(notice, parcel.peer, tag))
        while not MPI.Request.Testall(requests):
            yield
        return sizes

    def _receiving(self, parcels: Sequence[Parcel], tag: int) -> Steps:
        notices = np.zeros((len(parcels), 2), np.int64)
        requests = [
            self.comm.Irecv(notice, parcel.peer, tag)
            for parcel, notice in zip(parcels, notices, strict=True)
        ]
        while not MPI.Request.Testall(requests):
            yield
        self._window.Sync()
        for parcel, (size, checksum) in zip(parcels, notices.tolist(), strict=True):
            while _checksum(parcel.box[:size]) != checksum:
                yield
                self.comm.Iprobe()
                self._window.Sync()
        return notices[:, 0].tolist()


def _checksum(box: np.ndarray) -> int:
    """The sum of its words, which is as quick as reading them."""
    whole = len(box) // 8 * 8
    return int(box[:whole].view(np.int64).sum()) ^ int.from_bytes(box[whole:])
