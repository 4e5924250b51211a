"""Wait for other ranks asleep. MPI's own waits spin, on a core that may be another job's."""

import time
from collections.abc import Callable
from typing import TypeVar

from mpi4py import MPI

from nican.errors import NicanError

Value = TypeVar("Value")


def wait(request: MPI.Request, meanwhile: Callable[[], object] = lambda: None) -> None:
    start = time.monotonic()
    while not request.Test():
        meanwhile()
        time.sleep(pause_s(start))


def pause_s(waiting_since: float) -> float:
    """How long to sleep between polls: short at first, so that it adds a few percent at most."""
    return min(0.02, max(2e-5, (time.monotonic() - waiting_since) / 30))


def on_first(comm: MPI.Intracomm, work: Callable[[], Value]) -> Value:
    """Do `work` on rank 0. Every rank gets its result, or raises its `NicanError`."""
    if comm.size == 1:
        return work()
    answer: object = None
    if comm.rank == 0:
        try:
            answer = work()
        except NicanError as error:
            error.on_every_rank = True
            answer = error
    wait(comm.Ibarrier())
    answer = comm.bcast(answer)
    if isinstance(answer, NicanError):
        raise answer
    return answer
