"""The ranks behind an `Executor`: run the calls that rank 0 sends, and send back what came."""

import pickle
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from mpi4py import MPI
from mpi4py.util import pkl5

from nican.protocol.requests import Finished
from nican_clients.session.groups import Group, Groups
from nican_clients.session.session import Session
from nican_clients.session.waiting import pause_s
from nican_clients.starting.aborting import abort

ORDER, REPORT = 2, 3
"""MPI tags."""


class Order(NamedTuple):
    id: int
    ranks: tuple[int, ...]
    calls: list[tuple[bytes, str]]
    """Each packed call, with the name of its implementation."""


class Report(NamedTuple):
    finished: Finished
    outcomes: list[bytes]
    """For each call, a pickled pair: whether it returned, and its result or exception."""


def pack(grouped: bool, fn: Callable[..., Any], args: Any, kwargs: Any) -> bytes:
    return pickle.dumps((grouped, fn, args, kwargs), pickle.HIGHEST_PROTOCOL)


def serve(session: Session, comm: MPI.Intracomm) -> None:
    groups, large = Groups(comm), pkl5.Intracomm(comm)  # pkl5 lifts MPI's limit of 2 GiB.
    while True:
        since = time.monotonic()
        while not comm.Iprobe(0, ORDER):
            time.sleep(pause_s(since))
        order: Order | None = large.recv(source=0, tag=ORDER)
        if order is None:
            return
        with session.children.of_tasks():
            outcomes, finished = groups.run(order.id, order.ranks, partial(_run, session, order))
        if comm.rank == order.ranks[0]:
            large.send(Report(finished, outcomes), 0, REPORT)


def _run(session: Session, order: Order, comm: MPI.Intracomm) -> list[bytes]:
    outcomes = []
    for packed, implementation in order.calls:
        try:
            grouped, fn, args, kwargs = pickle.loads(packed)
            if grouped:
                args = (Group(session, order.ranks, comm, implementation), *args)
            result = fn(*args, **kwargs)
            outcomes.append(pickle.dumps((True, result), pickle.HIGHEST_PROTOCOL))
        except (Exception, SystemExit) as error:
            if comm.size > 1:  # The others may be waiting for this rank, so it cannot go on.
                traceback.print_exc()
                abort(MPI.COMM_WORLD, 1)
            error.add_note(f"On a worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
            try:
                outcomes.append(pickle.dumps((False, error)))
            except Exception:
                outcomes.append(pickle.dumps((False, RuntimeError(repr(error)))))
    return outcomes
