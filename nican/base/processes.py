"""A process's identity, its family, its memory, and how it ended."""

import ctypes
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_PR_SET_PDEATHSIG = 1
_PID_LIMIT = 2**22
"""Linux gives no process a higher id."""
_FORKED_WITHOUT_EXEC = 0x40


class Stat(NamedTuple):
    """From /proc/PID/stat."""

    state: str
    parent: int
    flags: int
    start_ticks: int


def read_stat(pid: int) -> Stat | None:
    try:
        # The second field is the program's name in brackets, which may hold anything.
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return Stat(fields[0].decode(), int(fields[1]), int(fields[6]), int(fields[19]))
    except (OSError, IndexError):
        return None


def identity() -> int:
    """This process's id with its start time in the high bits, so no later process has the same."""
    stat = read_stat(os.getpid())
    return os.getpid() + _PID_LIMIT * (stat.start_ticks if stat else 0)


def living_pid(identity: int) -> int | None:
    """The id of the process with this identity, if it still runs. A bare id is taken on trust."""
    start_ticks, pid = divmod(identity, _PID_LIMIT)
    if stat := read_stat(pid):
        return pid if stat.state != "Z" and start_ticks in (0, stat.start_ticks) else None
    import psutil  # For systems without /proc.

    return pid if pid and not start_ticks and psutil.pid_exists(pid) else None


def descendants(pid: int) -> list[int]:
    """From the kernel's own lists. psutil would read every process of the node for each call."""
    found = [pid]
    for parent in found:
        with suppress(OSError):
            for thread in os.scandir(f"/proc/{parent}/task"):
                with suppress(OSError):
                    found += map(int, Path(thread.path, "children").read_bytes().split())
    return found[1:]


def held_bytes(pids: Sequence[int]) -> dict[int, int]:
    """The memory of each process, such that what they share counts once in the sum.

    It comes from the kernel's counters. The proportional set size would be exact, but the kernel
    walks every page for it, at 16 ms for each GiB. Mapped files do not count, as they are cache.
    """
    resident = {pid: _resident(pid) for pid in pids}
    windows = {pid: _shared_windows(pid) if resident[pid].shared else {} for pid in pids}
    held = {}
    for pid in pids:
        private = resident[pid].private
        stat = read_stat(pid)
        if stat and stat.flags & _FORKED_WITHOUT_EXEC and stat.parent in resident:
            private = max(0, private - resident[stat.parent].private)
        # Each user of a window counts the pages that it touched. Together they hold no more
        # than its size.
        users = [other for other in pids if not windows[pid].keys().isdisjoint(windows[other])]
        touched = sum(resident[user].shared for user in users)
        part = min(1.0, sum(windows[pid].values()) / touched) if touched else 1.0
        held[pid] = private + int(part * resident[pid].shared)
    return held


class _Resident(NamedTuple):
    private: int
    shared: int


def _resident(pid: int) -> _Resident:
    try:
        lines = Path(f"/proc/{pid}/status").read_bytes().splitlines()
    except OSError:
        import psutil

        with suppress(psutil.Error):
            return _Resident(psutil.Process(pid).memory_info().rss, 0)
        return _Resident(0, 0)
    kib = {line.split()[0]: int(line.split()[1]) for line in lines if line.startswith(b"Rss")}
    return _Resident(1024 * kib.get(b"RssAnon:", 0), 1024 * kib.get(b"RssShmem:", 0))


def _shared_windows(pid: int) -> dict[tuple[bytes, ...], int]:
    """The size of each shared mapping that can be written, by its offset, device and inode."""
    windows: dict[tuple[bytes, ...], int] = {}
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
            if b" rw-s " in line:
                addresses, _, offset, device, inode, *_ = line.split()
                first, _, last = addresses.partition(b"-")
                windows[offset, device, inode] = int(last, 16) - int(first, 16)
    return windows


def die_with_parent() -> None:
    """Have the kernel kill this process when the thread that started it ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def show_ending(exit_code: int) -> str:
    """In words that follow a program's name. A negative code is a signal, as `subprocess` has."""
    if exit_code >= 0:
        return f"ended with exit code {exit_code}"
    if exit_code == -signal.SIGKILL:
        return "was killed by SIGKILL, perhaps for want of memory"
    return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
