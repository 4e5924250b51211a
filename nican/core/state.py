"""The core's one entry point. The daemon and the simulator both drive it."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import islice

from nican.base.config import suggest
from nican.core import admission, recovery, sharing
from nican.core.dispatch import Dispatch, Send
from nican.core.history import History
from nican.core.job import Job
from nican.core.node import Node
from nican.core.records import DrainRecord, JobRecord, Record
from nican.core.status import job_status, memory_series, node_status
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
        self.policy, self.history = policy, history
        self.nodes: dict[str, Node] = {}
        self.jobs: dict[str, Job] = {}
        """Those that have not ended."""
        self.ended: dict[str, Job] = {}
        self.idle_since = now
        self._now = now
        self._outbox: list[Send] = []
        self._records: list[Record] = []
        for record in records:
            if isinstance(record, DrainRecord):
                self._node(record.key).drained = True
            else:
                nodes = {name: self._node(name) for name in record.cores}
                self.jobs[record.key] = Job.recover(record, policy, nodes, now)

    def handle(self, sender: Hashable, request: requests.Request, now: float) -> list[Send]:
        """What to send, to the sender and to others. Journal `take_records()` first."""
        return self.handle_all([(sender, request)], now)

    def handle_all(
        self, received: Sequence[tuple[Hashable, requests.Request]], now: float
    ) -> list[Send]:
        """Ranks whose reports arrive together are idle together, when the policy next looks."""
        self._now = now
        for _, request in received:
            if isinstance(request, requests.Next) and request.finished and request.job in self.jobs:
                phase = self.jobs[request.job].phase
                if phase and phase.number == request.phase:
                    phase.finish(request.rank, request.finished, now)
        for sender, request in received:
            try:
                reply = self._answer(sender, request)
            except InputError as error:
                reply = Refusal(text=str(error))
            except Exception as error:  # One job's request must not end everyone's manager.
                reply = Refusal(text=f"The manager failed: {error!r}"[:1000], cause="failure")
            if not isinstance(request, requests.Progress | requests.Note):
                self._outbox.append(Send(sender, reply))
        return self._take_outbox()

    def tick(self, now: float) -> list[Send]:
        """Let time pass. Call it a few times a second."""
        self._now = now
        silent_s = self.policy.timeouts.silent_s
        for node in list(self.nodes.values()):
            node.alive = now - node.heard_at < silent_s
            if now - node.heard_at > _FORGET_NODE_S and not (node.promises or node.drained):
                del self.nodes[node.name]
        for job in self.jobs.values():
            if job.deserted(now):
                job.expired = True
                job.move("failed", "Its processes fell silent.", now)
            elif job.state == "recovering":
                recovery.judge_crash(job, self.nodes, now)
            elif job.state == "running":
                job.note_memory(now)
                recovery.watch_for_stall(job, now)
        self._share()
        return self._take_outbox()

    def adopt(self, policy: PolicyFile) -> None:
        """Jobs that brought no policy of their own follow the new one from their next phase."""
        self.policy = policy
        for node in self.nodes.values():
            node.obey(policy)
        for job in self.jobs.values():
            job.policy = job.spec.policy or policy

    def take_records(self) -> list[Record]:
        """The decisions made since the last call."""
        records, self._records = self._records, []
        for job in self.jobs.values():
            if job.changed:
                job.changed = False
                records.append(job.record())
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
                job = Job(spec, spec.policy or self.policy, self._now, self._now)
                admission.preview(job, self.nodes, self.history)
                return replies.Jobs(jobs=(job_status(job, self._now, with_slots=True),))
            case requests.AskStatus():
                return self._status(request.nodes_from)
            case requests.Drain():
                return self._drain(request)
            case requests.Cancel():
                return self._cancel(request.job)
            case requests.AboutJob():
                if request.job in self.jobs:
                    return self._about_job(sender, self.jobs[request.job], request)
                if isinstance(request, requests.End):
                    return Ok()
                return Refusal(text=f"There is no job {request.job}.", cause="unknown_job")
        raise InputError(f"Only a daemon can '{request.type}'.")

    def _about_job(self, sender: Hashable, job: Job, request: requests.AboutJob) -> Reply:
        now = job.heard_at = self._now
        match request:
            case requests.End():
                job.move(request.outcome, job.reason, now)
                self._share()
            case requests.Restart() if request.attempt == job.attempt and job.state == "running":
                recovery.ranks_ended(job, request.crashed, now)
                self._share()
            case requests.Restart():
                pass
            case _ if job.state != "running":
                return Refusal(text=f"Job {job.id} is {job.state}.", cause="unknown_job")
            case requests.Next():
                return Dispatch(job, now, self._outbox).next(sender, request)
            case requests.AddTasks():
                return Dispatch(job, now, self._outbox).add_tasks(request, self.history)
            case requests.Progress():
                job.advance(request.label, request.done, request.total, now)
            case requests.Note():
                job.note(request.text)
            case requests.Attach():
                job.pids, job.gone, job.changed = request.pids, set(), True
            case requests.AskMemory():
                return memory_series(job, now)
            case requests.Tune() | requests.Timings():
                return self._tune(job, request)
        return Ok()

    def _node(self, name: str) -> Node:
        if name not in self.nodes:
            if len(self.nodes) >= MAX_NODES:
                raise InputError(f"A manager serves {MAX_NODES:,} nodes. Start a second one.")
            self.nodes[name] = Node(name, self._now)
            self.nodes[name].obey(self.policy)
        return self.nodes[name]

    def _sample(self, sample: requests.Sample) -> Reply:
        node, now = self._node(sample.node), self._now
        node.sample, node.free_bytes = sample, sample.free_memory_bytes
        node.alive = not sample.leaving
        node.heard_at = now if node.alive else now - self.policy.timeouts.silent_s
        seen = {process.pid: process for process in sample.processes}
        watched = [p for job in node.promises for p in self.jobs[job].observe(node.name, seen, now)]
        idle_s = 0.0 if self.jobs else now - self.idle_since
        sample_s = self.policy.timeouts.sample_s
        return replies.Watch(pids=tuple(watched), sample_s=sample_s, idle_s=idle_s)

    def _submit(self, submit: requests.Submit) -> Reply:
        for spec in submit.jobs:
            if spec.id in self.ended and self.ended[spec.id].expired:
                del self.ended[spec.id]
        new = [s for s in submit.jobs if s.id not in self.jobs and s.id not in self.ended]
        if len(self.jobs) + len(new) > MAX_JOBS:
            raise InputError(f"A manager holds {MAX_JOBS} jobs at once. Wait for some to end.")
        for spec in new:
            ranks = [rank for group in spec.groups or () for rank in group]
            if len(set(ranks)) < len(ranks) or max(ranks, default=-1) >= len(spec.rank_nodes or ()):
                raise InputError("A job's groups must hold its started ranks, each at most once.")
        for spec in new:
            self.jobs[spec.id] = Job(spec, spec.policy or self.policy, self._now, self._now)
        jobs = [self.jobs.get(spec.id) or self.ended[spec.id] for spec in submit.jobs]
        if new:
            self._share()
        for job in jobs:
            job.heard_at = self._now
        return replies.Jobs(jobs=tuple(job_status(job, self._now, True) for job in jobs))

    def _share(self) -> None:
        """Settle every job: who runs, on how many cores, and which tasks start."""
        sharing.share(self.jobs.values(), self.nodes, self.history, self._now)
        for job in list(self.jobs.values()):
            if job.phase and not job.phase.over:
                job.phase.review(self._now)
                Dispatch(job, self._now, self._outbox).place(job.phase)
            if job.ended:
                self.ended[job.id] = self.jobs.pop(job.id)
                self._records.append(job.record())
                self.idle_since = self._now
        while len(self.ended) > _KEPT_ENDED_JOBS:
            del self.ended[next(iter(self.ended))]

    def _tune(self, job: Job, request: requests.Tune | requests.Timings) -> Reply:
        if isinstance(request, requests.Tune):
            if all(node.sample or not node.alive for node in job.nodes.values()):
                job.tuning = Tuning(request, job, self.history)
        elif job.tuning:
            job.progress_at = self._now
            job.tuning.report(request)
        if job.tuning is None:
            return Refusal(text="This manager is new, and has yet to tune.", cause="unknown_job")
        return replies.Advised(advice=job.tuning.advice, stop=job.cancelled)

    def _status(self, nodes_from: int) -> Reply:
        nodes = islice(self.nodes.values(), nodes_from, min(nodes_from + _NODES_PER_PAGE, 2**62))
        jobs = [*islice(self.jobs.values(), _SHOWN_JOBS), *list(self.ended.values())[-3:]]
        return replies.Status(
            policy=self.policy.policy,
            node_count=len(self.nodes),
            nodes=tuple(node_status(node, self.history) for node in nodes),
            jobs=() if nodes_from else tuple(job_status(job, self._now) for job in jobs),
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
        outbox, self._outbox = self._outbox, []
        return outbox
