"""Make a job of ranks that someone else started, with `mpiexec` or `srun`."""

import logging
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mpi4py import MPI

from nican.base.home import Home, allowed_cpus, node_name
from nican.base.processes import identity
from nican.errors import InputError, Interrupted, ManagerAway, NicanError
from nican.launch.leftovers import unlink_own_mpich_files
from nican.launch.services import Services
from nican.launch.site import Site
from nican.launch.started import started_ranks
from nican.protocol.replies import Jobs, JobStatus, Ok
from nican.protocol.requests import End, JobSpec, Submit
from nican.protocol.work import Demand
from nican_clients.session import signals
from nican_clients.session.link import Link
from nican_clients.session.session import Session
from nican_clients.session.waiting import on_first, wait
from nican_clients.starting.aborting import abort, ending_all_on_error
from nican_clients.starting.naming import new_spec

_WATCH_S = 0.5
_START_S = 60.0
_SILENT_WAIT_S = 1.0
_log = logging.getLogger("nican_clients")

Show = Callable[[Sequence[JobStatus]], None]


@contextmanager
def connect(
    name: str | None = None,
    demand: Demand | None = None,
    policy: str | None = None,
    comm: MPI.Intracomm = MPI.COMM_WORLD,
) -> Iterator[Session]:
    """Put this program's ranks under the running manager, or a private one. Call it on each.

    An exception that leaves the block on one of several ranks ends them all, as the others
    would otherwise wait for it for ever.
    """
    spec = new_spec(name, demand, policy)
    leaving = None
    with ending_all_on_error(comm), join(comm, spec) as session:
        try:
            yield session
        except SystemExit as exit_:
            if exit_.code:
                raise
            leaving = exit_
    if leaving:
        raise leaving


class _Whereabouts(NamedTuple):
    node: str
    host: str
    pid: int
    cpus: set[int]


@contextmanager
def join(
    comm: MPI.Intracomm,
    spec: JobSpec,
    out: Path | None = None,
    show: Show | None = None,
) -> Iterator[Session]:
    """Rank 0 calls `show` with the job's state now and then. By default, news is logged."""
    refuse_split_world()
    show = show or _News().show
    _wait_for_other_ranks(comm)
    home = on_first(comm, Home.find)  # Each machine would find its own.
    here = _Whereabouts(node_name(), socket.gethostname(), identity(), allowed_cpus())
    ranks: list[_Whereabouts] = comm.allgather(here)
    if comm.size == MPI.COMM_WORLD.size:
        unlink_own_mpich_files()
    services = Services(home, Site(list({rank.node: None for rank in ranks})))
    services.listen_widely = len({rank.host for rank in ranks}) > 1
    session = None
    try:
        nodes = _monitored_nodes(comm, services, ranks)
        threads = min(len(rank.cpus) for rank in ranks)
        update = {"rank_nodes": nodes, "max_threads": threads, "ranks": None}
        spec = on_first(comm, lambda: spec.model_copy(update=update))
        status = on_first(comm, lambda: _admission(services, spec, show))
        link = Link(home, spec, status, [rank.pid for rank in ranks])
        session = Session(comm, status.slots, out, link)
        with _watching(services, spec, show, session, link):
            yield session
            session.wait_for_all()
        session.close()
        wait(comm.Ibarrier())
    finally:
        if session:
            session.children.end()
        services.close()


class _News:
    """Logs the job's notes, and why it waits if that lasts."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._said: set[str] = set()

    def show(self, jobs: Sequence[JobStatus]) -> None:
        [job] = jobs
        news = list(job.notes)
        if job.state == "waiting" and time.monotonic() - self._start > _SILENT_WAIT_S:
            news.append(f"waits: {job.reason}")
        for text in news:
            if text not in self._said:
                _log.warning("%s: %s", job.name, text)
        self._said = set(news)


def _wait_for_other_ranks(comm: MPI.Intracomm) -> None:
    say_at = time.monotonic() + _START_S

    def say_so() -> None:
        nonlocal say_at
        if comm.rank == 0 and time.monotonic() > say_at:
            say_at = math.inf
            _log.warning("Rank 0 waits for the other ranks. Each of them must call `connect`.")

    wait(comm.Ibarrier(), say_so)


def refuse_split_world() -> None:
    started = started_ranks() or 1
    if started > 1 and MPI.COMM_WORLD.size == 1:
        fix = "Use `srun --mpi=pmi2` (or the type in `srun --mpi=list` that your MPI speaks)."
        if "SLURM_STEP_NUM_TASKS" not in os.environ:
            fix = "Use the mpiexec beside `nican`, or set MPI4PY_LIBMPI to your launcher's library."
        raise InputError(
            f"{started} ranks were started, but each sees a world of one: the launcher does not "
            f"match the MPI library. {fix}"
        )


def _monitored_nodes(
    comm: MPI.Intracomm, services: Services, ranks: list[_Whereabouts]
) -> tuple[str, ...]:
    """Each rank's node as the manager knows it. A node with no monitor gets one."""

    def known() -> list[str | None]:
        alive = [node for node in services.wait_for_manager().nodes if node.alive]
        names = {node.machine: node.name for node in alive} | {n.name: n.name for n in alive}
        return [names.get(rank.node) for rank in ranks]

    def all_known() -> tuple[str, ...]:
        deadline = time.monotonic() + _START_S
        while None in (names := known()):
            if time.monotonic() > deadline:
                raise services.no_monitor([ranks[names.index(None)].node])
            time.sleep(0.01)
        return tuple(filter(None, names))

    mates = [number for number, rank in enumerate(ranks) if rank.node == node_name()]
    if on_first(comm, known)[comm.rank] is None and comm.rank == mates[0]:
        services.start_monitor_here(set().union(*(ranks[mate].cpus for mate in mates)))
    return on_first(comm, all_known)


def _admission(services: Services, spec: JobSpec, show: Show) -> JobStatus:
    while True:
        services.wait_for_manager()
        with suppress(ManagerAway):
            [status] = services.channel.request(Submit(jobs=(spec,)), Jobs).jobs
            if status.state == "running":
                return status
            if status.state != "waiting":
                raise (InputError if status.state == "refused" else NicanError)(status.reason)
            show([status])
        if signals.stop_requested():
            with suppress(NicanError):
                services.channel.request(End(job=spec.id, outcome="stopped"), Ok, _WATCH_S)
            raise Interrupted("Interrupted. Run the same command to resume.")
        time.sleep(0.2)


@contextmanager
def _watching(
    services: Services, spec: JobSpec, show: Show, session: Session, link: Link
) -> Iterator[None]:
    """Do on rank 0 what a launcher would: show progress, and replace a manager that died."""
    done = threading.Event()
    active = session.comm.rank == 0

    def watch() -> None:
        while not done.wait(_WATCH_S):
            try:
                [status] = services.channel.request(Submit(jobs=(spec,)), Jobs, _WATCH_S).jobs
                if status.order == "stop":
                    session.cancelled = True
                show([status])
                if status.state == "failed" and session.comm.size > 1 and not done.is_set():
                    _log.error(status.reason)  # The others would wait for a lost rank for ever.
                    abort(session.comm, 1)
            except ManagerAway:
                services.start_manager()

    thread = threading.Thread(target=watch, daemon=True)
    if active:
        link.attach()
        thread.start()
    end = End(job=spec.id, outcome="failed")
    try:
        yield
        end = End(job=spec.id, outcome="stopped" if session.cancelled else "done")
    except Interrupted:
        end = End(job=spec.id, outcome="stopped")
        raise
    finally:
        done.set()
        if active:
            thread.join()
        if active or end.outcome == "failed":
            with suppress(NicanError):
                services.channel.request(end, Ok, _WATCH_S)
