"""What `nican run` does on each MPI rank: run the solver, and leave its result or its error."""

import errno
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from mpi4py import MPI

from nican import __version__
from nican.base.files import look_again
from nican.base.home import Home, node_name
from nican.base.limits import address_space_bytes
from nican.base.processes import identity
from nican.base.submitted import replaying
from nican.base.units import show_bytes
from nican.errors import InputError, Interrupted, NicanError, Relayout
from nican.launch import landing
from nican.launch.children import Children
from nican.launch.leftovers import unlink_own_mpich_files
from nican.launch.site import Site
from nican.launch.supervisor import Audience
from nican.launch.threads import limit_threads
from nican.protocol.replies import MemorySeries
from nican.protocol.requests import AskMemory
from nican.runs import trace
from nican.runs.job_file import JobFile
from nican.runs.run_folder import RESULT_FORMAT, Orders, RunFolder, RunOutcome
from nican.runs.submission import Run, RunRequest, prepare
from nican.runs.time_limit import Deadlines, stopped_in_time
from nican_clients.session import signals
from nican_clients.session.link import Link
from nican_clients.session.session import Session
from nican_clients.session.waiting import on_first, wait
from nican_clients.starting.aborting import abort, await_abort
from nican_clients.starting.joining import join, refuse_split_world

comm = MPI.COMM_WORLD
SayError = Callable[[str, int], None]
"""Tells the user of an error, given its text and exit code."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def run_launched(out: Path) -> None:
    """On ranks that our launcher started. It reads the outcome and tells the user."""
    signals.catch_stop_requests()
    folder = RunFolder(out)
    look_again(out)
    if not folder.orders.exists():  # Then no outcome can reach the launcher, but its log can.
        print(f"{node_name()} does not see the run's folder {out}", file=sys.stderr)
        abort(comm, InputError.exit_code)

    def run() -> list[str]:
        orders = Orders.model_validate_json(folder.orders.read_bytes())
        places = comm.allgather(landing.Place.here())
        unlink_own_mpich_files()
        landing.check(places)
        link = Link(Home.find(), orders.spec, orders.status, comm.allgather(identity()))
        if comm.rank == 0:
            link.attach()
        session = Session(comm, orders.status.slots, folder.path, link)
        session.children = Children(end_with_job=True, all_descendants=True)
        return _solve(orders.job, session, folder)

    _guarded(run, folder)


def run_joined(
    request: RunRequest, audience: Audience, say_error: SayError
) -> list[tuple[Run, RunOutcome]] | None:
    """On ranks that the user started. The jobs take turns; rank 0 returns how they ended."""
    refuse_split_world()
    signals.catch_stop_requests(signal.SIGINT)
    if request.ranks not in (None, comm.size) or request.hostfile:
        raise InputError(f"The launcher started {comm.size} ranks. Drop --ranks and --hostfile.")
    ended = []
    try:
        runs = on_first(comm, lambda: prepare(request))
        limit = _TimeLimit.start(runs, say_error)
        for run in runs:
            folder = run.folder
            with ExitStack() as stack:
                on_first(comm, partial(stack.enter_context, folder.claim(run.identity)))
                session = stack.enter_context(
                    join(comm, run.spec, folder.path.absolute(), audience.show)
                )
                outcome = _guarded(partial(_solve, run.job, session, folder), folder, say_error)
                session.cancelled = outcome.kind == "interrupted"
            if outcome.kind == "interrupted" and limit.is_near():
                outcome = RunOutcome.of(stopped_in_time())
            ended.append((run, outcome))
            if comm.rank == 0:
                audience.ended(run, outcome)
            if outcome.kind == "interrupted":
                break
    except NicanError as error:
        if comm.rank == 0 or not error.on_every_rank:
            raise
    return ended if comm.rank == 0 else None


@dataclass(frozen=True)
class _TimeLimit:
    """Ranks that the user started have no supervisor, so they watch the batch job's clock."""

    stop_at: float

    @classmethod
    def start(cls, runs: list[Run], say_error: SayError) -> "_TimeLimit":
        def cut_short() -> None:
            error = stopped_in_time(cut_short=True)
            say_error(str(error), error.exit_code)
            abort(comm, error.exit_code)

        left_s = on_first(comm, _seconds_left)
        deadlines = Deadlines.before(left_s, max(run.spec.demand.shared_bytes for run in runs))
        _call_at(deadlines.stop_at, signals.request_stop)
        if comm.rank == 0:
            _call_at(deadlines.kill_at, cut_short)
        return cls(deadlines.stop_at)

    def is_near(self) -> bool:
        return time.monotonic() >= self.stop_at - 1  # Another rank's clock may be a little ahead.


def _seconds_left() -> float | None:
    with suppress(InputError):  # A container, for example, has Slurm's variables but no `squeue`.
        return Site.find().seconds_left()
    return None


def _call_at(moment: float, action: Callable[[], None]) -> None:
    if moment < math.inf:
        timer = threading.Timer(moment - time.monotonic(), action)
        timer.daemon = True
        timer.start()


def _solve(job: JobFile, session: Session, folder: RunFolder) -> list[str]:
    """Rank 0 writes the result, and returns the notes of all the ranks."""
    limit_threads(session.threads)
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # As the monitors number the cards.
    session.trace(trace.Started(slots=session.slots, reason=session.placement()["reason"]))
    cpu_before = time.process_time()
    try:
        with _stdout_to_stderr(), session.children.of_tasks(), replaying(job.inputs):
            if not getattr(job.solver, "guards_its_inputs", False):
                on_first(comm, job.confirm_unchanged)
            result = job.solver.run(job.source, session)
    except (Interrupted, Relayout):
        _trace_end(session)
        raise
    session.wait_for_all()
    cpu_s = comm.reduce(time.process_time() - cpu_before)
    notes = comm.gather(session.notes)
    if notes is None:
        return []
    if not isinstance(result, dict):
        raise NicanError(f"The solver '{job.solver_name}' must return a dict from `run` on rank 0.")
    assert session.link
    timing = {**result.get("timing", {}), "wall_s": session.elapsed_s(), "cpu_s": cpu_s}
    about: dict[str, Any] = {
        "solver": job.solver_name,
        "version": __version__,
        "format": RESULT_FORMAT,
        "input": str(job.source.path),
    }
    _trace_end(session)
    whole = {**result, **about, "placement": session.placement(), "timing": timing}
    spare = Home.find().root / f"result-{session.link.job}.json"
    folder.write_result(whole, job.fingerprint, spare)
    return list(dict.fromkeys(note for own in notes for note in own))


def _trace_end(session: Session) -> None:
    if comm.rank == 0 and session.link:
        series = session.link.ask(AskMemory(job=session.link.job), MemorySeries)
        now = session.elapsed_s()
        points = series.free_bytes.items() if series else ()
        free = {node: [(now - ago, free) for ago, free in own] for node, own in points}
        session.trace(trace.Ended(at_s=now, free_bytes=free))


def _guarded(
    work: Callable[[], list[str]], folder: RunFolder, say_error: SayError | None = None
) -> RunOutcome:
    """Run `work`. An error on this rank ends every rank, and only the first is told."""
    try:
        outcome = RunOutcome(kind="done", notes=work())
    except Relayout:
        outcome = RunOutcome(kind="relayout")
    except Interrupted:
        outcome = RunOutcome.of(Interrupted("Stopped. Run the same command to resume."))
    except (Exception, SystemExit) as error:
        outcome = RunOutcome.of(_explain(error, folder))
        # MPI fails when another rank has died. That is a crash, which our launcher retries.
        is_crash = isinstance(error, MPI.Exception) and say_error is None
        is_first = not is_crash and folder.leave_outcome(outcome)
        if comm.size == 1:
            return outcome
        if not is_first:
            await_abort(comm, outcome.exit_code)
        if say_error:
            say_error(outcome.text, outcome.exit_code)
        abort(comm, outcome.exit_code)
    wait(comm.Ibarrier())
    if comm.rank == 0:
        folder.leave_outcome(outcome)
    return outcome


def _explain(error: BaseException, folder: RunFolder) -> NicanError:
    if isinstance(error, NicanError):
        return error
    if not folder.path.is_dir():
        return folder.loss()
    with suppress(OSError), folder.log.open("a", encoding="utf-8") as log:
        traceback.print_exception(error, file=log)
    if isinstance(error, OSError) and (fault := folder.fault()):
        return fault
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return NicanError(
            f"Rank {comm.rank} cannot write {error.filename or 'a file'}: {error.strerror}. Make "
            f"room, and run the same command to resume. Details are in {folder.log}."
        )
    what = "ran out of memory" if isinstance(error, MemoryError) else "failed"
    if isinstance(error, MemoryError) and (limit := address_space_bytes()):
        what += f" under a `ulimit -v` of {show_bytes(limit)} (raise it, or use more ranks)"
    return NicanError(
        f"Rank {comm.rank} {what}: {type(error).__name__}: {error}. Details are in {folder.log}."
    )


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep what a solver's libraries print out of the result."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        with suppress(OSError):  # A log that cannot be written must not cost the result.
            sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
