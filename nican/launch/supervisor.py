"""`nican run`'s loop: submit the jobs, start their ranks where the manager says, see them end."""

import math
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from nican.errors import InputError, Interrupted, ManagerAway, NicanError, TimeLimit
from nican.launch.ranks import Ranks
from nican.launch.services import Services, last_line
from nican.protocol.replies import Jobs, JobStatus, Ok
from nican.protocol.requests import End, Restart, Submit
from nican.runs.run_folder import Orders, Outcome
from nican.runs.submission import Run

_LOOK_S, _ASK_S, _MEND_S, _TELL_S = 0.01, 0.25, 2.0, 8.0
_INTERRUPT_GRACE_S = 2.0
_CHECKPOINT_GRACE_S = 600.0
_RESUME = "Run the same command to resume."


class _Watched:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.ranks: Ranks | None = None
        self.restart: Restart | None = None
        """To be sent until the manager has taken it."""
        self.outcome: Outcome | None = None
        self.stopping: NicanError | None = None
        self.kill_at = math.inf


class Supervisor:
    def __init__(
        self,
        runs: Sequence[Run],
        program: Sequence[str],
        services: Services,
        show: Callable[[Sequence[JobStatus]], None],
        say: Callable[[str], None],
        ended: Callable[[Run, Outcome], None] = lambda run, outcome: None,
    ) -> None:
        self._ended = ended
        """Each rank runs `program`, with the run's folder as its last argument."""
        self._program = program
        self._jobs = [_Watched(run) for run in runs]
        self._services, self._show, self._say = services, show, say
        self._unreported: list[End] = []
        self._signals: list[int] = []

    def run(self) -> list[Outcome]:
        with ExitStack() as stack:
            for job in self._jobs:
                if earlier := stack.enter_context(job.run.folder.claim(job.run.identity)):
                    self._unreported.append(End(job=earlier, outcome="stopped"))
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
                if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGINT:
                    before = signal.signal(number, lambda got, _: self._signals.append(got))
                    stack.callback(signal.signal, number, before)
            stack.callback(self._clean_up)
            self._loop()
        return [job.outcome for job in self._jobs if job.outcome]

    def _loop(self) -> None:
        left_s = self._services.site.seconds_left()
        now = time.monotonic()
        stop_at = now + left_s - min(300, max(10, 0.05 * left_s)) if left_s else math.inf
        ask_at, mend_at, tell_at = now, now + _MEND_S, now + _TELL_S
        while live := [job for job in self._jobs if job.outcome is None]:
            now = time.monotonic()
            if now >= stop_at:
                stop_at = math.inf
                self._stop(live, TimeLimit(f"Stopped before the time limit. {_RESUME}"))
            while self._signals:
                hurried = self._signals.pop() == signal.SIGINT
                self._stop(live, Interrupted(f"Interrupted. {_RESUME}"), hurried)
            for job in live:
                if job.ranks and self._look_at(job, job.ranks, now):
                    ask_at = now
            if now >= ask_at:
                try:
                    self._ask()
                    tell_at = now + _TELL_S
                except ManagerAway as away:
                    if now >= tell_at:
                        self._say(f"{away} Running jobs go on; others wait for it.")
                        tell_at = math.inf
                ask_at = time.monotonic() + _ASK_S
            if now >= mend_at:
                self._services.mend()
                mend_at = time.monotonic() + _MEND_S
            time.sleep(_LOOK_S)

    def _stop(self, jobs: list[_Watched], why: NicanError, hurried: bool = False) -> None:
        for job in jobs:
            if job.ranks is None:
                self._end(job, _failure(why))
                continue
            grace_s = _INTERRUPT_GRACE_S if hurried else _CHECKPOINT_GRACE_S
            again = hurried and job.stopping is not None
            job.kill_at = min(job.kill_at, time.monotonic() + (0 if again else grace_s))
            if job.stopping is None:
                job.stopping = why
                job.ranks.ask_to_stop()
                if not hurried:
                    self._say(f"{job.run.spec.name}: stops once its running work is stored")

    def _look_at(self, job: _Watched, ranks: Ranks, now: float) -> bool:
        """Whether the ranks have ended."""
        ended, outcome = ranks.ended, job.run.folder.outcome()
        if outcome and job.kill_at > now + 2:
            job.kill_at = now + 2
        if not (ended or now >= job.kill_at or (outcome and outcome.kind == "error")):
            return False
        ranks.kill()
        job.ranks, job.kill_at = None, math.inf
        if outcome and outcome.kind in ("done", "error"):
            self._end(job, outcome)
        elif job.stopping or (outcome and outcome.kind == "interrupted"):
            self._end(job, _failure(job.stopping or Interrupted(f"Stopped. {_RESUME}")))
        else:
            attempt = ranks.status.attempt
            job.restart = Restart(job=job.run.spec.id, attempt=attempt, crashed=outcome is None)
        return True

    def _ask(self) -> None:
        channel = self._services.channel
        self._report_ends()
        live = [job for job in self._jobs if job.outcome is None]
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
            self._show([status for status in statuses if status.state != "refused"])

    def _obey(self, job: _Watched, status: JobStatus) -> None:
        if status.state == "refused":
            self._end(job, _failure(InputError(status.reason)))
        elif status.state == "failed":
            log = job.run.folder.log
            words = last_line(log) if status.attempt and log.exists() else ""
            ending = f" Its last line: {words}" if words and "ranks.log" in status.reason else ""
            self._end(job, _failure(NicanError(status.reason + ending)))
        elif status.order == "stop" or status.state in ("stopped", "done"):
            self._stop([job], Interrupted(f"The job was cancelled. {_RESUME}"))
        elif job.ranks is None and status.state == "running":
            source, site = job.run.job.source, self._services.site
            orders = Orders(
                solver=job.run.job.solver_name,
                path=source.path,
                table=source.table,
                spec=job.run.spec,
                status=status,
            )
            job.ranks = Ranks(self._program, orders, job.run.folder, site, self._services.home)
        elif job.ranks and status.order == "restart":
            job.kill_at = 0
        elif job.ranks and _places(status) != _places(job.ranks.status):
            job.ranks.kill()  # A manager that lost the job has placed it anew.
            job.ranks = None

    def _end(self, job: _Watched, outcome: Outcome) -> None:
        if job.ranks:
            job.ranks.kill()
        job.ranks, job.outcome = None, outcome
        self._ended(job.run, outcome)
        word = {"done": "done", "interrupted": "stopped"}.get(outcome.kind, "failed")
        self._unreported.append(End.model_validate({"job": job.run.spec.id, "outcome": word}))

    def _report_ends(self) -> None:
        while self._unreported:
            self._services.channel.request(self._unreported[-1], Ok, timeout_s=0.5)
            self._unreported.pop()

    def _clean_up(self) -> None:
        for job in self._jobs:
            if job.outcome is None:
                self._end(job, Outcome(kind="error"))
        with suppress(ManagerAway):
            self._report_ends()


def _failure(error: NicanError) -> Outcome:
    if isinstance(error, Interrupted):
        return Outcome(kind="interrupted", text=str(error), exit_code=error.exit_code)
    return Outcome(kind="error", text=str(error), exit_code=error.exit_code)


def _places(status: JobStatus) -> tuple[int, list[str]]:
    return status.attempt, [slot.node for slot in status.slots]
