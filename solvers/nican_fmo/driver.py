"""An FMO run of one system or of a series, on a session."""

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from nican_clients import Session
from nican_clients.session.waiting import on_first
from nican_fmo.expansion import hybrids
from nican_fmo.expansion.nmers import Structure
from nican_fmo.integrals.warm_up import warm_up
from nican_fmo.model.arrays import Floats
from nican_fmo.model.results import Result, Step
from nican_fmo.model.series import Series, SeriesResult
from nican_fmo.model.system import System
from nican_fmo.resources.store import Store
from nican_fmo.running.binding import binding_of, sums_alone
from nican_fmo.running.calculation import Calculation
from nican_fmo.running.phases import JobPhases

Found = TypeVar("Found", Result, SeriesResult)
_ENERGY = {"compute": "energy"}


@dataclass(frozen=True)
class Counted(Generic[Found]):
    result: Found
    counts: dict[str, int]
    """Of sweeps and n-mers, and of the tasks that were computed or found stored."""


def run(system: System, session: Session) -> Counted[Result] | None:
    """Call it on every rank alike. The first returns the result."""
    structure = Structure(system)
    hybrid_table = prepare(structure, session)
    with _phases(structure, session) as phases:
        steps: list[Step] = []
        final = phases
        if system.job.compute == "optimise":
            from nican_fmo.running.optimisation import name_of

            steps = _optimise(system, hybrid_table, phases)
            relaxed = system.moved_to(steps[-1].positions_angstrom)
            structure = Structure(replace(relaxed, job=system.job.model_copy(update=_ENERGY)))
            final = phases.of(f"relaxed {name_of(relaxed.positions_angstrom)[:8]}")
        calculation = Calculation(structure, hybrid_table, final)
        result = calculation.run()
        if result and steps:
            result = replace(result, system=relaxed, gradient=steps[-1].gradient, steps=steps)
        sweeps = calculation.sweeps
        del calculation  # The partners alone need its room.
        if system.job.binding:
            name = hashlib.sha256(repr(system.ligand).encode()).hexdigest()[:16]
            host = sums_alone(system, system.host, hybrid_table, phases.of(f"without {name}"))
            ligand = sums_alone(system, system.ligand, hybrid_table, phases.of(f"only {name}"))
            result = result and replace(result, binding=binding_of(result, host, ligand))
    if result is None:
        return None
    neighbours = structure.neighbours
    counts = {
        "sweeps": sweeps,
        "dimers": len(neighbours.dimers),
        "trimers": len(neighbours.trimers),
    }
    return Counted(result, counts | phases.counts())


def run_series(series: Series, session: Session) -> Counted[SeriesResult] | None:
    """Call it on every rank alike. The first returns the result."""
    from nican_fmo.running import series as running

    host = Structure(series.host)
    hybrid_table = prepare(host, session)
    with _phases(host, session) as phases:
        result = running.run(series, host, hybrid_table, phases)
    return None if session.comm.rank else Counted(result, phases.counts())


def _optimise(system: System, hybrid_table: Floats, phases: JobPhases) -> list[Step]:
    from nican_fmo.present import trajectory
    from nican_fmo.running.optimisation import Optimisation
    from nican_fmo.running.walking import Walk

    session = phases.session
    numbers = itertools.count(1)

    def report(step: Step) -> None:
        is_first = next(numbers) == 1
        if session.out:
            path = session.out / "trajectory.xyz"
            on_first(session.comm, lambda: trajectory.add_step(system, step, path, is_first))

    return Optimisation(Walk(system, hybrid_table), phases, report).run()


def prepare(structure: Structure, session: Session) -> Floats:
    """Load the kernels, and return the table of hybrids."""
    notice = "compiling the integral kernels (first run only)"
    warm_up(
        structure.basis,
        lambda: session.note(notice) if session.comm.rank == 0 else None,
        with_slopes=structure.system.job.has_gradient,
        with_grid=structure.system.has_functional,
    )
    if not structure.system.cuts:
        return np.empty(0)
    return on_first(session.comm, lambda: hybrids.table(structure))


@contextmanager
def _phases(structure: Structure, session: Session) -> Iterator[JobPhases]:
    if session.out is None:
        yield JobPhases(session, None)
        return
    fingerprints = structure.system.fingerprint(), structure.tables_fingerprint()
    with closing(Store(session.out / "tasks", *fingerprints, session.note)) as store:
        yield JobPhases(session, store)
