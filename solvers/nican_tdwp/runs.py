"""Run propagations, alone or as the manager's tasks, and keep each one's result for a resume."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nican.errors import InputError
from nican.files import write_text
from nican.protocol.work import Implementation, Task
from nican_clients import Group, Session
from nican_tdwp.collision import Channel, Collision
from nican_tdwp.constants import Array
from nican_tdwp.digest import digest
from nican_tdwp.engine.outcome import History
from nican_tdwp.problem import Problem
from nican_tdwp.spectrum import Level

STORE_FORMAT = 1
_DENSITY_TIMES = 48
_WORTH_A_CHECKPOINT_S = 30

Record = dict[str, Any]
"""One propagation's probabilities, errors and timings, as JSON holds them."""


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    collision: Collision
    level: Level
    channel: Channel

    @property
    def key(self) -> str:
        return self.collision.key(self.channel)


def listed(values: Array) -> list[float | None]:
    """For JSON, in which an energy without a number is null."""
    return [float(value) if np.isfinite(value) else None for value in values]


def column(record: Record, name: str) -> Array:
    return np.array(record[name], dtype=float)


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
    records = dict(zip([run.name for run in runs], _stored(session, runs), strict=True))
    waiting = {run.name: run for run in runs if records[run.name] is None}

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
    records |= dict(zip(waiting, done, strict=True))
    return [record for record in records.values() if record]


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

    problem, gauge = run.collision.problem(run.channel, run.level)
    options = run.collision.options
    if checkpoint is None:
        options = replace(options, checkpoint_every_s=0)
    elif session.comm.rank == 0:
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
    outcome = propagate(problem, session, options, checkpoint)
    found = gauge.read(outcome.history)
    return {
        "probability": listed(found.reactive.clip(min=0)),
        "probability_error": listed(found.error),
        "nonreactive_probability": listed(found.nonreactive),
        "flux_sum_error": listed(found.flux_sum_error),
        "time_error": listed(found.time_error),
        "time_au": outcome.steps * problem.step,
        "steps": outcome.steps,
        "flux_died_away": gauge.has_died_away(outcome.history),
        "norm_left": float(outcome.history.norm[-1]),
        "elements": run.collision.elements(run.channel),
        "seconds_per_step": outcome.seconds_per_step,
        "setup_seconds": outcome.setup_seconds,
        "engine": outcome.details,
        "density": _density(problem, outcome.history),
    }


def _density(problem: Problem, history: History) -> dict[str, Any]:
    """The packet per bohr of R and of R3, at some evenly spaced times."""
    times = slice(None, None, -(-len(history.times) // _DENSITY_TIMES))
    R3 = problem.axes["R3"].points
    widths = np.gradient(R3) if len(R3) > 1 else 1.0

    def short(values: Array) -> list[list[float]]:
        return [[float(f"{value:.3g}") for value in row] for row in values[times]]

    return {
        "time_au": history.times[times].tolist(),
        "R_bohr": problem.R.points.round(4).tolist(),
        "R3_bohr": R3.round(4).tolist(),
        "along_R_per_bohr": short(history.density_R / problem.R.spacing),
        "along_R3_per_bohr": short(history.density_R3 / widths),
    }


def _path(out: Path, run: Run) -> Path:
    return out / "tasks" / f"{digest(run.key, run.collision.job.propagation.time_au)}.json"


def _store(session: Session, run: Run, record: Record) -> None:
    if session.out and session.comm.rank == 0:
        stored = {"format": STORE_FORMAT, "name": run.name, "record": record}
        with suppress(OSError):  # A full disk must not cost the result that is in hand.
            write_text(_path(session.out, run), json.dumps(stored))


def _stored(session: Session, runs: Sequence[Run]) -> list[Record | None]:
    reads = session.out is not None and session.comm.rank == 0
    found = [_read(_path(session.out, run)) if reads and session.out else None for run in runs]
    return session.comm.bcast(found)


def _read(path: Path) -> Record | None:
    try:
        stored = json.loads(path.read_bytes())
        version, record = stored["format"], stored["record"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if version != STORE_FORMAT:
        raise InputError(f"{path} is from a later NICAN. Upgrade, or choose another --out.")
    return record
