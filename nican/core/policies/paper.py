"""The four policies of Talamudupula, Sosonkina, Gaenko and Schmidt (ICCS 2012).

They keep the fixed groups, and run each task's first implementation.
"""

from nican.base.units import show_bytes
from nican.core.board import Board, Queued, Ranks


class LargestToFirst:
    """`ltfg-un`: the largest task to the first idle group, by node count. Memory is ignored."""

    adapts = False

    def __init__(self, board: Board) -> None:
        self.board = board
        self._position = {group: position for position, group in enumerate(board.groups)}

    def place(self) -> None:
        idle = sorted(self.board.idle, key=lambda g: (-self.strength(g), self._position[g]))
        for group in idle:
            if task := self.choose(group):
                self.board.start([task], group, reason=self.reason(task, group))

    def strength(self, group: Ranks) -> int:
        return len({self.board.node_of[rank] for rank in group})

    def choose(self, group: Ranks) -> Queued | None:
        return self.board.queue[0] if self.board.queue else None

    def reason(self, task: Queued, group: Ranks) -> str:
        return ""


class LargestToBest(LargestToFirst):
    """`ltbg-hn`: groups that are idle together are served by core count."""

    def strength(self, group: Ranks) -> int:
        return len(group)


class QueueLast(LargestToBest):
    """`dsql`: tasks that do not fit a group's memory queue up, and are tried after all others."""

    def __init__(self, board: Board) -> None:
        super().__init__(board)
        self._missed: dict[int, Queued] = {}
        self._missed_on: dict[int, str] = {}

    def choose(self, group: Ranks) -> Queued | None:
        return self.from_main_list(group) or self.from_missed(group)

    def from_main_list(self, group: Ranks) -> Queued | None:
        board = self.board
        while board.queue:
            task: Queued = board.queue.pop(0)
            if board.fits(task, group):
                return task
            self._missed[task.number] = task
            self._missed_on[task.number] = board.node_of[group[0]]
        return None

    def from_missed(self, group: Ranks) -> Queued | None:
        board = self.board
        for task in self._missed.values():
            if task.number in board.waiting and board.fits(task, group):
                return self._missed.pop(task.number)
        if first := next(iter(self._missed.values()), None):
            need = show_bytes(board.bytes_per_rank(first, len(group), 0) * len(group))
            board.waits_for = f"memory: '{first.name}' needs {need}"
        return None

    def reason(self, task: Queued, group: Ranks) -> str:
        node = self._missed_on.pop(task.number, None)
        here = self.board.node_of[group[0]]
        return f"{task.name} did not fit the memory of {node}, and runs on {here}" if node else ""


class QueueFirst(QueueLast):
    """`dsqf`: every request tries the missed tasks first."""

    def choose(self, group: Ranks) -> Queued | None:
        return self.from_missed(group) or self.from_main_list(group)
