"""A phase at one moment, as the plain numbers that a search needs. Times count from then."""

import math
from collections.abc import ItemsView, Iterable
from dataclasses import dataclass, field

from nican.core.board import Board, Queued, Ranks, Running
from nican.core.policies.lateness import Outlook

_MOST_RESTARTABLE = 32
_ALIKE = 1.03
"""Nodes whose speeds differ by less are one band. Bands widen until there are few enough."""
_MOST_BANDS = 6
_STORING_S = 1.0
"""A guess at the time in which a task stores its state and reads it again."""


@dataclass(eq=False, slots=True)
class Item:
    """A task that can be planned: it waits, or it runs and could start again."""

    task: Queued
    work_s: float
    """On one core of unit speed."""
    serial: float
    running: Outlook | None = None
    ready_s: float = 0
    """Before this, an attempt that is given up still has the task."""
    needs: dict[int, list[int]] = field(default_factory=dict)
    """By width: the bytes that each implementation takes on each rank."""

    def seconds(self, width: int) -> float:
        """Amdahl's law, at unit speed."""
        return self.work_s * (self.serial + (1 - self.serial) / width)

    def least_width(self, within_s: float) -> float:
        """The fewest ranks of unit speed that end it in time, or infinity."""
        if self.work_s <= within_s:
            return 1
        parallel_s = within_s - self.work_s * self.serial
        return (
            math.ceil(self.work_s * (1 - self.serial) / parallel_s) if parallel_s > 0 else math.inf
        )


class Situation:
    def __init__(self, board: Board, running: list[Outlook]) -> None:
        self.board = board
        self.at = board.now
        self.units = [unit for unit in board.units if unit in board.usable]
        node_speed = {node: board.history.speed(node) for node in board.job.nodes}
        self.speed = {rank: node_speed[board.node_of[rank]] for u in self.units for rank in u}
        self.room = {node: board.spare_bytes(node) for node in board.job.nodes}
        """Each node's memory for this job's tasks, those that run included."""
        self.items = [self._item(task) for task in board.queue]
        """Largest first."""
        self.busy: list[tuple[Running, float]] = []
        """Attempts that no plan changes, each with when its ranks fall free."""
        self.spares: list[Running] = []
        """Twins that are believed to lose. A plan may take their ranks."""
        self.restartable: list[Item] = []
        for each in sorted(running, key=lambda each: -each.left_s):
            self._add_running(each)
        self.items.sort(key=lambda item: -item.work_s)
        self.tight = self._memory_can_limit()
        self.bands = self._bands()
        """Lists of ranks that are alike, fastest first."""

    def _item(self, task: Queued) -> Item:
        history = self.board.history
        serial = history.serial_fraction(task.kind, task.parallel_fraction)
        return Item(task, task.size * history.rate(task.kind), serial)

    def _add_running(self, each: Outlook) -> None:
        run = each.leader
        for attempt in each.attempts:
            for node, count in self.per_node(attempt.ranks):
                self.room[node] += count * attempt.bytes_per_rank
        if run.twin and run.twin.can_give_up:
            self.spares.append(run.twin)
            self.busy.append((run.twin, each.notice_s))
        elif run.twin:
            self.busy.append((run.twin, each.left_s))
        if each.is_leaving:
            self.busy.append((run, each.notice_s))
            if not run.superseded:
                self.items.append(self._item(run.tasks[0]))
                self.items[-1].ready_s = each.notice_s
        elif self._may_restart(each):
            item = self._item(each.again)
            item.running = each
            item.ready_s = each.notice_s + (_STORING_S + run.setup_s if each.again.resumes else 0)
            self.items.append(item)
            self.restartable.append(item)
        else:
            self.busy.append((run, each.left_s))

    def _may_restart(self, each: Outlook) -> bool:
        few = len(self.restartable) < _MOST_RESTARTABLE
        usable = all(rank in self.speed for rank in each.leader.ranks)
        return few and usable and each.can_restart and each.left_s > 2 * each.notice_s

    def per_node(self, ranks: Iterable[int]) -> ItemsView[str, int]:
        node_of = self.board.node_of
        counts: dict[str, int] = {}  # A Counter is five times as slow on so few.
        for rank in ranks:
            counts[node_of[rank]] = counts.get(node_of[rank], 0) + 1
        return counts.items()

    def needs(self, item: Item, width: int) -> list[int]:
        if width not in item.needs:
            shapes = range(len(item.task.implementations))
            item.needs[width] = [self.board.bytes_per_rank(item.task, width, i) for i in shapes]
        return item.needs[width]

    def _memory_can_limit(self) -> bool:
        needs = [self.needs(item, 1)[0] for item in self.items]
        most = max(needs + [run.bytes_per_rank for run, _ in self.busy], default=0)
        return most > 0 and any(most * n > self.room[node] for node, n in self.per_node(self.speed))

    def _bands(self) -> list[list[int]]:
        ranks = sorted(self.speed, key=lambda rank: -self.speed[rank])
        if self.tight:  # Each node's memory is its own.
            on_node: dict[str, list[int]] = {}
            for rank in ranks:
                on_node.setdefault(self.board.node_of[rank], []).append(rank)
            return list(on_node.values())
        spread = self.speed[ranks[0]] / self.speed[ranks[-1]]
        alike = _ALIKE
        while True:
            bands = [[ranks[0]]]
            for rank in ranks[1:]:
                if self.speed[rank] * alike < self.speed[bands[-1][0]]:
                    bands.append([])
                bands[-1].append(rank)
            if len(bands) <= _MOST_BANDS:
                return bands
            alike = min(alike**2, spread)

    def power(self, ranks: Ranks) -> float:
        return sum(self.speed.get(rank, 0.0) for rank in ranks)

    def ideal_s(self) -> float:
        """About the least time in which the cores can do the work, and what dividing it wastes."""
        fastest = max(self.speed.values())
        widest = len(self.speed) if self.board.regroup else max(map(len, self.units))
        narrowest = min(map(len, self.units))
        power = sum(self.speed.values())
        held = sum(free_s * self.power(run.ranks) for run, free_s in self.busy)

        def core_s(item: Item, deadline: float) -> float:
            width = item.least_width(deadline * fastest)
            anew = math.inf
            if width <= widest:
                width = max(int(width), narrowest)
                anew = width * item.seconds(width)
            if item.running and item.running.left_s <= deadline:
                return min(anew, item.running.left_s * self.power(item.running.leader.ranks))
            return anew

        def is_enough(deadline: float) -> bool:
            return held + sum(core_s(item, deadline) for item in self.items) <= deadline * power

        latest = max((free_s for run, free_s in self.busy if self.power(run.ranks)), default=0.0)
        even = (held + sum(core_s(item, math.inf) for item in self.items)) / power
        low = high = max(latest, even, 1e-9)
        while not is_enough(high):
            low = high
            high *= 2
        while high > 1.004 * low:
            middle = math.sqrt(low * high)
            if is_enough(middle):
                high = middle
            else:
                low = middle
        return high
