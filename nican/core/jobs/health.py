"""What is known of a job's processes: who lives now, and what earlier crashes have shown."""

from collections import deque
from dataclasses import dataclass, field

from nican.protocol.requests import Process


@dataclass
class Processes:
    """The ranks of the present attempt, as the monitors see them."""

    pids: tuple[int, ...] = ()
    """One for each rank, or none until the ranks attach."""
    stopped_since: dict[int, float] = field(default_factory=dict)
    gone: set[int] = field(default_factory=set)
    seen_at: float = 0
    """When a monitor last saw one of them alive."""
    suspended_at: float = 0
    """When their launcher was last silent too, as after Ctrl-Z. That is no stall."""
    resident_bytes: dict[int, int] = field(default_factory=dict)
    """What each rank said that it holds between tasks."""

    def observe(self, rank: int, process: Process, now: float) -> bool:
        """Take in a monitor's view of a rank's process id, and return whether the rank lives."""
        if process.state == "gone":
            self.gone.add(rank)
        elif process.state == "stopped":
            self.stopped_since.setdefault(rank, now)
        else:
            self.stopped_since.pop(rank, None)
        return rank not in self.gone


@dataclass
class Crashes:
    """The evidence from all of a job's attempts."""

    count: int = 0
    suspects: list[str] = field(default_factory=list)
    """The tasks that were running at the last crash, until it is judged."""
    strikes: dict[str, int] = field(default_factory=dict)
    """How often each task was running when a rank died."""
    memory_boost: dict[str, int] = field(default_factory=dict)
    """A factor on the memory of tasks that were running when the kernel ran out."""
    harmless_kills: dict[str, deque[int]] = field(default_factory=dict)
    """Each node's count of out-of-memory kills, at the last two samples that saw our ranks alive.

    The kernel counts a kill a moment before the process ends, so only the older one is sure to
    hold other programs' kills alone.
    """

    def survived(self, node: str, oom_kills: int | None) -> None:
        if oom_kills is not None:
            self.harmless_kills.setdefault(node, deque(maxlen=2)).append(oom_kills)
