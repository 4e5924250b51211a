"""Drive the pure core by hand."""

from nican.base.units import MIB
from nican.core.history import History
from nican.core.state import Core
from nican.protocol import replies, requests
from nican.protocol.policy_file import PolicyFile
from nican.protocol.work import Demand, Implementation, Task
from nican.simulation.scenario import Cluster, from_cluster
from nican.simulation.simulator import simulate


def task(name, size=1.0, mib=0, parallel=0.0, lean_mib=None, kind="task"):
    shapes = [Implementation(name="in-core", shared_bytes=mib * MIB)]
    if lean_mib is not None:
        shapes.append(Implementation(name="direct", shared_bytes=lean_mib * MIB, slowdown=3))
    return Task(
        name=name, kind=kind, size=size, parallel_fraction=parallel, implementations=tuple(shapes)
    )


def scenario(groups, tasks, regroup=False):
    named = {
        "group": [{"name": f"g{i}", **group} for i, group in enumerate(groups)],
        "task": [{"name": f"t{i}", **each} for i, each in enumerate(tasks)],
    }
    return from_cluster(Cluster.model_validate({"regroup": regroup, **named}))


def run(scenario, policy):
    return simulate(scenario, PolicyFile(policy=policy))


class Kit:
    def __init__(self, history=None, **policy):
        self.policy = PolicyFile.model_validate({"memory": {"headroom_mib": 0}, **policy})
        self.core = Core(self.policy, history or History(), 0.0)
        self.now = 0.0
        self.samples, self.specs = {}, {}

    def ask(self, request):
        sends = self.core.handle("me", request, self.now)
        return [send.reply for send in sends if send.to == "me"][-1]

    def node(self, name, cores=2, mib=1000, total_mib=10**6, **more):
        self.samples[name] = requests.Sample(
            node=name,
            host=name,
            cores=cores,
            free_memory_bytes=mib * MIB,
            total_memory_bytes=total_mib * MIB,
            **more,
        )
        return self.ask(self.samples[name])

    def wait(self, seconds=0.2):
        """Time passes, with every monitor and launcher still heard."""
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, self.now + 1)
            for sample in self.samples.values():
                self.ask(sample)
            for name in self.specs:
                self.job(name)
            self.core.tick(self.now)

    def submit(self, *names, demand=None, **more):
        for name in names:
            self.specs[name] = requests.JobSpec(
                id=name, name=name, demand=Demand(**demand or {}), **more
            )
        jobs = self.ask(requests.Submit(jobs=tuple(self.specs[name] for name in names))).jobs
        return jobs[0] if len(jobs) == 1 else jobs

    def job(self, name="j"):
        return self.ask(requests.Submit(jobs=(self.specs[name],))).jobs[0]

    def add(self, tasks, job="j", phase=1):
        return [self.ask(m) for m in requests.in_messages(job, phase, "tasks", tasks)][-1]

    def next(self, rank, finished=None, seconds=1.0, job="j", phase=1, **more):
        done = finished and requests.Finished(assignment=finished.id, seconds=seconds, **more)
        ask = requests.Next(job=job, phase=phase, rank=rank, finished=done)
        return self.core.handle(rank, ask, self.now)[-1].reply


def assigned(reply):
    return reply.tasks if isinstance(reply, replies.Assignment) else None
