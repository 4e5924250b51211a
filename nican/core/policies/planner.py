"""Search for a short schedule of the waiting tasks.

The search starts from the schedule in force, the paper's orders, and a few orders of its own under
a range of deadlines. So by its own estimates it is never worse than those. It then keeps each
random change that does no harm.
"""

import math
import random
from collections.abc import Iterator

from nican.core.board import Ranks
from nican.core.policies.schedule import Decoder, Pick, Schedule, Step

_DEADLINES = (1.0, 1.06, 1.12, 1.2, 1.3, 1.45)
"""As multiples of the ideal time."""
_ALLOWANCE = 1.03
"""A schedule may be this much longer to keep tasks by their data, or to wait for memory."""
_CLOSE_ENOUGH = 1.01
_MOST_CHANGES = 600


def search(decoder: Decoder, current: list[Step], budget_s: float, most_s: float) -> list[Step]:
    """Improve for `budget_s`. Gives no steps if the starts alone would take over `most_s`."""
    board, ideal_s = decoder.board, _ideal_s(decoder)
    schedules = []
    for start in _starts(decoder, current, ideal_s):
        schedules.append(start)
        if decoder.spent_s > most_s:
            return []
    fixed = [s.makespan for s in schedules if not isinstance(s.picks[0].shape, int)]
    ceiling_s = min(fixed) if fixed and not current else math.inf

    def merit(schedule: Schedule) -> tuple[int, bool, float]:
        return schedule.left_out, schedule.makespan > ceiling_s, schedule.cost

    best = min(schedules, key=merit)
    flexible = [s for s in schedules if isinstance(s.picks[0].shape, int)]
    working = min(flexible or schedules, key=_badness)
    rng = random.Random(len(decoder.tasks))
    for _ in range(_MOST_CHANGES):
        if decoder.spent_s > budget_s or not working.steps or best.cost <= _CLOSE_ENOUGH * ideal_s:
            break
        if board.regroup:
            deadline = working.cost * (1 - 0.06 * rng.random() ** 2)
            changed = decoder.decode(_reordered(working, rng), deadline)
        else:
            changed = decoder.decode(_exchanged(working, decoder.units, rng))
        working = min(changed, working, key=_badness)
        best = min(best, changed, key=merit)
    if slowed := {step.task.number for step in best.steps if step.implementation}:
        # Memory may come back, so a task that would run lean now goes as late as is harmless.
        picks = [Pick(s.task, len(s.ranks) if board.regroup else s.ranks) for s in best.steps]
        late = decoder.decode(sorted(picks, key=lambda p: p.task.number in slowed), best.cost)
        if not late.left_out and late.makespan <= _ALLOWANCE * best.makespan:
            best = late
    homes = [(board.job.homes.get(task.name, -1),) for task in decoder.tasks]
    if board.usable.issuperset(homes):
        at_home = decoder.decode(list(map(Pick, decoder.tasks, homes)))
        if not at_home.left_out and at_home.cost <= _ALLOWANCE * best.cost:
            best = at_home
    return sorted(best.steps, key=lambda step: step.start)


def _badness(schedule: Schedule) -> tuple[int, float]:
    return schedule.left_out, schedule.cost


def _ideal_s(decoder: Decoder) -> float:
    """About the least time in which the cores can do the work, and what dividing it wastes."""
    speed = decoder.speed
    power, fastest = sum(speed.values()), max(speed.values())
    held = sum(decoder.free_at[rank] * speed[rank] for rank in speed)
    longest = max(decoder.seconds(task, len(speed)) for task in decoder.tasks)
    even = (held + sum(decoder.work.values())) / power
    low = max(even, longest / fastest, *decoder.free_at.values(), 1e-12)
    if not decoder.board.regroup:
        return low

    def needed_s(deadline: float) -> float:
        widths = ((task, decoder.least_width(task, deadline * fastest)) for task in decoder.tasks)
        return (held + sum(width * decoder.seconds(task, width) for task, width in widths)) / power

    high = needed_s(low)
    while high > _CLOSE_ENOUGH * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if needed_s(middle) <= middle else (middle, high)
    return low


def _starts(decoder: Decoder, current: list[Step], ideal_s: float) -> Iterator[Schedule]:
    board, usable = decoder.board, decoder.speed.keys()
    kept = [Pick(step.task, step.ranks) for step in current if usable >= set(step.ranks)]
    if len(kept) == len(decoder.tasks):
        yield decoder.decode(kept)
    groups = [group for group in board.groups if usable >= set(group)]
    if groups and not (board.regroup and current):
        nodes = {group: len({board.node_of[rank] for rank in group}) for group in groups}
        for strength in (len, nodes.__getitem__):
            yield _dealt(decoder, sorted(groups, key=strength, reverse=True), by_end=False)
    if board.regroup:
        picks = [Pick(task, 1) for task in decoder.tasks]
        yield from (decoder.decode(picks, ideal_s * factor) for factor in _DEADLINES)
        others = [sorted(picks, key=lambda pick: -decoder.seconds(pick.task, len(usable)))]
        if decoder.tight:
            per_rank = sum(map(board.task_bytes, board.job.nodes)) / len(usable)
            others += [[Pick(task, board.memory_width(task, per_rank)) for task in decoder.tasks]]
        for other in filter(picks.__ne__, others):
            yield from (decoder.decode(other, ideal_s * factor) for factor in _DEADLINES[1::2])
    else:
        yield _dealt(decoder, decoder.units, by_end=True)


def _dealt(decoder: Decoder, groups: list[Ranks], by_end: bool) -> Schedule:
    """Largest first, each to the group that is free first, or that would end it first."""
    free = {group: max(decoder.free_at[rank] for rank in group) for group in groups}
    speed = {group: decoder.board.speed(group) for group in groups}
    picks = []
    for task in decoder.tasks:
        fitting = [g for g in groups if not decoder.tight or decoder.fits_alone(task, g)]
        ends = {g: free[g] + decoder.seconds(task, len(g)) / speed[g] for g in fitting or groups}
        group = min(ends, key=(ends if by_end else free).__getitem__)
        free[group] = ends[group]
        picks.append(Pick(task, group))
    return decoder.decode(picks)


def _reordered(schedule: Schedule, rng: random.Random) -> list[Pick]:
    """One task, more often a large one, gets another least width or another turn."""
    picks = list(schedule.picks)
    i, j = (int(len(picks) * rng.random() ** 2.5) for _ in range(2))
    task = picks[i].task
    if rng.random() < 0.6:
        width = next((len(step.ranks) for step in schedule.steps if step.task is task), 1)
        picks[i] = Pick(task, rng.choice((1, width + 1, width + 1, width + rng.randint(1, width))))
    else:
        picks.insert(j, picks.pop(i))
    return picks


def _exchanged(schedule: Schedule, groups: list[Ranks], rng: random.Random) -> list[Pick]:
    """A task of the group that ends last moves to another group, or swaps with any task."""
    picks = list(schedule.picks)
    last = max(schedule.steps, key=lambda step: step.end).ranks
    i = rng.choice([i for i, pick in enumerate(picks) if pick.shape == last])
    j = rng.randrange(len(picks))
    if rng.random() < 0.3:
        picks[i] = Pick(picks[i].task, rng.choice(groups))
    else:
        picks[i], picks[j] = Pick(picks[i].task, picks[j].shape), Pick(picks[j].task, last)
    return picks
