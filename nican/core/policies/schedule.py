"""Decode a list of picks into a schedule, from expected times and the memory that is spare.

A pick names a task and either its ranks or their least number. Given a number, the task gets as
few ranks as end it by the deadline, since by Amdahl's law more would waste core time.
"""

import math
from collections import Counter
from collections.abc import ItemsView, Iterable, Iterator
from typing import NamedTuple

from nican.core.board import Board, Queued, Ranks

_SPEED_BAND = 1.15
"""Nodes whose speeds differ by less are alike when ranks are chosen."""
_HEDGE = 0.12
"""A task counts as late if it would be so by running this much longer. Estimates are never
exact, and this keeps long tasks from ending last, where nothing could make up for them."""

Holding = dict[str, list[tuple[float, int]]]
"""For each node, when each of its tasks ends and the bytes that it holds there until then."""


class Pick(NamedTuple):
    task: Queued
    shape: int | Ranks


class Step(NamedTuple):
    task: Queued
    ranks: Ranks
    implementation: int
    start: float
    end: float


class Schedule(NamedTuple):
    left_out: int
    """Tasks that fit nowhere until more memory is free."""
    cost: float
    makespan: float
    steps: list[Step]
    picks: list[Pick]


class Decoder:
    def __init__(self, board: Board) -> None:
        self.board, history = board, board.history
        self.tasks: list[Queued] = list(board.queue)
        self.units = [unit for unit in board.units if unit in board.usable]
        self.speed = {rank: board.speed((rank,)) for unit in self.units for rank in unit}
        self.work = {t.number: t.size * history.rate(t.kind) for t in self.tasks}
        self.serial = {
            t.number: history.serial_fraction(t.kind, t.parallel_fraction) for t in self.tasks
        }
        self.free_at = dict.fromkeys(self.speed, 0.0)
        self._room = {node: board.spare_bytes(node) for node in board.job.nodes}
        self._holding: Holding = {node: [] for node in self._room}
        for run in board.running.values():
            elapsed = board.now - run.started_at
            left = max(run.expected_s - elapsed, 0.1 * (elapsed - run.expected_s), 1e-9)
            ranks = tuple(rank for rank in run.ranks if rank in self.speed)
            self.free_at |= dict.fromkeys(ranks, left)
            for node, count in self._per_node(ranks):
                self._room[node] += count * run.bytes_per_rank
                self._holding[node].append((left, count * run.bytes_per_rank))
        self._needs: dict[tuple[int, int], list[int]] = {}
        needs = [board.bytes_per_rank(task, 1, 0) for task in self.tasks]
        most = max(needs + [run.bytes_per_rank for run in board.running.values()])
        on_node = self._per_node(self.speed)
        self.tight = most > 0 and any(most * count > self._room[node] for node, count in on_node)
        """Whether memory can limit the schedule at all."""
        self._pools = self._rank_pools()
        self.spent_s = 0.0
        """About how long the decodings have taken, counted and not timed: the core has no clock."""

    def _per_node(self, ranks: Iterable[int]) -> ItemsView[str, int]:
        return Counter(map(self.board.node_of.__getitem__, ranks)).items()

    def _rank_pools(self) -> list[tuple[list[int], float]]:
        """Sets of ranks to choose a group from, each with its least speed."""
        ranks = sorted(self.speed, key=lambda rank: -self.speed[rank])
        bands = [[ranks[0]]]
        for rank in ranks[1:]:
            if self.speed[rank] * _SPEED_BAND < self.speed[bands[-1][0]]:
                bands.append([])
            bands[-1].append(rank)
        pools = bands + [ranks[: ranks.index(band[-1]) + 1] for band in bands[1:]]
        if self.tight:
            pools += [
                [r for r in own if r in self.speed] for own in self.board.job.ranks_on.values()
            ]
        return [(pool, min(map(self.speed.__getitem__, pool))) for pool in pools if pool]

    def cost_s(self) -> float:
        """About what one decoding takes, if no task has to wait for memory."""
        pools = self._pools if self.board.regroup else self._pools[:1]
        per_pick = 2e-6 + sum(2e-6 + 0.05e-6 * len(pool) for pool, _ in pools)
        return len(self.tasks) * per_pick

    def seconds(self, task: Queued, width: int) -> float:
        serial = self.serial[task.number]
        return self.work[task.number] * (serial + (1 - serial) / width)

    def least_width(self, task: Queued, within_s: float) -> int:
        """The fewest ranks of unit speed that end `task` in time; it must be possible."""
        work, serial = self.work[task.number], self.serial[task.number]
        if work <= within_s or serial == 1:
            return 1
        parallel_s = max(within_s - work * serial, work * (1 - serial) / len(self.speed))
        return math.ceil(work * (1 - serial) / parallel_s)

    def fits_alone(self, task: Queued, ranks: Ranks) -> bool:
        return self._fit(task, ranks, math.inf, self._holding) is not None

    def decode(self, picks: list[Pick], deadline: float = math.inf) -> Schedule:
        self.spent_s += self.cost_s()
        free_at, steps = dict(self.free_at), []
        holding = {node: list(held) for node, held in self._holding.items()} if self.tight else {}
        for task, shape in picks:
            options = self._options(task, shape, deadline, free_at)
            step = self._best(task, options, deadline, free_at, holding)
            if step is None:
                continue
            steps.append(step)
            for rank in step.ranks:
                free_at[rank] = step.end
            if self.tight:
                need = self._need(task, len(step.ranks))[step.implementation]
                for node, count in self._per_node(step.ranks):
                    holding[node].append((step.end, count * need))
        ends = free_at.values()
        hedged = max((s.end + _HEDGE * (s.end - s.start) for s in steps), default=0.0)
        # The second term breaks ties in favour of ranks that end early, which leaves room to gain.
        cost = max(hedged, *ends) + 1e-3 * math.sqrt(sum(end * end for end in ends) / len(ends))
        return Schedule(len(picks) - len(steps), cost, max(ends), steps, picks)

    def _options(
        self, task: Queued, shape: int | Ranks, deadline: float, free_at: dict[int, float]
    ) -> list[Ranks]:
        if not isinstance(shape, int):
            return [shape if task.parallel_fraction or not self.board.regroup else shape[:1]]
        work, serial, options = self.work[task.number] * (1 + _HEDGE), self.serial[task.number], []
        for pool, speed in self._pools:
            ranks = sorted(pool, key=free_at.__getitem__)
            width, soonest = 1, math.inf
            for count in range(min(shape, len(ranks)), len(ranks) + 1) if serial < 1 else ():
                end = free_at[ranks[count - 1]] + work * (serial + (1 - serial) / count) / speed
                if end < 0.999 * soonest:
                    width, soonest = count, end
                if end <= deadline:
                    break
            options.append(tuple(ranks[:width]))
        if self.tight and task.parallel_fraction:  # One rank on each node pools their memory.
            latest_first = sorted(self.speed, key=free_at.__getitem__, reverse=True)
            firsts = {self.board.node_of[rank]: rank for rank in latest_first}
            roomiest = [firsts[n] for n in sorted(firsts, key=self._room.__getitem__, reverse=True)]
            options += [tuple(roomiest[:count]) for count in {2, len(roomiest)}]
        return options

    def _best(
        self,
        task: Queued,
        options: list[Ranks],
        deadline: float,
        free_at: dict[int, float],
        holding: Holding,
    ) -> Step | None:
        """Of those that meet the deadline, the one that uses the least; else the soonest."""
        best, best_score, speed = None, (True, math.inf), self.speed
        for ranks in options:
            seconds = self.seconds(task, len(ranks)) / min(map(speed.__getitem__, ranks))
            for start in self._starts(ranks, max(map(free_at.__getitem__, ranks)), holding):
                fit = self._fit(task, ranks, start, holding) if self.tight else 0
                if fit is None:
                    continue
                end = start + seconds * task.implementations[fit].slowdown
                hedged = end + _HEDGE * (end - start)
                score = (hedged > deadline, hedged)
                if hedged <= deadline and (self.tight or len(options) > 1):
                    used = sum((end - free_at[rank]) * speed[rank] for rank in ranks)
                    score = (False, used * (1 + 0.02 * end / deadline))
                if score < best_score:
                    best, best_score = Step(task, ranks, fit, start, end), score
                if fit == 0:
                    break
        return best

    def _starts(self, ranks: Ranks, ready: float, holding: Holding) -> Iterator[float]:
        yield ready
        nodes = {self.board.node_of[rank] for rank in ranks}
        yield from sorted({end for node in nodes for end, _ in holding[node] if end > ready})

    def _fit(self, task: Queued, ranks: Ranks, start: float, holding: Holding) -> int | None:
        """The fastest implementation that fits beside all that ends after `start`."""
        per_rank = math.inf
        for node, count in self._per_node(ranks):
            held = sum(held for end, held in holding[node] if end > start)
            per_rank = min(per_rank, (self._room[node] - held) // count)
            self.spent_s += 4e-6 + 0.05e-6 * (count + len(holding[node]))
        needs = self._need(task, len(ranks))
        return next((i for i, need in enumerate(needs) if need <= max(0, per_rank)), None)

    def _need(self, task: Queued, width: int) -> list[int]:
        if (task.number, width) not in self._needs:
            shapes = range(len(task.implementations))
            needs = [self.board.bytes_per_rank(task, width, i) for i in shapes]
            self._needs[task.number, width] = needs
        return self._needs[task.number, width]
