"""Play monitors and ranks against the core."""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

from nican.base.units import MIB, show_bytes
from nican.core.dispatch import Send
from nican.core.history import History
from nican.core.jobs.layouts import deal
from nican.core.state import Core
from nican.protocol import requests
from nican.protocol.policy_file import GroupRules, MemoryRules, PolicyFile, Timeouts
from nican.protocol.replies import Assignment, PhaseOver, Refusal
from nican.simulation.scenario import GroupEntry, Scenario, Stage, amdahl

_JOB = "simulated"
_UNLIMITED_BYTES = 2**70
_TOGETHER_S = 1e-9


class Placed(NamedTuple):
    task: str
    cores: int
    start_s: float
    end_s: float
    ranks: tuple[int, ...]
    implementation: str
    phase: str


@dataclass(frozen=True)
class Simulated:
    makespan_s: float
    aborted: str
    """Why, or nothing."""
    assignments: list[Placed]


@dataclass
class _Node:
    name: str
    group: GroupEntry
    cores: int
    free_bytes: int = _UNLIMITED_BYTES
    used_bytes: int = 0

    def bytes_of(self, group_mib: float) -> int:
        return -(-int(group_mib * MIB) * self.cores // self.group.cores)


class _Aborted(Exception):
    pass


def simulate(scenario: Scenario, policy: PolicyFile, history: History | None = None) -> Simulated:
    simulation = _Simulation(scenario, policy, history or History())
    try:
        for number, stage in enumerate(scenario.stages, 1):
            simulation.run(number, stage)
    except _Aborted as abort:
        return Simulated(simulation.now, str(abort), simulation.placed)
    return Simulated(simulation.now, "", simulation.placed)


class _Simulation:
    def __init__(self, scenario: Scenario, policy: PolicyFile, history: History) -> None:
        self.now, self.placed = 0.0, list[Placed]()
        self._node_of: list[_Node] = []
        self._ends: list[tuple[float, int, float, Assignment, int]] = []
        self._begun: set[int] = set()
        changes, groups, nodes = [], [], []
        for group in scenario.cluster.group:
            first = len(self._node_of)
            for number, cores in enumerate(deal(group.cores, [1.0] * group.nodes), 1):
                name = f"{group.name}#{number}" if group.nodes > 1 else group.name
                node = _Node(name, group, cores)
                if group.memory_mib is not None:
                    node.free_bytes = node.bytes_of(group.memory_mib)
                changes += [(at_s, node, node.bytes_of(mib)) for at_s, mib in group.memory_changes]
                self._node_of += [node] * cores
                nodes.append(node)
            groups.append(tuple(range(first, len(self._node_of))))
        self._changes = sorted(changes, key=lambda change: change[0])[::-1]
        # The scenario's memory is what tasks may use, and its nodes never fall silent.
        regroup = scenario.cluster.regroup and policy.groups.regroup
        never = Timeouts.model_construct(silent_s=1e300, stalled_s=1e300, memory_wait_s=1e300)
        update = {"groups": GroupRules(regroup=regroup), "memory": MemoryRules(headroom_mib=0)}
        policy = policy.model_copy(update={**update, "timeouts": never, "nodes": {}})
        self._core = Core(policy, history, 0.0)
        for node in nodes:
            self._sample(node)
        names = tuple(node.name for node in self._node_of)
        spec = requests.JobSpec(id=_JOB, name=_JOB, rank_nodes=names, groups=tuple(groups))
        self._core.handle(None, requests.Submit(jobs=(spec,)), 0.0)

    def run(self, phase: int, stage: Stage) -> None:
        self.now += stage.before_s
        self._change_memory()
        self._stage, self._phase, self._over = stage, phase, not stage.work
        self._begun = set()
        tasks = [work.task for work in stage.work]
        for message in requests.in_messages(_JOB, phase, stage.label, tasks) if tasks else ():
            self._obey(self._core.handle(None, message, self.now))
        for rank in range(len(self._node_of)) if tasks else ():
            ask = requests.Next(job=_JOB, phase=phase, rank=rank)
            self._obey(self._core.handle(rank, ask, self.now))
        while not self._over:
            times = [self._ends[0][0]] if self._ends else []
            times += [self._changes[-1][0]] if self._changes else []
            if not times:
                raise _Aborted("a task never fits the memory that is free")
            self.now = min(times)
            changed = self._change_memory()
            self._finish_due()
            if changed:
                self._obey(self._core.tick(self.now))

    def _change_memory(self) -> bool:
        changed = False
        while self._changes and self._changes[-1][0] <= self.now:
            _, node, node_bytes = self._changes.pop()
            node.free_bytes, changed = node_bytes, True
            self._sample(node)
        return changed

    def _sample(self, node: _Node) -> None:
        sample = requests.Sample(
            node=node.name,
            host=node.name,
            cores=node.cores,
            speed=node.group.speed,
            free_memory_bytes=node.free_bytes,
            total_memory_bytes=_UNLIMITED_BYTES,
        )
        self._core.handle(None, sample, self.now)

    def _finish_due(self) -> None:
        """Groups that end at the same moment are idle together, so the core hears them as one."""
        asks = []
        while self._ends and self._ends[0][0] <= self.now + _TOGETHER_S:
            _, _, seconds, assignment, need = heapq.heappop(self._ends)
            for rank in assignment.ranks:
                self._node_of[rank].used_bytes -= need
            finished = requests.Finished(assignment=assignment.id, seconds=seconds)
            leader = assignment.ranks[0]
            ask = requests.Next(job=_JOB, phase=self._phase, rank=leader, finished=finished)
            asks.append((leader, ask))
        self._obey(self._core.handle_all(asks, self.now))

    def _obey(self, sends: list[Send]) -> None:
        for send in sends:
            if isinstance(send.reply, Refusal):
                raise _Aborted(send.reply.text)
            self._over |= isinstance(send.reply, PhaseOver)
            if isinstance(send.reply, Assignment) and send.reply.id not in self._begun:
                self._begun.add(send.reply.id)
                self._begin(send.reply)

    def _begin(self, assignment: Assignment) -> None:
        ranks, clock = assignment.ranks, self.now
        nodes = [self._node_of[rank] for rank in ranks]
        work = [self._stage.work[number] for number in assignment.tasks]
        shapes = [task.implementations[assignment.implementation] for task, _ in work]
        need = max(shape.bytes_per_rank(len(ranks)) for shape in shapes)
        for node in nodes:
            node.used_bytes += need
        for node in nodes:
            if need and node.used_bytes > node.free_bytes:
                raise _Aborted(
                    f"{work[0].task.name} needs {show_bytes(need * len(ranks))}, and "
                    f"{node.name} has {show_bytes(node.free_bytes)} free"
                )
        speed = min(node.group.speed for node in nodes)
        for (task, work_s), shape in zip(work, shapes, strict=True):
            start, clock = clock, clock + work_s * shape.slowdown * amdahl(task, len(ranks)) / speed
            label = self._stage.label
            self.placed.append(
                Placed(task.name, len(ranks), start, clock, ranks, shape.name, label)
            )
        heapq.heappush(self._ends, (clock, assignment.id, clock - self.now, assignment, need))
