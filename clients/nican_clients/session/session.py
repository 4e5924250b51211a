"""The session of a whole job: what a program holds on each rank to run tasks and be tuned."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from mpi4py import MPI

from nican.base.home import node_name
from nican.errors import Interrupted, Relayout
from nican.launch.children import Children
from nican.launch.leftovers import unlink_own_mpich_files
from nican.protocol.replies import Advised
from nican.protocol.requests import Progress, in_messages
from nican.protocol.work import Candidate, Slot, Task
from nican.runs import trace
from nican.runs.run_folder import RunFolder
from nican_clients.session import signals
from nican_clients.session.address_space import within_limit
from nican_clients.session.agreement import agree_on, agree_on_the_end
from nican_clients.session.base import BaseSession
from nican_clients.session.groups import Group, Groups
from nican_clients.session.link import Link
from nican_clients.session.results import TaskStore, recall, unpack
from nican_clients.session.rounds import Round, RoundReport
from nican_clients.session.tuner import Tuner
from nican_clients.session.waiting import on_first, wait

_PROGRESS_S = 0.1
_KEPT_ADAPTATIONS = 200
_KEPT_NOTES = 200

Result = TypeVar("Result")

if MPI.Is_initialized() and MPI.COMM_WORLD.size == 1:
    unlink_own_mpich_files()  # The import has started MPI, and there may never be a session.


class Session(BaseSession):
    """Get one from `connect`, or with no manager from `alone` or `unmanaged`."""

    def __init__(
        self, comm: MPI.Intracomm, slots: Sequence[Slot], out: Path | None, link: Link | None
    ) -> None:
        super().__init__(comm, slots, out)
        self.link = link
        self.children = Children(end_with_job=link is not None)
        self.log = logging.getLogger("nican_clients")
        """Where notes go when there is no manager to show them."""
        self.notes: list[str] = []
        """The latest that this rank made."""
        self.adaptations: list[trace.Adapted] = []
        self.choice: dict[str, int | str] = {}
        """The tuner's latest choice."""
        self.computed_tasks = 0
        self.resumed_tasks = 0
        """How many tasks `map` has found in a store."""
        self.cancelled = False
        self.started_at = time.monotonic()
        self._progress_at = 0.0

    @classmethod
    def alone(cls, out: Path | None = None) -> "Session":
        return cls.unmanaged(MPI.COMM_SELF, out)

    @classmethod
    def unmanaged(cls, comm: MPI.Intracomm, out: Path | None = None, threads: int = 1) -> "Session":
        nodes = comm.allgather(node_name())
        if comm.size == MPI.COMM_WORLD.size:
            unlink_own_mpich_files()
        share = 1 / len(nodes)
        slots = [Slot(node=node, host=node, threads=threads, share=share) for node in nodes]
        return cls(comm, slots, out, None)

    @cached_property
    def _groups(self) -> Groups:
        """They talk on a copy of `comm`, where the program's own messages cannot get in the way."""
        if self.comm.size == 1:
            return Groups(self.comm)
        wait(self.comm.Ibarrier())
        return Groups(self.comm.Dup())

    def map(
        self,
        tasks: Sequence[Task],
        work: Callable[[Task, Group], Result],
        label: str = "tasks",
        store: TaskStore[Result] | None = None,
    ) -> list[Result]:
        """Run `work` for each task where the manager places it. Call it on every rank alike.

        Tasks are matched by name, and each rank gets all the results in the order of its own list.
        Where several ranks run a task, the first one's result counts. With a `store`, only the
        tasks that it lacks are run, and each is stored as it ends.
        """
        comm = self._groups.comm
        agreed = within_limit(agree_on(tasks, comm), comm)
        results = self.recall([task.name for task in agreed], store) if store is not None else {}
        self.resumed_tasks += len(results)
        self.computed_tasks += len(agreed) - len(results)
        while pending := [task for task in agreed if task.name not in results]:
            with self.children.of_tasks():
                reports = self._run_round(pending, work, label, store, len(results))
            for report in reports:
                if report.error:
                    report.error.on_every_rank = True
                    raise report.error
                while report.results:
                    number, packed = report.results.popitem()
                    task = pending[number]
                    if task.name not in results:
                        results[task.name] = unpack(task, packed)
            endings = {report.ending for report in reports}
            if "stop" in endings:
                raise Interrupted("Stopped on request.")
            if "relayout" in endings and len(results) < len(agreed):
                raise Relayout("The manager has a better place for this job.")
        return [results[task.name] for task in tasks]

    def on_first(self, work: Callable[[], Result]) -> Result:
        """Do `work` on rank 0, and give every rank its result. Call it on every rank alike."""
        return on_first(self.comm, work)

    def recall(self, names: Sequence[str], store: TaskStore[Result]) -> dict[str, Result]:
        """The results that `store` has under these names. Call it on every rank alike."""
        return recall(self.comm, names, store)

    def _run_round(
        self,
        tasks: list[Task],
        work: Callable[[Task, Group], Result],
        label: str,
        store: TaskStore[Result] | None,
        done_before: int,
    ) -> list[RoundReport]:
        phase = self._open_phase(self.link, tasks, label, done_before) if self.link else None
        start_s = self.elapsed_s()
        round_ = Round(self, self._groups, tasks, work, store)
        if self.link is None:
            own = round_.unmanaged()
        elif phase is None:
            self.adapted("the manager is away, so the ranks divide the tasks evenly")
            own = round_.while_manager_is_away()
        else:
            own = round_.guided(self.link, phase)
        reports: list[RoundReport] = self._groups.comm.allgather(own)
        for at_s, reason in sorted(reason for report in reports for reason in report.reasons):
            self.adapted(reason, start_s + at_s)
        spans = tuple(span for report in reports for span in report.spans)
        self.trace(
            trace.PhaseRan(label=label, start_s=start_s, end_s=self.elapsed_s(), spans=spans)
        )
        return reports

    def _open_phase(self, link: Link, tasks: list[Task], label: str, done: int) -> int | None:
        """Give the manager the tasks. Returns the phase's number, or None if it is away."""
        phase = link.next_phase()
        messages = in_messages(link.job, phase, label, tasks, done_before=done)
        taken = on_first(self._groups.comm, lambda: link.tell_all(messages))
        return phase if taken else None

    def tuner(self, key: str, candidates: Sequence[Candidate]) -> Tuner:
        return Tuner(key, candidates, self.comm, self.slots, self.link, self._follow)

    def _follow(self, answer: Advised) -> None:
        advice = answer.advice
        if answer.stop:
            self.cancelled = True
        self.slots = advice.slots
        self.choice = dict(advice.choice)
        if self.link and (not advice.trial or not self.adaptations):
            self.adapted(advice.reason)

    def stop_requested_here(self) -> bool:
        return self.cancelled or signals.stop_requested()

    def progress(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if self.link and self.comm.rank == 0 and (now >= self._progress_at or done == total):
            self._progress_at = now + _PROGRESS_S
            self.link.channel.send(Progress(job=self.link.job, label=label, done=done, total=total))

    def note(self, text: str) -> None:
        text = text[:1000]
        if text in self.notes:
            return
        self.notes = [*self.notes, text][-_KEPT_NOTES:]
        if self.link:
            self.link.note(text)
        else:
            self.log.warning(text)

    def adapted(self, reason: str, at_s: float | None = None) -> None:
        """Record a change of placement for the result and the report."""
        if not self.adaptations or reason != self.adaptations[-1].reason:
            event = trace.Adapted(at_s=self.elapsed_s() if at_s is None else at_s, reason=reason)
            self.adaptations = [*self.adaptations, event][-_KEPT_ADAPTATIONS:]
            self.trace(event)

    def trace(self, event: trace.Event) -> None:
        if self.link and self.out and self.comm.rank == 0:
            path = RunFolder(self.out).trace
            try:
                trace.append(path, event)
            except OSError as error:
                self.note(f"Cannot write {path}: {error.strerror}. The report will have gaps.")

    def elapsed_s(self) -> float:
        return time.monotonic() - self.started_at

    def placement(self) -> dict[str, Any]:
        """What the manager chose, and why."""
        status = self.link.status if self.link else None
        return {
            "policy": status and status.policy,
            "ranks": len(self.slots),
            "threads": max(slot.threads for slot in self.slots),
            "cores": status and status.cores,
            **self.choice,
            "slots": [slot.model_dump() for slot in self.slots],
            "reason": status.reason if status else "no manager was asked",
            "restarts": status.attempt if status else 0,
            "adaptations": [event.model_dump(exclude={"type"}) for event in self.adaptations],
        }

    def wait_for_all(self) -> None:
        """Wait until every rank has ended its work. Fails if another calls `map` instead."""
        agree_on_the_end(self._groups.comm)

    def close(self) -> None:
        groups: Groups | None = vars(self).pop("_groups", None)
        if groups and groups.comm is not self.comm:
            groups.free()
            groups.comm.Free()
        self.children.end()
        if self.link:
            self.link.close()
