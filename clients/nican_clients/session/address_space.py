"""Keep a rank within `ulimit -v`. That limits each process, so no node's monitor can report it."""

import math
from collections.abc import Sequence

import psutil
from mpi4py import MPI

from nican.base.limits import address_space_bytes
from nican.protocol.work import Task

_USABLE = 0.9
"""Of what is left, as allocators map more than they hand out."""


def within_limit(tasks: Sequence[Task], comm: MPI.Intracomm) -> Sequence[Task]:
    """Drop the implementations that some rank could not hold, but never the leanest. Collective."""
    limit = address_space_bytes()
    room = _USABLE * (limit - psutil.Process().memory_info().vms) if limit else math.inf
    if (room := comm.allreduce(room, MPI.MIN)) == math.inf:
        return tasks
    return [_within(task, room) for task in tasks]


def _within(task: Task, room: float) -> Task:
    most = max(room, min(each.bytes_per_rank(1) for each in task.implementations))
    kept = tuple(each for each in task.implementations if each.bytes_per_rank(1) <= most)
    return task.model_copy(update={"implementations": kept})
