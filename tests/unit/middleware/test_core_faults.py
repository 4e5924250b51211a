"""The core under seeded schedules of crashes, delays, duplicates and reordering."""

import random
from collections import Counter

import pytest

from corekit import task
from nican.base.units import MIB
from nican.core.history import History
from nican.core.state import Core
from nican.manager import journal
from nican.protocol import replies, requests
from nican.protocol.policy_file import PolicyFile
from nican.protocol.work import Demand

POLICIES = [
    PolicyFile(policy=name, memory={"headroom_mib": 0}, timeouts={"silent_s": 4, "stalled_s": 1e6})
    for name in ("adaptive", "dsql", "adaptive", "dsqf")
]


class Program:
    """A job's ranks, keeping to the rounds of `Session.map`."""

    def __init__(self, world, name):
        rng = world.rng
        self.world, self.name = world, name
        demand = Demand(max_cores=rng.randint(1, 5), rank_bytes=rng.randint(0, 50) * MIB)
        self.spec = requests.JobSpec(id=name, name=name, demand=demand)
        self.tasks = [
            task(str(n), rng.choice((0.001, 0.5, 3)), rng.randint(0, 300), rng.choice((0, 0.9)))
            for n in range(rng.randint(1, 7))
        ]
        self.results, self.slots, self.phase, self.ended = set(), None, 0, False
        self.pending, self.busy, self.finished, self.left = None, {}, {}, set()
        self.taken = False
        self.checks = rng.random() < 0.25
        self.pace = 0.25 if self.checks else 0.6
        self.given_up = set()

    def act(self):
        send = self.world.send
        if len(self.results) == len(self.tasks):
            return send(self, None, requests.End(job=self.name, outcome="done"))
        if self.slots is None:
            return send(self, None, requests.Submit(jobs=(self.spec,)))
        if self.pending is None:
            self.pending = [t for t in self.tasks if t.name not in self.results]
            self.phase, self.taken, self.harvest = self.phase + 1, False, set()
            self.finished, self.left = {}, set()
        if not self.taken:
            [message] = requests.in_messages(self.name, self.phase, "t", self.pending)
            return send(self, None, message)
        for rank in range(len(self.slots)):
            self.act_on(rank)
        if len(self.left) == len(self.slots):
            self.results |= self.harvest
            self.pending = None

    def act_on(self, rank):
        if self.slots[rank].node in self.world.frozen:
            return
        if rank in self.busy and self.checks:
            assignment = self.busy[rank]
            about = {"job": self.name, "phase": self.phase, "rank": rank, "every_s": 0.1}
            self.world.send(self, rank, requests.Checking(assignment=assignment.id, **about))
        if rank in self.busy and (self.phase, self.busy[rank].id) in self.given_up:
            assignment = self.busy.pop(rank)
            self.finished[rank] = requests.Finished(
                assignment=assignment.id, seconds=0.5, gave_up=True
            )
        if rank in self.busy and self.world.rng.random() < self.pace:
            assignment = self.busy.pop(rank)
            self.harvest |= {self.pending[number].name for number in assignment.tasks}
            self.finished[rank] = requests.Finished(assignment=assignment.id, seconds=0.5)
        if rank not in self.busy:
            ask = requests.Next(
                job=self.name,
                phase=self.phase,
                rank=rank,
                finished=self.finished.get(rank),
                leaving=rank in self.left,
            )
            self.world.send(self, rank, ask)

    def hear(self, rank, request, reply):
        assert not isinstance(reply, replies.Refusal) or reply.cause == "unknown_job", reply
        if isinstance(reply, replies.Jobs) and reply.jobs[0].state == "running":
            assert self.slots in (None, reply.jobs[0].slots), "an acknowledged placement changed"
            self.slots = reply.jobs[0].slots
        elif isinstance(reply, replies.GiveUp):
            self.given_up.add((reply.phase, reply.assignment))
        elif isinstance(request, requests.End):
            self.ended = True
        elif isinstance(request, requests.AddTasks) and request.phase == self.phase:
            self.taken |= isinstance(reply, replies.Ok)
        elif getattr(reply, "phase", None) == self.phase and rank not in {*self.busy, *self.left}:
            last = self.finished[rank].assignment if rank in self.finished else 0
            if isinstance(reply, replies.PhaseOver):
                self.left.add(rank)
            elif isinstance(reply, replies.Assignment) and reply.id > last:
                self.busy[rank] = reply


class World:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.policy, self.now = POLICIES[seed % len(POLICIES)], 0.0
        self.samples = [
            requests.Sample(
                node=name,
                host=name,
                cores=rng.randint(1, 3),
                free_memory_bytes=rng.randint(700, 900) * MIB,
                total_memory_bytes=1000 * MIB,
            )
            for name in "abc"[: rng.randint(1, 3)]
        ]
        self.core, self.journal = Core(self.policy, History(), 0.0), journal.HEADER
        self.programs = [Program(self, name) for name in "xyz"[: rng.randint(1, 3)]]
        self.to_core, self.to_ranks, self.frozen = [], [], {}

    def send(self, program, rank, request):
        self.to_core.append(((program, rank, request), request))

    def unreliably(self, messages):
        """Some of `messages`, out of order. Others stay for later, come twice, or are lost."""
        self.rng.shuffle(messages)
        due, kept = [], []
        for message in messages:
            luck = self.rng.random()
            if luck < 0.75:
                due.append(message)
            if 0.65 < luck < 0.93:
                kept.append(message)
        messages[:] = kept
        return due

    def step(self):
        rng = self.rng
        self.now += 0.5
        if rng.random() < 0.04:
            self.frozen[rng.choice(self.samples).node] = self.now + 7
        self.frozen = {node: until for node, until in self.frozen.items() if until > self.now}
        if rng.random() < 0.03:  # kill -9: connections break, and the last line may be torn.
            records = journal.parse(self.journal + b"1234 {"[: rng.randint(0, 6)], None)
            self.core, self.to_core = Core(self.policy, History(), self.now, records), []
        for program in self.programs:
            if not program.ended and rng.random() < 0.8:
                program.act()
        received = [(None, s) for s in self.samples if s.node not in self.frozen]
        sends = self.core.handle_all(received + self.unreliably(self.to_core), self.now)
        sends += self.core.think(self.now, 0.002) + self.core.tick(self.now)
        self.to_ranks += [send for send in sends if send.to]
        self.journal += b"".join(map(journal._line, self.core.take_records()))
        self.check()
        for send in self.unreliably(self.to_ranks):
            program, rank, request = send.to
            program.hear(rank, request, send.reply)

    def check(self):
        for sample in self.samples:
            node = self.core.nodes.get(sample.node)
            promises = node.promises.values() if node else ()
            assert sum(promise.cores for promise in promises) <= sample.cores
            assert sum(promise.bytes for promise in promises) <= sample.free_memory_bytes
        for tenant in self.core.tenants.values():
            if phase := tenant.phase:
                job, board = tenant.job, phase.board
                live = [
                    t.number
                    for r in board.running.values()
                    if not r.superseded and not (r.twin and r.twin.id < r.id)
                    for t in r.tasks
                ]
                # Each task is in one place: waiting, running, or accepted.
                assert len({*live, *board.waiting}) == len(live) + len(board.waiting)
                assert len(live) + len(board.waiting) + phase.accepted == phase.received
                ranks = [rank for run in board.running.values() for rank in run.ranks]
                assert len(set(ranks)) == len(ranks)
                for node, used in Counter(board.node_of[rank] for rank in ranks).items():
                    assert phase.over or used <= job.promise(node).cores


@pytest.mark.parametrize("first_seed", range(0, 2000, 500))
@pytest.mark.slow
def test_every_task_is_accepted_once_and_nothing_is_promised_twice(first_seed):
    given_up = 0
    for seed in range(first_seed, first_seed + 500):
        world = World(seed)
        while not all(program.ended for program in world.programs):
            assert world.now < 1000, f"seed {seed} never ends"
            world.step()
        for program in world.programs:
            assert program.results == {each.name for each in program.tasks}
            given_up += len(program.given_up)
    assert given_up > 10
