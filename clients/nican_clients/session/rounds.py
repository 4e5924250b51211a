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

from nican.errors import ManagerAway
from nican.protocol.replies import Assignment, PhaseOver, Refusal
from nican.protocol.requests import Finished, Next
from nican.protocol.work import Task
from nican.runs.trace import Span
from nican.transport.channel import as_error
from nican_clients.session.groups import Group, Groups, pause_s, wait
from nican_clients.session.link import PATIENCE_S, Link

_ASK_AGAIN_S = 0.5
_UNGUIDED_S = 2.0
"""How long ranks work through their own shares before they look for the manager again."""
_INVITATION = 1

Work = Callable[[Task, Group], Any]


@dataclass
class Harvest:
    """What one rank brings to the barrier."""

    results: dict[int, Any] = field(default_factory=dict)
    """By the task's place in the round."""
    spans: list[Span] = field(default_factory=list)
    reasons: list[tuple[float, str]] = field(default_factory=list)
    then: str = "go_on"


class Round:
    def __init__(
        self,
        comm: MPI.Intracomm,
        groups: Groups,
        tasks: Sequence[Task],
        work: Work,
        stopping: Callable[[], bool],
    ) -> None:
        self._comm, self._groups, self._tasks, self._work = comm, groups, tasks, work
        self._stopping = stopping
        self._start = time.monotonic()
        self._harvest = Harvest()

    def guided(self, link: Link, phase: int) -> Harvest:
        """Run what the manager assigns."""
        ask = Next(job=link.job, phase=phase, rank=self._comm.rank)
        finished: Finished | None = None
        heard_at, ask_at = (idle_since := time.monotonic()), 0.0
        while not self._stopping():
            if (now := time.monotonic()) >= ask_at:
                if now - heard_at > PATIENCE_S:
                    break
                if ask_at:
                    link.channel.follow_manager()
                link.channel.send(ask.model_copy(update={"finished": finished}), _ASK_AGAIN_S)
                ask_at = time.monotonic() + _ASK_AGAIN_S
            reply = link.channel.receive(max(0.001, pause_s(idle_since)))
            worked = self._accept_invitation()
            if isinstance(reply, Refusal):
                if isinstance(error := as_error(reply), ManagerAway):
                    break
                raise error
            if getattr(reply, "phase", None) == phase:
                heard_at = time.monotonic()
                if isinstance(reply, PhaseOver):
                    self._harvest.then = reply.then
                    return self._meet(lambda: None)
                last = finished.assignment if finished else 0
                if isinstance(reply, Assignment) and reply.id > last:
                    finished, worked = self._lead(reply), True
            if worked:
                heard_at, ask_at = (idle_since := time.monotonic()), 0.0
        leave = ask.model_copy(update={"finished": finished, "leaving": True})
        return self._meet(lambda: link.channel.send(leave))

    def unguided(self, lean: bool) -> Harvest:
        """Run every n-th task, largest first. `lean` is for when no one watches the memory."""
        order = sorted(range(len(self._tasks)), key=lambda i: -self._tasks[i].size)
        spare = 0 if lean else psutil.virtual_memory().available // (2 * self._comm.size)
        for number in order[self._comm.rank :: self._comm.size]:
            needs = [shape.bytes_per_rank(1) for shape in self._tasks[number].implementations]
            fit = next(i for i, need in enumerate(needs) if need <= max(spare, min(needs)))
            ranks = (self._comm.rank,)
            self._lead(Assignment(phase=0, id=0, tasks=(number,), ranks=ranks, implementation=fit))
            if self._stopping() or (lean and time.monotonic() - self._start > _UNGUIDED_S):
                break
        return self._meet(lambda: None)

    def _lead(self, assignment: Assignment) -> Finished:
        """Only the first rank hears from the manager, so a lost message cannot split a group."""
        invitations = [self._comm.isend(assignment, r, _INVITATION) for r in assignment.ranks[1:]]
        for invitation in invitations:
            wait(invitation)
        start_s = time.monotonic() - self._start
        results, finished = self._run(assignment)
        self._harvest.results.update(zip(assignment.tasks, results, strict=True))
        self._harvest.spans.append(
            Span(
                task=self._tasks[assignment.tasks[0]],
                count=len(assignment.tasks),
                ranks=assignment.ranks,
                implementation=assignment.implementation,
                start_s=start_s,
                end_s=time.monotonic() - self._start,
            )
        )
        if assignment.reason:
            self._harvest.reasons.append((start_s, assignment.reason))
        return finished

    def _accept_invitation(self) -> bool:
        invitation = self._comm.improbe(MPI.ANY_SOURCE, _INVITATION)
        if invitation is not None:
            self._run(invitation.recv())
        return invitation is not None

    def _run(self, assignment: Assignment) -> tuple[list[Any], Finished]:
        tasks = [self._tasks[number] for number in assignment.tasks]

        def work(comm: MPI.Intracomm) -> list[Any]:
            names = (task.implementations[assignment.implementation].name for task in tasks)
            return [self._work(t, Group(comm, name)) for t, name in zip(tasks, names, strict=True)]

        return self._groups.run(assignment.id, assignment.ranks, work)

    def _meet(self, say_so: Callable[[], object]) -> Harvest:
        """Wait for the other ranks, and still join any group that one of them was told to lead."""
        say_so()
        said_at = time.monotonic()

        def meanwhile() -> None:
            nonlocal said_at
            self._accept_invitation()
            if time.monotonic() - said_at > _ASK_AGAIN_S:
                say_so()
                said_at = time.monotonic()

        wait(self._comm.Ibarrier(), meanwhile)
        if self._stopping():
            self._harvest.then = "stop"
        return self._harvest
