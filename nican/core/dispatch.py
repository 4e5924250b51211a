"""The talk with a job's ranks about tasks: take them in, hand them out, and end the phase."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from nican.base.plugins import offered
from nican.core.board import Policy, Running
from nican.core.phase import Phase
from nican.core.tenant import Tenant
from nican.errors import InputError
from nican.protocol.replies import Assignment, GiveUp, Ok, PhaseOver, Refusal, Reply, Wait
from nican.protocol.requests import AddTasks, Checking, Next

_WORTH_A_RESTART_S = 60.0


@dataclass(frozen=True)
class Send:
    to: Hashable
    reply: Reply


@dataclass(frozen=True)
class Dispatch:
    """One job at one moment. What other ranks than the sender must hear goes into `outbox`."""

    tenant: Tenant
    now: float
    outbox: list[Send]

    def add_tasks(self, message: AddTasks) -> Reply:
        tenant = self.tenant
        phase = tenant.phase
        received = phase.received if phase and phase.number == message.phase else 0
        if message.offset > received:
            return Refusal(text="This manager lacks the earlier tasks.", cause="unknown_job")
        if phase is None or message.phase > phase.number:
            if phase:
                phase.close()
            policy: type[Policy] = offered("policies")[tenant.job.policy.policy].load()
            phase = tenant.phase = Phase(message, tenant.job, tenant.costs, policy, self.now)
            phase.review(self.now)
        if message.phase == phase.number:
            phase.add(message, self.now)
            self.place(phase)
        return Ok()

    def next(self, sender: Hashable, request: Next) -> Reply:
        job = self.tenant.job
        phase = self.tenant.phase
        rank = request.rank
        if phase is None or phase.number != request.phase:
            return PhaseOver(phase=request.phase, then="stop" if job.cancelled else "go_on")
        if rank not in phase.board.unit_of:
            raise InputError(f"Rank {rank} is in none of the groups of job {job.id}.")
        phase.addresses.pop(rank, None)  # It is answered below, and need not hear twice.
        phase.heard_at[rank] = self.now
        if not phase.over:
            if request.leaving:
                self._end(phase)
            elif phase.unplaced:
                self.place(phase)
        if phase.fault:
            return Refusal(text=phase.fault, cause="failure")
        phase.addresses[rank] = sender
        if phase.over:
            return PhaseOver(phase=phase.number, then=self._next_move(phase))
        if run := phase.leading.get(rank):
            return _assignment(phase, run)
        return Wait(phase=phase.number)

    def checking(self, sender: Hashable, request: Checking) -> None:
        """An order to give up may have been lost, so each check that is reported gets it again."""
        phase = self.tenant.phase
        if phase and phase.number == request.phase and phase.checking(request, self.now):
            order = GiveUp(phase=phase.number, assignment=request.assignment)
            self.outbox.append(Send(sender, order))

    def think(self, phase: Phase, budget_s: float) -> bool:
        try:
            wants_more = phase.think(self.now, budget_s)
        except Exception as error:  # It may be a user's own policy.
            wants_more = False
            phase.fault = _policy_failed(phase, error)
        if phase.board.started or phase.board.given_up:
            self.place(phase)
        return wants_more

    def place(self, phase: Phase) -> None:
        was_over = phase.over
        if self._next_move(phase) != "go_on":
            phase.over = True
        try:
            started = phase.place(self.now)
        except Exception as error:  # It may be a user's own policy.
            started = []
            phase.fault = _policy_failed(phase, error)
        while phase.board.given_up:
            run = phase.board.given_up.pop()
            if (address := phase.addresses.get(run.ranks[0])) is not None:
                self.outbox.append(Send(address, GiveUp(phase=phase.number, assignment=run.id)))
        for run in started:
            if (address := phase.addresses.get(run.ranks[0])) is not None:
                self.outbox.append(Send(address, _assignment(phase, run)))
        if phase.over and not was_over:
            self._end(phase)

    def _end(self, phase: Phase) -> None:
        phase.over = True
        over = PhaseOver(phase=phase.number, then=self._next_move(phase))
        self.outbox.extend(Send(address, over) for address in phase.addresses.values())

    def _next_move(self, phase: Phase) -> Literal["go_on", "stop", "relayout"]:
        job = phase.job
        if job.cancelled:
            return "stop"
        if job.restartable and phase.board.waiting and all(n.drained for n in job.nodes.values()):
            return "relayout"
        if self.tenant.could_grow and len(phase.board.waiting) > 2 * len(job.slots):
            settled = self.now - job.state_since > _WORTH_A_RESTART_S / 2
            if settled and phase.board.time_left_s(self.now) > _WORTH_A_RESTART_S:
                job.reports.adapted("a new layout: more cores fell free")
                return "relayout"
        return "go_on"


def _policy_failed(phase: Phase, error: Exception) -> str:
    return f"The policy {phase.job.policy.policy} failed: {error!r}"[:1000]


def _assignment(phase: Phase, run: Running) -> Reply:
    return Assignment(
        phase=phase.number,
        id=run.id,
        tasks=tuple(task.number for task in run.tasks),
        ranks=run.ranks,
        implementation=run.implementation,
        reason=run.reason,
    )
