"""The dry run: what a job will take, now and at each accuracy."""

from __future__ import annotations

from typing import Any

from nican.errors import InputError
from nican.protocol.work import MAX_RANKS, Demand
from nican.solver import Plan
from nican_tdwp import convergence, levels
from nican_tdwp.accuracy import TARGETS
from nican_tdwp.build import Study
from nican_tdwp.collision import Channel, Collision
from nican_tdwp.digest import digest
from nican_tdwp.engine.sizes import IDLE_RANK_BYTES, memory
from nican_tdwp.job import Job
from nican_tdwp.spectrum import basis_size, initial_level, levels_needed

_SAMPLED_J = 8


def plan(study: Study, detailed: bool) -> Plan:
    jobs = study.resolved
    demand, tasks = _demand(study, jobs)
    summary: dict[str, Any] = {"compute": study.job.compute, "tasks": tasks}
    if detailed:
        summary |= _sizes(study, jobs[0]) | {"job": jobs[0].table(), "accuracies": _costs(study)}
    return Plan(demand, digest(study.job.physics(), study.reactant.potential.key), summary)


def _sizes(study: Study, job: Job) -> dict[str, Any]:
    if job.compute == "levels":
        return {"elements": basis_size(job, study.reactant)}
    collision = Collision(job, study.reactant)
    channel = _channels(study, collision)[-1][0]
    return {
        "elements": collision.elements(channel),
        "array_bytes": memory(collision.shape(channel)),
        "expected_steps": collision.expected_steps,
        "expected_J_max": channel.J,
    }


def _costs(study: Study) -> dict[str, Any]:
    costs: dict[str, Any] = {}
    for accuracy in TARGETS:
        try:
            jobs = study.resolved if accuracy == study.job.accuracy else study.resolved_at(accuracy)
        except InputError:  # The job's own numbers may leave no room for this accuracy.
            continue
        demand, tasks = _demand(study, jobs)
        costs[accuracy] = {
            "elements": _sizes(study, jobs[0])["elements"],
            "tasks": tasks,
            "memory_bytes": max(demand.task_bytes, demand.rank_bytes + demand.shared_bytes),
            "core_seconds": demand.work_s,
        }
    return costs


def _channels(study: Study, collision: Collision) -> list[tuple[Channel, float]]:
    """Typical channels, the largest last, with the number of propagations that each stands for."""
    job, state = collision.job, collision.job.initial[0]
    if job.sums_over_J:
        top = study.likely_J(job)
        Js = sorted({round(top * n / _SAMPLED_J) for n in range(_SAMPLED_J + 1)})
        every = [collision.channels(J, 1) for J in Js]
        return [(channels[0], len(channels) * (top + 1) / len(Js)) for channels in every]
    if not study.reactant.system.angles:  # Its level is at hand, so its parity is checked now.
        level = initial_level(job, study.reactant, study.modes, lambda *_: None)
        return [(collision.stated_channel(level.reflection), 1)]
    J = state.J or 0
    return [(Channel(J, state.parity or (-1) ** J, state.K or 0), 1)]


def _demand(study: Study, resolved: list[Job]) -> tuple[Demand, int]:
    """The job's demand, and how many propagations it is likely to take."""
    system = study.reactant.system
    jobs = [
        job.changed(new)
        for job in resolved
        for new in ({}, *convergence.enlargements(job, system).values())
    ]
    bases = [
        (basis_size(j, study.reactant), levels_needed(j, study.reactant, study.modes)) for j in jobs
    ]
    level_bytes = IDLE_RANK_BYTES + max(levels.solver_bytes(*basis) for basis in bases)
    level_s = sum(levels.solver_seconds(*basis) for basis in bases)
    if study.job.compute == "levels":
        shrink = "Ask for fewer levels, or use fewer points in [tdwp.grid]."
        return Demand(max_cores=1, rank_bytes=level_bytes, work_s=1.5 * level_s, shrink=shrink), 0
    parts = [
        (collision.demand(channel), count)
        for collision in (Collision(job, study.reactant) for job in jobs)
        for channel, count in _channels(study, collision)
    ]
    largest = max((part for part, _ in parts), key=lambda part: part.shared_bytes)
    work_s = min(level_s + sum(part.work_s * count for part, count in parts), 1e15)
    tasks = round(sum(count for _, count in parts))
    # The levels are solved first, on one rank, and freed before the wave function is made.
    whole = largest.rank_bytes + largest.shared_bytes
    changes: dict[str, Any] = {"work_s": work_s, "task_bytes": level_bytes * (level_bytes > whole)}
    if study.job.sums_over_J or len(jobs) > 1:
        changes |= {"threaded": False, "max_cores": min(tasks * largest.max_cores, MAX_RANKS)}
    return largest.model_copy(update=changes), tasks
