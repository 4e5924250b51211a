"""See that all ranks mean the same tasks, before any of them runs."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from mpi4py import MPI
from pydantic import TypeAdapter

from nican.errors import InputError
from nican.protocol.work import Task
from nican_clients.session.waiting import wait

_TASK_LIST: TypeAdapter[list[Task] | None] = TypeAdapter(list[Task] | None)


def agree_on(tasks: Sequence[Task], comm: MPI.Intracomm) -> Sequence[Task]:
    """Rank 0's tasks, if every rank lists the same names, in any order. Collective."""
    return _compare(list(tasks), comm) or ()


def agree_on_the_end(comm: MPI.Intracomm) -> None:
    """Wait until every rank has ended its work, and fail if one has more tasks. Collective."""
    _compare(None, comm)


def _compare(own: list[Task] | None, comm: MPI.Intracomm) -> list[Task] | None:
    """None stands for a rank that calls `map` no more."""
    if _are_identical(own, comm):
        first = own
        differences = [_difference(first, own, comm.rank)]
    else:
        first = comm.bcast(own if comm.rank == 0 else None)
        differences = comm.allgather(_difference(first, own, comm.rank))
    for difference in differences:
        if difference:
            error = InputError(difference)
            error.on_every_rank = True
            raise error
    return first


def _are_identical(own: list[Task] | None, comm: MPI.Intracomm) -> bool:
    """They usually are, and a hash shows that far sooner than sending the lists would."""
    if comm.size == 1:
        return True
    digest = hashlib.sha256(_TASK_LIST.dump_json(own)).digest()
    digests = bytearray(len(digest) * comm.size)
    wait(comm.Iallgather(digest, digests))
    return digests == digest * comm.size


def _difference(first: list[Task] | None, own: list[Task] | None, rank: int) -> str:
    fix = "Call `map` on every rank, with the same tasks."
    if first is None and own is None:
        return ""
    if first is None or own is None:
        caller, other = (rank, 0) if first is None else (0, rank)
        tasks = first or own
        which = f" for task '{tasks[0].name}'" if tasks else ""
        return f"Rank {caller} calls `map`{which}, but rank {other} has ended its work. {fix}"
    counts = Counter(task.name for task in own)
    if len(counts) < len(own):
        [(name, count)] = counts.most_common(1)
        return f"{count} tasks are named '{name}'. Give each task of one `map` its own name."
    if first is own:
        return ""
    names = {task.name for task in first}
    if missing := names - counts.keys():
        return f"Rank 0 lists task '{min(missing)}', but rank {rank} does not. {fix}"
    if extra := counts.keys() - names:
        return f"Rank {rank} lists task '{min(extra)}', but rank 0 does not. {fix}"
    return ""
