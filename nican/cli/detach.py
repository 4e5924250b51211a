"""`nican run --detach`: check the jobs in the terminal, then go on without it.

The command forks first. The child does all that `nican run` does, and the parent only holds the
shell's prompt back until the manager has accepted the jobs. So bad input is refused as usual.
"""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import psutil

from nican.base.home import Home
from nican.cli.progress import Display, position
from nican.cli.render import plain, print_json
from nican.errors import InputError
from nican.protocol.replies import JobStatus
from nican.runs import queue
from nican.runs.queue import DetachedJob, Queue, State
from nican.runs.run_folder import RunOutcome
from nican.runs.submission import Run

_SAVE_PROGRESS_S = 2.0
_PREDICATES = {"running": "is running", "waiting": "waits"}


class Detached(Display):
    """Keeps the jobs' entries in the queue up to date. Only the child gets to use one."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._queue = Queue(Home.find().root)
        self._entries: dict[str, DetachedJob] = {}
        self._save_at = 0.0
        self._to_parent: int | None = _fork()
        """None once the terminal has been left."""

    def __enter__(self) -> Self:
        """A log gets lines, never bars."""
        return self

    def of(self, runs: Sequence[Run]) -> Self:
        self._log = self._queue.folder / f"{runs[0].spec.id}.log"
        for run in runs:
            self._entries[run.spec.id] = DetachedJob(
                id=run.spec.id,
                name=run.spec.name,
                folder=run.folder.path.absolute(),
                log=self._log,
                host=socket.gethostname(),
                pid=os.getpid(),
                pid_started_at=queue.started_since_boot_s(psutil.Process()),
                submitted_at=time.time(),
            )
        return self

    def show(self, jobs: Sequence[JobStatus]) -> None:
        now = time.monotonic()
        progress_is_due = now >= self._save_at
        if progress_is_due:
            self._save_at = now + _SAVE_PROGRESS_S
        live = [status for status in jobs if self._entries[status.id].ended_at is None]
        for status in live:
            entry = self._entries[status.id]
            state: State = "running" if status.state == "running" else "waiting"
            detail = position(status) if state == "running" else status.reason
            if state != entry.state or (progress_is_due and detail != entry.detail):
                entry.state = state
                entry.detail = detail
                self._save(entry)
        if live and self._to_parent is not None:
            self._leave_terminal(self._to_parent)
        super().show(jobs)

    def ended(self, run: Run, outcome: RunOutcome) -> None:
        super().ended(run, outcome)
        entry = self._entries[run.spec.id]
        entry.ended_at = time.time()
        entry.exit_code = outcome.exit_code
        entry.detail = outcome.text
        if outcome.kind == "done":
            with suppress(InputError):  # `nican wait` says so if the result has been deleted.
                result = run.folder.result()
                entry.exit_code = result.get("exit_code", 0)
                entry.detail = result.get("error", "")
            entry.has_result = True
            entry.state = "failed" if entry.exit_code else "done"
        else:
            entry.exit_code = outcome.exit_code or 1
            entry.state = "stopped" if outcome.kind == "interrupted" else "failed"
        self._save(entry)

    def _save(self, entry: DetachedJob) -> None:
        if self._to_parent is None:
            with suppress(OSError):  # A full home must not end the jobs.
                self._queue.save(entry)

    def _leave_terminal(self, to_parent: int) -> None:
        self._queue.forget_old()
        for entry in self._entries.values():
            self._queue.save(entry)
        with self._log.open("ab") as log, open(os.devnull, "rb") as nothing:  # noqa: PTH123
            self._announce()
            sys.stdout.flush()
            sys.stderr.flush()
            os.dup2(nothing.fileno(), 0)
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        with suppress(BrokenPipeError):
            os.write(to_parent, b"detached")
        os.close(to_parent)
        self._to_parent = None
        threading.Thread(target=self._show_life, daemon=True).start()

    def _show_life(self) -> None:
        while True:
            time.sleep(queue.HEARTBEAT_S)
            with suppress(OSError):
                os.utime(self._log)

    def _announce(self) -> None:
        entries = list(self._entries.values())
        if self._as_json:
            return print_json({"jobs": [entry.model_dump(mode="json") for entry in entries]})
        for entry in entries:
            problem = f": {entry.detail}" if entry.state != "running" and entry.detail else "."
            predicate = _PREDICATES.get(entry.state, entry.state)
            print(plain(f"Job {entry.id} ({entry.name}) {predicate}{problem}"))
        print("See `nican jobs`, `nican logs` and `nican wait`.")


def _fork() -> int:
    """Returns only in the child, with a pipe on which a word lets the parent end."""
    from_child, to_parent = os.pipe()
    child = os.fork()
    if child == 0:
        os.close(from_child)
        os.setsid()
        return to_parent
    os.close(to_parent)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda got, _: os.kill(child, got))
    if os.read(from_child, 1):
        os._exit(0)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(exit_code if exit_code >= 0 else 128 - exit_code)
