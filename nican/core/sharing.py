"""Share the nodes among jobs: admit those that wait, and give each its fair part of the cores."""

import math
from itertools import islice

from nican.core.admission import admit
from nican.core.jobs.job import ManagedJob
from nican.core.jobs.layouts import threads_on, wanted_cores, whole_ranks
from nican.core.node import Node
from nican.core.tenant import Tenant

_LOOK_AGAIN_S = 0.02
"""For each job that waits, while nothing has changed. A long queue thus costs a fixed share."""
_WORTH_GROWING = 1.5
"""A restart must bring a job this many times its cores."""


def share(tenants: dict[str, Tenant], nodes: dict[str, Node], now: float) -> None:
    jobs = [tenant.job for tenant in tenants.values()]
    running = [job for job in jobs if job.state == "running"]
    waiting = [job for job in jobs if job.state == "waiting"]
    queued = len(waiting)
    free = sum(node.free_cores for node in nodes.values() if node.takes_work) if waiting else 0
    for job in list(waiting):
        queueing = job.queueing
        if now >= queueing.look_again_at or (free and queueing.last_seen != (free, len(running))):
            queueing.look_again_at = now + _LOOK_AGAIN_S * queued
            queueing.last_seen = (free, len(running))
            admit(tenants[job.id], waiting, running, nodes, now)
        if job.state == "running":
            running.append(job)
            free -= job.cores
        if not job.queueing.for_cores:
            waiting.remove(job)
    for node in {name: node for job in running for name, node in job.nodes.items()}.values():
        # More newcomers than cores would change no holder's part.
        newcomers = list(islice((job for job in waiting if job.may_use(node)), node.cores))
        _share_cores(node, [tenants[job_id] for job_id in node.promises], newcomers)
    roomy = [node for node in nodes.values() if node.free_cores] if not waiting else []
    for job in running:
        tenants[job.id].could_grow = _could_grow(tenants[job.id], roomy)


def _share_cores(node: Node, holders: list[Tenant], newcomers: list[ManagedJob]) -> None:
    """Max-min fairness. A job gives cores up only when it stops using them, but gains at once."""
    if node.sample is None:
        return
    left = node.cores
    wants: list[tuple[int, ManagedJob]] = [
        (min(wanted_cores(job.spec), node.cores_within(job.limits_on(node))), job)
        for job in newcomers
    ]
    for tenant in holders:
        if _elastic(tenant):
            wants.append((_most_cores(tenant, node), tenant.job))
        else:
            left -= tenant.job.promise(node.name).cores
    # On a tie the holders come last, and so keep the odd core.
    wants.sort(key=lambda want: want[0])
    for position, (most, job) in enumerate(wants):
        due = whole_ranks(job.spec, min(most, left // (len(wants) - position)))
        promise = node.promises.get(job.id)
        due = max(due, job.spec.demand.rank_cores if promise else 0)
        left -= due
        if promise:
            gain = whole_ranks(job.spec, node.free_cores_within(promise.limits))
            job.due_cores[node.name] = due = min(due, promise.cores + gain)
            if due > promise.cores:
                promise.cores = due
                job.changed = True


def _elastic(tenant: Tenant) -> bool:
    if phase := tenant.open_phase:
        return phase.board.regroup
    spec = tenant.job.spec
    return tenant.tuning is not None and spec.demand.threaded and not spec.fixed_threads


def _most_cores(tenant: Tenant, node: Node) -> int:
    job = tenant.job
    ranks = job.ranks_on[node.name]
    if job.slots[ranks[0]].gpu is not None or not (tenant.tuning and job.spec.demand.threaded):
        return sum(job.slots[rank].threads for rank in ranks)
    useful = math.ceil(wanted_cores(job.spec) / len(job.nodes))
    threads = threads_on(job.spec, useful, len(ranks), job.policy.groups.max_threads)
    return min(useful, sum(threads), node.cores_within(job.promise(node.name).limits))


def _could_grow(tenant: Tenant, nodes: list[Node]) -> bool:
    job = tenant.job
    if not job.restartable or job.spec.ranks or tenant.phase is None:
        return False
    per_core = max(1, job.spec.demand.rank_bytes + job.spec.demand.task_bytes)
    free = 0
    for node in filter(job.may_use, nodes):
        limits = job.limits_on(node)
        with_memory = max(0, node.spare_bytes(limits=limits)) // per_core
        free += whole_ranks(job.spec, min(node.free_cores_within(limits), with_memory))
    return min(job.cores + free, wanted_cores(job.spec)) >= _WORTH_GROWING * job.cores
