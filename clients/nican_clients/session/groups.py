"""Ranks that run one task together: their session, their communicator, and what the task cost."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from mpi4py import MPI

from nican.errors import Abandoned
from nican.protocol.requests import Finished
from nican.protocol.work import Candidate, Slot
from nican_clients.session.assignments import Assignments
from nican_clients.session.base import BaseSession
from nican_clients.session.measuring import Meter
from nican_clients.session.tuner import Tuner
from nican_clients.session.waiting import wait

_KEPT_COMMUNICATORS = 256
"""MPICH has room for about 2,000 on each rank."""

Result = TypeVar("Result")


class Group(BaseSession):
    """A task's own session. `comm` holds the ranks that run it together; often that is one."""

    def __init__(
        self,
        job: BaseSession,
        ranks: Sequence[int],
        comm: MPI.Intracomm,
        implementation: str,
        assignments: Assignments | None = None,
        meter: Meter | None = None,
    ) -> None:
        """`ranks` are the members' numbers in the session of the whole `job`."""
        super().__init__(comm, _sharing_one_task([job.slots[rank] for rank in ranks]), job.out)
        self.implementation = implementation
        """The name of the task's implementation that the manager chose."""
        self._job = job
        self._assignments = assignments
        self._meter = meter

    def report_peak(self, peak_bytes: int) -> None:
        """Tell the manager how much memory a program that this task started has taken so far."""
        if self._assignments:
            self._assignments.tell_peak(peak_bytes)
        if self._meter:
            self._meter.report_peak(peak_bytes)

    def stop_requested_here(self) -> bool:
        if self._assignments:
            self._assignments.listen()
            if self._assignments.ending == "stop":
                return True
        return self._job.stop_requested_here()

    def check(self) -> None:
        """Leave the task if the manager has a better place for it. Call it on every rank alike.

        A task that calls this may be started again, or run on two groups at once.
        """
        if self.give_up_requested():
            raise Abandoned

    def give_up_requested(self) -> bool:
        asked = self.give_up_requested_here()
        return asked if self.comm.size == 1 else bool(self.comm.bcast(asked))

    def give_up_requested_here(self) -> bool:
        """The same with no message to the other ranks. Only the first rank is ever asked."""
        return self._assignments is not None and self._assignments.check()

    def note(self, text: str) -> None:
        self._job.note(text)

    def progress(self, label: str, done: int, total: int) -> None:
        """This shows nothing, because a job of tasks counts its progress in whole tasks."""

    def tuner(self, key: str, candidates: Sequence[Candidate]) -> Tuner:
        """The manager tunes whole jobs only, so a task keeps its first candidate."""
        return Tuner(key, candidates, self.comm, self.slots)


def _sharing_one_task(slots: list[Slot]) -> list[Slot]:
    """The shares are equal, as an `Implementation` divides its memory equally."""
    return [slot.model_copy(update={"share": 1 / len(slots)}) for slot in slots]


class Groups:
    """Forms the groups that this rank is in, and measures their work."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm = comm
        self._kept: dict[tuple[int, ...], MPI.Intracomm] = {}
        self.meter = Meter()

    def run(
        self, assignment: int, ranks: tuple[int, ...], work: Callable[[MPI.Intracomm], Result]
    ) -> tuple[Result, Finished]:
        """Call on each of `ranks`, and on no other."""
        comm = self._join(ranks)
        self.meter.start()
        result = work(comm)
        if len(ranks) > 1:
            wait(comm.Ibarrier())  # No rank may be given new work before all have left this.
            if self._kept.get(ranks) is not comm:
                comm.Free()
        return result, Finished(assignment=assignment, **self.meter.stop()._asdict())

    def _join(self, ranks: tuple[int, ...]) -> MPI.Intracomm:
        if len(ranks) == 1:
            return MPI.COMM_SELF
        if ranks in self._kept:
            return self._kept[ranks]
        whole = self.comm.Get_group()
        part = whole.Incl(ranks)
        comm = self.comm.Create_group(part)
        part.Free()
        whole.Free()
        if comm.allreduce(len(self._kept), MPI.MAX) < _KEPT_COMMUNICATORS:
            self._kept[ranks] = comm
        return comm

    def free(self) -> None:
        while self._kept:
            self._kept.pop(next(iter(self._kept))).Free()
