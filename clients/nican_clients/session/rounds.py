"""One round of `Session.map` on one rank.

A round ends at a barrier, when its tasks are done, the manager is away, or the job must stop.
Ranks then pool what they finished, and what is left makes the next round. So the ranks, not the
manager, know which tasks are done, and a new manager needs no memory of them.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import psutil
from mpi4py import MPI

from nican.errors import Abandoned, Interrupted, NicanError
from nican.protocol.replies import Assignment
from nican.protocol.work import Task
from nican.runs.trace import Span
from nican_clients.session.assignments import ASK_AGAIN_S, Assignments, Ending
from nican_clients.session.base import BaseSession
from nican_clients.session.groups import Group, Groups
from nican_clients.session.link import Link
from nican_clients.session.results import TaskStore, pack
from nican_clients.session.waiting import pause_s, wait

_UNGUIDED_S = 2.0
"""How long ranks work through their own shares before they look for the manager again."""
_INVITATION = 1
"""The MPI tag of an assignment that its first rank passes on to the others."""
_FAILURE = 4
"""The MPI tag of the news that a task has failed."""

Work = Callable[[Task, Group], Any]


@dataclass
class RoundReport:
    """What one rank tells the others at the end of a round."""

    results: dict[int, bytes] = field(default_factory=dict)
    """Pickled, by the task's place in the round."""
    spans: list[Span] = field(default_factory=list)
    reasons: list[tuple[float, str]] = field(default_factory=list)
    """When and why the manager placed a task in an unusual way."""
    ending: Ending = "go_on"
    error: NicanError | None = None


class Round:
    def __init__(
        self,
        session: BaseSession,
        groups: Groups,
        tasks: Sequence[Task],
        work: Work,
        store: TaskStore[Any] | None,
    ) -> None:
        self._session = session
        self._groups = groups
        self._comm = groups.comm
        self._tasks = tasks
        self._work = work
        self._store = store
        self._assignments: Assignments | None = None
        self._start = time.monotonic()
        self._report = RoundReport()

    def guided(self, link: Link, phase: int) -> RoundReport:
        """Run what the manager assigns."""
        assignments = self._assignments = Assignments(link, phase, [self._comm.rank])
        idle_since = time.monotonic()
        while assignments.ending is None and not self._must_stop():
            assignment = assignments.receive(max(0.001, pause_s(idle_since)))
            if assignment:
                self._lead(assignment)
            if assignment or self._accept_invitation():
                idle_since = time.monotonic()
        if assignments.ending in (None, "manager_away"):
            return self._meet(assignments.leave)
        if self._report.ending != "stop":
            self._report.ending = assignments.ending
        return self._meet()

    def while_manager_is_away(self) -> RoundReport:
        """Run some of this rank's share in the least memory, as nobody watches the nodes."""
        for assignment in self._own_share(spare_bytes=0):
            self._lead(assignment)
            if self._must_stop() or time.monotonic() - self._start > _UNGUIDED_S:
                break
        return self._meet()

    def unmanaged(self) -> RoundReport:
        """Run this rank's share. No launcher ends the others on an error, so they are told."""
        spare_bytes = psutil.virtual_memory().available // (2 * self._comm.size)
        try:
            for assignment in self._own_share(spare_bytes):
                self._lead(assignment)
                if self._must_stop() or self._hear_of_failure():
                    break
        except NicanError as error:
            if self._comm.size == 1:
                raise
            self._report.error = error
            others = set(range(self._comm.size)) - {self._comm.rank}
            for message in [self._comm.issend(None, rank, _FAILURE) for rank in others]:
                wait(message, self._hear_of_failure)
        return self._meet(meanwhile=self._hear_of_failure)

    def _own_share(self, spare_bytes: int) -> list[Assignment]:
        """Every n-th task, largest first, in the fastest implementation that fits."""
        order = sorted(range(len(self._tasks)), key=lambda number: -self._tasks[number].size)
        return [
            Assignment(
                phase=0,
                id=0,
                tasks=(number,),
                ranks=(self._comm.rank,),
                implementation=fastest_that_fits(self._tasks[number], spare_bytes),
            )
            for number in order[self._comm.rank :: self._comm.size]
        ]

    def _must_stop(self) -> bool:
        return self._report.ending == "stop" or self._session.stop_requested_here()

    def _lead(self, assignment: Assignment) -> None:
        """Only the first rank hears from the manager, so a lost message cannot split a group."""
        others = assignment.ranks[1:]
        for invitation in [self._comm.isend(assignment, rank, _INVITATION) for rank in others]:
            wait(invitation)
        start_s = time.monotonic() - self._start
        count, gave_up = self._run(assignment)
        self._report.spans.append(
            Span(
                task=self._tasks[assignment.tasks[0]],
                count=count,
                ranks=assignment.ranks,
                implementation=assignment.implementation,
                start_s=start_s,
                end_s=time.monotonic() - self._start,
                gave_up=gave_up,
            )
        )
        if assignment.reason:
            self._report.reasons.append((start_s, assignment.reason))

    def _accept_invitation(self) -> bool:
        invitation = self._comm.improbe(MPI.ANY_SOURCE, _INVITATION)
        if invitation is not None:
            self._run(invitation.recv())
        return invitation is not None

    def _hear_of_failure(self) -> bool:
        news = self._comm.improbe(MPI.ANY_SOURCE, _FAILURE)
        if news is not None:
            news.recv()
        return news is not None

    def _run(self, assignment: Assignment) -> tuple[int, bool]:
        """Returns how many of its tasks began, and whether it was given up."""
        begun = 0
        gave_up = False

        def run_tasks(comm: MPI.Intracomm) -> bool:
            """Returns whether the rank may take more work."""
            nonlocal begun, gave_up
            try:
                for number in assignment.tasks:
                    if self._assignments and not self._assignments.goes_on(assignment, begun):
                        break
                    begun += 1
                    self._run_task(number, assignment, comm)
            except Abandoned:
                gave_up = True
            except Interrupted:  # The task has stored its state. The other ranks must not wait.
                self._report.ending = "stop"
                return False
            return True

        if self._assignments:
            self._assignments.began(assignment)
        complete, finished = self._groups.run(assignment.id, assignment.ranks, run_tasks)
        if self._assignments and complete:
            self._assignments.ended(assignment, finished.model_copy(update={"gave_up": gave_up}))
        return begun, gave_up

    def _run_task(self, number: int, assignment: Assignment, comm: MPI.Intracomm) -> None:
        task = self._tasks[number]
        implementation = task.implementations[assignment.implementation].name
        group = Group(
            self._session,
            assignment.ranks,
            comm,
            implementation,
            self._assignments,
            self._groups.meter,
        )
        result = self._work(task, group)
        if comm.rank == 0:
            self._report.results[number] = pack(task, result)
            if self._store is not None:
                self._store.put(task.name, result)

    def _meet(
        self,
        tell_manager: Callable[[], object] = lambda: None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> RoundReport:
        """Wait for the other ranks, and still join any group that one of them was told to lead."""
        tell_manager()
        told_at = time.monotonic()

        def keep_in_touch() -> None:
            nonlocal told_at
            self._accept_invitation()
            meanwhile()
            if time.monotonic() - told_at > ASK_AGAIN_S:
                tell_manager()
                told_at = time.monotonic()

        wait(self._comm.Ibarrier(), keep_in_touch)
        if self._must_stop():
            self._report.ending = "stop"
        return self._report


def fastest_that_fits(task: Task, spare_bytes: int) -> int:
    """The index of that implementation on one rank, or of the leanest if none fits."""
    needs = [implementation.bytes_per_rank(1) for implementation in task.implementations]
    limit = max(spare_bytes, min(needs))
    return next(index for index, need in enumerate(needs) if need <= limit)
