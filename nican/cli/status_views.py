"""The manager's status as views, short enough to read for a thousand nodes."""

from nican.base.units import count_of, show_bytes, show_seconds
from nican.base.views import Table, View
from nican.cli.progress import position
from nican.protocol.replies import JobStatus, NodeStatus, Status

_SHOWN = 10


def show_status(status: Status) -> list[View]:
    views: list[View] = [_headline(status)]
    if status.nodes:
        # Where not all fit, those in trouble come first.
        nodes = sorted(status.nodes, key=lambda n: (n.alive, not n.drained, n.free_memory_bytes))
        nodes = nodes[:_SHOWN] if len(nodes) > _SHOWN else sorted(nodes, key=lambda n: n.name)
        columns = ["node", "state", "cores used", "free", "promised", "speed", "GPUs"]
        views.append(Table(_title("Nodes", len(status.nodes)), columns, list(map(_node, nodes))))
    jobs = status.jobs[:_SHOWN]
    if jobs:
        rows = [[j.id, j.name, str(j.cores), str(j.ranks), position(j)] for j in jobs]
        columns = ["id", "job", "cores", "ranks", "progress"]
        views.append(Table(_title("Jobs", len(status.jobs)), columns, rows))
    tasks = [
        [
            job.name,
            task.name + (f" and {task.count - 1} more" if task.count > 1 else ""),
            f"{task.cores} on {task.node}",
            task.implementation,
            show_seconds(task.running_s),
        ]
        for job in jobs
        for task in job.running
    ]
    if tasks:
        views.append(Table("Running", ["job", "task", "group", "as", "for"], tasks[:_SHOWN]))
    if waits := [[job.name, why] for job in jobs if (why := _wait(job))]:
        views.append(Table("Waiting", ["job", "why"], waits))
    if changes := [[job.name, text] for job in jobs for text in _choices(job)]:
        views.append(Table("Placement and adaptations", ["job", "what and why"], changes))
    return views


def status_lines(status: Status) -> list[str]:
    lines = [_headline(status)]
    lines += [f"{node.name} is silent" for node in status.nodes if not node.alive][:_SHOWN]
    for job in status.jobs:
        texts = [position(job), _wait(job), *_choices(job)]
        lines += [f"{job.name}: {text}" for text in texts if text]
    return lines


def _headline(status: Status) -> str:
    alive = [node for node in status.nodes if node.alive]
    cores, used = sum(n.cores for n in alive), sum(n.promised_cores for n in alive)
    silent = len(status.nodes) - len(alive)
    if not status.nodes:
        return f"Policy {status.policy}. No monitor reports; start one with `nican monitor`."
    return (
        f"Policy {status.policy}. {count_of(len(alive), 'node')}"
        f"{f' and {silent} silent' if silent else ''}, {used} of {count_of(cores, 'core')} in "
        f"use, {show_bytes(sum(node.free_memory_bytes for node in alive))} free."
    )


def _title(name: str, count: int) -> str:
    return name if count <= _SHOWN else f"{name} ({_SHOWN} of {count:,}; --json has more)"


def _node(node: NodeStatus) -> list[str]:
    return [
        node.name,
        "silent" if not node.alive else "drained" if node.drained else "up",
        f"{node.promised_cores}/{node.cores}",
        show_bytes(node.free_memory_bytes),
        show_bytes(node.promised_memory_bytes),
        f"{node.speed:.2f}",
        str(node.gpus),
    ]


def _wait(job: JobStatus) -> str:
    if job.state in ("waiting", "recovering"):
        return job.reason
    return f"{count_of(job.queued, 'task')}, for {job.waits_for}" if job.queued else ""


def _choices(job: JobStatus) -> list[str]:
    if job.state in ("failed", "refused"):
        return [job.reason]
    return [job.reason, *job.adaptations[-2:]] if job.state == "running" else []
