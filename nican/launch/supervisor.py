"""`nican run`'s loop: submit the jobs, start their ranks where the manager says, see them end."""

import math
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Protocol

from nican.errors import InputError, Interrupted, ManagerAway, NicanError
from nican.launch.ranks import Ranks
from nican.launch.services import Services, last_line
from nican.protocol.replies import Jobs, JobStatus, Ok
from nican.protocol.requests import End, Restart, Submit
from nican.runs.run_folder import Orders, RunOutcome
from nican.runs.submission import Run
from nican.runs.time_limit import Deadlines, stopped_in_time

_LOOK_S = 0.01
_ASK_S = 0.25
_MEND_S = 2.0
_TELL_S = 8.0
"""How long the manager may be away before the user hears of it."""
_INTERRUPT_GRACE_S = 2.0
_CHECKPOINT_GRACE_S = 600.0
_EXIT_GRACE_S = 2.0
"""For ranks that have left their outcome."""
_RESUME = "Run the same command to resume."
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Audience(Protocol):
    """Whoever is told how the jobs fare."""

    def show(self, jobs: Sequence[JobStatus]) -> None: ...

    def say(self, text: str) -> None: ...

    def ended(self, run: Run, outcome: RunOutcome) -> None: ...


@dataclass
class _Watched:
    run: Run
    ranks: Ranks | None = None
    restart: Restart | None = None
    """To be sent until the manager has taken it."""
    outcome: RunOutcome | None = None
    stopping: NicanError | None = None
    """Why it was asked to stop."""
    kill_at: float = math.inf


class Supervisor:
    def __init__(
        self, runs: Sequence[Run], program: Sequence[str], services: Services, audience: Audience
    ) -> None:
        """Each rank runs `program`, with the run's folder as its last argument."""
        self._jobs = [_Watched(run) for run in runs]
        self._program = program
        self._services = services
        self._audience = audience
        self._unreported: list[End] = []
        self._signals: list[int] = []
        self._deadlines = Deadlines()

    def run(self) -> list[RunOutcome]:
        with ExitStack() as stack:
            for job in self._jobs:
                if earlier := stack.enter_context(job.run.folder.claim(job.run.identity)):
                    self._unreported.append(End(job=earlier, outcome="stopped"))
            for number in _STOP_SIGNALS:
                if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGINT:
                    before = signal.signal(number, lambda got, _: self._signals.append(got))
                    stack.callback(signal.signal, number, before)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)  # A task may have run us.
            stack.callback(self._clean_up)
            state_bytes = sum(job.run.spec.demand.shared_bytes for job in self._jobs)
            self._deadlines = Deadlines.before(self._services.site.seconds_left(), state_bytes)
            self._loop()
        return [job.outcome for job in self._jobs if job.outcome]

    def _live(self) -> list[_Watched]:
        return [job for job in self._jobs if job.outcome is None]

    def _loop(self) -> None:
        ask_at = time.monotonic()
        mend_at = ask_at + _MEND_S
        tell_at = ask_at + _TELL_S
        while self._live():
            now = time.monotonic()
            self._stop_if_due(now)
            for job in self._live():
                if job.ranks and self._have_ended(job, job.ranks, now):
                    ask_at = now
            if now >= ask_at:
                try:
                    self._ask()
                    tell_at = now + _TELL_S
                except ManagerAway as away:
                    if now >= tell_at:
                        self._audience.say(f"{away} Running jobs go on; others wait for it.")
                        tell_at = math.inf
                ask_at = time.monotonic() + _ASK_S
            if now >= mend_at:
                self._look_after_jobs()
                if now < self._deadlines.stop_at:
                    self._services.mend()
                mend_at = time.monotonic() + _MEND_S
            time.sleep(_LOOK_S)

    def _stop_if_due(self, now: float) -> None:
        for job in self._live() if now >= self._deadlines.stop_at else ():
            if job.stopping is None:
                self._stop(job, stopped_in_time(), math.inf)
        while self._signals:
            is_ctrl_c = self._signals.pop() == signal.SIGINT
            for job in self._live():
                grace_s = _CHECKPOINT_GRACE_S
                if is_ctrl_c:
                    grace_s = 0 if job.stopping else _INTERRUPT_GRACE_S
                self._stop(job, Interrupted(f"Interrupted. {_RESUME}"), grace_s)

    def _stop(self, job: _Watched, why: NicanError, grace_s: float) -> None:
        if job.ranks is None:
            self._end(job, RunOutcome.of(why))
            return
        job.kill_at = min(job.kill_at, time.monotonic() + grace_s)
        if job.stopping is None:
            job.stopping = why
            job.ranks.ask_to_stop()
            if grace_s > _INTERRUPT_GRACE_S:
                self._audience.say(f"{job.run.spec.name}: stops once its running work is stored")

    def _look_after_jobs(self) -> None:
        for job in self._live():
            # Another run may take a deleted folder's place, and the two must not mix.
            if not job.run.folder.belongs_to(job.run.spec.id):
                self._end(job, RunOutcome.of(job.run.folder.loss()))
            elif job.ranks and job.stopping:
                job.ranks.ask_to_stop()  # A launcher that is still starting may drop the signal.

    def _have_ended(self, job: _Watched, ranks: Ranks, now: float) -> bool:
        folder = job.run.folder
        ended = ranks.ended
        outcome = folder.outcome()
        if outcome:
            job.kill_at = min(job.kill_at, now + _EXIT_GRACE_S)
        out_of_time = now >= self._deadlines.kill_at
        failed = outcome is not None and outcome.kind == "error"
        if not (ended or failed or out_of_time or now >= job.kill_at):
            return False
        ranks.kill()
        job.ranks = None
        job.kill_at = math.inf
        if outcome and outcome.kind in ("done", "error"):
            self._end(job, outcome)
        elif outcome is None and (fault := folder.fault(job.run.spec.id)):
            self._end(job, RunOutcome.of(fault))
        elif outcome is None and out_of_time:
            self._end(job, RunOutcome.of(stopped_in_time(cut_short=True)))
        elif job.stopping:
            self._end(job, RunOutcome.of(job.stopping))
        elif outcome and outcome.kind == "interrupted":
            self._end(job, outcome)
        else:
            attempt = ranks.status.attempt
            job.restart = Restart(job=job.run.spec.id, attempt=attempt, crashed=outcome is None)
        return True

    def _ask(self) -> None:
        channel = self._services.channel
        self._report_ends()
        live = self._live()
        for job in live:
            if job.restart:
                channel.request(Submit(jobs=(job.run.spec,)), Jobs, timeout_s=0.5)
                channel.request(job.restart, Ok, timeout_s=0.5)
                job.restart = None
        if live:
            submit = Submit(jobs=tuple(job.run.spec for job in live))
            statuses = channel.request(submit, Jobs, timeout_s=0.5).jobs
            for job, status in zip(live, statuses, strict=True):
                self._obey(job, status)
            self._audience.show([status for status in statuses if status.state != "refused"])

    def _obey(self, job: _Watched, status: JobStatus) -> None:
        if status.state == "refused":
            self._end(job, RunOutcome.of(InputError(status.reason)))
        elif status.state == "failed":
            log = job.run.folder.log
            words = last_line(log) if status.attempt and log.exists() else ""
            ending = f" Its last line: {words}" if words and "ranks.log" in status.reason else ""
            self._end(job, RunOutcome.of(NicanError(status.reason + ending)))
        elif status.order == "stop" or status.state in ("stopped", "done"):
            self._stop(job, Interrupted(f"The job was cancelled. {_RESUME}"), _CHECKPOINT_GRACE_S)
        elif job.ranks is None and status.state == "running":
            self._start(job, status)
        elif job.ranks and status.order == "restart":
            job.kill_at = 0
        elif job.ranks and _places(status) != _places(job.ranks.status):
            job.ranks.kill()  # A manager that lost the job has placed it anew.
            job.ranks = None
            if job.stopping:
                self._end(job, RunOutcome.of(job.stopping))

    def _start(self, job: _Watched, status: JobStatus) -> None:
        run = job.run
        services = self._services
        if fault := run.folder.fault(run.spec.id):
            self._end(job, RunOutcome.of(fault))
            return
        orders = Orders(job=run.job, spec=run.spec, status=status)
        try:
            job.ranks = Ranks(self._program, orders, run.folder, services.site, services.home)
        except OSError as error:
            self._end(job, RunOutcome.of(run.folder.cannot_write(error)))

    def _end(self, job: _Watched, outcome: RunOutcome) -> None:
        if job.ranks:
            job.ranks.kill()
        job.ranks = None
        job.outcome = outcome
        self._audience.ended(job.run, outcome)
        word = {"done": "done", "interrupted": "stopped"}.get(outcome.kind, "failed")
        self._unreported.append(End.model_validate({"job": job.run.spec.id, "outcome": word}))

    def _report_ends(self) -> None:
        while self._unreported:
            self._services.channel.request(self._unreported[-1], Ok, timeout_s=0.5)
            self._unreported.pop()

    def _clean_up(self) -> None:
        for job in self._live():
            self._end(job, RunOutcome(kind="error"))
        with suppress(ManagerAway):
            self._report_ends()


def _places(status: JobStatus) -> tuple[int, list[str]]:
    return status.attempt, [slot.node for slot in status.slots]
