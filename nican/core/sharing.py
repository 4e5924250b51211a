"""Share the nodes among jobs: admit those that wait, and give each its fair part of the cores."""

import math
from collections.abc import Iterable
from dataclasses import replace

from nican.core.history import History
from nican.core.job import Job
from nican.core.layouts import Room, lay_out, threads_on, wanted_cores
from nican.core.node import Node
from nican.protocol.work import MAX_RANKS
from nican.units import count_of, show_bytes

_PATIENCE_S = 3.0
"""How long a job waits for its fair part before it starts on what is free."""
_WORTH_GROWING = 1.5
"""A restart must bring a job this many times its cores."""


def share(jobs: Iterable[Job], nodes: dict[str, Node], history: History, now: float) -> None:
    running = [job for job in jobs if job.state == "running"]
    waiting = [job for job in jobs if job.state == "waiting"]
    for job in list(waiting):
        _admit(job, waiting, running, nodes, history, now)
        if job.state == "running":
            running.append(job)
        if not job.waits_for_cores:
            waiting.remove(job)
    by_id = {job.id: job for job in running}
    for node in {name: node for job in running for name, node in job.nodes.items()}.values():
        newcomers = [job for job in waiting if _allowed(job, node)]
        _share_cores(node, [by_id[job_id] for job_id in node.promises], newcomers)
    for job in running:
        job.could_grow = not waiting and _could_grow(job, nodes)


def preview(job: Job, nodes: dict[str, Node], history: History) -> None:
    """Place `job` on a copy of the nodes, as if no other job of ours were there."""
    empty = {
        name: replace(node, promises={}, free_bytes=node.free_bytes + node.held_bytes)
        for name, node in nodes.items()
    }
    _admit(job, [job], [], empty, history, job.state_since)


def _allowed(job: Job, node: Node) -> bool:
    names = job.spec.rank_nodes or job.spec.nodes
    return node.takes_work and (names is None or node.name in names)


def _admit(
    job: Job,
    waiting: list[Job],
    running: list[Job],
    nodes: dict[str, Node],
    history: History,
    now: float,
) -> None:
    spec, max_threads = job.spec, job.policy.groups.max_threads
    job.waits_for_cores = False
    usable = [node for node in nodes.values() if _allowed(job, node) and node.cores]
    # After a crash, a node that died with the rank must not pass for alive.
    fresh = [n for n in usable if not job.crashes or n.heard_at >= job.state_since]
    timeouts = job.policy.timeouts
    waited_s = now - job.state_since
    if len(fresh) < len(usable) and waited_s < 2 * timeouts.sample_s:
        return
    if not fresh or {*(spec.rank_nodes or ())} - {node.name for node in fresh}:
        job.reason = "no monitor reports a usable core for it"
        if waited_s > timeouts.stalled_s:
            fix = "Start `nican monitor` on its nodes, or undo a drain or a limit of no cores."
            job.move("failed", f"The job cannot start: {job.reason}. {fix}", now)
        return
    idle = [Room(n.name, n.host, n.cores, n.pool_bytes, 1.0, n.gpus) for n in fresh]
    biggest_task = spec.demand.task_bytes + spec.demand.rank_bytes
    if not lay_out(spec, idle, MAX_RANKS, max_threads) or biggest_task > max(
        node.capacity_bytes for node in fresh
    ):
        if job.attempt and waited_s < timeouts.memory_wait_s:
            job.reason = f"it waits for memory to come back. {_shortfall(job, fresh)}"
        else:
            job.move("refused", _shortfall(job, fresh), now)
        return
    rooms = [
        Room(n.name, n.host, n.free_cores, n.spare_bytes(), history.speed(n.name), n.free_gpus)
        for n in fresh
    ]
    free = sum(room.cores for room in rooms)
    rivals = [wanted_cores(other.spec) for other in waiting if other is not job]
    due = max(math.ceil(free / (1 + len(rivals))), free - sum(rivals))
    fair = sum(node.cores for node in fresh) // (len(running) + len(waiting))
    layout = lay_out(spec, rooms, due, max_threads) if free else None
    if layout and (free >= min(fair, wanted_cores(spec)) or waited_s >= _PATIENCE_S):
        others = len(running) + len(rivals)
        beside = f", beside {count_of(others, 'other job')}" if others else ""
        job.move("running", layout.reason + beside, now)
        job.occupy(layout, nodes)
        job.progress_at = now
        return
    with_cores = [Room(n.name, n.host, n.cores, n.spare_bytes(), 1.0, n.free_gpus) for n in fresh]
    job.waits_for_cores = lay_out(spec, with_cores, MAX_RANKS, max_threads) is not None
    job.reason = f"other jobs hold the {'cores' if job.waits_for_cores else 'memory'} it needs"


def _shortfall(job: Job, nodes: list[Node]) -> str:
    demand = job.spec.demand
    cards = [gpu.free_memory_bytes for node in nodes for gpu in node.gpus]
    ranks = len(job.spec.rank_nodes or ()) or job.spec.ranks or 1
    if demand.needs_gpu and sum(free >= demand.gpu_bytes for free in cards) < ranks:
        found = f"{count_of(len(cards), 'GPU')}, at best {show_bytes(max(cards, default=0))} free"
        return (
            f"This job asks for {count_of(ranks, 'GPU')} with {show_bytes(demand.gpu_bytes)} "
            f"free, but the monitors report {found if cards else 'no GPU'}. Run it on a node "
            "that has that, or on the CPU."
        )
    need = demand.shared_bytes + ranks * demand.rank_bytes + demand.task_bytes
    on_one = f" (one task alone takes {show_bytes(demand.task_bytes)})" if demand.task_bytes else ""
    have = f"{show_bytes(sum(max(0, node.pool_bytes) for node in nodes))} free"
    if len(nodes) > 1:
        have += f", at most {show_bytes(max(node.pool_bytes for node in nodes))} on one"
    return (
        f"This job needs {show_bytes(need)} of memory on {count_of(ranks, 'rank')}{on_one}, but "
        f"{count_of(len(nodes), 'node')} can give it {have}. Use more nodes or memory. "
        f"{demand.shrink}"
    ).strip()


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
    if job.slots[ranks[0]].gpu is not None:
        return len(ranks)
    if not (job.tuning and job.spec.demand.threaded):
        return sum(job.slots[rank].threads for rank in ranks)
    useful = math.ceil(wanted_cores(job.spec) / len(job.nodes))
    return min(useful, sum(threads_on(job.spec, useful, len(ranks), job.policy.groups.max_threads)))


def _could_grow(job: Job, nodes: dict[str, Node]) -> bool:
    if not job.restartable or job.spec.ranks or job.phase is None:
        return False
    held = sum(job.promise(name).cores for name in job.nodes)
    per_core = max(1, job.spec.demand.rank_bytes + job.spec.demand.task_bytes)
    free = sum(
        min(node.free_cores, max(0, node.spare_bytes()) // per_core)
        for node in nodes.values()
        if _allowed(job, node)
    )
    return min(held + free, wanted_cores(job.spec)) >= _WORTH_GROWING * held
