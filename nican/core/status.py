"""Describe jobs and nodes for launchers and `nican status`."""

from itertools import islice

from nican.core.history import History
from nican.core.job import Job
from nican.core.node import Node
from nican.protocol.replies import JobStatus, MemorySeries, NodeStatus, RunningTask

_SHOWN_TASKS = 8


def job_status(job: Job, now: float, with_slots: bool = False) -> JobStatus:
    label, done, total = job.progress
    since, done_then = job.progress_from
    left_s = None
    if job.state == "running" and total >= done > done_then:
        left_s = (job.progress_at - since) * (total - done) / (done - done_then)
    running, queued, waits_for = [], 0, ""
    if job.phase and not job.phase.over:
        board = job.phase.board
        queued = len(board.waiting)
        waits_for = (board.waits_for if board.idle else "a free core") if queued else ""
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
        if job.phase.accepted:
            left_s = time_left_s(job, now)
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
        label=label,
        done=done,
        total=total,
        left_s=left_s,
        queued=queued,
        waits_for=waits_for,
        running=tuple(running),
        notes=tuple(job.notes) if with_slots else (),
        adaptations=tuple(job.adaptations),
    )


def time_left_s(job: Job, now: float) -> float:
    """Of the present phase, by the learnt times."""
    assert job.phase
    board = job.phase.board
    return max(board.waiting_s() / board.power(), board.running_s(now))


def node_status(node: Node, history: History) -> NodeStatus:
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
        speed=history.speed(node.name),
        gpus=len(node.gpus),
    )


def memory_series(job: Job, now: float) -> MemorySeries:
    series: dict[str, list[tuple[float, int]]] = {}
    for then, free_bytes in job.memory_series:
        for node, free in free_bytes.items():
            series.setdefault(node, []).append((now - then, free))
    return MemorySeries(free_bytes=series)
