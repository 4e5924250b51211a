"""What `nican run` does on each MPI rank: run the solver, and leave its result or its error."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from mpi4py import MPI

from nican import __version__
from nican.base.home import Home
from nican.base.limits import address_space_bytes
from nican.base.units import show_bytes
from nican.errors import InputError, Interrupted, NicanError, Relayout
from nican.launch.threads import limit_threads
from nican.protocol.replies import MemorySeries
from nican.protocol.requests import AskMemory
from nican.runs import trace
from nican.runs.job_file import JobFile
from nican.runs.run_folder import RESULT_FORMAT, Orders, Outcome, RunFolder
from nican.runs.submission import Request, Run, prepare
from nican.solver import Source
from nican_clients.session import signals
from nican_clients.session.link import Link
from nican_clients.session.session import Session
from nican_clients.session.waiting import on_first, wait
from nican_clients.starting.aborting import abort, await_abort
from nican_clients.starting.joining import Show, join, refuse_split_world

comm = MPI.COMM_WORLD
Say = Callable[[str, int], None]
"""Tells the user of an error, given its text and exit code."""


def run_launched(out: Path) -> None:
    """On ranks that our launcher started. It reads the outcome and tells the user."""
    signals.catch_stop_requests()
    folder = RunFolder(out)

    def run() -> None:
        orders = Orders.model_validate_json(folder.orders.read_bytes())
        if comm.size != len(orders.status.slots):
            raise InputError(
                f"{len(orders.status.slots)} ranks were started, but each sees a world of "
                f"{comm.size}: the launcher does not match the MPI library. Set NICAN_MPIEXEC to "
                "its mpiexec or, under Slurm, SLURM_MPI_TYPE to a type in `srun --mpi=list`."
            )
        link = Link(Home.find(), orders.spec, orders.status, comm.allgather(os.getpid()))
        if comm.rank == 0:
            link.attach()
        job = JobFile(orders.solver, Source(orders.path, orders.table))
        _solve(job, Session(comm, orders.status.slots, folder.path, link), folder)

    _guarded(run, folder)


def run_joined(request: Request, show: Show, say: Say) -> list[tuple[Run, Outcome]] | None:
    """On ranks that the user started. The jobs take turns; rank 0 returns how they ended."""
    refuse_split_world()
    signals.catch_stop_requests(signal.SIGINT)
    if request.ranks not in (None, comm.size) or request.hostfile:
        raise InputError(f"The launcher started {comm.size} ranks. Drop --ranks and --hostfile.")
    ended = []
    try:
        for run in on_first(comm, lambda: prepare(request)):
            with ExitStack() as stack:
                on_first(comm, partial(stack.enter_context, run.folder.claim(run.identity)))
                session = stack.enter_context(
                    join(comm, run.spec, run.folder.path.absolute(), request.policy, show)
                )
                outcome = _guarded(partial(_solve, run.job, session, run.folder), run.folder, say)
                session.cancelled = outcome.kind == "interrupted"
            ended.append((run, outcome))
            if outcome.kind == "interrupted":
                break
    except NicanError as error:
        if comm.rank == 0 or not error.on_every_rank:
            raise
    return ended if comm.rank == 0 else None


def _solve(job: JobFile, session: Session, folder: RunFolder) -> None:
    limit_threads(session.threads)
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # As the monitors number the cards.
    session.trace(trace.Started(slots=session.slots, reason=session.placement()["reason"]))
    cpu_before = time.process_time()
    try:
        with _stdout_to_stderr():
            result = job.solver.run(job.source, session)
    except (Interrupted, Relayout):
        _trace_end(session)
        raise
    session.wait_for_all()
    cpu_s = comm.reduce(time.process_time() - cpu_before)
    if comm.rank == 0:
        assert result is not None
        timing = {**result.get("timing", {}), "wall_s": session.elapsed_s(), "cpu_s": cpu_s}
        about: dict[str, Any] = {
            "solver": job.solver_name,
            "version": __version__,
            "format": RESULT_FORMAT,
            "input": str(job.source.path),
        }
        _trace_end(session)
        folder.write_result({**result, **about, "placement": session.placement(), "timing": timing})


def _trace_end(session: Session) -> None:
    if comm.rank == 0 and session.link:
        series = session.link.ask(AskMemory(job=session.link.job), MemorySeries)
        now = session.elapsed_s()
        points = series.free_bytes.items() if series else ()
        free = {node: [(now - ago, free) for ago, free in own] for node, own in points}
        session.trace(trace.Ended(at_s=now, free_bytes=free))


def _guarded(work: Callable[[], None], folder: RunFolder, say: Say | None = None) -> Outcome:
    """Run `work`. An error on this rank ends every rank, and only the first is told."""
    try:
        work()
        outcome = Outcome(kind="done")
    except Relayout:
        outcome = Outcome(kind="relayout")
    except Interrupted as stop:
        text = "Stopped. Run the same command to resume."
        outcome = Outcome(kind="interrupted", text=text, exit_code=stop.exit_code)
    except (Exception, SystemExit) as error:
        outcome = _explain(error, folder)
        # MPI fails when another rank has died. That is a crash, which the launcher retries.
        first = (say or not isinstance(error, MPI.Exception)) and folder.leave_outcome(outcome)
        if comm.size == 1:
            return outcome
        if not first:
            await_abort(comm, outcome.exit_code)
        if say:
            say(outcome.text, outcome.exit_code)
        abort(comm, outcome.exit_code)
    wait(comm.Ibarrier())
    if comm.rank == 0:
        folder.leave_outcome(outcome)
    return outcome


def _explain(error: BaseException, folder: RunFolder) -> Outcome:
    if isinstance(error, NicanError):
        return Outcome(kind="error", text=str(error), exit_code=error.exit_code)
    with suppress(OSError), folder.log.open("a", encoding="utf-8") as log:
        traceback.print_exception(error, file=log)
    what = "ran out of memory" if isinstance(error, MemoryError) else "failed"
    if isinstance(error, MemoryError) and (limit := address_space_bytes()):
        what += f" under a `ulimit -v` of {show_bytes(limit)} (raise it, or use more ranks)"
    text = f"Rank {comm.rank} {what}: {type(error).__name__}: {error}. Details are in {folder.log}."
    return Outcome(kind="error", text=text, exit_code=1)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep what a solver's libraries print out of the result."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
