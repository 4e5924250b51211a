"""Online tuning: candidates in, timings back, the next choice out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nican.protocol.replies import Advised
from nican.protocol.requests import Timings, Tune
from nican.protocol.work import Advice, Candidate

if TYPE_CHECKING:
    from nican_clients.session.session import Session

_UNGUIDED_S = 2.0


class Tuner:
    def __init__(self, session: Session, key: str, candidates: Sequence[Candidate]) -> None:
        self._session, self._key, self._candidates = session, key, tuple(candidates)
        self._round: int | None = None
        """None until the present manager knows the candidates."""
        first = candidates[0]
        reason = "the first choice: no manager was asked"
        if session.link:
            first = min(candidates, key=lambda candidate: candidate.rank_bytes)
            reason = "the leanest choice: the manager is away"
        self.advice = Advice(choice=first.choice, slots=session.slots, reason=reason)
        """How to run the next `advice.steps` steps."""
        self._agree(0.0, [])

    def report(self, seconds_per_step: float, busy_seconds_per_step: float | None = None) -> Advice:
        """Tell how the advised steps went, and get the next advice. Call it on every rank alike.

        The busy time leaves out this rank's waits for others; the shares follow from it.
        """
        busy_s = seconds_per_step if busy_seconds_per_step is None else busy_seconds_per_step
        self._agree(seconds_per_step, self._session.comm.gather(max(0.0, busy_s)) or [])
        return self.advice

    def _agree(self, step_s: float, busy_s: list[float]) -> None:
        session = self._session
        answer = self._ask(step_s, busy_s) if session.comm.rank == 0 else None
        answer = session.comm.bcast(answer)
        self.advice = answer.advice
        session.cancelled |= answer.stop
        session.slots, session.choice = self.advice.slots, dict(self.advice.choice)
        if session.link and (not self.advice.trial or not session.adaptations):
            session.adapted(self.advice.reason)

    def _ask(self, step_s: float, busy_s: list[float]) -> Advised:
        link, answer = self._session.link, None
        if link and self._round is None:
            tune = Tune(job=link.job, key=self._key, candidates=self._candidates)
            answer = link.ask(tune, Advised)
        elif link and self._round is not None:
            timings = Timings(
                job=link.job, round=self._round, seconds_per_step=step_s, busy_s=tuple(busy_s)
            )
            answer = link.ask(timings, Advised)
        if answer and len(answer.advice.slots) == len(self.advice.slots):
            self._round = 0 if self._round is None else self._round + 1
            return answer
        self._round = None
        update: dict[str, object] = {"steps": max(1, int(_UNGUIDED_S / step_s)) if step_s else 1}
        if link and step_s:
            update |= {"reason": "the manager is away, so its last advice holds", "trial": False}
        return Advised(advice=self.advice.model_copy(update=update))
