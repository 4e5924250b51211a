"""A time that no schedule can beat."""

from bisect import bisect_left

from nican.simulation.scenario import Scenario, Stage, amdahl


def lower_bound_s(scenario: Scenario) -> float:
    """For each stage, the least T in which the cores could do every task's least work.

    To end within T a task needs some least number of cores, and by Amdahl's law it takes the
    least core time on just those. Memory and the fixed groups are ignored, which only helps.
    """
    speeds = sorted((g.speed for g in scenario.cluster.group for _ in range(g.cores)), reverse=True)
    return sum(stage.before_s + _stage_bound(stage, speeds) for stage in scenario.stages)


def _stage_bound(stage: Stage, speeds: list[float]) -> float:
    work = [(t, work_s * min(i.slowdown for i in t.implementations)) for t, work_s, _ in stage.work]
    widths = range(1, len(speeds) + 1)

    def possible(within_s: float) -> bool:
        area = 0.0
        for task, work_s in work:
            if work_s <= within_s * speeds[0]:
                area += work_s
                continue
            # A group runs at its slowest core's speed, so the times need not fall with the width.
            width = next(
                (c for c in widths if work_s * amdahl(task, c) <= within_s * speeds[c - 1]), 0
            )
            if not width:
                return False
            area += width * work_s * amdahl(task, width)
        return area <= within_s * sum(speeds)

    longest_s, steps = sum(work_s for _, work_s in work) / speeds[0], 2**30
    first = bisect_left(range(steps), True, key=lambda step: possible(longest_s * step / steps))
    return longest_s * max(0, first - 1) / steps
