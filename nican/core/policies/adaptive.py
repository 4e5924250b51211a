"""The default policy: follows a searched plan where one repays its cost, else a greedy rule.

Ranks wait only for a short first search. It goes on in `think` while the tasks run, and begins
again whenever events leave the plan behind. A better plan may start running tasks again.
"""

from nican.core.board import Board
from nican.core.policies.duplicates import duplicate_late
from nican.core.policies.following import follow
from nican.core.policies.greedy import Greedy
from nican.core.policies.lateness import Outlook, outlooks
from nican.core.policies.planner import Search
from nican.core.policies.schedule import Plan
from nican.core.policies.situation import Situation
from nican.core.policies.teams import WORTH_SHARING_S

MOST_PLANNED = 400
_MOST_CHOICES = 5000
"""Tasks times sets of ranks. With more, one schedule would hold the manager up for too long."""
_WAITING_SHARE = 0.005
"""Ranks may wait for searches during this part of the phase's expected time."""
_NEEDED_SHARE = 0.05
"""The same where long tasks decide the phase and there is no plan: one gains far more."""
_LONGEST_WAIT_S = 0.1
_LONGEST_FIRST_WAIT_S = 0.8
_SHARE_PER_RANK = 0.002
_MOST_SHARE = 0.03
"""Only urgent searches begin once all have taken this part of the phase's time, on one core."""
_OPENING_S = 150e-6
"""About what the first schedules of a search cost, for each task."""
_STALE, _USELESS = 0.05, 0.5
"""The plan is searched again once the surprises add up to the first part of the time left."""
_FEW_TASKS = 10
_LOOK_S = 0.15
"""Between looks at the running tasks, unless a search is under way."""


class Adaptive:
    adapts = True

    def __init__(self, board: Board) -> None:
        self.board = board
        self._greedy = Greedy(board)
        self._plan = Plan([])
        self._search: Search | None = None
        self._began_at: float | None = None
        self._ends_at = 0.0
        self._spent_s = 0.0
        self._waited_s = 0.0
        self._look_at = 0.0
        # What the latest search assumed.
        self._usable = board.usable
        self._tasks: set[int] = set()
        self._waiting = 0
        self._delays: dict[int, float] = {}
        self._pools: dict[str, int] = {}
        """Each node's memory, if memory limited the search."""
        self._events = (0, 0)

    def place(self) -> None:
        if not self._is_plannable():
            self._forget()
        elif self._is_outdated() or self._surprise(self.board.surprise_s) > _STALE:
            self._search_while_ranks_wait()
        self._act()

    def think(self, budget_s: float) -> bool:
        board = self.board
        searching = self._search is not None and not self._search.finished
        if not self._is_plannable() or (board.now < self._look_at and not searching):
            return False
        if not searching and not self._has_news():
            return False
        running = None
        if board.now >= self._look_at or self._events != self._count_events():
            self._look_at = board.now + max(_LOOK_S, 1e-3 * len(board.running))
            running = outlooks(board)
            self._look(running)
        search = self._search
        if search and not search.finished:
            self._run(search, budget_s)
            self._act()
        if running and not board.waiting and not self._plan.turns:
            duplicate_late(board, [each for each in running if each.leader.id in board.running])
        return search is not None and not search.finished

    def _has_news(self) -> bool:
        board = self.board
        if self._is_outdated() or self._is_due_again() or self._surprise(board.surprise_s) > _STALE:
            return True
        runs = board.running.values()
        return any(run.giving_up or board.now > run.started_at + run.expected_s for run in runs)

    def _look(self, running: list[Outlook]) -> None:
        """Begin a search if events have left the plan behind, or bring the open one up to date."""
        board = self.board
        if not board.waiting and not any(each.can_restart for each in running):
            self._forget()
            return
        delay_s = max((e.delay_s - self._delays.get(e.leader.id, 0) for e in running), default=0)
        is_stale = self._surprise(board.surprise_s + delay_s / 2) > _STALE
        if is_stale or self._is_outdated() or self._is_due_again():
            is_urgent = delay_s > self._left_s() / 4 or self._memory_came_back()
            is_worth_it = self._left_s() + delay_s > 10 * self._opening_s()
            if is_worth_it and (is_urgent or self._unspent_s() > self._opening_s()):
                self._open(running)
            elif self._search:
                self._search.finished = True
        elif self._search and self._search.has_started and not self._search.finished:
            situation = Situation(board, running)
            self._events = self._count_events()
            if situation.items:
                self._search.move_to(situation, self._plan)
            else:
                self._search.finished = True

    def _search_while_ranks_wait(self) -> None:
        board = self.board
        share = _NEEDED_SHARE if not self._plan.turns and self._has_long_task() else _WAITING_SHARE
        most_s = min(_LONGEST_WAIT_S, share * self._span_s() - self._waited_s)
        if most_s < self._opening_s():
            # A stale plan still beats the greedy rule, until it would leave ranks long idle.
            if self._is_outdated() or self._surprise(board.surprise_s) > _USELESS:
                self._forget()
            return
        is_first = not board.running
        search = self._open(outlooks(board))
        if search is None:
            return
        self._run(search, min(most_s, _WAITING_SHARE * self._span_s()) if is_first else 0)
        patience_s = 3 * most_s
        if is_first:  # The first placements shape a long phase, so they are worth a longer wait.
            patience_s = max(patience_s, min(_LONGEST_FIRST_WAIT_S, 0.001 * self._span_s()))
        while not search.has_started and search.spent_s < patience_s:
            self._run(search, 1e-9)
        self._waited_s += search.spent_s
        if not search.has_started:
            self._plan = Plan([])  # The greedy rule serves until `think` has found one.

    def _open(self, running: list[Outlook]) -> Search | None:
        board = self.board
        self._greedy.drop_claims()
        situation = Situation(board, running)
        is_new = self._is_outdated() or self._is_due_again()
        is_mending = not is_new or self._unspent_s() < 0
        self._search = None
        if 0 < len(situation.items) * len(situation.bands) <= _MOST_CHOICES:
            self._search = Search(situation, self._plan, is_mending)
            self._spent_s += self._search.spent_s
        else:
            self._plan = Plan([])
        self._usable = board.usable
        self._tasks = {item.task.number for item in situation.items}
        self._waiting = len(board.waiting)
        self._delays = {each.leader.id: each.delay_s for each in running}
        self._events = self._count_events()
        nodes = board.job.nodes if situation.tight else ()
        self._pools = {name: board.task_bytes(name) for name in nodes}
        board.surprise_s = 0
        return self._search

    def _run(self, search: Search, budget_s: float) -> None:
        before_s = search.spent_s
        search.run(budget_s)
        self._spent_s += search.spent_s - before_s
        if search.has_started:
            self._plan = search.plan()
            self._ends_at = search.situation.at + search.makespan_s

    def _act(self) -> None:
        board = self.board
        followed = follow(board, self._plan, memory_is_tight=bool(self._pools))
        if followed is None:
            self._forget()
        else:
            self._plan = followed
        if not self._plan.turns and board.waiting and board.idle:
            self._greedy.place()

    def _forget(self) -> None:
        self._plan = Plan([])
        self._search = None
        self._tasks = set()

    def _is_plannable(self) -> bool:
        board = self.board
        # Attempts that a plan gives up lengthen the queue, which must not end that plan.
        if len(board.waiting) > MOST_PLANNED and not self._tasks >= board.waiting.keys():
            return False
        if len(board.usable) == 1:  # All that can be gained is a faster implementation.
            return bool(self._plan.turns) or self._runs_lean()
        return bool(board.usable)

    def _runs_lean(self) -> bool:
        return any(run.implementation > 0 for run in self.board.running.values())

    def _is_outdated(self) -> bool:
        """Whether tasks, ranks or memory differ from those that the latest search knew."""
        board = self.board
        if not self._tasks or board.usable is not self._usable:
            return True
        if not self._tasks.issuperset(board.waiting):
            return True
        if self._search is None and len(board.waiting) < self._waiting / 2:
            return True  # There were too many choices for a search.
        return any(abs(board.task_bytes(n) - was) > 0.05 * was for n, was in self._pools.items())

    def _memory_came_back(self) -> bool:
        pools = self._pools.items()
        return self._runs_lean() and any(self.board.task_bytes(n) > 1.25 * was for n, was in pools)

    def _unspent_s(self) -> float:
        share = min(_MOST_SHARE, _SHARE_PER_RANK * len(self.board.usable))
        return share * self._span_s() - self._spent_s

    def _is_due_again(self) -> bool:
        """A search among many tasks may have ended with a poor plan. Half as many are easier."""
        search = self._search
        if search is None or not search.finished or not search.is_far_from_ideal:
            return False
        return _FEW_TASKS < len(self.board.waiting) < self._waiting / 2

    def _count_events(self) -> tuple[int, int]:
        return len(self.board.waiting), max(self.board.running, default=0)

    def _left_s(self) -> float:
        board = self.board
        planned_s = self._ends_at - board.now if self._search else board.running_s(board.now)
        return max(planned_s, self._greedy.horizon_s(), 1e-9)

    def _span_s(self) -> float:
        if self._began_at is None:
            self._began_at = self.board.now
        return self.board.now - self._began_at + self._left_s()

    def _surprise(self, seconds: float) -> float:
        return seconds / self._left_s()

    def _opening_s(self) -> float:
        board = self.board
        tasks = len(board.waiting) + min(32, len(board.running))
        return _OPENING_S * (tasks + len(board.usable) / 8)

    def _has_long_task(self) -> bool:
        return -self.board.queue[0].order > max(WORTH_SHARING_S, self._greedy.horizon_s() / 2)
