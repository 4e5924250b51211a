"""What becomes of a job whose ranks died or fell silent."""

from nican.base.units import count_of
from nican.core.job import Job
from nican.core.node import Node

_MOST_SUSPECTS = 10_000


def ranks_ended(job: Job, crashed: bool, now: float) -> None:
    job.attempt += 1
    if job.cancelled:
        job.move("stopped", "The job was cancelled.", now)
    elif not crashed:
        job.move("waiting", "it asked for a new layout", now)
    else:
        blameless = job.order == "restart" or job.phase is None
        runs = [] if blameless or not job.phase else job.phase.board.running.values()
        job.suspects = [task.name for run in runs for task in run.tasks][:_MOST_SUSPECTS]
        job.crashes += 1
        job.move("recovering", job.reason if job.order == "restart" else "a rank died", now)


def judge_crash(job: Job, nodes: dict[str, Node], now: float) -> None:
    """Once fresh samples can show whether the kernel ran out of memory, retry or give up."""
    if now - job.state_since < 1.5 * job.policy.timeouts.sample_s:
        return
    starved = [
        name
        for name, before in job.oom_kills.items()
        if (sample := nodes[name].sample if name in nodes else None)
        and before is not None
        and (sample.oom_kills or 0) > before
    ]
    cause = f"{starved[0]} ran out of memory and killed a rank" if starved else job.reason
    for name in job.suspects:
        job.strikes[name] = job.strikes.get(name, 0) + 1
        if starved:
            job.memory_boost[name] = 2 * job.memory_boost.get(name, 1)
    culprits = [name for name in job.suspects if job.strikes[name] > job.policy.retries.task]
    fix = "Give it more memory." if starved else "See ranks.log in the run's folder."
    if culprits:
        times = count_of(job.strikes[culprits[0]], "time")
        job.move("failed", f"Task '{culprits[0]}' killed its rank {times} ({cause}). {fix}", now)
    elif job.crashes > job.policy.retries.job:
        times = count_of(job.crashes, "time")
        job.move("failed", f"The job lost a rank {times} (last: {cause}). {fix}", now)
    else:
        more = ", and its tasks ask for twice the memory" if starved and job.suspects else ""
        job.adapted(f"{cause}; the job restarts from its stored state{more}")
        job.move("waiting", cause, now)
    job.suspects = []


def watch_for_stall(job: Job, now: float) -> None:
    """MPI cannot drop a rank, so one that stays silent holds the job until it is restarted."""
    lost, timeouts = job.lost_ranks(now), job.policy.timeouts
    if not job.restartable or job.order or not 0 < len(lost) < len(job.slots):
        return
    runs = job.phase.board.running.values() if job.phase else ()
    if now - job.progress_at > timeouts.stalled_s and all(run.abandoned for run in runs):
        job.order, job.reason = "restart", f"{job.describe_ranks(lost)} fell silent"
