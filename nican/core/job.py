"""One job as the manager sees it."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from nican.base.units import count_of
from nican.core.layouts import Layout
from nican.core.node import Node, Promise
from nican.core.records import JobRecord
from nican.protocol.policy_file import PolicyFile
from nican.protocol.replies import JobState
from nican.protocol.requests import JobSpec, Process
from nican.protocol.work import Slot

if TYPE_CHECKING:
    from nican.core.phase import Phase
    from nican.core.tuning import Tuning

_ENDS: frozenset[JobState] = frozenset({"done", "failed", "stopped", "refused"})
_MOVES: dict[JobState, frozenset[JobState]] = {
    "waiting": _ENDS | {"running"},
    "running": _ENDS | {"waiting", "recovering"},
    "recovering": _ENDS | {"waiting"},
}
_MEMORY_POINTS = 200
_MEMORY_NODES = 32
_MAX_NOTES = 50


@dataclass
class Job:
    spec: JobSpec
    policy: PolicyFile
    heard_at: float
    state_since: float
    state: JobState = "waiting"
    reason: str = ""
    attempt: int = 0
    crashes: int = 0
    cancelled: bool = False
    order: Literal["stop", "restart"] | None = None
    changed: bool = True
    """Its record must be journalled again."""

    slots: tuple[Slot, ...] = ()
    ranks_on: dict[str, list[int]] = field(default_factory=dict)
    """In step with `slots`."""
    nodes: dict[str, Node] = field(default_factory=dict)
    """Each holds a promise for this job."""
    due_cores: dict[str, int] = field(default_factory=dict)
    """Its fair part of each node. Its promise falls to that once it stops using more."""
    pids: tuple[int, ...] = ()
    stopped_since: dict[int, float] = field(default_factory=dict)
    """The ranks that a monitor sees stopped."""
    gone: set[int] = field(default_factory=set)
    """The ranks that a monitor saw end."""
    expired: bool = False
    """It ended for silence alone, so it may be submitted again."""
    resident_bytes: dict[int, int] = field(default_factory=dict)
    waits_for_cores: bool = False
    look_again_at: float = 0
    looked_at: tuple[int, int] = (0, 0)
    """The free cores and the running jobs when its admission was last tried."""
    could_grow: bool = False

    phase: Phase | None = None
    tuning: Tuning | None = None
    homes: dict[str, int] = field(default_factory=dict)
    """Where each task name last ran alone."""
    strikes: dict[str, int] = field(default_factory=dict)
    """How often each task was running when a rank died."""
    memory_boost: dict[str, int] = field(default_factory=dict)
    """A factor on the memory of tasks that were running when the kernel ran out."""
    suspects: list[str] = field(default_factory=list)
    oom_kills: dict[str, int | None] = field(default_factory=dict)
    """Each node's count when the ranks were placed."""

    progress: tuple[str, int, int] = ("", 0, 0)
    progress_at: float = 0
    progress_from: tuple[float, int] = (0, 0)
    notes: list[str] = field(default_factory=list)
    adaptations: deque[str] = field(default_factory=lambda: deque(maxlen=5))
    memory_series: list[tuple[float, dict[str, int]]] = field(default_factory=list)
    memory_every_s: float = 0.5

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def ended(self) -> bool:
        return self.state in _ENDS

    @property
    def restartable(self) -> bool:
        return self.spec.rank_nodes is None

    @property
    def cores(self) -> int:
        return sum(self.promise(name).cores for name in self.nodes)

    @cached_property
    def _allowed(self) -> frozenset[str]:
        return frozenset(self.spec.rank_nodes or self.spec.nodes or ())

    def may_use(self, node: Node) -> bool:
        return node.takes_work and (not self._allowed or node.name in self._allowed)

    def promise(self, node: str) -> Promise:
        return self.nodes[node].promises[self.id]

    def move(self, state: JobState, reason: str, now: float) -> None:
        assert state in _MOVES[self.state], (self.state, state)
        self.state, self.reason, self.state_since, self.changed = state, reason, now, True
        self.look_again_at, self.waits_for_cores = now, False
        if state != "running":
            for node in self.nodes.values():
                node.release(self.id)
            self.slots, self.pids, self.phase, self.tuning, self.order = (), (), None, None, None
            self.nodes, self.ranks_on, self.due_cores, self.homes = {}, {}, {}, {}
            self.stopped_since, self.resident_bytes, self.gone = {}, {}, set()
            self.could_grow = False

    def occupy(self, layout: Layout, nodes: dict[str, Node]) -> None:
        self.slots, self.due_cores = layout.slots, dict(layout.cores)
        for rank, slot in enumerate(layout.slots):
            self.ranks_on.setdefault(slot.node, []).append(rank)
        for name, ranks in self.ranks_on.items():
            gpus = frozenset(gpu for r in ranks if (gpu := self.slots[r].gpu) is not None)
            node = self.nodes[name] = nodes[name]
            node.promises[self.id] = Promise(layout.cores[name], layout.base_bytes[name], gpus)
            self.oom_kills[name] = node.sample.oom_kills if node.sample else None

    def lost_ranks(self, now: float) -> set[int]:
        """Those on silent nodes, and those that have been stopped for as long."""
        silent_s = self.policy.timeouts.silent_s
        lost = {r for r, since in self.stopped_since.items() if now - since >= silent_s}
        return lost.union(*(self.ranks_on[name] for name, n in self.nodes.items() if not n.alive))

    def observe(self, node: str, processes: dict[int, Process], now: float) -> list[int]:
        """Take in a monitor's view of the ranks on `node`, and return their process ids."""
        ranks = self.ranks_on[node] if len(self.pids) == len(self.slots) else []
        seen = {rank: processes[self.pids[rank]] for rank in ranks if self.pids[rank] in processes}
        self.promise(node).held_bytes = sum(process.memory_bytes for process in seen.values())
        for rank, process in seen.items():
            if process.state == "gone":
                self.gone.add(rank)
                continue
            self.heard_at = now
            if process.state == "stopped":
                self.stopped_since.setdefault(rank, now)
            else:
                self.stopped_since.pop(rank, None)
        return [self.pids[rank] for rank in ranks]

    def deserted(self, now: float) -> bool:
        """Neither its launcher nor any rank has shown life for too long."""
        timeouts, silent_s = self.policy.timeouts, now - self.heard_at
        if self.slots and len(self.gone) == len(self.slots):
            return silent_s > 2 * timeouts.sample_s
        return silent_s > timeouts.silent_s + timeouts.stalled_s

    def advance(self, label: str, done: int, total: int, now: float) -> None:
        if label != self.progress[0] or done < self.progress[1]:
            self.progress_from = (now, done)
        self.progress, self.progress_at = (label, done, total), now

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes = [*self.notes, text][-_MAX_NOTES:]

    def adapted(self, reason: str) -> None:
        if reason and reason not in list(self.adaptations)[-1:]:
            self.adaptations.append(reason)

    def note_memory(self, now: float) -> None:
        """Keep a series of bounded length, by halving its resolution when it is full."""
        if self.memory_series and now - self.memory_series[-1][0] < self.memory_every_s:
            return
        nodes = list(self.nodes.values())[:_MEMORY_NODES]
        self.memory_series.append((now, {node.name: node.free_bytes for node in nodes}))
        if len(self.memory_series) > _MEMORY_POINTS:
            self.memory_series = self.memory_series[::2]
            self.memory_every_s *= 2

    def describe_ranks(self, ranks: set[int]) -> str:
        nodes = Counter(self.slots[rank].node for rank in sorted(ranks)).most_common(3)
        return ", ".join(f"{count_of(count, 'rank')} on {node}" for node, count in nodes)

    def record(self) -> JobRecord:
        return JobRecord(
            key=self.id,
            in_force=not self.ended,
            spec=self.spec,
            state=self.state,
            attempt=self.attempt,
            crashes=self.crashes,
            reason=self.reason,
            slots=self.slots,
            cores={name: self.promise(name).cores for name in self.nodes},
            base_bytes={name: self.promise(name).base_bytes for name in self.nodes},
            pids=self.pids,
            strikes=self.strikes,
            memory_boost=self.memory_boost,
            cancelled=self.cancelled,
        )

    @classmethod
    def recover(
        cls, record: JobRecord, policy: PolicyFile, nodes: dict[str, Node], now: float
    ) -> Job:
        job = cls(record.spec, record.spec.policy or policy, now, now, record.state, record.reason)
        job.attempt, job.crashes, job.cancelled = record.attempt, record.crashes, record.cancelled
        job.strikes, job.memory_boost = dict(record.strikes), dict(record.memory_boost)
        job.pids, job.progress_at, job.changed = record.pids, now, False
        job.order = "stop" if job.cancelled else None
        job.occupy(Layout(record.slots, record.cores, record.base_bytes, record.reason), nodes)
        return job
