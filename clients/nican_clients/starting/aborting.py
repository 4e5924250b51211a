"""End every rank because one has failed, without losing what it said."""

import fcntl
import os
import stat
import sys
import termios
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from mpi4py import MPI

from nican.errors import NicanError
from nican_clients.session.waiting import wait

_PATIENCE_S = 10.0


@contextmanager
def ending_all_on_error(comm: MPI.Intracomm) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if comm.size == 1:
            raise
        if not isinstance(error, NicanError):
            traceback.print_exc()
            abort(comm, 1)
        if comm.rank > 0 and error.on_every_rank:
            await_abort(comm, error.exit_code)
        print(error, file=sys.stderr)
        abort(comm, error.exit_code)


@contextmanager
def failing_together(comm: MPI.Intracomm) -> Iterator[None]:
    """Raise an error of one rank on all of them, so that the program can catch it and go on.

    If the other ranks do not leave the block soon, they are waiting for this one. They are ended.
    """
    if comm.size == 1:
        yield
        return
    wait(comm.Ibarrier())
    own = comm.Dup()
    try:
        yield
    except BaseException as error:
        deadline = time.monotonic() + _PATIENCE_S
        barrier = own.Ibarrier()
        while not barrier.Test():
            if time.monotonic() > deadline:
                traceback.print_exc()
                abort(comm, getattr(error, "exit_code", 1))
            time.sleep(0.005)
        own.allgather(f"Rank {comm.rank} failed: {type(error).__name__}: {error}")
        own.Free()
        raise
    wait(own.Ibarrier())
    failures = [failure for failure in own.allgather("") if failure]
    own.Free()
    if failures:
        raise NicanError(failures[0])


def abort(comm: MPI.Intracomm, exit_code: int) -> NoReturn:
    """MPICH's mpiexec exits as soon as it hears of an abort, so it must have our output first."""
    deadline = time.monotonic() + _PATIENCE_S
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):  # The program may have closed or replaced it.
            stream.flush()
            while _has_unread_bytes(stream.fileno()) and time.monotonic() < deadline:
                time.sleep(0.005)
    comm.Abort(exit_code)
    os._exit(exit_code)  # MPICH's abort returns if the launcher is slow to kill us.


def await_abort(comm: MPI.Intracomm, exit_code: int) -> NoReturn:
    """Leave the abort to the rank that explains the error, unless it never comes."""
    time.sleep(_PATIENCE_S)
    abort(comm, exit_code)


def _has_unread_bytes(descriptor: int) -> bool:
    is_pipe = stat.S_ISFIFO(os.fstat(descriptor).st_mode)
    return is_pipe and any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))
