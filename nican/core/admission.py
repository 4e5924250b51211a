"""Start a waiting job on the room that is free, or say why it waits or can never start."""

import math
from dataclasses import replace

from nican.base.units import count_of, show_bytes
from nican.core.history import History
from nican.core.job import Job
from nican.core.layouts import Room, lay_out, wanted_cores
from nican.core.node import Node

_PATIENCE_S = 3.0
"""How long a job waits for its fair part before it starts on what is free."""


def preview(job: Job, nodes: dict[str, Node], history: History) -> None:
    """Place `job` on a copy of the nodes, as if no other job of ours were there."""
    empty = {
        name: replace(node, promises={}, free_bytes=node.free_bytes + node.held_bytes)
        for name, node in nodes.items()
    }
    admit(job, [job], 0, empty, history, job.state_since)


def admit(
    job: Job, waiting: list[Job], running: int, nodes: dict[str, Node], history: History, now: float
) -> None:
    spec, max_threads = job.spec, job.policy.groups.max_threads
    job.waits_for_cores = False
    usable = _usable_nodes(job, nodes, now)
    if not usable or not _can_ever_fit(job, usable, now):
        return
    rooms = [
        Room(n.name, n.host, n.free_cores, n.spare_bytes(), history.speed(n.name), n.free_gpus)
        for n in usable
    ]
    free = sum(room.cores for room in rooms)
    fair = sum(node.cores for node in usable) // (running + len(waiting))
    if free and (free >= min(fair, wanted_cores(spec)) or now - job.state_since >= _PATIENCE_S):
        rivals = [wanted_cores(other.spec) for other in waiting if other is not job]
        due = max(math.ceil(free / (1 + len(rivals))), free - sum(rivals))
        if layout := lay_out(spec, rooms, due, max_threads):
            others = running + len(rivals)
            beside = f", beside {count_of(others, 'other job')}" if others else ""
            job.move("running", layout.reason + beside, now)
            job.occupy(layout, nodes)
            job.progress_at = now
            return
    with_cores = [replace(room, cores=1) for room in rooms]
    job.waits_for_cores = lay_out(spec, with_cores, 1, max_threads) is not None
    job.reason = f"other jobs hold the {'cores' if job.waits_for_cores else 'memory'} it needs"


def _usable_nodes(job: Job, nodes: dict[str, Node], now: float) -> list[Node]:
    timeouts, waited_s = job.policy.timeouts, now - job.state_since
    usable = [node for node in nodes.values() if job.may_use(node) and node.cores]
    # After a crash, a node that died with the rank must not pass for alive.
    fresh = [n for n in usable if not job.crashes or n.heard_at >= job.state_since]
    if len(fresh) < len(usable) and waited_s < 2 * timeouts.sample_s:
        return []
    if fresh and {node.name for node in fresh}.issuperset(job.spec.rank_nodes or ()):
        return fresh
    if drained := [node.name for node in nodes.values() if node.drained and node.alive]:
        job.reason = f"{drained[0]} is drained; `nican drain --undo {drained[0]}` gives it back"
    else:
        job.reason = "no monitor reports a usable core for it"
        if waited_s > timeouts.stalled_s:
            fix = "Start `nican monitor` on its nodes, or lift the policy's limit on their cores."
            job.move("failed", f"The job cannot start: {job.reason}. {fix}", now)
    return []


def _can_ever_fit(job: Job, nodes: list[Node], now: float) -> bool:
    """Whether it would fit if no other job of ours ran. If not, a new job is refused."""
    idle = [Room(node.name, node.host, 1, node.pool_bytes, 1.0, node.gpus) for node in nodes]
    biggest_task = job.spec.demand.task_bytes + job.spec.demand.rank_bytes
    if biggest_task <= max(node.capacity_bytes for node in nodes) and lay_out(job.spec, idle, 1, 1):
        return True
    if job.attempt and now - job.state_since < job.policy.timeouts.memory_wait_s:
        job.reason = f"it waits for memory to come back. {_shortfall(job, nodes)}"
    else:
        job.move("refused", _shortfall(job, nodes), now)
    return False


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
