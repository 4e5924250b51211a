"""Run propagations, alone or as the manager's tasks, and keep each one's result for a resume."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from nican.protocol.work import Implementation, Task
from nican_clients import Group, Session
from nican_tdwp.model.digest import digest
from nican_tdwp.reactant.spectrum import Level
from nican_tdwp.scattering import records
from nican_tdwp.scattering.collision import Channel, Collision
from nican_tdwp.scattering.results import Record

_WORTH_A_CHECKPOINT_S = 30


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    collision: Collision
    level: Level
    channel: Channel

    @cached_property
    def key(self) -> str:
        return self.collision.key(self.channel)


def run_alone(session: Session, run: Run) -> Record:
    """Collective. The only propagation of a job has all its ranks, and is tuned as it goes."""
    (stored,) = _stored(session, [run])
    if stored:
        return stored
    record = _propagate(session, run, session.out and session.out / "checkpoint.h5")
    _store(session, run, record)
    return record


def run_as_tasks(session: Session, runs: Sequence[Run]) -> list[Record]:
    """Collective."""
    found = dict(zip([run.name for run in runs], _stored(session, runs), strict=True))
    waiting = {run.name: run for run in runs if found[run.name] is None}

    def work(task: Task, group: Group) -> Record:
        run, inner = waiting[task.name], Session.unmanaged(group.comm, session.out, session.threads)
        path = session.out and session.out / "tasks" / f"{run.key}.h5"
        can_be_extended = run.collision.job.propagation.time_au is not None
        record = _propagate(inner, run, path if task.size > _WORTH_A_CHECKPOINT_S else None)
        _store(inner, run, record)
        if path and not can_be_extended and group.comm.rank == 0:
            path.unlink(missing_ok=True)
        return record

    # Sizes rest on a timing of the surface, so one rank's must serve for all.
    tasks = [_task(run) for run in waiting.values()] if session.comm.rank == 0 else None
    done = session.map(session.comm.bcast(tasks), work, label="propagations")
    found |= dict(zip(waiting, done, strict=True))
    return [record for record in found.values() if record]


def _task(run: Run) -> Task:
    demand = run.collision.demand(run.channel)
    way = Implementation(rank_bytes=demand.rank_bytes, shared_bytes=demand.shared_bytes)
    return Task(
        name=run.name,
        kind="propagation",
        size=demand.work_s,
        parallel_fraction=0.95 if demand.work_s > _WORTH_A_CHECKPOINT_S else 0,
        implementations=(way,),
    )


def _propagate(session: Session, run: Run, checkpoint: Path | None) -> Record:
    from nican_tdwp.driver import propagate  # Levels and stored results need no Numba.

    analysis = run.collision.flux_analysis(run.channel, run.level)
    problem = run.collision.problem(run.channel, run.level, analysis)
    options = run.collision.options
    if checkpoint is None:
        options = replace(options, checkpoint_every_s=0)
    elif session.comm.rank == 0:
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
    goes_on = session.comm.bcast(checkpoint is not None and checkpoint.exists())
    outcome = propagate(problem, session, options, checkpoint)
    history = outcome.history
    if goes_on and problem.finished:  # A stated time may have taken it past this job's own end.
        history = analysis.until_died_away(history)
    record = records.record_of(problem, analysis, outcome, history)
    if not (run.collision.job.sums_over_J and run.channel.J):
        record = replace(record, density=records.density_of(problem, history))
    return record


def _path(out: Path, run: Run) -> Path:
    return out / "tasks" / f"{digest(run.key, run.collision.job.propagation.time_au)}.json"


def _store(session: Session, run: Run, record: Record) -> None:
    if session.out and session.comm.rank == 0:
        records.write(_path(session.out, run), run.name, record)


def _stored(session: Session, runs: Sequence[Run]) -> list[Record | None]:
    out = session.out if session.comm.rank == 0 else None
    return session.comm.bcast(
        [records.read(_path(out, run), session.note) if out else None for run in runs]
    )
