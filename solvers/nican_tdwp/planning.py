"""The dry run: what a job will take, now and at each accuracy."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from nican.errors import InputError
from nican.protocol.work import MAX_RANKS, Demand
from nican.solver import Plan
from nican_tdwp.engine import network
from nican_tdwp.engine.sizes import IDLE_RANK_BYTES, memory
from nican_tdwp.model.digest import digest
from nican_tdwp.model.job import Accuracy
from nican_tdwp.model.resolved import CollisionJob, ResolvedJob
from nican_tdwp.numerics import convergence
from nican_tdwp.numerics.pilot import pilot_job
from nican_tdwp.numerics.study import Study
from nican_tdwp.numerics.trials import distinct_runs, trials_for
from nican_tdwp.reactant.labels import harmonic_estimate
from nican_tdwp.reactant.spectrum import basis_size, initial_level, solver_cost
from nican_tdwp.reactant.symmetry import equivalent_atoms
from nican_tdwp.scattering.collision import MAX_WORK_S, Collision, IncomingChannel

_SAMPLED_J = 8
_HALVED_GAPS = 1.2
"""How much a sum over J usually grows where its interpolation is too rough."""
_MAX_PROPAGATIONS = 1_000_000
"""Each leaves a file in one folder."""


class _Cost(NamedTuple):
    """Of all the propagations of one initial state on one grid."""

    largest: Demand
    tasks: float
    work_s: float


def plan(study: Study, detailed: bool) -> Plan:
    jobs = study.resolved
    demand, tasks = _demand(study, jobs)
    if tasks > _MAX_PROPAGATIONS:
        raise InputError(
            f"This job takes about {tasks:,} propagations, over the limit of "
            f"{_MAX_PROPAGATIONS:,}. Divide its initial states among several jobs."
        )
    summary: dict[str, Any] = {"compute": study.job.compute, "tasks": tasks}
    if detailed:
        own = _cost(study, jobs, demand, tasks)
        costs = {
            name: own if name == study.job.accuracy else _cost_at(study, name)
            for name in get_args(Accuracy)
        }
        summary |= _sizes(study, jobs[0]) | {"job": jobs[0].table()}
        summary["accuracies"] = {name: cost for name, cost in costs.items() if cost}
    fingerprint = digest(study.job.physics(), study.reactant.potential.key)
    demand_in = partial(_demand_in, study, demand)
    return Plan(demand, fingerprint, summary, demand_in, frees_task_bytes_first=True)


def _demand_in(study: Study, fresh: Demand, folder: Path) -> Demand:
    """A folder that has begun resumes on its own numerics, which may be larger than today's."""
    try:
        resumed = study.resumed_in(folder)
        return _demand(resumed, resumed.resolved)[0] if resumed.stored else fresh
    except InputError:  # The run itself says why, once it knows that the folder is this job's.
        return fresh


def _sizes(study: Study, job: ResolvedJob) -> dict[str, Any]:
    if not isinstance(job, CollisionJob):
        return {"elements": basis_size(job, study.reactant)}
    collision = Collision(job, study.reactant, study.rules)
    channel = _channels(study, collision)[-1][0]
    shape = collision.shape(channel)
    return {
        "elements": shape.plain_elements,
        "array_bytes": memory(shape),
        "expected_steps": collision.expected_steps,
        "expected_J_max": channel.J,
        "nodes_that_pay": network.forecast(shape),
    }


def _cost_at(study: Study, accuracy: Accuracy) -> dict[str, Any] | None:
    try:
        jobs = study.resolved_at(accuracy)
    except InputError:  # The job's own numbers may leave no room for this accuracy.
        return None
    return _cost(study, jobs, *_demand(study, jobs))


def _cost(study: Study, jobs: list[ResolvedJob], demand: Demand, tasks: int) -> dict[str, Any]:
    return {
        "elements": _sizes(study, jobs[0])["elements"],
        "tasks": tasks,
        "memory_bytes": demand.least_bytes(1, frees_task_bytes_first=True),
        "core_seconds": demand.work_s,
    }


def _channels(study: Study, collision: Collision) -> list[tuple[IncomingChannel, float]]:
    """Typical channels, the largest last, with the number of propagations that each stands for."""
    job = collision.job
    state = collision.job.initial[0]
    if job.sums_over_J:
        top = study.likely_J(job)
        computed = [J for J in collision.regular_Js if top + (job.J_step or 1) > J]
        Js = computed[:: math.ceil(len(computed) / _SAMPLED_J)]
        Js = sorted({*Js, computed[-1]})
        halved = _HALVED_GAPS if (job.J_step or 1) > 1 else 1
        # The largest j12 stands for the others too, by its share of the channels.
        halved *= sum(2 * j12 + 1 for j12 in state.couplings) / (2 * collision.L + 1)
        every = [collision.channels(J, 1) for J in Js]
        return [(each[0], halved * len(each) * len(computed) / len(Js)) for each in every]
    if not study.reactant.system.angles:  # Its level is at hand, so its parity is checked now.
        level = initial_level(job, study.reactant, study.modes, lambda *_: None)
        return [(collision.stated_channel(level.reflection), 1)]
    J = state.J or 0
    return [(IncomingChannel(J, state.parity or (-1) ** J, state.K or 0), 1)]


def _demand(study: Study, resolved: list[ResolvedJob]) -> tuple[Demand, int]:
    """The job's demand, and how many propagations it is likely to take."""
    reactant = study.reactant
    families = [
        [job, *map(job.changed, convergence.enlargements(job, reactant.system).values())]
        for job in resolved
    ]
    level_costs = [solver_cost(job, reactant, study.modes) for job in chain(*families)]
    level_bytes = IDLE_RANK_BYTES + max(needed for needed, _ in level_costs)
    level_s = sum(seconds for _, seconds in level_costs)
    if study.job.compute == "levels":
        shrink = "Ask for fewer levels, or use fewer points in [tdwp.grid]."
        return Demand(max_cores=1, rank_bytes=level_bytes, work_s=1.5 * level_s, shrink=shrink), 0
    costs: list[_Cost] = []
    for family in families:
        costs += _propagations(study, [job for job in family if isinstance(job, CollisionJob)])
    largest = max((cost.largest for cost in costs), key=lambda demand: demand.shared_bytes)
    tasks = round(sum(cost.tasks for cost in costs))
    collisions = [job for job in resolved if isinstance(job, CollisionJob)]
    pilots: list[Demand] = []
    for job in collisions:
        pilots += _likely_partners(study, job) * list(_pilots(study, job))
    pilot_s = sum(demand.work_s for demand in pilots)
    shared_bytes = max(demand.shared_bytes for demand in (largest, *pilots))
    # The levels are solved first, on one rank, and freed before the wave function is made.
    whole = largest.rank_bytes + shared_bytes
    changes: dict[str, Any] = {
        "shared_bytes": shared_bytes,
        "work_s": min(level_s + sum(cost.work_s for cost in costs) + pilot_s, MAX_WORK_S),
        "task_bytes": level_bytes - largest.rank_bytes if level_bytes > whole else 0,
    }
    if study.job.sums_over_J or len(costs) > 1:
        changes |= {"threaded": False, "max_cores": min(tasks * largest.max_cores, MAX_RANKS)}
    return largest.model_copy(update=changes), tasks


def _propagations(study: Study, family: list[CollisionJob]) -> Iterator[_Cost]:
    """For a resolved job and each of its enlarged copies, whose work scales as their largest's."""
    base = Collision(family[0], study.reactant, study.rules)
    channels = _channels(study, base)
    work_s = [base.demand(channel).work_s for channel, _ in channels]
    partners = _likely_partners(study, family[0])
    counts = [partners * count for _, count in channels]
    times_the_largest = float(np.dot(work_s, counts)) / work_s[-1]
    for job in family:
        largest = Collision(job, study.reactant, study.rules).demand(channels[-1][0])
        yield _Cost(largest, sum(counts), times_the_largest * largest.work_s)


def _likely_partners(study: Study, job: CollisionJob) -> int:
    """How many levels the job's result is the mean of, as far as the harmonic levels tell."""
    state = job.state
    if isinstance(state.level, int) and not job.sums_over_J:
        return 1
    energy = harmonic_estimate(study.reactant, study.modes, state.level, state.L)[0]
    below = takewhile(lambda level: level[0] <= 1.001 * energy, study.modes.ladder())
    degenerate = sum(1 for other, _ in below if other >= 0.999 * energy)
    return degenerate if degenerate > 1 and equivalent_atoms(study.reactant) > 1 else 1


def _pilots(study: Study, job: CollisionJob) -> Iterator[Demand]:
    """That of each propagation of the job's pilot and its trials."""
    if not Collision(job, study.reactant, study.rules).has_pilot:
        return
    pilot = pilot_job(job, study)
    for changes in distinct_runs(trials_for(pilot, study)):
        collision = Collision(pilot.changed(changes), study.reactant, study.rules)
        if job.sums_over_J:
            for J in {0, round(0.4 * study.likely_J(job))}:
                yield from map(collision.demand, collision.channels(J, 1))
        else:
            J = job.state.J or 0
            parity = job.state.parity or (-1) ** J
            yield collision.demand(IncomingChannel(J, parity, job.state.K or 0))
