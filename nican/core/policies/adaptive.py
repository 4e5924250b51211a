"""The default policy: follows a searched schedule where one repays its cost, else a greedy rule."""

from nican.core.board import Board, Queued, Ranks
from nican.core.policies.greedy import Greedy, explain
from nican.core.policies.planner import search
from nican.core.policies.schedule import Decoder, Step
from nican.core.policies.teams import WORTH_SHARING_S

_MOST_PLANNED = 200
_PLANNING_SHARE = 0.005
"""Of a phase's expected time, for all its searches together."""
_NEEDED_SHARE = 0.05
"""The same where long tasks decide the phase and there is no schedule: one gains far more."""
_MOST_PLANNING_S = 0.15
_LEAST_DECODINGS = 8
_OVERRUN = 3
"""A search that memory makes dearer than foreseen is given up at this multiple."""
_STALE, _USELESS = 0.05, 0.5
"""A schedule is searched again once the surprises add up to the first part of the time left."""


class Adaptive:
    adapts = True

    def __init__(self, board: Board) -> None:
        self.board = board
        self._greedy = Greedy(board)
        self._steps: list[Step] = []
        self._began_at: float | None = None
        self._ends_at = self._spent_s = 0.0
        self._planned_changes = -1
        self._most_planned = _MOST_PLANNED
        self._planned_pools: dict[str, int] = {}
        """Each node's memory at the search, if memory limited it."""

    def place(self) -> None:
        board = self.board
        self._steps = [step for step in self._steps if step.task.number in board.waiting]
        if len(board.usable) < 2 or len(board.waiting) > self._most_planned:
            self._steps = []
        elif self._stale():
            self._plan()
        if not self._follow():
            self._steps = []
        if not self._steps and board.waiting and board.idle:
            self._greedy.place()

    def _stale(self) -> bool:
        board = self.board
        if not self._steps or board.changes != self._planned_changes:
            return True
        if self._surprise() > _STALE:
            return True
        pools = self._planned_pools.items()
        return any(abs(board.pool_bytes(n) - was) > 0.05 * was for n, was in pools)

    def _left_s(self) -> float:
        return max(self._ends_at - self.board.now, self._greedy.horizon_s(), 1e-9)

    def _surprise(self) -> float:
        return self.board.surprise_s / self._left_s()

    def _has_long_task(self) -> bool:
        return -self.board.queue[0].order > max(WORTH_SHARING_S, self._greedy.horizon_s() / 2)

    def _plan(self) -> None:
        board = self.board
        if self._began_at is None:
            self._began_at = board.now
        span_s = board.now - self._began_at + self._left_s()
        unspent_s = _PLANNING_SHARE * span_s - self._spent_s
        budget_s = min(_MOST_PLANNING_S, unspent_s / (4 if self._spent_s else 1.5))
        most_s = budget_s
        if not self._steps and self._has_long_task():
            most_s = max(most_s, min(_MOST_PLANNING_S, _NEEDED_SHARE * span_s - self._spent_s))
        decoder = Decoder(board) if most_s > 5e-6 * len(board.waiting) * _LEAST_DECODINGS else None
        if decoder is None or most_s < _LEAST_DECODINGS * decoder.cost_s():
            # A stale schedule still beats the greedy rule, until it would leave ranks long idle.
            if board.changes != self._planned_changes or self._surprise() > _USELESS:
                self._steps = []
            return
        self._greedy.drop_claims()
        self._steps = search(decoder, self._steps, budget_s, _OVERRUN * most_s)
        self._spent_s += decoder.spent_s
        if decoder.spent_s > _OVERRUN * most_s:
            self._most_planned = len(board.waiting) // 2
        self._ends_at = board.now + max((step.end for step in self._steps), default=0)
        self._planned_changes, board.surprise_s = board.changes, 0
        pools = {name: board.pool_bytes(name) for name in board.job.nodes}
        self._planned_pools = pools if decoder.tight else {}

    def _follow(self) -> bool:
        """Start each step whose ranks are idle and due to it. False if the schedule is broken."""
        board = self.board
        spoken_for: set[int] = set()
        later = []
        for step in self._steps:
            if spoken_for.isdisjoint(step.ranks) and self._idle(step.ranks):
                fit = board.fastest_fit(step.task, step.ranks)
                if fit is not None and fit <= step.implementation:
                    self._start(step.task, step.ranks, fit)
                    continue
                if not self._planned_pools:
                    return False
            spoken_for.update(step.ranks)
            later.append(step)
        self._steps = later
        if board.idle and later:
            board.waits_for = f"the ranks and memory that '{later[0].task.name}' is planned on"
        return bool(board.running)

    def _idle(self, ranks: Ranks) -> bool:
        return all(self.board.unit_of[rank] in self.board.idle for rank in ranks)

    def _start(self, task: Queued, ranks: Ranks, implementation: int) -> None:
        board = self.board
        board.start([task], ranks, implementation, explain(board, task, ranks, implementation))
