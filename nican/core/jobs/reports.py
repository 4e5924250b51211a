"""What a job has to show the user: progress, notes, adaptations and its nodes' free memory."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from nican.core.node import Node

_MEMORY_POINTS = 200
_MEMORY_NODES = 32
_MAX_NOTES = 50


@dataclass
class Reports:
    label: str = ""
    done: int = 0
    total: int = 0
    progress_at: float = 0
    """When the job last showed that it moves."""
    first_progress: tuple[float, int] = (0, 0)
    """The time and the count of the first report under this label."""
    notes: list[str] = field(default_factory=list)
    adaptations: deque[str] = field(default_factory=lambda: deque(maxlen=5))
    memory_series: list[tuple[float, dict[str, int]]] = field(default_factory=list)
    memory_every_s: float = 0.5

    def advance(self, label: str, done: int, total: int, now: float) -> None:
        if label != self.label or done < self.done:
            self.first_progress = (now, done)
        self.label = label
        self.done = done
        self.total = total
        self.progress_at = now

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes = [*self.notes, text][-_MAX_NOTES:]

    def adapted(self, reason: str) -> None:
        is_repeat = bool(self.adaptations) and self.adaptations[-1] == reason
        if reason and not is_repeat:
            self.adaptations.append(reason)

    def note_memory(self, nodes: Iterable[Node], now: float) -> None:
        """Keep a series of bounded length, by halving its resolution when it is full."""
        if self.memory_series and now - self.memory_series[-1][0] < self.memory_every_s:
            return
        free_bytes = {node.name: node.free_bytes for node in islice(nodes, _MEMORY_NODES)}
        self.memory_series.append((now, free_bytes))
        if len(self.memory_series) > _MEMORY_POINTS:
            self.memory_series = self.memory_series[::2]
            self.memory_every_s *= 2
