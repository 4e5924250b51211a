"""The programs that tasks start. They do not pass for the rank, and they end with the job."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count, takewhile

from nican.launch.started import rank_variables

MARK = "NICAN_TASK_OF_"
"""With a random ending, the name of a variable that all that a rank's tasks start inherits."""


class Children:
    def __init__(self, end_with_job: bool, all_descendants: bool = False) -> None:
        """`all_descendants` is for a process that runs nothing but the job."""
        self._mark = MARK + os.urandom(6).hex() if end_with_job else None
        self._all_descendants = all_descendants
        self._to_reaper: int | None = None
        self._in_tasks = False

    @cached_property
    def _rank_variables(self) -> dict[str, str]:
        """The user's MCA settings are not among them."""
        variables = rank_variables(_environment())
        with suppress(KeyError, ValueError, OSError):
            os.set_inheritable(int(variables["PMI_FD"]), False)
        return variables

    @contextmanager
    def of_tasks(self) -> Iterator[None]:
        """Whatever this process starts in the block counts as a task's child. MPI must be up."""
        if self._in_tasks:
            yield
            return
        for name in self._rank_variables:
            os.environ.pop(name, None)
            os.unsetenv(name)
        if self._mark:
            if self._to_reaper is None:
                self._to_reaper = self._start_reaper(self._mark)
            os.environ[self._mark] = "1"
        self._in_tasks = True
        try:
            yield
        finally:
            self._in_tasks = False
            os.environ.update(self._rank_variables)
            if self._mark:
                os.environ.pop(self._mark, None)

    def end(self) -> None:
        """Have them ended now. Otherwise that happens when this process ends, however it does."""
        if self._to_reaper is not None:
            with suppress(BrokenPipeError):
                os.write(self._to_reaper, b"end")
            os.close(self._to_reaper)
            self._to_reaper = None

    def _start_reaper(self, mark: str) -> int:
        """Through a shell that leaves at once, so that what kills the rank's family misses it."""
        from_rank, to_reaper = os.pipe()
        command = [sys.executable, "-P", "-m", "nican.launch.reaper"]
        command += [str(os.getpid()), str(from_rank), mark]
        if self._all_descendants:
            command.append("--descendants")
        subprocess.run(
            ["/bin/sh", "-c", 'trap "" HUP INT TERM USR1; "$@" &', "sh", *command],
            env={name: text for name, text in os.environ.items() if not name.startswith("NICAN_")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[from_rank],
            start_new_session=True,
        )
        os.close(from_rank)
        return to_reaper


def _environment() -> dict[str, str]:
    """What a child would get. `os.environ` lacks what the MPI library has set since the start."""
    table = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    entries = map(os.fsdecode, takewhile(bool, (table[index] for index in count())))
    return {name: text for name, _, text in (entry.partition("=") for entry in entries)}
