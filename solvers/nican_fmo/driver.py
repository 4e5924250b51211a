"""An FMO run: sweeps over the monomers, then the n-mers. The one module that talks to NICAN."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from nican.protocol.work import Task
from nican_clients import Group, Session
from nican_fmo import hybrids, sweeps
from nican_fmo.costs import Costs
from nican_fmo.embedding import THRESHOLD
from nican_fmo.energy import Far, Monomer, Terms, assemble
from nican_fmo.engine import Engine, Team
from nican_fmo.nmers import Members, Structure
from nican_fmo.results import Result
from nican_fmo.store import Store
from nican_fmo.system import System
from nican_fmo.warm_up import warm_up


@dataclass(frozen=True)
class Outcome:
    result: Result
    counts: dict[str, int]
    """Of sweeps and n-mers, and of the tasks that were computed or found stored."""


def run(system: System, session: Session) -> Outcome | None:
    """Collective. Rank 0 returns the outcome."""
    comm, structure = session.comm, Structure(system)
    notice = "compiling the integral kernels (first run only)"
    warm_up(structure.basis, lambda: session.note(notice) if comm.rank == 0 else None)
    table = comm.bcast(hybrids.table(structure) if system.cuts and comm.rank == 0 else np.empty(0))
    costs = Costs(structure)
    engine = Engine(structure, costs, table)
    store = session.out and closing(Store(session.out / "tasks", system.fingerprint()))
    with store or nullcontext() as opened:
        phases = _Phases(session, opened)
        monomer_tasks = [costs.sweep_task(index) for index in range(structure.count)]
        settled = sweeps.converge(
            system, partial(_sweep, phases, engine, monomer_tasks), comm.bcast
        )
        engine.end_sweeps()
        field = engine.field(settled.densities, settled.site_charges, THRESHOLD)

        def solve(members: Members, team: Team) -> Terms | None:
            return engine.nmer(members, field, settled.last, team)

        def interact(index: int, team: Team) -> Far | None:
            partners = structure.far_partners(index).tolist()
            return Far(
                team.sum(np.array([field.electrostatic(index, k, team.comm) for k in partners]))
            )

        nmers: dict[Members, Terms] = {}
        for label, listed in structure.phases().items():
            tasks = [costs.task(members) for members in listed]
            nmers |= zip(listed, phases.run(label, listed, tasks, solve, Terms), strict=True)
        rows = structure.far_rows()
        far = phases.run("far pairs", rows, [*map(costs.far_task, rows)], interact, Far)
    if comm.rank:
        return None
    counts = {"sweeps": settled.number - 1, "dimers": len(structure.dimers)}
    counts |= {"trimers": len(structure.trimers), **phases.counts}
    result = assemble(structure, settled.last, nmers, dict(zip(rows, far, strict=True)))
    return Outcome(result, counts)


def _sweep(
    phases: "_Phases", engine: Engine, tasks: list[Task], sweep: sweeps.Sweep
) -> list[Monomer]:
    slack = np.clip(sweep.tolerance / engine.settings.density_tolerance, 1, 1e4)
    field = engine.field(sweep.densities, sweep.site_charges, THRESHOLD * slack)

    def solve(index: int, team: Team) -> Monomer | None:
        last = sweep.last[index] if sweep.last else None
        return engine.monomer(index, field, last, sweep.tolerance, team)

    return phases.run(f"sweep {sweep.number}", range(len(tasks)), tasks, solve, Monomer)


class _Phases:
    """Runs the tasks that are not stored yet, and stores each as it ends."""

    def __init__(self, session: Session, store: Store | None) -> None:
        self._session, self._store = session, store
        self.counts = {"computed": 0, "resumed": 0}
        if store and session.comm.rank == 0:
            store.scan()

    def run(
        self,
        label: str,
        subjects: Sequence[Any],
        tasks: Sequence[Task],
        compute: Callable[[Any, Team], Any],
        kind: type,
    ) -> list[Any]:
        store, comm = self._store, self._session.comm
        subject_of = {task.name: each for task, each in zip(tasks, subjects, strict=True)}

        def work(task: Task, group: Group) -> Any:
            chosen = next(
                each for each in task.implementations if each.name == group.implementation
            )
            team = Team(group.comm, chosen.bytes_per_rank(group.comm.size))
            result = compute(subject_of[task.name], team)
            if store and group.comm.rank == 0:
                record = {each.name: getattr(result, each.name) for each in fields(result)}
                store.put(f"{label}: {task.name}", record)
            return result

        stored = {}
        if store and comm.rank == 0:
            stored = {task.name: store.get(f"{label}: {task.name}") for task in tasks}
        results = {name: kind(**record) for name, record in comm.bcast(stored).items() if record}
        missing = [task for task in tasks if task.name not in results]
        self.counts["resumed"] += len(results)
        self.counts["computed"] += len(missing)
        computed = self._session.map(missing, work, label)
        results |= zip((task.name for task in missing), computed, strict=True)
        return [results[task.name] for task in tasks]
