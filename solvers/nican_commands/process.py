"""Run one command to its end, within its time limit, and measure what it took."""

import os
import resource
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import psutil

from nican.base.processes import descendants, held_bytes, show_ending
from nican.base.units import show_seconds
from nican.errors import Interrupted
from nican_clients import Group
from nican_commands.loading import Command

TOO_LATE = "passed its time limit"
_GRACE_S = 1.0
"""From SIGTERM to SIGKILL. Ctrl-C gives a job 2 s in all."""
_LOOK_S = 0.1
_MEASURING_SHARE = 0.01
"""Of the time. A command of many processes is measured more rarely."""


class Ending(NamedTuple):
    exit_code: int | None
    """Minus the signal's number if one killed it, and None if it did not start."""
    failure: str
    """Why it counts as failed, or nothing."""
    seconds: float
    peak_bytes: int
    """Of all its processes together. 0 if it was small, and ended before it was measured."""


def run(command: Command, log: BinaryIO, time_limit_s: float | None, group: Group) -> Ending:
    """Raises `Interrupted` if the job is stopped first."""
    left_over = _version(command.creates) if command.creates else None
    try:
        process = _start(command, log)
    except OSError as error:
        return Ending(None, f"could not start: {error.strerror}: {error.filename}", 0.0, 0)
    try:
        ending = _watch(process, time_limit_s, group)
    finally:
        _end_family(process)
    if command.creates and not ending.failure and not command.creates.is_dir():
        written = _version(command.creates)
        if written is None or written == left_over:  # An earlier try's file proves nothing.
            return ending._replace(failure=f"did not write {command.creates}")
    return ending


def _version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _start(command: Command, log: BinaryIO) -> subprocess.Popen[bytes]:
    if not command.folder.is_dir():
        command.folder.mkdir(parents=True, exist_ok=True)
    for path in command.writes:
        path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as files:
        stdin = files.enter_context(command.stdin.open("rb")) if command.stdin else None
        stdout = files.enter_context(command.stdout.open("wb")) if command.stdout else log
        return subprocess.Popen(
            command.arguments,
            cwd=command.folder,
            env=_rank_environment() | command.environment,
            stdin=stdin or subprocess.DEVNULL,
            stdout=stdout,
            stderr=log,
            process_group=0,
        )


@cache
def _rank_environment() -> dict[str, str]:
    return dict(os.environ)


def _watch(process: subprocess.Popen[bytes], time_limit_s: float | None, group: Group) -> Ending:
    start = time.monotonic()
    look_at = measure_at = start + _LOOK_S / 2
    peak_bytes = 0
    while True:
        # Popen.wait would not tell how much memory the process took.
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        now = time.monotonic()
        if ended:
            break
        if now >= measure_at:
            family = [process.pid, *descendants(process.pid)]
            peak_bytes = max(peak_bytes, sum(held_bytes(family).values()))
            group.report_peak(peak_bytes)
            measure_at = now + max(_LOOK_S, (time.monotonic() - now) / _MEASURING_SHARE)
        if now >= look_at:
            look_at = now + _LOOK_S
            if group.stop_requested_here():
                raise Interrupted("Stopped on request.")
        if time_limit_s is not None and now - start > time_limit_s:
            _end_family(process)
            failure = f"{TOO_LATE} of {show_seconds(time_limit_s)}"
            return Ending(process.returncode, failure, now - start, peak_bytes)
        time.sleep(min(0.05, max(2e-4, (now - start) / 30)))
    exit_code = process.returncode = os.waitstatus_to_exitcode(status)
    # A child starts with its parent's peak, so only a higher figure is its own.
    if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024:
        peak_bytes = max(peak_bytes, usage.ru_maxrss * 1024)
    if exit_code and group.stop_requested_here():  # A batch system signals every process of a job.
        raise Interrupted("Stopped on request.")
    return Ending(exit_code, show_ending(exit_code) if exit_code else "", now - start, peak_bytes)


def _end_family(process: subprocess.Popen[bytes]) -> None:
    """End the command if it still runs, and whatever it left in the background."""
    if process.returncode is None:
        family = []
        for pid in [process.pid, *descendants(process.pid)]:  # MPI's ranks leave the group.
            with suppress(psutil.Error):
                family.append(psutil.Process(pid))
        for member in family:
            with suppress(psutil.Error):
                member.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        process.wait()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
