"""Ranks that run one task together: their communicators, and what the task cost them."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import psutil
from mpi4py import MPI

from nican.protocol.requests import Finished

_KEPT_COMMUNICATORS = 256
"""MPICH has room for about 2,000 on each rank."""
_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
_WORTH_MEASURING_S = 0.005

Result = TypeVar("Result")


@dataclass(frozen=True)
class Group:
    comm: MPI.Intracomm
    """The ranks that run this task together; often one."""
    implementation: str
    """The name of the task's implementation that the manager chose."""


class Groups:
    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._kept: dict[tuple[int, ...], MPI.Intracomm] = {}
        self._process = psutil.Process()
        self._warm = False
        self._resident = self._resident_bytes()

    def run(
        self, assignment: int, ranks: tuple[int, ...], work: Callable[[MPI.Intracomm], Result]
    ) -> tuple[Result, Finished]:
        """Call on each of `ranks`, and on no other."""
        comm = self._join(ranks)
        start, peak_before, resident_before = time.monotonic(), _peak_bytes(), self._resident
        result = work(comm)
        if len(ranks) > 1:
            wait(comm.Ibarrier())  # No rank may be given new work before all have left this.
            if self._kept.get(ranks) is not comm:
                comm.Free()
        seconds, peak = time.monotonic() - start, _peak_bytes()
        if seconds > _WORTH_MEASURING_S:
            self._resident = self._resident_bytes()
        transient = None
        if peak > peak_before:
            memory = self._process.memory_info()
            mapped = getattr(memory, "shared", 0)
            transient = max(0, peak - mapped - max(resident_before, self._resident))
        finished = Finished(
            assignment=assignment,
            seconds=seconds,
            peak_bytes=transient if self._warm else None,
            resident_bytes=self._resident,
            warm_up=not self._warm,
        )
        self._warm = True
        return result, finished

    def _join(self, ranks: tuple[int, ...]) -> MPI.Intracomm:
        if len(ranks) == 1:
            return MPI.COMM_SELF
        if ranks in self._kept:
            return self._kept[ranks]
        whole = self._comm.Get_group()
        part = whole.Incl(ranks)
        comm = self._comm.Create_group(part)
        part.Free()
        whole.Free()
        if comm.allreduce(len(self._kept), MPI.MAX) < _KEPT_COMMUNICATORS:
            self._kept[ranks] = comm
        return comm

    def _resident_bytes(self) -> int:
        """Without mapped files, which the kernel can drop."""
        memory = self._process.memory_info()
        return max(0, memory.rss - getattr(memory, "shared", 0))

    def free(self) -> None:
        while self._kept:
            self._kept.pop(next(iter(self._kept))).Free()


def wait(request: MPI.Request, meanwhile: Callable[[], object] = lambda: None) -> None:
    """Wait asleep: MPI's own waits spin, on a core that may be another job's."""
    start = time.monotonic()
    while not request.Test():
        meanwhile()
        time.sleep(pause_s(start))


def pause_s(waiting_since: float) -> float:
    """Short at first, so that polling adds at most a few percent to a wait."""
    return min(0.02, max(2e-5, (time.monotonic() - waiting_since) / 30))


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT
