"""Describe jobs and nodes for launchers and `nican status`."""

from itertools import islice

from nican.core.jobs.job import ManagedJob
from nican.core.node import Node
from nican.core.tenant import Tenant
from nican.protocol.replies import JobStatus, MemorySeries, NodeStatus, RunningTask

_SHOWN_TASKS = 8


def job_status(tenant: Tenant, now: float, with_slots: bool = False) -> JobStatus:
    job = tenant.job
    done = job.reports.done
    total = job.reports.total
    since, done_then = job.reports.first_progress
    left_s = None
    if job.state == "running" and total >= done > done_then:
        left_s = (job.reports.progress_at - since) * (total - done) / (done - done_then)
    running = []
    queued = 0
    waits_for = ""
    if phase := tenant.open_phase:
        board = phase.board
        queued = len(board.waiting)
        if queued and not board.idle:
            waits_for = "a free core"
        elif queued:
            waits_for = board.waits_for or "placement"
        running = [
            RunningTask(
                name=run.tasks[0].name,
                count=len(run.tasks),
                cores=len(run.ranks),
                node=board.node_of[run.ranks[0]],
                implementation=run.tasks[0].implementations[run.implementation].name,
                running_s=now - run.started_at,
            )
            for run in islice(board.running.values(), _SHOWN_TASKS)
        ]
        if phase.accepted:
            left_s = board.time_left_s(now)
    return JobStatus(
        id=job.id,
        name=job.spec.name,
        state=job.state,
        policy=job.policy.policy,
        attempt=job.attempt,
        reason=job.reason,
        cores=job.cores,
        ranks=len(job.slots),
        slots=job.slots if with_slots else (),
        order=job.order,
        label=job.reports.label,
        done=done,
        total=total,
        left_s=left_s,
        queued=queued,
        waits_for=waits_for,
        running=tuple(running),
        notes=tuple(job.reports.notes) if with_slots else (),
        adaptations=tuple(job.reports.adaptations),
    )


def node_status(node: Node) -> NodeStatus:
    return NodeStatus(
        name=node.name,
        host=node.host,
        machine=node.sample.machine if node.sample else "",
        alive=node.alive and node.sample is not None,
        drained=node.drained,
        cores=node.cores,
        promised_cores=sum(promise.cores for promise in node.promises.values()),
        free_memory_bytes=node.free_bytes,
        promised_memory_bytes=sum(promise.bytes for promise in node.promises.values()),
        speed=node.speed or 1.0,
        gpus=len(node.gpus),
    )


def memory_series(job: ManagedJob, now: float) -> MemorySeries:
    series: dict[str, list[tuple[float, int]]] = {}
    for then, free_bytes in job.reports.memory_series:
        for node, free in free_bytes.items():
            series.setdefault(node, []).append((now - then, free))
    return MemorySeries(free_bytes=series)
