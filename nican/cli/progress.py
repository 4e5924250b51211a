"""Show running jobs on standard error: bars in a terminal, plain lines in a log."""

import errno
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from nican.base.units import show_seconds
from nican.cli.render import console, plain
from nican.protocol.replies import JobStatus

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

    from nican.runs.run_folder import RunOutcome
    from nican.runs.submission import Run

_SHORTEST_PAUSE_S = 2.0
_LONGEST_PAUSE_S = 300.0
"""Lines in a log come further and further apart, so that a long run leaves a short one."""


class Display:
    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._bar_of: dict[str, TaskID] = {}
        self._said: dict[str, set[str]] = {}
        self._notes_said: dict[str, set[str]] = {}
        self._start = time.monotonic()
        self._line_at: dict[str, float] = {}

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            from rich.progress import BarColumn, Progress, TextColumn

            columns = (
                TextColumn("{task.description}", markup=False),
                BarColumn(bar_width=20),
                TextColumn("{task.fields[position]}", markup=False),
            )
            self._bars = Progress(
                *columns, console=console(True), transient=True, auto_refresh=False
            )
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bars:
            with _surviving_lost_output():
                self._bars.stop()

    def show(self, jobs: Sequence[JobStatus]) -> None:
        for job in jobs:
            self._say_news(job)
        if self._bars:
            with _surviving_lost_output():
                self._draw_bars(self._bars, jobs)
        else:
            self._log_progress(jobs)

    def ended(self, run: "Run", outcome: "RunOutcome") -> None:
        """Say the job's last notes. Results are printed together, once the last job has ended."""
        for text in outcome.notes:
            if text not in self._notes_said.get(run.spec.id, ()):
                self.say(f"{run.spec.name}: {text}")

    def say(self, text: str) -> None:
        with _surviving_lost_output():
            if self._bars:
                self._bars.console.print(plain(text))
            else:
                print(plain(text), file=sys.stderr, flush=True)

    def _say_news(self, job: JobStatus) -> None:
        news = []
        if job.reason and job.state in ("running", "waiting"):
            news.append(job.reason if job.state == "running" else f"waits: {job.reason}")
        news += job.notes
        news += [text for text in job.adaptations if "restarts" in text]
        for text in news:
            if text not in self._said.get(job.id, ()):
                self.say(f"{job.name}: {text}")
        self._said[job.id] = set(news)
        self._notes_said.setdefault(job.id, set()).update(job.notes)

    def _draw_bars(self, bars: "Progress", jobs: Sequence[JobStatus]) -> None:
        for job in jobs:
            if job.id not in self._bar_of:
                self._bar_of[job.id] = bars.add_task(plain(job.name[:20]), position="")
            bars.update(
                self._bar_of[job.id],
                completed=job.done,
                total=job.total or None,
                position=plain(position(job)),
            )
        for job_id in self._bar_of.keys() - {job.id for job in jobs}:
            bars.remove_task(self._bar_of.pop(job_id))
        bars.refresh()

    def _log_progress(self, jobs: Sequence[JobStatus]) -> None:
        now = time.monotonic()
        pause_s = min(_LONGEST_PAUSE_S, max(_SHORTEST_PAUSE_S, (now - self._start) / 4))
        for job in jobs:
            if job.label and now >= self._line_at.setdefault(job.id, now):
                self._line_at[job.id] = now + pause_s
                self.say(f"{job.name}: {position(job)}")


@contextmanager
def _surviving_lost_output() -> Iterator[None]:
    """A line that cannot be written must not end the ranks before they have stored their state.

    A closed pipe asks the run to stop, as it does any command. A closed terminal sends its own
    signal. If the log's disk is full, the run goes on, and so does the log once there is room.
    """
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EPIPE, errno.EIO):
            _discard_output_to(2)
        if error.errno == errno.EPIPE:
            signal.raise_signal(signal.SIGTERM)


def _discard_output_to(lost: int) -> None:
    """Standard output goes too, if it is the same pipe or terminal."""
    same = [each for each in (1, 2) if os.path.sameopenfile(each, lost)]
    with Path(os.devnull).open("wb") as nothing:
        for descriptor in same:
            os.dup2(nothing.fileno(), descriptor)


def position(job: JobStatus) -> str:
    if job.state != "running" or not job.label:
        return "starting" if job.state == "running" else job.state
    left = f", {show_seconds(round(job.left_s))} left" if job.left_s and job.left_s >= 1 else ""
    waits = f" (waits for {job.waits_for})" if job.queued and not job.running else ""
    return f"{job.label} {job.done}/{job.total}{left}{waits}"
