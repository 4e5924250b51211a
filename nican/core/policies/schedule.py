"""Decode a recipe into a schedule, from expected times and the memory that is spare.

A recipe lists picks in the order in which they get ranks. A pick that does not name its ranks
gets as few as end it by the recipe's deadline, since by Amdahl's law more would waste core time.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import chain
from operator import mul
from typing import NamedTuple

from nican.core.board import Ranks, Running
from nican.core.policies.situation import Item, Situation

_LEAST_HEDGE = 0.02
_HEDGE_PER_SCATTER = 0.6
_RESTART_SHARE = 0.01
_RESTART_S = 0.2
"""Giving up anything must gain this share of the time left, and these seconds besides."""
_SHARE_PER_SCATTER = 0.3
"""The less certain the estimates are, the more it must gain."""
_SHARE_EACH = 0.001


class Pick(NamedTuple):
    item: Item
    ranks: Ranks = ()
    least_width: int = 1
    pool: int | None = None
    """Which of `Decoder.pools` its ranks come from, if not the one that wastes least."""


class Pool(NamedTuple):
    """A range of bands that a group may come from."""

    first: int
    last: int
    speed: float
    """That of its slowest rank."""


class Recipe(NamedTuple):
    picks: list[Pick]
    deadline: float = math.inf
    restarts: frozenset[Item] = frozenset()
    """The running tasks that start again. The others' picks are passed over."""


class Step(NamedTuple):
    item: Item
    ranks: Ranks
    implementation: int
    start: float
    end: float


class Schedule(NamedTuple):
    left_out: int
    """Tasks that fit nowhere until more memory is free."""
    cost: float
    """The makespan, with a hedge against late tasks and a price on restarts."""
    makespan: float
    steps: list[Step]
    recipe: Recipe


class _Timetable:
    """When each rank falls free, and how long each node's memory is held."""

    def __init__(self, situation: Situation, band_of: dict[int, int]) -> None:
        self._situation = situation
        self._band_of = band_of
        self.free_at = dict.fromkeys(situation.speed, 0.0)
        self.lines = [[(0.0, rank) for rank in sorted(band)] for band in situation.bands]
        """For each band, its ranks in the order in which they fall free."""
        self.holding: dict[str, list[tuple[float, int]]] = {node: [] for node in situation.room}
        """For each node, when each of its tasks ends and the bytes that it holds until then."""

    def book(self, ranks: Ranks, bytes_per_rank: int, end: float) -> None:
        free_at = self.free_at
        for rank in ranks:
            if rank in free_at:
                line = self.lines[self._band_of[rank]]
                del line[bisect_left(line, (free_at[rank], rank))]
                insort(line, (end, rank))
                free_at[rank] = end
        if bytes_per_rank and self._situation.tight:
            for node, count in self._situation.per_node(ranks):
                insort(self.holding[node], (end, count * bytes_per_rank))


class Decoder:
    def __init__(self, situation: Situation) -> None:
        self.situation = situation
        bands = situation.bands
        slowest = [min(situation.speed[rank] for rank in band) for band in bands]
        self.pools = [Pool(band, band + 1, speed) for band, speed in enumerate(slowest)]
        ends = [n for n in range(2, len(bands)) if slowest[n] < 0.97 * slowest[n - 1]]
        if len(bands) > 1:
            self.pools += [Pool(0, n, slowest[n - 1]) for n in [*ends[-4:], len(bands)]]
        self._band_of = {rank: number for number, band in enumerate(bands) for rank in band}
        scatter = situation.board.history.scatter(0)
        self.hedge = max(_LEAST_HEDGE, _HEDGE_PER_SCATTER * scatter)
        """A task counts as late if it would be so by running this much longer. That keeps long
        tasks from ending last, where nothing could make up for a wrong estimate."""
        self._restart_share = _RESTART_SHARE + _SHARE_PER_SCATTER * scatter
        self.spent_s = 0.0
        """About how long the decodings have taken, counted and not timed: the core has no clock."""

    def decode(self, recipe: Recipe) -> Schedule:
        situation = self.situation
        table = self.timetable(recipe.restarts)
        kept = [item for item in situation.restartable if item not in recipe.restarts]
        latest = max((i.running.left_s * (1 + self.hedge) for i in kept if i.running), default=0)
        steps = []
        left_out = 0
        for pick in recipe.picks:
            item = pick.item
            if item.running and item not in recipe.restarts:
                continue
            step = self._step(pick, recipe.deadline, table)
            if step is None:
                left_out += 1
                continue
            steps.append(step)
            need = situation.needs(item, len(step.ranks))[step.implementation]
            table.book(step.ranks, need, step.end)
            latest = max(latest, step.end + self.hedge * (step.end - step.start))
            self.spent_s += 2e-6 + 0.5e-6 * len(step.ranks)
        ends = table.free_at.values()
        makespan = max(ends)
        # This term breaks ties in favour of ranks that end early, which leaves room to gain.
        cost = max(latest, makespan) + 0.01 * math.sqrt(sum(end * end for end in ends) / len(ends))
        if recipe.restarts:
            share = self._restart_share + _SHARE_EACH * len(recipe.restarts)
            cost += share * makespan + _RESTART_S
        return Schedule(left_out, cost, makespan, steps, recipe)

    def timetable(self, restarts: frozenset[Item]) -> _Timetable:
        """With only the running attempts booked."""
        situation = self.situation
        table = _Timetable(situation, self._band_of)
        busy: list[tuple[Running, float]] = list(situation.busy)
        for item in situation.restartable:
            assert item.running
            free_s = item.ready_s if item in restarts else item.running.left_s
            busy.append((item.running.leader, free_s))
        for run, free_s in busy:
            table.book(run.ranks, run.bytes_per_rank, free_s)
        self.spent_s += 10e-6 + 0.6e-6 * len(table.free_at) + 1e-6 * len(busy)
        return table

    def _step(self, pick: Pick, deadline: float, table: _Timetable) -> Step | None:
        """Of the ways that meet the deadline, the one that uses the least; else the soonest."""
        item = pick.item
        situation = self.situation
        speed = situation.speed
        free_at = table.free_at
        shapes = item.task.implementations
        best = None
        best_score = (True, math.inf)
        for ranks in self._teams(pick, deadline, table):
            if ranks is None:
                # One rank at full speed wastes nothing, so no group across bands can be better.
                if best and not best_score[0] and len(best[0]) == 1 and best[1] == 0:
                    break
                continue
            if len(ranks) == 1:
                power = speed[ranks[0]]
                seconds = item.work_s / power
                ready = free_at[ranks[0]]
                earlier = ready * power
            else:
                speeds = [speed[rank] for rank in ranks]
                frees = [free_at[rank] for rank in ranks]
                power = sum(speeds)
                seconds = item.seconds(len(ranks)) / min(speeds)
                ready = max(frees)
                earlier = sum(map(mul, frees, speeds))
            ready = max(ready, item.ready_s)
            self.spent_s += 2e-6
            for fit, shape in enumerate(shapes):
                duration = seconds * shape.slowdown
                score = self._score(ready + duration, duration, deadline, power, earlier)
                if score >= best_score:
                    break
                start = self._with_memory(item, ranks, fit, table) if situation.tight else 0
                if start > ready:
                    score = self._score(start + duration, duration, deadline, power, earlier)
                if score < best_score:
                    best = (ranks, fit, max(start, ready), max(start, ready) + duration)
                    best_score = score
                if start <= ready:
                    break
        return Step(item, *best) if best else None

    def _score(
        self, end: float, duration: float, deadline: float, power: float, earlier: float
    ) -> tuple[bool, float]:
        """Whether it is late, and then its end; else the core time that it uses or leaves idle."""
        hedged = end + self.hedge * duration
        if hedged >= deadline:
            return True, hedged
        return False, (end * power - earlier) * (1 + 0.02 * end / deadline)

    def _teams(self, pick: Pick, deadline: float, table: _Timetable) -> Iterator[Ranks | None]:
        """The ranks worth trying. None marks where those within one band end."""
        item = pick.item
        situation = self.situation
        if pick.ranks:
            divides = item.task.parallel_fraction or not situation.board.regroup
            yield pick.ranks if divides else pick.ranks[:1]
        elif pick.pool is not None and item.serial < 1:
            yield self._team(pick, self.pools[pick.pool % len(self.pools)], deadline, table)
        elif pick.pool is not None:
            yield (table.lines[pick.pool % len(table.lines)][0][1],)
        else:
            for pool in self.pools[: len(table.lines)]:
                yield self._team(pick, pool, deadline, table)
            if len(table.lines) > 1 and item.task.parallel_fraction:
                yield None
                for pool in self.pools[len(table.lines) :]:
                    yield self._team(pick, pool, deadline, table)
                yield from self._pooling_memory(table) if situation.tight else ()

    def _team(self, pick: Pick, pool: Pool, deadline: float, table: _Timetable) -> Ranks:
        """The fewest of the pool's ranks that meet the deadline, or those that end soonest."""
        item = pick.item
        lines = table.lines[pool.first : pool.last]
        line = lines[0] if len(lines) == 1 else sorted(chain(*lines))
        work_s = item.work_s * (1 + self.hedge) / pool.speed
        self.spent_s += 1e-6
        if item.serial == 1 or (pick.least_width == 1 and line[0][0] + work_s <= deadline):
            return (line[0][1],)
        serial_s = work_s * item.serial
        parallel_s = work_s - serial_s
        width = 1
        soonest = math.inf
        for count in range(min(pick.least_width, len(line)), len(line) + 1):
            start = max(line[count - 1][0], item.ready_s)
            end = start + serial_s + parallel_s / count
            if end < 0.999 * soonest:
                width = count
                soonest = end
            if end <= deadline or start + serial_s > soonest:
                break
        self.spent_s += 2e-6 + 0.5e-6 * count
        return tuple([rank for _, rank in line[:width]])

    def _pooling_memory(self, table: _Timetable) -> list[Ranks]:
        """One rank on each of the two roomiest nodes, and one on every node."""
        situation = self.situation
        firsts = [line[0][1] for line in table.lines]
        firsts.sort(key=lambda rank: -situation.room[situation.board.node_of[rank]])
        return [tuple(firsts[:count]) for count in sorted({2, len(firsts)})]

    def _with_memory(self, item: Item, ranks: Ranks, fit: int, table: _Timetable) -> float:
        """The time from which these ranks' nodes have the memory for an implementation."""
        situation = self.situation
        need = situation.needs(item, len(ranks))[fit]
        start = 0.0
        for node, count in situation.per_node(ranks) if need else ():
            allowed_bytes = situation.room[node] - count * need
            start = max(start, _free_from(table.holding[node], allowed_bytes))
            self.spent_s += 2.5e-6
        return start

    def fits_alone(self, item: Item, ranks: Ranks) -> bool:
        need = min(self.situation.needs(item, len(ranks)))
        room = self.situation.room
        return not need or all(n * need <= room[node] for node, n in self.situation.per_node(ranks))


def _free_from(holding: list[tuple[float, int]], allowed_bytes: int) -> float:
    """The time from which other tasks hold no more than `allowed_bytes` of a node."""
    if allowed_bytes < 0:
        return math.inf
    for end, held in reversed(holding):
        allowed_bytes -= held
        if allowed_bytes < 0:
            return end
    return 0.0
