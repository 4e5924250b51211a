"""A whole job: each initial state, with its enlarged copies, from the levels to the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nican_clients import Session
from nican_clients.session.waiting import on_first
from nican_tdwp.coordinates.atoms import symbols
from nican_tdwp.model.constants import CM1, EV
from nican_tdwp.model.resolved import CollisionJob, LevelsJob
from nican_tdwp.numerics import convergence
from nican_tdwp.numerics.study import Study
from nican_tdwp.reactant.spectrum import Level, initial_level, level_energies_cm1, level_list
from nican_tdwp.scattering import products, series
from nican_tdwp.scattering.collision import Collision
from nican_tdwp.scattering.results import CrossSections, Record


def compute(study: Study, session: Session) -> dict[str, Any] | None:
    """Collective. Rank 0 returns the result: the first state's keys, and with several `states`."""
    # Rank 0 decides for all, since unlike processors could round differently.
    jobs = on_first(session.comm, lambda: study.resolved)
    if study.job.compute == "levels":
        lists = [job for job in jobs if isinstance(job, LevelsJob)]
        states = on_first(session.comm, lambda: [_levels(study, job, session) for job in lists])
    else:
        states = _collisions(study, [job for job in jobs if isinstance(job, CollisionJob)], session)
    if session.comm.rank:
        return None
    result = {"compute": study.job.compute, "reactant": _reactant(study), **states[0]}
    if len(states) > 1:
        result |= {"states": states, "job": study.job.table()}
    if session.out:
        from nican_tdwp.present.output import write_outputs  # Slow to import.

        try:
            result["files"] = write_outputs(result, session.out)
        except OSError as error:
            session.note(f"The tables and plots could not be written: {error}")
    return result


def _reactant(study: Study) -> dict[str, Any]:
    system = study.reactant.system
    numbers = study.modes.numbers
    return {
        "elements": symbols(system),
        "surface": study.reactant.potential.surface.name,
        "minimum_bohr_rad": study.reactant.minimum,
        "surface_zero_ev": study.reactant.potential.zero / EV,
        "harmonic_cm1": [
            float(study.modes.frequencies[numbers.index(n)] / CM1) for n in sorted(set(numbers))
        ],
    }


def _levels(study: Study, job: LevelsJob, session: Session) -> dict[str, Any]:
    state = level_list(job, study.reactant, study.modes, session.progress)
    changes = convergence.enlargements(job, study.reactant.system)
    if changes:
        enlarged = {
            name: level_energies_cm1(job.changed(new), study.reactant, session.progress)
            for name, new in changes.items()
        }
        state["convergence"], shift = convergence.compared(
            np.array(state["levels_cm1"]), enlarged, changes
        )
        state["level_error_cm1"] = shift.tolist()
    return {**state, "job": job.table()}


def _collisions(study: Study, jobs: list[CollisionJob], session: Session) -> list[dict[str, Any]]:
    changes = [convergence.enlargements(job, study.reactant.system) for job in jobs]
    starts: dict[str, tuple[Collision, Level]] = {}

    def start(name: str, job: CollisionJob) -> Level:
        solve = partial(initial_level, job, study.reactant, study.modes, session.progress)
        starts[name] = Collision(job, study.reactant), on_first(session.comm, solve)
        return starts[name][1]

    for number, (job, enlargements) in enumerate(zip(jobs, changes, strict=True), 1):
        level = start(f"state {number}", job)
        for name, new in enlargements.items():
            start(f"state {number}, {name}", job.changed(new | {"initial.level": level.name}))
    found: Sequence[Record | CrossSections]
    if study.job.sums_over_J:
        found = series.cross_sections(session, starts, max(map(study.likely_J, jobs)))
    else:
        found = series.probabilities(session, starts)
    results: dict[str, Record | CrossSections] = dict(zip(starts, found, strict=True))
    states = []
    for number, enlargements in enumerate(changes, 1):
        name = f"state {number}"
        result = results[name]
        extra = {}
        if enlargements:
            key, error = convergence.MAIN_KEYS[study.job.compute]
            enlarged = {each: getattr(results[f"{name}, {each}"], key) for each in enlargements}
            report, shift = convergence.compared(getattr(result, key), enlarged, enlargements)
            result = replace(result, **{error: getattr(result, error) + shift})
            extra["convergence"] = report
        states.append(_described(study, *starts[name], result) | extra)
    return states


def _described(
    study: Study, collision: Collision, level: Level, found: Record | CrossSections
) -> dict[str, Any]:
    """One initial state's part of the result. Here its arrays become lists."""
    job = collision.job
    channel = {}
    if not job.sums_over_J:
        stated = collision.stated_channel(level.reflection)
        channel = {"J": stated.J, "K": stated.K, "parity": stated.parity}
    initial = {"level": level.index, "label": level.label, "L": collision.L, **channel}
    return {
        "initial": initial | {"energy_cm1": level.energy / CM1},
        "collision_energy_ev": list(job.energies_ev),
        "covered": np.isfinite(found.flux_sum_error).tolist(),
        **products.described(found, collision),
        "small_basis": study.small_basis(job),
        "job": job.changed({f"initial.{key}": value for key, value in channel.items()}).table(),
    }
