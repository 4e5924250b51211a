"""Tuning while a program runs: it reports its timings, and gets the next setting to use."""

from collections.abc import Callable, Sequence

from mpi4py import MPI

from nican.protocol.replies import Advised
from nican.protocol.requests import Timings, Tune
from nican.protocol.work import Advice, Candidate, Slot
from nican_clients.session.link import Link

_UNGUIDED_S = 2.0
"""How long to go on without a manager before looking for one again."""


class Tuner:
    """Get one from a session's `tuner` method."""

    def __init__(
        self,
        key: str,
        candidates: Sequence[Candidate],
        comm: MPI.Intracomm,
        slots: tuple[Slot, ...],
        link: Link | None = None,
        follow: Callable[[Advised], None] = lambda _: None,
    ) -> None:
        """Every rank calls `follow` with each answer. Without a `link`, the first choice holds."""
        self._key = key
        self._candidates = tuple(candidates)
        self._comm = comm
        self._link = link
        self._follow = follow
        self._round: int | None = None
        """None until the present manager knows the candidates."""
        if link:
            first = min(candidates, key=lambda candidate: candidate.rank_bytes)
            reason = "the leanest choice: the manager is away"
        else:
            first = candidates[0]
            reason = "the first choice: no manager was asked"
        self.advice = Advice(choice=first.choice, slots=slots, reason=reason)
        """How to run the next `advice.steps` steps."""
        self._agree(0.0, [])

    def report(self, seconds_per_step: float, busy_seconds_per_step: float | None = None) -> Advice:
        """Tell how the advised steps went, and get the next advice. Call it on every rank alike.

        The busy time leaves out this rank's waits for others; the shares follow from it.
        """
        busy_s = seconds_per_step if busy_seconds_per_step is None else busy_seconds_per_step
        self._agree(seconds_per_step, self._comm.gather(max(0.0, busy_s)) or [])
        return self.advice

    def _agree(self, step_s: float, busy_s: list[float]) -> None:
        answer = None
        if self._comm.rank == 0:
            answer = self._ask(step_s, busy_s) or self._same_again(step_s)
        advised: Advised = self._comm.bcast(answer)
        self.advice = advised.advice
        self._follow(advised)

    def _ask(self, step_s: float, busy_s: list[float]) -> Advised | None:
        if self._link is None:
            return None
        request: Tune | Timings
        if self._round is None:
            request = Tune(job=self._link.job, key=self._key, candidates=self._candidates)
        else:
            request = Timings(
                job=self._link.job, round=self._round, seconds_per_step=step_s, busy_s=tuple(busy_s)
            )
        answer = self._link.ask(request, Advised)
        if answer is None or len(answer.advice.slots) != len(self.advice.slots):
            self._round = None
            return None
        self._round = 0 if self._round is None else self._round + 1
        return answer

    def _same_again(self, step_s: float) -> Advised:
        changes: dict[str, object] = {"steps": max(1, int(_UNGUIDED_S / step_s)) if step_s else 1}
        if self._link and step_s:
            changes |= {"reason": "the manager is away, so its last advice holds", "trial": False}
        return Advised(advice=self.advice.model_copy(update=changes))
