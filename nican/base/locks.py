"""A lock on a shared file system, whether or not that file system can lock.

Three kinds are met on clusters: `flock` works across nodes, works within each node only, or fails.
So the holder takes `flock` where it can, and also leaves a note beside the lock file that says who
it is. A process on the same machine checks whether that holder still runs. A process on another
machine cannot, so the holder touches the note every two seconds, and a note that has stopped
changing belongs to a holder that has died.
"""

import fcntl
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from nican.base.processes import identity, living_pid

_TOUCH_S = 2.0
_LEASE_S = 8.0
"""A note from another machine that stands still for this long has lost its holder."""
_RETRY_S = 0.05

Answer = Literal["taken", "busy", "unsupported"]


class LockBusy(Exception):
    """Another process holds the lock."""


class Holder(NamedTuple):
    machine: str
    process: int
    """Its `identity`."""
    touched_at: float

    @property
    def is_here(self) -> bool:
        return self.machine == socket.gethostname()


@dataclass(frozen=True)
class Lock:
    path: Path
    across_machines: bool = True
    """False for a lock that only one machine's processes want. Its note is never touched."""

    @contextmanager
    def held(self, timeout_s: float = 0) -> Iterator[None]:
        """Raises `LockBusy`, or `OSError` if the folder cannot be written."""
        deadline = time.monotonic() + timeout_s
        with _opened(self.path) as descriptor:
            while not self._take(descriptor):
                if time.monotonic() >= deadline:
                    raise LockBusy(self.path)
                time.sleep(_RETRY_S)
            released = threading.Event()
            if self.across_machines:
                threading.Thread(target=self._touch, args=[released], daemon=True).start()
            try:
                yield
            finally:
                released.set()
                if self._is_ours():
                    with suppress(OSError):
                        self._note.unlink()

    def is_held(self) -> bool:
        """Never waits, so a holder that died on another machine counts for a few seconds more."""
        if not self.path.parent.is_dir():
            return False
        answer = try_flock(self.path)
        if answer == "busy":
            return True
        holder = self.holder()
        if holder is None:
            return False
        if holder.is_here:
            return answer == "unsupported" and living_pid(holder.process) is not None
        return self.across_machines and abs(time.time() - holder.touched_at) < _LEASE_S

    def holder(self) -> Holder | None:
        """Who took the lock last and has not given it back. That process may have died since."""
        try:
            with self._note.open("rb") as file:  # Opening makes NFS ask its server for the time.
                touched_at = os.fstat(file.fileno()).st_mtime
                text = file.read()
        except OSError:
            return None
        try:
            machine, process = json.loads(text)
        except (ValueError, TypeError):  # Its holder is still writing it.
            return Holder("", 0, touched_at)
        return Holder(machine, process, touched_at)

    @property
    def _note(self) -> Path:
        return self.path.with_name(f"{self.path.name}.holder")

    def _take(self, descriptor: int) -> bool:
        answer = _flock(descriptor, fcntl.LOCK_EX)
        if answer == "busy":
            return False
        try:
            return self._create_note() or self._take_over(answer)
        except OSError:
            if answer == "unsupported":
                raise
            return True  # On a full disk, flock alone must do.

    def _take_over(self, answer: Answer) -> bool:
        holder = self.holder()
        if holder is None:  # It has just been given back.
            return self._create_note()
        flock_decides = answer == "taken" and (holder.is_here or not self.across_machines)
        if not flock_decides and self._still_runs(holder):
            return False
        self._note.unlink(missing_ok=True)
        if not self._create_note():
            return False
        if not flock_decides:
            time.sleep(4 * _RETRY_S)  # Another process may be replacing the same dead note.
        return self._is_ours()

    def _still_runs(self, holder: Holder) -> bool:
        if holder.is_here:
            return living_pid(holder.process) is not None
        deadline = time.monotonic() + _LEASE_S
        while time.monotonic() < deadline:
            latest = self.holder()
            if latest != holder:
                return latest is not None
            time.sleep(2 * _RETRY_S)
        return False

    def _create_note(self) -> bool:
        text = json.dumps([socket.gethostname(), identity()])
        try:
            with self._note.open("x") as file:  # Only one creator succeeds, also on NFS.
                file.write(text)
        except FileExistsError:
            return False
        except OSError:
            self._note.unlink(missing_ok=True)
            raise
        return True

    def _is_ours(self) -> bool:
        holder = self.holder()
        return holder is not None and holder.is_here and holder.process == identity()

    def _touch(self, released: threading.Event) -> None:
        while not released.wait(_TOUCH_S):
            with suppress(OSError):
                os.utime(self._note)


def try_flock(path: Path) -> Answer:
    """What the file system alone says about the lock at `path`. It is given back at once."""
    with _opened(path) as descriptor:
        return _flock(descriptor, fcntl.LOCK_SH)


def _flock(descriptor: int, kind: int) -> Answer:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return "busy"
    except OSError:  # ENOSYS on Lustre without `flock`, ENOLCK on NFS without lockd, 524 on Cray.
        return "unsupported"
    return "taken"


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
