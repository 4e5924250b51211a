"""The core's one entry point. The daemon and the simulator both drive it."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import islice

from nican.base.config import suggest
from nican.core import admission, recovery, sharing
from nican.core.dispatch import Dispatch, Send
from nican.core.history import Costs, History
from nican.core.jobs.health import Processes
from nican.core.jobs.job import ManagedJob
from nican.core.jobs.records import DrainRecord, JobRecord, Record
from nican.core.node import Node
from nican.core.status import job_status, memory_series, node_status
from nican.core.tenant import Tenant
from nican.core.tuning import Tuning
from nican.errors import InputError
from nican.protocol import replies, requests
from nican.protocol.policy_file import PolicyFile
from nican.protocol.replies import Ok, Refusal, Reply

MAX_NODES = 16_384
MAX_JOBS = 1024
_KEPT_ENDED_JOBS = 256
_SHOWN_JOBS = 200
_NODES_PER_PAGE = 200
_FORGET_NODE_S = 3600.0


class Core:
    def __init__(
        self, policy: PolicyFile, history: History, now: float, records: Iterable[Record] = ()
    ) -> None:
        self.policy = policy
        self.history = history
        self.nodes: dict[str, Node] = {}
        self.tenants: dict[str, Tenant] = {}
        """The jobs that have not ended."""
        self.ended: dict[str, Tenant] = {}
        self.idle_since = now
        self.is_thinking = False
        """A policy is in the middle of a search, so `think` should be called again soon."""
        self._now = now
        self._sample_s = policy.timeouts.sample_s
        self._outbox: list[Send] = []
        self._records: list[Record] = []
        for record in records:
            if isinstance(record, DrainRecord):
                self._node(record.key).drained = True
            else:
                nodes = {name: self._node(name) for name in record.cores}
                job = ManagedJob.recover(record, policy, nodes, now)
                self.tenants[job.id] = self._tenant(job)

    @property
    def jobs(self) -> dict[str, ManagedJob]:
        """Those that have not ended."""
        return {job_id: tenant.job for job_id, tenant in self.tenants.items()}

    def handle(self, sender: Hashable, request: requests.Request, now: float) -> list[Send]:
        """What to send, to the sender and to others. Journal `take_records()` first."""
        return self.handle_all([(sender, request)], now)

    def handle_all(
        self, received: Sequence[tuple[Hashable, requests.Request]], now: float
    ) -> list[Send]:
        """Ranks whose reports arrive together are idle together, when the policy next looks."""
        self._now = now
        for _, request in received:
            if isinstance(request, requests.Next) and request.finished:
                phase = self.tenants[request.job].phase if request.job in self.tenants else None
                if phase and phase.number == request.phase:
                    phase.finish(request.rank, request.finished, now)
        for sender, request in received:
            try:
                reply = self._answer(sender, request)
            except InputError as error:
                reply = Refusal(text=str(error))
            except Exception as error:  # One job's request must not end everyone's manager.
                reply = Refusal(text=f"The manager failed: {error!r}"[:1000], cause="failure")
            if not isinstance(request, requests.Progress | requests.Note | requests.Checking):
                self._outbox.append(Send(sender, reply))
        return self._take_outbox()

    def tick(self, now: float) -> list[Send]:
        """Let time pass. Call it a few times a second."""
        self._now = now
        silent_s = self.policy.timeouts.silent_s
        for node in list(self.nodes.values()):
            node.alive = not node.has_left and now - node.heard_at < silent_s
            if now - node.heard_at > _FORGET_NODE_S and not (node.promises or node.drained):
                del self.nodes[node.name]
        for tenant in self.tenants.values():
            job = tenant.job
            if job.deserted(now):
                job.expired = True
                tenant.stop_running("failed", "Its processes fell silent.", now)
            elif job.state == "recovering":
                recovery.judge_crash(tenant, self.nodes, now)
            elif job.state == "running":
                job.reports.note_memory(job.nodes.values(), now)
                recovery.watch_for_stall(tenant, self.nodes, now)
        self._share()
        return self._take_outbox()

    def think(self, now: float, budget_s: float) -> list[Send]:
        """Give the policies about `budget_s` to revise their choices. Call it when idle."""
        self._now = now
        self.is_thinking = False
        phases = [(each, phase) for each in self.tenants.values() if (phase := each.open_phase)]
        for tenant, phase in phases:
            if Dispatch(tenant, now, self._outbox).think(phase, budget_s / len(phases)):
                self.is_thinking = True
        return self._take_outbox()

    def adopt(self, policy: PolicyFile) -> None:
        """Jobs that brought no policy of their own follow the new one from their next phase."""
        self.policy = policy
        self._sample_s = min(self._sample_s, policy.timeouts.sample_s)
        for node in self.nodes.values():
            node.obey(policy)
        for job in self.jobs.values():
            job.policy = job.spec.policy or policy

    def take_records(self) -> list[Record]:
        """The decisions made since the last call."""
        records = self._records
        self._records = []
        for tenant in self.tenants.values():
            if tenant.job.changed:
                tenant.job.changed = False
                records.append(tenant.job.record())
        return records

    def all_records(self) -> list[Record]:
        drains = [DrainRecord(key=n.name, in_force=True) for n in self.nodes.values() if n.drained]
        jobs: list[JobRecord] = [job.record() for job in self.jobs.values()]
        return [*drains, *jobs]

    def _answer(self, sender: Hashable, request: requests.Request) -> Reply:
        match request:
            case requests.Sample():
                return self._sample(request)
            case requests.Submit():
                return self._submit(request)
            case requests.Preview(spec=spec):
                tenant = self._newcomer(spec)
                admission.preview(tenant, self.nodes)
                return replies.Jobs(jobs=(job_status(tenant, self._now, with_slots=True),))
            case requests.AskStatus():
                return self._status(request.nodes_from)
            case requests.Drain():
                return self._drain(request)
            case requests.Cancel():
                return self._cancel(request.job)
            case requests.AboutJob():
                if request.job in self.tenants:
                    return self._about_job(sender, self.tenants[request.job], request)
                if isinstance(request, requests.End):
                    return Ok()
                return Refusal(text=f"There is no job {request.job}.", cause="unknown_job")
        raise InputError(f"Only a daemon can '{request.type}'.")

    def _about_job(self, sender: Hashable, tenant: Tenant, request: requests.AboutJob) -> Reply:
        job = tenant.job
        now = job.heard_at = self._now
        match request:
            case requests.End():
                tenant.stop_running(request.outcome, job.reason, now)
                self._share()
            case requests.Restart() if request.attempt == job.attempt and job.state == "running":
                recovery.ranks_ended(tenant, request.crashed, now)
                self._share()
            case requests.Restart():
                pass
            case _ if job.state != "running":
                return Refusal(text=f"Job {job.id} is {job.state}.", cause="unknown_job")
            case requests.Next():
                return Dispatch(tenant, now, self._outbox).next(sender, request)
            case requests.AddTasks():
                return Dispatch(tenant, now, self._outbox).add_tasks(request)
            case requests.Checking():
                Dispatch(tenant, now, self._outbox).checking(sender, request)
            case requests.GiveBack():
                if (phase := tenant.open_phase) and phase.number == request.phase:
                    phase.give_back(request)
                    Dispatch(tenant, now, self._outbox).place(phase)
            case requests.Holding():
                if (phase := tenant.open_phase) and phase.number == request.phase:
                    phase.note_growth(request)
            case requests.Progress():
                job.reports.advance(request.label, request.done, request.total, now)
            case requests.Note():
                job.reports.note(request.text)
            case requests.Attach() if request.pids != job.processes.pids:
                resident_bytes = job.processes.resident_bytes
                job.processes = Processes(pids=request.pids, resident_bytes=resident_bytes)
                job.changed = True
            case requests.AskMemory():
                return memory_series(job, now)
            case requests.Tune() | requests.Timings():
                return self._tune(tenant, request)
        return Ok()

    def _tenant(self, job: ManagedJob) -> Tenant:
        return Tenant(job, Costs(self.history, job.spec.program or job.spec.name, self.nodes))

    def _newcomer(self, spec: requests.JobSpec) -> Tenant:
        return self._tenant(ManagedJob(spec, spec.policy or self.policy, self._now, self._now))

    def _node(self, name: str) -> Node:
        if name not in self.nodes:
            if len(self.nodes) >= MAX_NODES:
                raise InputError(f"A manager serves {MAX_NODES:,} nodes. Start a second one.")
            self.nodes[name] = Node(name, self._now)
            self.nodes[name].obey(self.policy)
        return self.nodes[name]

    def _sample(self, sample: requests.Sample) -> Reply:
        now = self._now
        node = self._node(sample.node)
        node.sample = sample
        node.free_bytes = sample.free_memory_bytes
        node.heard_at = now
        node.has_left = sample.leaving
        node.alive = not sample.leaving
        seen = {process.pid: process for process in sample.processes}
        watched = []
        for job_id in node.promises:
            watched += self.tenants[job_id].job.observe(node.name, seen, now)
        idle_s = 0.0 if self.tenants else now - self.idle_since
        return replies.Watch(pids=tuple(watched), sample_s=self._sample_s, idle_s=idle_s)

    def _submit(self, submit: requests.Submit) -> Reply:
        for spec in submit.jobs:
            if spec.id in self.ended and self.ended[spec.id].job.expired:
                del self.ended[spec.id]
        new = [s for s in submit.jobs if s.id not in self.tenants and s.id not in self.ended]
        if len(self.tenants) + len(new) > MAX_JOBS:
            raise InputError(f"A manager holds {MAX_JOBS} jobs at once. Wait for some to end.")
        for spec in new:
            ranks = [rank for group in spec.groups or () for rank in group]
            if len(set(ranks)) < len(ranks) or max(ranks, default=-1) >= len(spec.rank_nodes or ()):
                raise InputError("A job's groups must hold its started ranks, each at most once.")
        for spec in new:
            self.tenants[spec.id] = self._newcomer(spec)
        asked = [self.tenants.get(spec.id) or self.ended[spec.id] for spec in submit.jobs]
        if new:
            self._share()
        for tenant in asked:
            tenant.job.heard_at = self._now
        return replies.Jobs(jobs=tuple(job_status(tenant, self._now, True) for tenant in asked))

    def _share(self) -> None:
        """Settle every job: who runs, on how many cores, and which tasks start."""
        sharing.share(self.tenants, self.nodes, self._now)
        for tenant in list(self.tenants.values()):
            if phase := tenant.open_phase:
                phase.review(self._now)
                Dispatch(tenant, self._now, self._outbox).place(phase)
            if tenant.job.ended:
                self.ended[tenant.job.id] = self.tenants.pop(tenant.job.id)
                self._records.append(tenant.job.record())
                self.idle_since = self._now
        while len(self.ended) > _KEPT_ENDED_JOBS:
            del self.ended[next(iter(self.ended))]
        # Monitors report as often as the most demanding job needs.
        policies = [self.policy, *(tenant.job.policy for tenant in self.tenants.values())]
        self._sample_s = min(policy.timeouts.sample_s for policy in policies)

    def _tune(self, tenant: Tenant, request: requests.Tune | requests.Timings) -> Reply:
        job = tenant.job
        if isinstance(request, requests.Tune):
            if all(node.sample or not node.alive for node in job.nodes.values()):
                tenant.tuning = Tuning(request, job, tenant.costs)
        elif tenant.tuning:
            job.reports.progress_at = self._now
            tenant.tuning.report(request)
        if tenant.tuning is None:
            return Refusal(text="This manager is new, and has yet to tune.", cause="unknown_job")
        return replies.Advised(advice=tenant.tuning.advice, stop=job.cancelled)

    def _status(self, nodes_from: int) -> Reply:
        nodes = islice(self.nodes.values(), nodes_from, min(nodes_from + _NODES_PER_PAGE, 2**62))
        shown = [*islice(self.tenants.values(), _SHOWN_JOBS), *list(self.ended.values())[-3:]]
        return replies.Status(
            policy=self.policy.policy,
            node_count=len(self.nodes),
            nodes=tuple(node_status(node) for node in nodes),
            jobs=() if nodes_from else tuple(job_status(each, self._now) for each in shown),
        )

    def _drain(self, drain: requests.Drain) -> Reply:
        if drain.node not in self.nodes:
            hint = suggest(drain.node, list(self.nodes)[:100]) if self.nodes else ""
            raise InputError(f"There is no node '{drain.node}'. {hint}")
        self.nodes[drain.node].drained = drain.drained
        self._records.append(DrainRecord(key=drain.node, in_force=drain.drained))
        self._share()
        return Ok(text=f"{drain.node} takes {'no new work' if drain.drained else 'work again'}.")

    def _cancel(self, word: str) -> Reply:
        matches = [job for job in self.jobs.values() if word in (job.id, job.spec.name)]
        if len(matches) != 1:
            listed = ", ".join(f"{j.id} ({j.spec.name})" for j in matches or self.jobs.values())
            count = "Several jobs are" if matches else "No job is"
            raise InputError(f"{count} called '{word}'. Give an id: {listed[:500] or 'none runs'}.")
        job = matches[0]
        job.cancelled = job.changed = True
        if job.state == "running":
            job.order = "stop"
        else:
            job.move("stopped", "The job was cancelled.", self._now)
        self._share()
        return Ok(text=f"Job {job.id} ({job.spec.name}) stops. Run it again to resume.")

    def _take_outbox(self) -> list[Send]:
        outbox = self._outbox
        self._outbox = []
        return outbox
