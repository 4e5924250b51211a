"""A process's family, its memory, and how it ended."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil


def descendants(pid: int) -> list[int]:
    """From the kernel's own lists. psutil would read every process of the node for each call."""
    found = [pid]
    for parent in found:
        with suppress(OSError):
            for thread in os.scandir(f"/proc/{parent}/task"):
                with suppress(OSError):
                    found += map(int, Path(thread.path, "children").read_bytes().split())
    return found[1:]


def held_bytes(pid: int) -> int:
    """The proportional set size, which divides a shared page among its users. 0 if it is gone."""
    try:
        memory = psutil.Process(pid).memory_full_info()
    except psutil.Error:
        return 0
    return getattr(memory, "pss", memory.uss)


def show_ending(exit_code: int) -> str:
    """In words that follow a program's name. A negative code is a signal, as `subprocess` has."""
    if exit_code >= 0:
        return f"ended with exit code {exit_code}"
    if exit_code == -signal.SIGKILL:
        return "was killed by SIGKILL, perhaps for want of memory"
    return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
