"""Search for a short schedule of the waiting tasks, from their expected times.

A schedule is decoded from a list of picks: each names a task and either a number of ranks or
the ranks themselves, and starts as early as those ranks and their memory allow. The search
starts from the paper's orders and from even widths, so it is never worse than those on its own
estimates, and then keeps each random change that does no harm.
"""

import math
import random
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from nican.core.board import Board, Queued, Ranks

_SPEED_CLASS = 1.15
"""Nodes whose speeds differ by less are alike when ranks are chosen."""
_HOME_ALLOWANCE = 1.03
"""A schedule that keeps tasks where their data is may be this much longer."""


class Step(NamedTuple):
    task: Queued
    ranks: Ranks
    implementation: int
    start: float
    end: float


class Pick(NamedTuple):
    task: Queued
    shape: int | Ranks


class Schedule(NamedTuple):
    cost: float
    steps: list[Step]
    picks: list[Pick]


class Planner:
    def __init__(self, board: Board) -> None:
        self.board = board
        history = board.history
        self.tasks: list[Queued] = list(board.queue)
        self.units = [unit for unit in board.units if unit in board.usable]
        self.ranks = [rank for unit in self.units for rank in unit]
        self.speed = {rank: board.speed((rank,)) for rank in self.ranks}
        self.work = {t.number: t.size * history.rate(t.kind) for t in self.tasks}
        self.serial = {
            t.number: history.serial_fraction(t.kind, t.parallel_fraction) for t in self.tasks
        }
        self.free_at = dict.fromkeys(self.ranks, 0.0)
        self.room = {node: board.spare_bytes(node) for node in board.job.nodes}
        self.holding: dict[str, list[tuple[float, int]]] = {node: [] for node in self.room}
        for run in board.running.values():
            elapsed = board.now - run.started_at
            left = max(run.expected_s - elapsed, 0.1 * (elapsed - run.expected_s), 1e-9)
            for rank in run.ranks:
                if rank in self.free_at:
                    self.free_at[rank] = left
                    self.room[board.node_of[rank]] += run.bytes_per_rank
                    self.holding[board.node_of[rank]].append((left, run.bytes_per_rank))
        self._needs: dict[tuple[int, int], list[int]] = {}
        most = max(board.bytes_per_rank(task, 1, 0) for task in self.tasks)
        most = max([most, *(run.bytes_per_rank for run in board.running.values())])
        on_node = Counter(board.node_of[rank] for rank in self.ranks)
        self.tight = most > 0 and any(most * n > self.room[node] for node, n in on_node.items())
        """Whether memory can limit the schedule at all."""
        self.classes = self._speed_classes()

    def _speed_classes(self) -> list[list[int]]:
        """The fastest ranks, then those with the next fastest, and so on to all."""
        ranks = sorted(self.ranks, key=lambda rank: -self.speed[rank])
        classes, top = [], self.speed[ranks[0]]
        for position, rank in enumerate(ranks):
            if self.speed[rank] * _SPEED_CLASS < top:
                classes.append(ranks[:position])
                top = self.speed[rank]
        return [*classes, ranks]

    def decode_cost_s(self) -> float:
        """About what one decoding takes here, so that the search can be given a budget."""
        per_pick = 3e-6 + 0.08e-6 * len(self.ranks)
        classes = len(self.classes) if self.board.regroup else 1
        return len(self.tasks) * per_pick * classes * (2.5 if self.tight else 1)

    def search(self, current: list[Step], decodings: int) -> list[Step]:
        schedules = []
        for picks in self._starts(current):
            schedules.append(self.decode(picks))
        best = min(schedules, key=lambda schedule: schedule.cost)
        rng = random.Random(len(self.tasks))
        for _ in range(decodings - len(schedules) if best.steps else 0):
            changed = self.decode(self._change(best, rng))
            if changed.cost <= best.cost:
                best = changed
        homes = self.board.job.homes
        if all((homes.get(task.name, -1),) in self.board.usable for task in self.tasks):
            at_home = self.decode([Pick(task, (homes[task.name],)) for task in self.tasks])
            if at_home.cost <= _HOME_ALLOWANCE * best.cost:
                best = at_home
        return sorted(best.steps, key=lambda step: step.start)

    def _starts(self, current: list[Step]) -> Iterator[list[Pick]]:
        board = self.board
        usable = self.free_at.keys()
        kept = [Pick(s.task, s.ranks) for s in current if usable >= set(s.ranks)]
        if {pick.task.number for pick in kept} == board.waiting.keys():
            yield kept
        groups = [group for group in board.groups if usable >= set(group)]
        if groups and not (board.regroup and current):
            yield self._deal(sorted(groups, key=lambda group: -len(group)), by_finish=False)
            nodes = {group: len({board.node_of[rank] for rank in group}) for group in groups}
            yield self._deal(sorted(groups, key=lambda group: -nodes[group]), by_finish=False)
        if not board.regroup:
            yield self._deal(self.units, by_finish=True)
            return
        bound, seen = self.lower_bound(), []
        for part in (1.0, 1.08, 1.2, 0.75, 0.55, 0.35):
            widths = [self._width(task, bound * part) for task in self.tasks]
            if widths not in seen:
                seen.append(widths)
                picks = list(map(Pick, self.tasks, widths))
                yield sorted(picks, key=lambda p: -self._seconds(p.task, _count(p.shape)))
                if part < 1.05:
                    yield picks

    def lower_bound(self) -> float:
        """The least time in which the cores could hold every task at its narrowest."""
        power = sum(self.speed.values())
        held = sum(self.free_at[rank] * self.speed[rank] for rank in self.ranks)
        fastest = max(self.speed.values())
        bound = max(
            (held + sum(self.work.values())) / power,
            max(self._seconds(task, len(self.ranks)) for task in self.tasks) / fastest,
        )
        for _ in range(4):
            widths = [(task, self._width(task, bound)) for task in self.tasks]
            area = held + sum(width * self._seconds(task, width) for task, width in widths)
            bound = max(bound, (bound + area / power) / 2)
        return bound

    def _width(self, task: Queued, within_s: float) -> int:
        typical = sum(self.speed.values()) / len(self.speed)
        work, serial = self.work[task.number] / typical, self.serial[task.number]
        return width_for(work, serial, within_s, len(self.ranks))

    def _seconds(self, task: Queued, width: int) -> float:
        serial = self.serial[task.number]
        return self.work[task.number] * (serial + (1 - serial) / width)

    def _deal(self, groups: list[Ranks], by_finish: bool) -> list[Pick]:
        """Largest first, each to the group that is free first, or that would end it first."""
        free = {group: max(self.free_at[rank] for rank in group) for group in groups}
        speed = {group: self.board.speed(group) for group in groups}
        picks = []
        for task in self.tasks:
            fitting = [g for g in groups if self._fit(task, g, math.inf, self.holding) is not None]
            ends = {g: free[g] + self._seconds(task, len(g)) / speed[g] for g in fitting or groups}
            group = min(ends, key=(ends if by_finish else free).__getitem__)
            free[group] = ends[group]
            picks.append(Pick(task, group))
        return picks

    def _change(self, schedule: Schedule, rng: random.Random) -> list[Pick]:
        picks = list(schedule.picks)
        last = max(schedule.steps, key=lambda step: step.end)
        if rng.random() < 0.5:  # Something on the ranks that end last.
            culprit = rng.choice([s.task for s in schedule.steps if last.ranks[0] in s.ranks])
            i = next(i for i, pick in enumerate(picks) if pick.task is culprit)
        else:
            i = int(len(picks) * rng.random() ** 2)
        j, move = rng.randrange(len(picks)), rng.random()
        (task, shape), (other, other_shape) = picks[i], picks[j]
        if self.board.regroup and move < 0.6 and task.parallel_fraction:
            change = rng.choice((-1, 1)) * (1 + int(_count(shape) * rng.random() / 4))
            picks[i] = Pick(task, min(len(self.ranks), max(1, _count(shape) + change)))
        elif isinstance(shape, int) or isinstance(other_shape, int) or move > 0.9:
            picks.insert(j, picks.pop(i))
        elif move < 0.35:
            picks[i] = Pick(task, rng.choice(self.units))
        else:
            picks[i], picks[j] = Pick(task, other_shape), Pick(other, shape)
        return picks

    def decode(self, picks: list[Pick]) -> Schedule:
        free_at, steps = dict(self.free_at), []
        holding = {node: list(held) for node, held in self.holding.items()} if self.tight else {}
        for task, shape in picks:
            options = self._options(task, shape, free_at)
            step = self._soonest(task, options, free_at, holding)
            if step is None:
                continue
            steps.append(step)
            for rank in step.ranks:
                free_at[rank] = step.end
            if self.tight:
                need = self._need(task, len(step.ranks))[step.implementation]
                for rank in step.ranks:
                    holding[self.board.node_of[rank]].append((step.end, need))
        ends = free_at.values()
        # The second term breaks ties in favour of ranks that end early, which leaves room to gain.
        cost = max(ends) + 1e-3 * math.sqrt(sum(end * end for end in ends) / len(ends))
        return Schedule(cost + 1e18 * (len(picks) - len(steps)), steps, picks)

    def _options(self, task: Queued, shape: int | Ranks, free_at: dict[int, float]) -> list[Ranks]:
        if not isinstance(shape, int):
            divides = len(shape) == 1 or task.parallel_fraction or not self.board.regroup
            return [shape if divides else shape[:1]]
        by_time = [sorted(ranks, key=free_at.__getitem__) for ranks in self.classes]
        options = [tuple(ranks[:shape]) for ranks in by_time if len(ranks) >= shape]
        if self.tight:
            on_node: dict[str, list[int]] = {}
            for rank in by_time[-1]:
                on_node.setdefault(self.board.node_of[rank], []).append(rank)
            options += [tuple(ranks[:shape]) for ranks in on_node.values()]
            if task.parallel_fraction:  # One rank on each of several nodes pools their memory.
                roomiest = sorted(on_node, key=self.room.__getitem__, reverse=True)
                options.append(tuple(on_node[node][0] for node in roomiest[: max(2, shape)]))
        return options

    def _soonest(
        self,
        task: Queued,
        options: list[Ranks],
        free_at: dict[int, float],
        holding: dict[str, list[tuple[float, int]]],
    ) -> Step | None:
        best = None
        for ranks in options:
            ready = max(map(free_at.__getitem__, ranks))
            seconds = self._seconds(task, len(ranks)) / min(map(self.speed.__getitem__, ranks))
            if best and ready + seconds * task.implementations[0].slowdown >= best.end:
                continue
            for start in self._times(ranks, ready, holding):
                fit = self._fit(task, ranks, start, holding)
                if fit is not None:
                    end = start + seconds * task.implementations[fit].slowdown
                    if best is None or end < best.end:
                        best = Step(task, ranks, fit, start, end)
                    if fit == 0:
                        break
        return best

    def _times(
        self, ranks: Ranks, ready: float, holding: dict[str, list[tuple[float, int]]]
    ) -> Iterator[float]:
        yield ready
        nodes = {self.board.node_of[rank] for rank in ranks}
        yield from sorted({end for node in nodes for end, _ in holding[node] if end > ready})

    def _fit(
        self, task: Queued, ranks: Ranks, start: float, holding: dict[str, list[tuple[float, int]]]
    ) -> int | None:
        """The fastest implementation that fits beside all that ends after `start`."""
        if not self.tight:
            return 0
        nodes = [self.board.node_of[rank] for rank in ranks]
        per_rank = min(
            (self.room[node] - sum(b for end, b in holding[node] if end > start))
            // nodes.count(node)
            for node in set(nodes)
        )
        needs = self._need(task, len(ranks))
        return next((i for i, need in enumerate(needs) if need <= max(0, per_rank)), None)

    def _need(self, task: Queued, width: int) -> list[int]:
        if (task.number, width) not in self._needs:
            shapes = range(len(task.implementations))
            needs = [self.board.bytes_per_rank(task, width, i) for i in shapes]
            self._needs[task.number, width] = needs
        return self._needs[task.number, width]


def width_for(work_s: float, serial: float, within_s: float, most: int) -> int:
    """The fewest ranks that end a task in time, or past which more would gain under 1%."""
    if work_s <= within_s or serial >= 1:
        return 1
    spare_s = max(within_s - work_s * serial, 0.01 * work_s * serial, 1e-300)
    return max(1, min(most, math.ceil(min(work_s * (1 - serial) / spare_s, most) - 1e-9)))


def _count(shape: int | Ranks) -> int:
    return shape if isinstance(shape, int) else len(shape)
