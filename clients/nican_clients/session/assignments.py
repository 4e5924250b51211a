"""The ranks' side of the talk with the manager in one phase of tasks.

    idle rank  --Next, with what it last finished-->  manager
    idle rank  <--Assignment, Wait or PhaseOver-----  manager
    busy rank  --Checking, if its task checks------>  manager
    busy rank  <--GiveUp---------------------------  manager

Any message may be lost or come twice. So idle ranks ask again and again, and an assignment counts
only if it is newer than the last that its rank finished. A rank of `Session.map` speaks for itself
here, and the dispatcher of an `Executor` speaks for all its workers.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from nican.base.units import MIB
from nican.errors import ManagerAway, NicanError
from nican.protocol.replies import Assignment, GiveUp, Ok, PhaseOver, Refusal, Reply
from nican.protocol.requests import Checking, Finished, GiveBack, Holding, Next
from nican.transport.channel import as_error
from nican_clients.session.link import PATIENCE_S, Link
from nican_clients.session.measuring import LONGEST_BATCH_S

ASK_AGAIN_S = 0.5
_LISTEN_S = 0.05
_WORTH_TELLING_BYTES = 16 * MIB
_FIRST_REPORT_S = 0.1
"""A shorter task is not worth a message about its checks."""

Ending = Literal["go_on", "stop", "relayout", "manager_away"]


@dataclass
class _Checks:
    """How the task that this process leads has checked whether to give up."""

    assignment: Assignment
    last_at: float
    report_at: float
    longest_gap_s: float = 0
    must_give_up: bool = False


class Assignments:
    def __init__(self, link: Link, phase: int, ranks: Iterable[int]) -> None:
        """`ranks` are those that this process speaks for."""
        self.phase = phase
        self.ending: Ending | None = None
        """Why the phase is over, once it is."""
        self._link = link
        self._ranks = frozenset(ranks)
        self._idle = set(self._ranks)
        self._finished: dict[int, Finished] = {}
        """The last assignment that each rank led to its end."""
        self._refusal: NicanError | None = None
        self._heard_at = time.monotonic()
        self._ask_at = 0.0
        self._listen_at = 0.0
        self._batch: tuple[Assignment, int] | None = None
        """The batch that this process is running, and how many of its tasks have begun."""
        self._batch_due_at = 0.0
        self._leading: Assignment | None = None
        self._told_peak_bytes = 0
        self._checks: _Checks | None = None

    def receive(self, wait_s: float) -> Assignment | None:
        """A new assignment, if one comes within `wait_s`. Raises the manager's refusal."""
        now = time.monotonic()
        if not self._idle:
            self._heard_at = now  # Nobody asks, so silence means nothing.
        if now >= self._ask_at:
            self._ask_for_idle_ranks()
        assignment = None
        reply = self._link.channel.receive(wait_s)
        if reply is None and 0 < wait_s < 0.001:
            time.sleep(wait_s)  # ZeroMQ waits for whole milliseconds only.
        while reply is not None and (assignment := self._hear(reply)) is None:
            reply = self._link.channel.receive(0)
        if self._refusal:
            raise self._refusal
        if assignment is None and self.ending is None and now - self._heard_at > PATIENCE_S:
            self.ending = "manager_away"
        return assignment

    def listen(self) -> None:
        """Take in what the manager has sent while a task runs. This is cheap to call often."""
        now = time.monotonic()
        if now >= self._listen_at:
            self._listen_at = now + _LISTEN_S
            while (reply := self._link.channel.receive(0)) is not None:
                self._hear(reply)
            self._give_back_slow_batch()

    def check(self) -> bool:
        """Whether the task that this process leads must give up. This is cheap to call often."""
        checks = self._checks
        if checks is None:
            return False
        now = time.monotonic()
        checks.longest_gap_s = max(checks.longest_gap_s, now - checks.last_at)
        checks.last_at = now
        if now >= checks.report_at:
            checks.report_at = now + ASK_AGAIN_S
            report = Checking(
                job=self._link.job,
                phase=self.phase,
                rank=checks.assignment.ranks[0],
                assignment=checks.assignment.id,
                every_s=checks.longest_gap_s,
            )
            self._link.channel.send(report)
            checks.longest_gap_s = 0
        self.listen()
        return checks.must_give_up

    def goes_on(self, assignment: Assignment, begun: int) -> bool:
        """Ask before each task. A batch on one rank that proves slow ends early."""
        if len(assignment.tasks) == 1 or len(assignment.ranks) > 1:
            return True
        if begun == 0:
            self._batch_due_at = time.monotonic() + LONGEST_BATCH_S
        else:
            self._give_back_slow_batch()
            if self._batch is None:
                return False
        self._batch = assignment, begun + 1
        return True

    def _give_back_slow_batch(self) -> None:
        if self._batch and time.monotonic() > self._batch_due_at:
            self.give_back(*self._batch)  # If the manager misses it, the next round has them.
            self._batch = None

    def tell_peak(self, peak_bytes: int) -> None:
        """Of the task that this process leads. The manager hears of each growth by a tenth."""
        if self._leading and peak_bytes > max(_WORTH_TELLING_BYTES, 1.1 * self._told_peak_bytes):
            self._told_peak_bytes = peak_bytes
            request = Holding(
                job=self._link.job,
                phase=self.phase,
                rank=self._leading.ranks[0],
                assignment=self._leading.id,
                peak_bytes=peak_bytes,
            )
            self._link.channel.send(request)

    def give_back(self, assignment: Assignment, keep: int) -> bool:
        """Run only the first `keep` tasks of a batch. Returns whether the manager has heard."""
        request = GiveBack(
            job=self._link.job,
            phase=self.phase,
            rank=assignment.ranks[0],
            assignment=assignment.id,
            keep=keep,
        )
        return self._link.ask(request, Ok) is not None

    def began(self, assignment: Assignment) -> None:
        """Busy ranks do not ask: that would vouch for a rank that may be frozen."""
        self._idle.difference_update(assignment.ranks)
        self._leading = assignment if assignment.ranks[0] in self._ranks else None
        self._told_peak_bytes = 0
        if assignment.ranks[0] in self._ranks and len(assignment.tasks) == 1:
            now = time.monotonic()
            self._checks = _Checks(assignment, last_at=now, report_at=now + _FIRST_REPORT_S)

    def ended(self, assignment: Assignment, finished: Finished) -> None:
        self._batch = None
        self._checks = None
        if not self._idle:
            self._heard_at = time.monotonic()
        leader = assignment.ranks[0]
        if leader in self._ranks:
            self._finished[leader] = finished
        for rank in assignment.ranks:
            if rank in self._ranks:
                self._idle.add(rank)
                self._ask(rank)

    def leave(self) -> None:
        """Say that these ranks take no more tasks, which ends the phase for all."""
        for rank in self._ranks:
            self._ask(rank, leaving=True)

    def _ask_for_idle_ranks(self) -> None:
        self._link.channel.follow_manager()
        for rank in sorted(self._idle):
            if not self._ask(rank, wait_s=ASK_AGAIN_S):
                break
        self._ask_at = time.monotonic() + ASK_AGAIN_S

    def _ask(self, rank: int, leaving: bool = False, wait_s: float = 0) -> bool:
        request = Next(
            job=self._link.job,
            phase=self.phase,
            rank=rank,
            finished=self._finished.get(rank),
            leaving=leaving,
        )
        return self._link.channel.send(request, wait_s)

    def _hear(self, reply: Reply) -> Assignment | None:
        if isinstance(reply, Refusal):
            error = as_error(reply)
            if isinstance(error, ManagerAway):
                self.ending = self.ending or "manager_away"
            else:
                self._refusal = error
        elif getattr(reply, "phase", None) == self.phase:
            self._heard_at = time.monotonic()
            if isinstance(reply, PhaseOver):
                self.ending = reply.then
            elif isinstance(reply, GiveUp):
                if self._checks and self._checks.assignment.id == reply.assignment:
                    self._checks.must_give_up = True
            elif isinstance(reply, Assignment) and self._is_new(reply):
                return reply
        return None

    def _is_new(self, assignment: Assignment) -> bool:
        leader = assignment.ranks[0]
        last = self._finished.get(leader)
        return leader in self._idle and (last is None or assignment.id > last.assignment)
