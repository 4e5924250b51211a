"""Adaptive placement at a fixed cost for each task, for long queues and short tasks."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice

from nican.base.units import show_bytes
from nican.core.board import Board, Queued, Ranks
from nican.core.policies.teams import Teams

_WINDOW = 64
"""How far down the queue a task that fits is sought, before a few of the smallest are tried."""
_BATCH_S = 0.05
_MOST_BATCHED = 200
_MOST_HOMED = 20_000


class Greedy:
    def __init__(self, board: Board) -> None:
        self.board = board
        self._power = 1.0
        self._power_at = (-1, 0.0)
        self._homed: defaultdict[int, deque[Queued]] | None = None
        self._claimed: list[str] = []
        self._full: dict[tuple[str, int], int] = {}
        """The spare bytes at which nothing fitted a node's units of a size. Not searched again."""
        self._full_at = (-1, 0)
        self._pooled_for = -1
        """The task that has just failed to find several nodes' memory."""

    def horizon_s(self) -> float:
        """How long the waiting tasks would keep every usable core busy."""
        board = self.board
        if self._power_at != (stamp := (board.changes if board.usable else 0, board.now // 1)):
            self._power = board.power()
            self._power_at = stamp
        return board.waiting_s() / self._power

    def place(self) -> None:
        board = self.board
        self.drop_claims()
        idle = sorted(board.idle, key=lambda unit: -len(unit) * board.speed(unit))
        teams = Teams(board, idle, self.horizon_s())
        kept: dict[str, int] = {}
        if self._full_at != (stamp := (board.changes, len(board.queue).bit_length())):
            self._full = {}
            self._full_at = stamp
        tried: set[tuple[str, int]] = set()
        self._pooled_for = -1
        for unit in idle:
            node = board.node_of[unit[0]]
            if not board.queue:
                break
            if unit not in board.idle or (like := (node, len(unit))) in tried:
                continue
            if not board.running or self._full.get(like) != board.spare_bytes(node):
                # A task may go to other ranks' memory, and leave this unit for the next.
                while board.queue and unit in board.idle and self._serve(unit, teams, kept):
                    pass
            if unit in board.idle:
                tried.add(like)
                if node not in kept:
                    self._full[like] = board.spare_bytes(node)
        if board.queue and board.idle:
            head = board.queue[0]
            unit = next(iter(board.idle))
            need = show_bytes(board.bytes_per_rank(head, len(unit), -1) * len(unit))
            node = board.node_of[unit[0]]
            left = show_bytes(max(0, board.spare_bytes(node)))
            board.waits_for = f"memory: '{head.name}' needs {need}, and {node} has {left} to spare"

    def drop_claims(self) -> None:
        while self._claimed:
            self.board.job.promise(self._claimed.pop()).claim = None

    def _serve(self, unit: Ranks, teams: Teams, kept: dict[str, int]) -> bool:
        """Whether a task started."""
        board = self.board
        horizon_s = teams.horizon_s
        head: Queued = board.queue[0]
        first = self._at_home(unit, at_least=0.5 * -head.order) or head
        room = max(0, board.spare_bytes(node := board.node_of[unit[0]])) // len(unit)
        for task in self._candidates(first):
            least = min(shape.bytes_per_rank(len(unit)) for shape in task.implementations)
            if task is not head and least > (0 if node in kept else room):
                continue  # Most of a search ends here, at little cost.
            pooling = task is head and self._pooled_for != head.number
            choice = teams.choose(task, unit, pooling)
            if choice and (task is head or self._leaves(task, *choice, kept)):
                ranks, fit = choice
                batch = self._batch(task, ranks, horizon_s) if fit == 0 and not kept else [task]
                board.start(batch, ranks, fit, explain(board, task, ranks, fit))
                return True
            if task is head:
                self._pooled_for = head.number
                self._keep_room(head, unit, kept)
        return False

    def _candidates(self, first: Queued) -> Iterator[Queued]:
        queue = self.board.queue
        yield first
        yield from (task for task in queue[:_WINDOW] if task is not first)
        rest = range(_WINDOW, len(queue), max(1, len(queue) // _WINDOW))
        yield from (queue[position] for position in rest)
        if rest:
            yield queue[-1]

    def _keep_room(self, task: Queued, unit: Ranks, kept: dict[str, int]) -> None:
        """If only running tasks keep the largest one off this node, let no others take over."""
        board = self.board
        name = board.node_of[unit[0]]
        node = board.job.nodes[name]
        need = board.bytes_per_rank(task, len(unit), -1) * len(unit)
        in_use = sum(promise.work_bytes for promise in node.promises.values())
        if not kept and need <= board.spare_bytes(name) + in_use:
            kept[name] = need
            board.job.promise(name).claim = (board.job.reports.progress_at, need)
            self._claimed.append(name)

    def _leaves(self, task: Queued, ranks: Ranks, fit: int, kept: dict[str, int]) -> bool:
        board = self.board
        takes_memory = board.bytes_per_rank(task, len(ranks), fit) > 0
        return not takes_memory or all(board.node_of[rank] not in kept for rank in ranks)

    def _batch(self, first: Queued, ranks: Ranks, horizon_s: float) -> list[Queued]:
        """Tiny tasks go together. Batches shrink with the queue, so that the ranks end together."""
        board = self.board
        batch = [first]
        numbers = {first.number}
        per_size_s = board.seconds(first, ranks) / first.size if first.size else 0.0
        if first.kind not in board.history.timed_kinds:
            # An earlier run may have been a quick trial, so it cannot make a task count as tiny.
            per_size_s /= min(1.0, board.history.rate(first.kind))
        left_s = min(_BATCH_S, horizon_s / 3) - first.size * per_size_s
        if left_s < 0:
            return batch
        most = min(_MOST_BATCHED, 1 + len(board.queue) // (2 * len(board.usable)))
        homed = self._homed.get(ranks[0], ()) if self._homed else ()
        for task in islice(homed or board.queue, 2 * most):
            if task.number in numbers or task.number not in board.waiting:
                continue
            if task.kind != first.kind or len(batch) >= most:
                break
            left_s -= task.size * per_size_s
            alike = task.implementations is first.implementations
            if left_s < 0 or not (alike or board.fits(task, ranks)):
                break
            batch.append(task)
            numbers.add(task.number)
        return batch

    def _at_home(self, unit: Ranks, at_least: float) -> Queued | None:
        """A large enough task that this rank ran before, and may hold data for."""
        board = self.board
        if self._homed is None:
            self._homed = defaultdict(deque)
            for task in islice(board.queue, _MOST_HOMED) if board.job.homes else ():
                self._homed[board.job.homes.get(task.name, -1)].append(task)
        homed = self._homed.get(unit[0])
        while homed and homed[0].number not in board.waiting:
            homed.popleft()
        return homed[0] if homed and -homed[0].order >= at_least else None


def explain(board: Board, task: Queued, ranks: Ranks, implementation: int) -> str:
    """Why a placement is not the plain one, or nothing."""
    node = board.node_of[ranks[0]]
    if implementation:
        fastest = task.implementations[0]
        chosen = task.implementations[implementation]
        return (
            f"{task.name} runs {chosen.name}: {fastest.name} needs "
            f"{show_bytes(board.bytes_per_rank(task, len(ranks), 0))} a rank, and {node} has "
            f"{show_bytes(max(0, board.spare_bytes(node)))} to spare"
        )
    if board.regroup and len(ranks) > 1:
        why = "to end the phase sooner" if board.fits(task, ranks[:1]) else "to pool their memory"
        return f"{task.name} runs on {len(ranks)} merged ranks, {why}"
    return ""
