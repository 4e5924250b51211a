"""Start a waiting job on the room that is free, or say why it waits or can never start."""

import math
from dataclasses import replace

from nican.base.units import count_of, show_bytes, show_seconds
from nican.core.jobs.job import ManagedJob
from nican.core.jobs.layouts import Room, lay_out, wanted_cores
from nican.core.node import Node
from nican.core.tenant import Tenant

_PATIENCE_S = 3.0
"""How long a job waits for its fair part before it starts on what is free."""


def preview(tenant: Tenant, nodes: dict[str, Node]) -> None:
    """Place the job on a copy of the nodes, as if no other job of ours were there."""
    empty = {
        name: replace(node, promises={}, free_bytes=node.free_bytes + node.held_bytes)
        for name, node in nodes.items()
    }
    admit(tenant, [tenant.job], [], empty, tenant.job.state_since)


def admit(
    tenant: Tenant,
    waiting: list[ManagedJob],
    running: list[ManagedJob],
    nodes: dict[str, Node],
    now: float,
) -> None:
    job = tenant.job
    spec = job.spec
    max_threads = job.policy.groups.max_threads
    job.queueing.for_cores = False
    usable = _usable_nodes(job, nodes, now)
    if not usable or not _can_ever_fit(job, usable, now):
        return
    rooms = [_room(tenant, node) for node in usable]
    free = sum(room.cores for room in rooms)
    allowed = sum(node.cores_within(job.limits_on(node)) for node in usable)
    fair = allowed // (len(running) + len(waiting))
    if free and (free >= min(fair, wanted_cores(spec)) or now - job.state_since >= _PATIENCE_S):
        rivals = [wanted_cores(other.spec) for other in waiting if other is not job]
        due = max(math.ceil(free / (1 + len(rivals))), free - sum(rivals))
        if layout := lay_out(spec, rooms, due, max_threads):
            others = len(running) + len(rivals)
            beside = f", beside {count_of(others, 'other job')}" if others else ""
            job.move("running", layout.reason + beside, now)
            job.occupy(layout, nodes, now)
            return
    with_cores = [replace(room, cores=spec.demand.rank_cores) for room in rooms]
    job.queueing.for_cores = lay_out(spec, with_cores, 1, max_threads) is not None
    _explain_wait(job, running, now)


def _room(tenant: Tenant, node: Node) -> Room:
    limits = tenant.job.limits_on(node)
    return Room(
        node.name,
        node.host,
        node.free_cores_within(limits),
        node.spare_bytes(limits=limits),
        tenant.costs.speed(node.name),
        node.free_gpus,
    )


def _explain_wait(job: ManagedJob, running: list[ManagedJob], now: float) -> None:
    holders = [other for other in running if any(map(job.may_use, other.nodes.values()))]
    names = [f"{other.spec.name} ({other.id})" for other in holders[:3]]
    if len(holders) > 3:
        names.append("...")
    job.reason = f"other jobs hold the {'cores' if job.queueing.for_cores else 'memory'} it needs"
    if names:
        job.reason += f": {', '.join(names)}"
    # A queued job costs nothing, but ranks that someone has started already may not wait for ever.
    patience_s = job.policy.timeouts.memory_wait_s
    if not job.restartable and now - job.state_since > patience_s:
        fix = "End one with `nican cancel ID`, or raise timeouts.memory_wait_s."
        job.move("failed", f"After {show_seconds(patience_s)}, {job.reason}. {fix}", now)


def _usable_nodes(job: ManagedJob, nodes: dict[str, Node], now: float) -> list[Node]:
    timeouts = job.policy.timeouts
    waited_s = now - job.state_since
    usable = [node for node in nodes.values() if job.may_use(node)]
    # After a crash, a node that died with the rank must not pass for alive.
    fresh = [n for n in usable if not job.crashes.count or n.heard_at >= job.state_since]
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


def _can_ever_fit(job: ManagedJob, nodes: list[Node], now: float) -> bool:
    """Whether it would fit if no other job of ours ran. If not, a new job is refused."""
    rank_cores = job.spec.demand.rank_cores
    most_cores = max(node.cores_within(job.limits_on(node)) for node in nodes)
    if most_cores < rank_cores:
        have = f"no node has more than {most_cores}. Ask for fewer cores, or use a larger node."
        job.move("refused", f"Each task of this job needs {rank_cores} cores, but {have}", now)
        return False
    nodes = [node for node in nodes if node.cores_within(job.limits_on(node)) >= rank_cores]
    idle = [
        Room(node.name, node.host, rank_cores, node.pool_bytes(job.limits_on(node)), 1.0, node.gpus)
        for node in nodes
    ]
    biggest_task = job.spec.demand.task_bytes + job.spec.demand.rank_bytes
    biggest_node = max(node.capacity_bytes(job.limits_on(node)) for node in nodes)
    if biggest_task <= biggest_node and lay_out(job.spec, idle, 1, 1):
        return True
    if job.attempt and now - job.state_since < job.policy.timeouts.memory_wait_s:
        job.reason = f"it waits for memory to come back. {_shortfall(job, idle)}"
    else:
        job.move("refused", _shortfall(job, idle), now)
    return False


def _shortfall(job: ManagedJob, rooms: list[Room]) -> str:
    demand = job.spec.demand
    cards = [gpu.free_memory_bytes for room in rooms for gpu in room.gpus]
    roomy_cards = [free for free in cards if free >= demand.gpu_bytes]
    ranks = len(job.spec.rank_nodes or ()) or job.spec.ranks or 1
    if demand.needs_gpu and len(roomy_cards) < ranks:
        found = f"{count_of(len(cards), 'GPU')}, at best {show_bytes(max(cards, default=0))} free"
        return (
            f"This job asks for {count_of(ranks, 'GPU')} with {show_bytes(demand.gpu_bytes)} "
            f"free, but the monitors report {found if cards else 'no GPU'}. Run it on a node "
            "that has that, or on the CPU."
        )
    need = demand.least_bytes(ranks)
    on_one = f" (one task alone takes {show_bytes(demand.task_bytes)})" if demand.task_bytes else ""
    have = f"{show_bytes(sum(max(0, room.bytes) for room in rooms))} free"
    if len(rooms) > 1:
        have += f", at most {show_bytes(max(room.bytes for room in rooms))} on one"
    return (
        f"This job needs {show_bytes(need)} of memory on {count_of(ranks, 'rank')}{on_one}, but "
        f"{count_of(len(rooms), 'node')} can give it {have}. Use more nodes or memory. "
        f"{demand.shrink}"
    ).strip()
