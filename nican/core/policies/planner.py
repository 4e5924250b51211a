"""Search for a short schedule of the waiting tasks, and of running ones that should start again.

The search starts from the schedule in force, the paper's orders, and a few orders of its own under
a range of deadlines. So by its own estimates it is never worse than those. It then tries random
changes, and keeps those that do little harm. It can pause after each, and go on later.
"""

import math
import random
from collections.abc import Iterator

from nican.core.policies import starts
from nican.core.policies.changes import changed
from nican.core.policies.schedule import Decoder, Pick, Plan, Recipe, Schedule, Turn
from nican.core.policies.situation import Situation

_ALLOWANCE = 1.02
"""A schedule may be this much longer to keep tasks by their data, or to wait for memory."""
_CLOSE_ENOUGH = 0.01
_FAR = 1.1
_ROUNDING_S = 1e-9
_TOLERATED = 0.004
"""A change may lengthen the working schedule by about this part, to leave a dead end."""
_WORTH = 0.15
"""The search may take this part of the time that a perfect schedule would save."""
_LONGEST_S = 1.0
_TRIES_PER_TASK = 100
_MENDING_EFFORT = 0.15
_MOST_TRIES = 2000
"""In a row without gain."""


class Search:
    def __init__(self, situation: Situation, plan: Plan, is_mending: bool) -> None:
        # Mending a plan after a surprise deserves less effort than making one.
        self._effort = _MENDING_EFFORT if is_mending else 1.0
        self.spent_s = 0.0
        self.finished = False
        self._rng = random.Random(len(situation.items))
        self._fruitless = 0
        self._ceiling_s = math.inf
        """The best of the paper's orders. No hedge may cost so much as to end later."""
        self._best: Schedule | None = None
        self._working: Schedule | None = None
        self._planned: tuple[Schedule, Plan] | None = None
        self._take(situation)
        self._starts: Iterator[Schedule] | None = self._first_schedules(plan)

    def _take(self, situation: Situation) -> None:
        self.situation = situation
        self._decoder = Decoder(situation)
        self._ideal_s = situation.ideal_s()
        self.spent_s += 40e-6 + 12e-6 * len(situation.items) + 1e-6 * len(situation.speed)

    @property
    def has_started(self) -> bool:
        """Whether all of its first schedules are known, so that its best can be trusted."""
        return self._starts is None

    @property
    def makespan_s(self) -> float:
        return self._best.makespan if self._best else self._ideal_s

    @property
    def is_far_from_ideal(self) -> bool:
        return self.makespan_s > _FAR * self._ideal_s

    def move_to(self, situation: Situation, plan: Plan) -> None:
        """Go on with the same search, now that tasks have started or ended as planned."""
        working = self._working
        passed_s = situation.at - self.situation.at
        self._take(situation)
        self._ceiling_s += _ROUNDING_S - passed_s
        self._best = None
        self._working = None
        recipe = starts.recipe_of(plan, situation)
        if recipe is None or working is None:
            self._starts = self._first_schedules(plan)
            return
        self._consider(self._decoder.decode(recipe))
        picks = recipe.picks
        deadline = max(self._ideal_s, working.recipe.deadline - passed_s)
        if situation.board.regroup:
            items = {item.task.number: item for item in situation.items}
            known = [
                pick._replace(item=items.pop(pick.item.task.number))
                for pick in working.recipe.picks
                if pick.item.task.number in items
            ]
            picks = [*map(Pick, items.values()), *known]
        for restarts in dict.fromkeys([recipe.restarts, frozenset(situation.restartable)]):
            self._consider(self._decoder.decode(Recipe(picks, deadline, restarts)))

    def run(self, budget_s: float) -> None:
        until_s = self.spent_s + budget_s
        while not self.finished and self.spent_s < until_s:
            before_s = self._decoder.spent_s
            if self._starts is None:
                self._try_a_change()
            elif schedule := next(self._starts, None):
                self._consider(schedule)
            else:
                self._starts = None
            self.spent_s += self._decoder.spent_s - before_s
            self.finished = self.has_started and not self._could_repay()

    def _could_repay(self) -> bool:
        assert self._best
        scatter = self.situation.board.history.scatter(0)
        # Finer differences than the estimates' own errors are not worth seeking.
        gap_s = self._best.makespan - (1 + max(_CLOSE_ENOUGH, scatter / 4)) * self._ideal_s
        patience = min(_MOST_TRIES, _TRIES_PER_TASK * len(self.situation.items))
        effort = min(self._effort, 1 / (1 + 40 * scatter))
        has_hope = self._fruitless < effort * patience
        return has_hope and self.spent_s < min(effort * _LONGEST_S, _WORTH * gap_s)

    def _merit(self, schedule: Schedule) -> tuple[int, bool, float]:
        return schedule.left_out, schedule.makespan > self._ceiling_s, schedule.cost

    def _consider(self, schedule: Schedule, tolerated_s: float = 0) -> None:
        if self._best is None or self._merit(schedule) < self._merit(self._best):
            if self._best and schedule.cost < 0.999 * self._best.cost:
                self._fruitless = 0
            self._best = schedule
        if self.situation.board.regroup and schedule.recipe.deadline == math.inf:
            return  # Its picks name their ranks, which leaves a change no room.
        working = self._working
        badness = (schedule.left_out, schedule.cost - tolerated_s)
        if working is None or badness <= (working.left_out, working.cost):
            self._working = schedule

    def _try_a_change(self) -> None:
        assert self._best and self._working
        self._fruitless += 1
        recipe = changed(self._working, self._best.makespan, self._decoder, self._rng)
        tolerated_s = _TOLERATED * self._best.cost * self._rng.expovariate(1)
        self._consider(self._decoder.decode(recipe), tolerated_s)

    def _first_schedules(self, plan: Plan) -> Iterator[Schedule]:
        situation = self.situation
        board = situation.board
        decode = self._decoder.decode
        in_force = starts.recipe_of(plan, situation)
        if in_force:
            yield decode(in_force)
        groups = [group for group in board.groups if situation.speed.keys() >= set(group)]
        if groups and (situation.tight or not board.regroup or not plan.turns):
            nodes = {group: len({board.node_of[rank] for rank in group}) for group in groups}
            for strength in (len, nodes.__getitem__):
                order = sorted(groups, key=strength, reverse=True)
                paper = decode(starts.dealt(self._decoder, order, frozenset(), by_end=False))
                if not board.running and not paper.left_out:
                    self._ceiling_s = min(self._ceiling_s, paper.makespan)
                yield paper
        if board.regroup:
            for recipe in starts.own_recipes(situation, self._ideal_s, lambda: self.makespan_s):
                yield decode(recipe)
                if self.makespan_s <= (1 + _CLOSE_ENOUGH / 2) * self._ideal_s:
                    break
        else:
            for restarts in dict.fromkeys(starts.restart_sets(situation, self._ideal_s)):
                yield decode(starts.dealt(self._decoder, situation.units, restarts, by_end=True))

    def plan(self) -> Plan:
        """The best so far."""
        assert self._best
        if self._planned and self._planned[0] is self._best:
            return self._planned[1]
        best = self._at_home(self._lean_last(self._best))
        steps = sorted(best.steps, key=lambda step: step.start)
        expendable = [run.id for run in self.situation.spares]
        for step in steps:
            if step.item.running:
                expendable.append(step.item.running.leader.id)
        turns = [
            Turn(s.item.task.number, s.ranks, s.implementation, s.waits_for_memory) for s in steps
        ]
        self._planned = (self._best, Plan(turns, frozenset(expendable)))
        return self._planned[1]

    def _lean_last(self, best: Schedule) -> Schedule:
        """Memory may come back, so a task that would run lean now goes as late as is harmless."""
        slowed = {step.item for step in best.steps if step.implementation}
        if not slowed or best.left_out:
            return best
        regroup = self.situation.board.regroup
        picks = [
            Pick(step.item, least_width=len(step.ranks)) if regroup else Pick(step.item, step.ranks)
            for step in sorted(best.steps, key=lambda step: step.item in slowed)
        ]
        late = self._decoder.decode(Recipe(picks, best.cost, best.recipe.restarts))
        return late if not late.left_out and late.makespan <= _ALLOWANCE * best.makespan else best

    def _at_home(self, best: Schedule) -> Schedule:
        """Each task on the rank that ran it before, and may hold data for it."""
        board = self.situation.board
        items = [item for item in self.situation.items if not item.running]
        homes = [(board.job.homes.get(item.task.name, -1),) for item in items]
        if not items or not board.usable.issuperset(homes):
            return best
        at_home = self._decoder.decode(Recipe(list(map(Pick, items, homes))))
        return at_home if not at_home.left_out and at_home.cost <= _ALLOWANCE * best.cost else best
