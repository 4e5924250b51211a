"""Share the nodes among jobs: admit those that wait, and give each its fair part of the cores."""

import math
from collections.abc import Collection
from itertools import islice

from nican.core.admission import admit
from nican.core.history import History
from nican.core.job import Job
from nican.core.layouts import threads_on, wanted_cores
from nican.core.node import Node

_LOOK_AGAIN_S = 0.02
"""For each job that waits, while nothing has changed. A long queue thus costs a fixed share."""
_WORTH_GROWING = 1.5
"""A restart must bring a job this many times its cores."""


def share(jobs: Collection[Job], nodes: dict[str, Node], history: History, now: float) -> None:
    running = [job for job in jobs if job.state == "running"]
    waiting = [job for job in jobs if job.state == "waiting"]
    queued = len(waiting)
    free = sum(node.free_cores for node in nodes.values() if node.takes_work) if waiting else 0
    for job in list(waiting):
        if now >= job.look_again_at or (free and job.looked_at != (free, len(running))):
            job.look_again_at, job.looked_at = now + _LOOK_AGAIN_S * queued, (free, len(running))
            admit(job, waiting, len(running), nodes, history, now)
        if job.state == "running":
            running.append(job)
            free -= job.cores
        if not job.waits_for_cores:
            waiting.remove(job)
    by_id = {job.id: job for job in running}
    for node in {name: node for job in running for name, node in job.nodes.items()}.values():
        # More newcomers than cores would change no holder's part.
        newcomers = list(islice((job for job in waiting if job.may_use(node)), node.cores))
        _share_cores(node, [by_id[job_id] for job_id in node.promises], newcomers)
    roomy = [node for node in nodes.values() if node.free_cores] if not waiting else []
    for job in running:
        job.could_grow = _could_grow(job, roomy)


def _share_cores(node: Node, holders: list[Job], newcomers: list[Job]) -> None:
    """Max-min fairness. A job gives cores up only when it stops using them, but gains at once."""
    left = node.cores
    wants: list[tuple[int, Job | None]] = [(wanted_cores(job.spec), None) for job in newcomers]
    for job in holders:
        if _elastic(job):
            wants.append((_most_cores(job, node), job))
        else:
            left -= job.promise(node.name).cores
    if node.sample is None:
        return
    # On a tie the holders come last, and so keep the odd core.
    wants.sort(key=lambda want: want[0])
    for position, (most, holder) in enumerate(wants):
        due = max(1 if holder else 0, min(most, left // (len(wants) - position)))
        left -= due
        if holder:
            promise = holder.promise(node.name)
            holder.due_cores[node.name] = due = min(due, promise.cores + node.free_cores)
            if due > promise.cores:
                promise.cores, holder.changed = due, True


def _elastic(job: Job) -> bool:
    if job.phase and not job.phase.over:
        return job.phase.board.regroup
    return job.tuning is not None and job.spec.demand.threaded and not job.spec.threads


def _most_cores(job: Job, node: Node) -> int:
    ranks = job.ranks_on[node.name]
    if job.slots[ranks[0]].gpu is not None or not (job.tuning and job.spec.demand.threaded):
        return sum(job.slots[rank].threads for rank in ranks)
    useful = math.ceil(wanted_cores(job.spec) / len(job.nodes))
    return min(useful, sum(threads_on(job.spec, useful, len(ranks), job.policy.groups.max_threads)))


def _could_grow(job: Job, nodes: list[Node]) -> bool:
    if not job.restartable or job.spec.ranks or job.phase is None:
        return False
    per_core = max(1, job.spec.demand.rank_bytes + job.spec.demand.task_bytes)
    free = sum(
        min(node.free_cores, max(0, node.spare_bytes()) // per_core)
        for node in nodes
        if job.may_use(node)
    )
    return min(job.cores + free, wanted_cores(job.spec)) >= _WORTH_GROWING * job.cores
