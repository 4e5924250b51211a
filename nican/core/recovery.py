"""What becomes of a job whose ranks died, fell silent or never came up."""

from collections.abc import Sequence

from nican.base.units import count_of, show_seconds
from nican.core.board import Running
from nican.core.node import Node
from nican.core.tenant import Tenant

_MOST_SUSPECTS = 10_000
_LAUNCHER_HEARD_S = 3.0
"""A launcher asks after its job several times in this long, unless it is suspended."""


def ranks_ended(tenant: Tenant, crashed: bool, now: float) -> None:
    job = tenant.job
    job.attempt += 1
    if job.cancelled:
        tenant.stop_running("stopped", "The job was cancelled.", now)
    elif not crashed:
        tenant.stop_running("waiting", "it asked for a new layout", now)
    elif job.order == "restart":
        job.crashes.count += 1
        tenant.stop_running("recovering", job.reason, now)
    else:
        names = {task.name: None for run in _attempts(tenant) for task in run.tasks}
        job.crashes.suspects = list(names)[:_MOST_SUSPECTS]
        if not job.processes.pids:  # They never came up, so any kill is likely another's.
            job.crashes.harmless_kills = {}
        job.crashes.count += 1
        tenant.stop_running("recovering", "a rank died", now)


def judge_crash(tenant: Tenant, nodes: dict[str, Node], now: float) -> None:
    """Once fresh samples can show whether the kernel ran out of memory, retry or give up."""
    job = tenant.job
    crashes = job.crashes
    if now - job.state_since < 1.5 * job.policy.timeouts.sample_s:
        return
    starved = [
        name
        for name, before in crashes.harmless_kills.items()
        if name in nodes and (nodes[name].oom_kills or 0) > before[0]
    ]
    cause = f"{starved[0]} ran out of memory and killed a rank" if starved else job.reason
    for name in crashes.suspects:
        crashes.strikes[name] = crashes.strikes.get(name, 0) + 1
        if starved:
            crashes.memory_boost[name] = 2 * crashes.memory_boost.get(name, 1)
    retries = job.policy.retries
    culprits = [name for name in crashes.suspects if crashes.strikes[name] > retries.task]
    fix = "Give it more memory." if starved else "See ranks.log in the run's folder."
    if culprits:
        times = count_of(crashes.strikes[culprits[0]], "time")
        job.move("failed", f"Task '{culprits[0]}' killed its rank {times} ({cause}). {fix}", now)
    elif crashes.count > retries.job:
        times = count_of(crashes.count, "time")
        job.move("failed", f"The job lost a rank {times} (last: {cause}). {fix}", now)
    else:
        more = ", and its tasks ask for twice the memory" if starved and crashes.suspects else ""
        job.reports.adapted(f"{cause}; the job restarts from its stored state{more}")
        job.move("waiting", cause, now)
    crashes.suspects = []


def watch_for_stall(tenant: Tenant, nodes: dict[str, Node], now: float) -> None:
    """MPI cannot drop a rank, so one that stays silent holds the job until it is restarted."""
    job = tenant.job
    timeouts = job.policy.timeouts
    if now - job.heard_at > _LAUNCHER_HEARD_S:
        job.processes.suspended_at = now
    stalled_s = now - max(job.reports.progress_at, job.processes.suspended_at)
    if job.order or stalled_s <= timeouts.stalled_s:
        return
    lost = job.lost_ranks(now)
    if not lost:
        _watch_the_start(tenant, stalled_s)
        return
    if any(lost.isdisjoint(run.ranks) for run in _attempts(tenant)):
        return  # A restart would throw away work that is going well.
    cause = f"{job.describe_ranks(lost)} fell silent"
    silent_s = timeouts.silent_s
    heard = [node for node in nodes.values() if now - node.heard_at < silent_s]
    if job.restartable and any(map(job.may_use, heard)):
        job.order = "restart"
        job.reason = cause
    elif stalled_s > timeouts.memory_wait_s:
        fix = "Check that node and its monitor, and run the job again."
        tenant.stop_running("failed", f"For {show_seconds(stalled_s)}, {cause}. {fix}", now)
    else:
        why = "no other node can take it" if job.restartable else "NICAN did not start its ranks"
        patience = show_seconds(timeouts.memory_wait_s)
        job.reports.note(f"{cause}. The job cannot move, as {why}; it waits up to {patience}.")


def _watch_the_start(tenant: Tenant, waited_s: float) -> None:
    """Restart ranks that never attach. Each try gets twice as long, as starts can be slow."""
    job = tenant.job
    if job.processes.pids or tenant.phase or tenant.tuning or not job.restartable:
        return
    timeouts = job.policy.timeouts
    patience_s = (timeouts.silent_s + timeouts.stalled_s) * 2 ** (1 + min(job.crashes.count, 10))
    if waited_s > patience_s:
        job.order = "restart"
        job.reason = f"its ranks had not all started after {show_seconds(patience_s)}"
    else:
        job.reports.note(
            "its ranks have not all started yet (see ranks.log); they are started again after "
            f"{show_seconds(patience_s)}"
        )


def _attempts(tenant: Tenant) -> Sequence[Running]:
    return list(tenant.phase.board.running.values()) if tenant.phase else []
