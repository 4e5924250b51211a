"""One job's state and its place on the nodes. `nican.core` says how it meets the other parts."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

from nican.base.units import count_of
from nican.core.jobs.health import Crashes, Processes
from nican.core.jobs.layouts import Layout
from nican.core.jobs.records import JobRecord
from nican.core.jobs.reports import Reports
from nican.core.node import Limits, Node, Promise
from nican.protocol.policy_file import PolicyFile
from nican.protocol.replies import JobState
from nican.protocol.requests import JobSpec, Process
from nican.protocol.work import Slot

_ENDS: frozenset[JobState] = frozenset({"done", "failed", "stopped", "refused"})
_MOVES: dict[JobState, frozenset[JobState]] = {
    "waiting": _ENDS | {"running"},
    "running": _ENDS | {"waiting", "recovering"},
    "recovering": _ENDS | {"waiting"},
}


@dataclass
class Queueing:
    """How a waiting job stands. Only `admission` and `sharing` write it."""

    for_cores: bool = False
    """Cores are all that it lacks, so running jobs should give some up."""
    look_again_at: float = 0
    last_seen: tuple[int, int] = (0, 0)
    """The free cores and the running jobs when its admission was last tried."""


@dataclass
class ManagedJob:
    spec: JobSpec
    policy: PolicyFile

    # Its life. The state changes only through `move`.
    heard_at: float
    """When its launcher or one of its ranks last sent a message."""
    state_since: float
    state: JobState = "waiting"
    reason: str = ""
    attempt: int = 0
    order: Literal["stop", "restart"] | None = None
    """What its launcher should do to the ranks."""
    cancelled: bool = False
    expired: bool = False
    """It ended for silence alone, so it may be submitted again."""
    changed: bool = True
    """Its record must be journalled again."""

    # Its place, which `occupy` fills and `move` empties.
    slots: tuple[Slot, ...] = ()
    ranks_on: dict[str, list[int]] = field(default_factory=dict)
    """In step with `slots`."""
    nodes: dict[str, Node] = field(default_factory=dict)
    """Each holds a promise for this job."""
    due_cores: dict[str, int] = field(default_factory=dict)
    """Its fair part of each node. Its promise falls to that once it stops using more."""
    homes: dict[str, int] = field(default_factory=dict)
    """The rank on which each task name last ran alone."""

    queueing: Queueing = field(default_factory=Queueing)
    processes: Processes = field(default_factory=Processes)
    crashes: Crashes = field(default_factory=Crashes)
    reports: Reports = field(default_factory=Reports)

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

    def limits_on(self, node: Node) -> Limits | None:
        """What the job's own policy file allows it there, if it brought one."""
        return Limits.of(self.spec.policy, node.name) if self.spec.policy else None

    def may_use(self, node: Node) -> bool:
        if not node.takes_work or (self._allowed and node.name not in self._allowed):
            return False
        if not self._allowed and node.sample and node.sample.reserved:
            return False
        return node.cores_within(self.limits_on(node)) > 0

    def promise(self, node: str) -> Promise:
        return self.nodes[node].promises[self.id]

    def move(self, state: JobState, reason: str, now: float) -> None:
        assert state in _MOVES[self.state], (self.state, state)
        self.state = state
        self.reason = reason
        self.state_since = now
        self.changed = True
        self.queueing = Queueing(look_again_at=now)
        if state != "running":
            self._vacate()

    def _vacate(self) -> None:
        for node in self.nodes.values():
            node.release(self.id)
        self.order = None
        self.slots = ()
        self.ranks_on = {}
        self.nodes = {}
        self.due_cores = {}
        self.homes = {}
        self.processes = Processes()

    def occupy(self, layout: Layout, nodes: dict[str, Node], now: float) -> None:
        self.slots = layout.slots
        self.due_cores = dict(layout.cores)
        self.reports.progress_at = now
        self.crashes.harmless_kills = {}
        for rank, slot in enumerate(layout.slots):
            self.ranks_on.setdefault(slot.node, []).append(rank)
        for name, ranks in self.ranks_on.items():
            node = self.nodes[name] = nodes[name]
            gpus = frozenset(gpu for r in ranks if (gpu := self.slots[r].gpu) is not None)
            limits = self.limits_on(node)
            node.promises[self.id] = Promise(
                layout.cores[name], layout.base_bytes[name], gpus, limits
            )
            self.crashes.survived(name, node.oom_kills)

    def lost_ranks(self, now: float) -> set[int]:
        """Those on silent nodes, and those that have been stopped for as long."""
        silent_s = self.policy.timeouts.silent_s
        stopped = self.processes.stopped_since.items()
        lost = {rank for rank, since in stopped if now - since >= silent_s}
        for name, node in self.nodes.items():
            if node.has_left or now - max(node.heard_at, self.state_since) >= silent_s:
                lost.update(self.ranks_on[name])
        return lost

    def observe(self, node: str, seen: dict[int, Process], now: float) -> list[int]:
        """Take in a monitor's view of the ranks on `node`, and return their process ids."""
        processes = self.processes
        ranks = self.ranks_on[node] if len(processes.pids) == len(self.slots) else []
        living = []
        for rank in ranks:
            process = seen.get(processes.pids[rank])
            if process and processes.observe(rank, process, now):
                living.append(process)
        self.promise(node).held_bytes = sum(process.memory_bytes for process in living)
        if living:
            processes.seen_at = now
        if living and len(living) == len(ranks):
            self.crashes.survived(node, self.nodes[node].oom_kills)
        return [processes.pids[rank] for rank in ranks]

    def deserted(self, now: float) -> bool:
        """Neither its launcher nor any rank has shown life for too long."""
        timeouts = self.policy.timeouts
        silent_s = now - max(self.heard_at, self.processes.seen_at)
        if self.slots and len(self.processes.gone) == len(self.slots):
            return silent_s > 2 * timeouts.sample_s
        return silent_s > timeouts.silent_s + timeouts.stalled_s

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
            crashes=self.crashes.count,
            reason=self.reason,
            slots=self.slots,
            cores={name: self.promise(name).cores for name in self.nodes},
            base_bytes={name: self.promise(name).base_bytes for name in self.nodes},
            pids=self.processes.pids,
            strikes=self.crashes.strikes,
            memory_boost=self.crashes.memory_boost,
            cancelled=self.cancelled,
        )

    @classmethod
    def recover(
        cls, record: JobRecord, policy: PolicyFile, nodes: dict[str, Node], now: float
    ) -> Self:
        job = cls(
            record.spec,
            record.spec.policy or policy,
            heard_at=now,
            state_since=now,
            state=record.state,
            reason=record.reason,
            attempt=record.attempt,
            order="stop" if record.cancelled else None,
            cancelled=record.cancelled,
            changed=False,
            processes=Processes(pids=record.pids),
            crashes=Crashes(
                count=record.crashes,
                strikes=dict(record.strikes),
                memory_boost=dict(record.memory_boost),
            ),
        )
        job.occupy(Layout(record.slots, record.cores, record.base_bytes, record.reason), nodes, now)
        return job
