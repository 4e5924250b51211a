"""An FMO run: sweeps over the monomers, then the n-mers. The one module that talks to NICAN."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeVar

import numpy as np

from nican.protocol.work import Task
from nican_clients import Group, Session
from nican_clients.session.waiting import on_first
from nican_fmo.expansion import hybrids, sweeps
from nican_fmo.expansion.assembly import Findings, assemble
from nican_fmo.expansion.neighbours import Members
from nican_fmo.expansion.nmers import Structure
from nican_fmo.expansion.records import Monomer, Row, Terms
from nican_fmo.expansion.tasks import Engine
from nican_fmo.expansion.team import Team
from nican_fmo.integrals.warm_up import warm_up
from nican_fmo.model.results import Result
from nican_fmo.model.system import System
from nican_fmo.resources.costs import Costs, screened_rows
from nican_fmo.resources.store import Record, Store

_SETTLED = "sweeps"
"""The record that says which sweep was the last."""

Subject = TypeVar("Subject")
Found = TypeVar("Found", Monomer, Terms, Row)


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
    costs, neighbours = Costs(structure), structure.neighbours
    engine = Engine(structure, costs.caches, table, comm)
    fingerprints = system.fingerprint(), structure.tables_fingerprint()
    store = Store(session.out / "tasks", *fingerprints, session.note) if session.out else None
    with closing(store) if store else nullcontext():
        phases = _Phases(session, store)
        sweep_count, monomers = _sweep(phases, engine, costs, comm)
        settled = engine.settle(monomers)
        nmers: dict[Members, Terms] = {}
        for label, listed in neighbours.phases().items():
            found = phases.run(label, listed, [*map(costs.task, listed)], settled.nmer, Terms)
            nmers |= zip(listed, found, strict=True)
        rows = neighbours.far_rows()
        far = phases.run("far pairs", rows, [*map(costs.far_task, rows)], settled.far, Row)
        screened = screened_rows(system)
        tasks = [*map(costs.screening_task, screened)]
        screening = phases.run("screening", screened, tasks, settled.screening, Row)
    if comm.rank:
        return None
    counts = {"sweeps": sweep_count, "dimers": len(neighbours.dimers)}
    counts |= {"trimers": len(neighbours.trimers), **phases.counts()}
    findings = Findings(
        monomers=monomers,
        nmers=nmers,
        far=dict(zip(rows, far, strict=True)),
        screening=dict(zip(screened, screening, strict=True)),
        environment_energy=sum(term.energy() for term in settled.environment),
    )
    return Outcome(assemble(structure, findings), counts)


def _sweep(phases: "_Phases", engine: Engine, costs: Costs, comm: Any) -> tuple[int, list[Monomer]]:
    """The number of sweeps, and the last one's results."""
    fragments = range(engine.structure.count)
    tasks = [costs.sweep_task(index) for index in fragments]
    # A settled field is taken as it is, since another release might not repeat its sweeps.
    if marker := phases.recall([_SETTLED]).get(_SETTLED):
        keys = [f"sweep {marker['count']}: {task.name}" for task in tasks]
        last = phases.recall(keys)
        if len(last) == len(keys):
            phases.skipped += marker["count"] * len(tasks)
            return marker["count"], [Monomer(**last[key]) for key in keys]

    def run_one(sweep: sweeps.Sweep) -> list[Monomer]:
        return phases.run(f"sweep {sweep.number}", fragments, tasks, engine.sweep(sweep), Monomer)

    count, monomers = sweeps.converge(
        engine.structure.system, engine.overlaps(), run_one, comm.bcast
    )
    if phases.store and comm.rank == 0:
        phases.store.put(_SETTLED, {"count": count})
    return count, monomers


@dataclass(frozen=True)
class _StoredPhase(Generic[Found]):
    """The records of one phase, as the `TaskStore` that `Session.map` resumes from."""

    store: Store
    label: str
    kind: type[Found]

    def get(self, name: str) -> Found | None:
        record = self.store.get(f"{self.label}: {name}")
        return self.kind(**record) if record else None

    def put(self, name: str, result: Found) -> None:
        record = {each.name: getattr(result, each.name) for each in fields(self.kind)}
        self.store.put(f"{self.label}: {name}", record)


class _Phases:
    """Gives each phase's tasks to the session, with the store that they resume from."""

    def __init__(self, session: Session, store: Store | None) -> None:
        self._session = session
        self.store = store
        self.skipped = 0
        """The tasks of phases that were stored whole, and never reached the session."""
        self._computed_before = session.computed_tasks
        self._resumed_before = session.resumed_tasks
        if store:
            on_first(session.comm, store.scan)

    def counts(self) -> dict[str, int]:
        return {
            "computed": self._session.computed_tasks - self._computed_before,
            "resumed": self._session.resumed_tasks - self._resumed_before + self.skipped,
        }

    def recall(self, keys: list[str]) -> dict[str, Record]:
        """Those of these records that are stored. Collective."""
        return self._session.recall(keys, self.store) if self.store else {}

    def run(
        self,
        label: str,
        subjects: Sequence[Subject],
        tasks: Sequence[Task],
        compute: Callable[[Subject, Team], Found | None],
        kind: type[Found],
    ) -> list[Found]:
        subject_of = {task.name: each for task, each in zip(tasks, subjects, strict=True)}

        def work(task: Task, group: Group) -> Any:
            [chosen] = (each for each in task.implementations if each.name == group.implementation)
            budget_bytes = chosen.bytes_per_rank(group.comm.size)
            team = Team(group.comm, budget_bytes, group.give_up_requested_here)
            return compute(subject_of[task.name], team)

        stored = _StoredPhase(self.store, label, kind) if self.store else None
        return self._session.map(tasks, work, label, stored)
