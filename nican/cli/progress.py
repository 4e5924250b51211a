"""Show running jobs on standard error: bars in a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from nican.base.units import show_seconds
from nican.cli.render import console, plain
from nican.protocol.replies import JobStatus

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from nican.runs.run_folder import Outcome
    from nican.runs.submission import Run

_FIRST_LINE_S, _LAST_LINE_S = 2.0, 300.0
"""Lines in a log come further and further apart, so that a long run leaves a short one."""


class Display:
    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._bar_of: dict[str, TaskID] = {}
        self._said: dict[str, set[str]] = {}
        self._start = time.monotonic()
        self._line_at: dict[str, float] = {}

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.progress import BarColumn, Progress, TextColumn

            texts = [
                TextColumn(t, markup=False) for t in ("{task.description}", "{task.fields[is_at]}")
            ]
            columns = texts[0], BarColumn(bar_width=20), texts[1]
            self._bars = Progress(
                *columns, console=console(True), transient=True, auto_refresh=False
            )
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            self._bars.stop()

    def show(self, jobs: Sequence[JobStatus]) -> None:
        now = time.monotonic()
        for job in jobs:
            placed = job.reason if job.state == "running" else f"waits: {job.reason}"
            news = [placed] if job.reason and job.state in ("running", "waiting") else []
            news += [*job.notes, *(text for text in job.adaptations if "restarts" in text)]
            for text in news:
                if text not in self._said.get(job.id, ()):
                    self.say(f"{job.name}: {text}")
            self._said[job.id] = set(news)
            if self._bars:
                if job.id not in self._bar_of:
                    self._bar_of[job.id] = self._bars.add_task(plain(job.name[:20]), is_at="")
                done = {"completed": job.done, "total": job.total or None}
                self._bars.update(self._bar_of[job.id], **done, is_at=plain(position(job)))  # type: ignore[arg-type]
            elif job.label and now >= self._line_at.setdefault(job.id, now):
                pause_s = min(_LAST_LINE_S, max(_FIRST_LINE_S, (now - self._start) / 4))
                self._line_at[job.id] = now + pause_s
                self.say(f"{job.name}: {position(job)}")
        if self._bars:
            for job_id in self._bar_of.keys() - {job.id for job in jobs}:
                self._bars.remove_task(self._bar_of.pop(job_id))
            self._bars.refresh()

    def ended(self, run: "Run", outcome: "Outcome") -> None:
        """Results are printed together, once the last job has ended."""

    def say(self, text: str) -> None:
        if self._bars:
            self._bars.console.print(plain(text))
        else:
            print(plain(text), file=sys.stderr, flush=True)


def position(job: JobStatus) -> str:
    if job.state != "running" or not job.label:
        return "starting" if job.state == "running" else job.state
    left = f", {show_seconds(round(job.left_s))} left" if job.left_s and job.left_s >= 1 else ""
    waits = f" (waits for {job.waits_for})" if job.queued and not job.running else ""
    return f"{job.label} {job.done}/{job.total}{left}{waits}"
