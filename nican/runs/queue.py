"""The list of detached jobs: one small file for each, in the state folder.

Only the process that looks after a job writes its file, so the list needs neither a lock nor a
manager, and it can be read from any machine that shares the folder.
"""

import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil
from pydantic import BaseModel, ValidationError

from nican.base.config import suggest
from nican.base.files import write_text
from nican.errors import InputError

KEPT_FINISHED = 1000
HEARTBEAT_S = 20.0
"""How often the process touches its log, for readers on other machines."""
_LOST_AFTER_S = 300.0
"""A shared file system may show a file's time a minute late."""

State = Literal["waiting", "running", "done", "failed", "stopped", "lost"]


class DetachedJob(BaseModel):
    format: Literal[1] = 1
    id: str
    """The manager knows the job by the same id."""
    name: str
    folder: Path
    log: Path
    """Jobs of one command share a log."""
    host: str
    pid: int
    pid_started_at: float
    """In seconds since the machine started, so that setting its clock changes nothing."""
    submitted_at: float
    ended_at: float | None = None
    state: State = "waiting"
    detail: str = ""
    """How far it is, or why it waits or failed."""
    exit_code: int | None = None
    has_result: bool = False
    """A job that failed in part has one too."""


@dataclass(frozen=True)
class Queue:
    state_folder: Path

    @property
    def folder(self) -> Path:
        return self.state_folder / "jobs"

    def save(self, entry: DetachedJob) -> None:
        write_text(self._path(entry.id), entry.model_dump_json())

    def entries(self) -> list[DetachedJob]:
        """The oldest first."""
        found = (self.read(path.stem) for path in self.folder.glob("*.json"))
        return sorted(filter(None, found), key=lambda entry: entry.submitted_at)

    def read(self, job_id: str) -> DetachedJob | None:
        entry = self._load(job_id)
        if entry is None or entry.ended_at is not None or _is_looked_after(entry):
            return entry
        entry = self._load(job_id)  # Its process may have ended it since the first look.
        if entry and entry.ended_at is None:
            entry.state = "lost"
            entry.exit_code = 1
            entry.ended_at = _last_sign_of_life(entry)
            entry.detail = f"Its process on {entry.host} was killed. Run the job again to resume."
        return entry

    def find(self, word: str) -> DetachedJob:
        """By id, or the latest job of that name. A job file's name will do too."""
        entries = self.entries()
        for wanted in (word, Path(word).stem):
            for entry in reversed(entries):
                if wanted in (entry.id, entry.name):
                    return entry
        names = list({entry.name: None for entry in entries[-20:]})
        hint = suggest(word, names) if names else "Start one with `nican run --detach`."
        raise InputError(f"No detached job is called '{word}'. {hint}")

    def is_over(self, job_id: str) -> bool:
        """Whether it has ended, and if it was its command's last, that command has too.

        Until then the command still writes its log, and holds the run's folder.
        """
        entry = self.read(job_id)
        if entry is None:
            return True
        if entry.ended_at is None:
            return False
        if entry.host != socket.gethostname() or not _is_looked_after(entry):
            return True
        return any(other.log == entry.log and other.ended_at is None for other in self.entries())

    def was_awaited(self, entry: DetachedJob) -> bool:
        return self._path(entry.id, "awaited").exists()

    def mark_awaited(self, entry: DetachedJob) -> None:
        self._path(entry.id, "awaited").touch()

    def forget_old(self) -> None:
        """Drop the oldest finished jobs from the list. Their run folders stay."""
        entries = self.entries()
        finished = [entry for entry in entries if entry.ended_at is not None]
        old = {entry.id: entry for entry in finished[:-KEPT_FINISHED]}
        logs_in_use = {entry.log for entry in entries if entry.id not in old}
        for entry in old.values():
            self._path(entry.id).unlink(missing_ok=True)
            self._path(entry.id, "awaited").unlink(missing_ok=True)
            if entry.log not in logs_in_use:
                (self.folder / entry.log.name).unlink(missing_ok=True)

    def _path(self, job_id: str, ending: str = "json") -> Path:
        return self.folder / f"{job_id}.{ending}"

    def _load(self, job_id: str) -> DetachedJob | None:
        """None also for a file that is damaged, or from a newer NICAN."""
        with suppress(FileNotFoundError, ValidationError):
            return DetachedJob.model_validate_json(self._path(job_id).read_bytes())
        return None


def started_since_boot_s(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _is_looked_after(entry: DetachedJob) -> bool:
    if entry.host != socket.gethostname():
        return time.time() - _last_sign_of_life(entry) < _LOST_AFTER_S
    try:
        process = psutil.Process(entry.pid)
        is_the_same = abs(started_since_boot_s(process) - entry.pid_started_at) < 2
        return is_the_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _last_sign_of_life(entry: DetachedJob) -> float:
    try:
        return entry.log.stat().st_mtime
    except OSError:
        return entry.submitted_at
