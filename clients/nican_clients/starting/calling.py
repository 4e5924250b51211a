"""Run a solver in the calling process, with no manager. The solvers' Python APIs rest on this."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TypeVar

import psutil
from mpi4py import MPI
from threadpoolctl import threadpool_limits

from nican.base.units import show_bytes
from nican.errors import InputError
from nican.protocol.work import MAX_RANKS, Demand
from nican.runs.run_folder import Identity, RunFolder
from nican.runs.submission import new_job_id
from nican_clients.session.session import Session
from nican_clients.session.signals import putting_off_stops
from nican_clients.session.waiting import on_first
from nican_clients.starting.aborting import failing_together

Result = TypeVar("Result")


def call_solver(
    solver: str,
    fingerprint: str,
    compute: Callable[[Session], Result | None],
    *,
    out: str | PathLike[str] | None,
    comm: MPI.Intracomm | None,
    threads: int,
    demand: Demand | None = None,
) -> Result:
    """Run `compute` on each rank of `comm`, and give every rank what it returned on rank 0.

    The folder `out` is held as `nican run` holds it, and a signal to stop first lets the solver
    store its state there. Notes go to the logger `nican_<solver>`. A job whose `demand` cannot
    fit the free memory is refused.
    """
    comm = MPI.COMM_SELF if comm is None else comm
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise InputError(f"comm is {comm!r}. Give a communicator, such as MPI.COMM_WORLD.")
    if not isinstance(threads, Integral) or not 1 <= threads <= MAX_RANKS:
        raise InputError(f"threads is {threads!r}. Give a whole number from 1 to {MAX_RANKS:,}.")
    folder = None if out is None else Path(out)
    stops = putting_off_stops() if folder else nullcontext()
    with stops, failing_together(comm), ExitStack() as stack:
        session = stack.enter_context(closing(Session.unmanaged(comm, folder, int(threads))))
        session.log = logging.getLogger(f"nican_{solver}")
        if demand:
            _check_memory(demand, session)
        if folder:
            identity = Identity(solver=solver, fingerprint=fingerprint, job_id=new_job_id())
            on_first(comm, lambda: stack.enter_context(RunFolder(folder).claim(identity)))
        with threadpool_limits(session.threads):
            result = compute(session)
    if comm.size > 1:
        result = comm.bcast(result)
    assert result is not None
    return result


def _check_memory(demand: Demand, session: Session) -> None:
    comm = session.comm
    node = session.slots[comm.rank].node
    ranks_here = [slot.node for slot in session.slots].count(node)
    held = ranks_here * (demand.rank_bytes + demand.shared_bytes // comm.size)
    for needed, free in comm.allgather(
        (max(held, demand.task_bytes), psutil.virtual_memory().available)
    ):
        if needed > free:
            raise InputError(
                f"This job needs {show_bytes(needed)}, but {show_bytes(free)} are free. "
                f"{demand.shrink}"
            )
