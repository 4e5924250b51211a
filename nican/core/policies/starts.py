"""The recipes that a search starts from."""

from collections.abc import Callable, Iterator

from nican.core.board import Ranks
from nican.core.policies.schedule import Decoder, Pick, Plan, Recipe
from nican.core.policies.situation import Item, Situation

_DEADLINES = (1.02, 1.06, 1.12, 1.2, 1.3, 1.45)
"""As multiples of the ideal time."""


def recipe_of(plan: Plan, situation: Situation) -> Recipe | None:
    """The plan in force, if it is one for the present tasks and ranks."""
    items = {item.task.number: item for item in situation.items}
    picks = [Pick(items.pop(t.number), t.ranks) for t in plan.turns if t.number in items]
    if any(rank not in situation.speed for pick in picks for rank in pick.ranks):
        return None
    restarts = frozenset(pick.item for pick in picks if pick.item.running)
    for item in items.values():
        if item.running:
            picks.insert(0, Pick(item, item.running.leader.ranks))
        elif situation.tight:
            picks.append(Pick(item, situation.units[0]))  # It may still fit nowhere.
        else:
            return None
    return Recipe(picks, restarts=restarts)


def restart_sets(situation: Situation, deadline: float) -> list[frozenset[Item]]:
    """Of the running tasks: those that would end too late or run lean, none, and all."""
    items = situation.restartable
    poor = [
        item
        for item in items
        if item.running and (item.running.left_s > deadline or item.running.leader.implementation)
    ]
    return [frozenset(poor), frozenset(), frozenset(items)]


def own_recipes(
    situation: Situation, ideal_s: float, best_s: Callable[[], float]
) -> Iterator[Recipe]:
    """A few orders, under a range of deadlines. `best_s` gives the shortest makespan so far."""
    largest_first = [Pick(item) for item in situation.items]
    orders = [sorted(largest_first, key=lambda pick: -pick.item.seconds(len(situation.speed)))]
    if situation.tight:
        orders.append([Pick(item, fills_memory=True) for item in situation.items])
    for number, factor in enumerate(_DEADLINES):
        deadline = ideal_s * factor
        picks = orders[-1] if situation.tight and number % 2 else largest_first
        yield Recipe(picks, deadline, restart_sets(situation, deadline)[0])
    # Where memory slows the tasks, the ideal is far off, and the best so far is a better guide.
    for factor in (1.0, 0.94, 0.85):
        deadline = best_s() * factor
        poor, *others = restart_sets(situation, deadline)
        for restarts in dict.fromkeys([poor, *others]):
            yield Recipe(largest_first, deadline, restarts)
        for picks in orders:
            if picks != largest_first:
                yield Recipe(picks, deadline, poor)


def dealt(decoder: Decoder, groups: list[Ranks], restarts: frozenset[Item], by_end: bool) -> Recipe:
    """Largest first, each to the group that is free first, or that would end it first."""
    situation = decoder.situation
    free_at = decoder.timetable(restarts).free_at
    free = {group: max(free_at[rank] for rank in group) for group in groups}
    speed = {group: min(situation.speed[rank] for rank in group) for group in groups}
    picks = []
    for item in situation.items:
        if item.running and item not in restarts:
            picks.append(Pick(item, item.running.leader.ranks))
            continue
        fitting = [g for g in groups if not situation.tight or decoder.fits_alone(item, g)]
        ends = {g: free[g] + item.seconds(len(g)) / speed[g] for g in fitting or groups}
        group = min(ends, key=(ends if by_end else free).__getitem__)
        free[group] = ends[group]
        picks.append(Pick(item, group))
        decoder.spent_s += (3e-6 if situation.tight else 0.5e-6) * len(groups)
    return Recipe(picks, restarts=restarts)
