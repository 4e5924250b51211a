"""What a program holds on each rank: its place, its tasks' runner and its tuner."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from mpi4py import MPI

from nican.base.home import node_name
from nican.errors import Interrupted, Relayout
from nican.protocol.requests import Note, Progress, in_messages
from nican.protocol.work import Candidate, Slot, Task
from nican.runs import trace
from nican.runs.run_folder import RunFolder
from nican_clients.session import signals
from nican_clients.session.address_space import within_limit
from nican_clients.session.groups import Group, Groups, wait
from nican_clients.session.link import Link
from nican_clients.session.rounds import Harvest, Round
from nican_clients.session.tuner import Tuner

_PROGRESS_S = 0.1
_KEPT_ADAPTATIONS = 200

Result = TypeVar("Result")


class Session:
    """Get one from `connect`, or with no manager from `alone` or `unmanaged`."""

    def __init__(
        self, comm: MPI.Intracomm, slots: Sequence[Slot], out: Path | None, link: Link | None
    ) -> None:
        self.comm, self.slots, self.out, self.link = comm, tuple(slots), out, link
        self.adaptations: list[trace.Adapted] = []
        self.choice: dict[str, int | str] = {}
        """The tuner's latest."""
        self.cancelled = False
        self.started_at = time.monotonic()
        self._own: tuple[MPI.Intracomm, Groups] | None = None
        self._progress_at = 0.0

    @classmethod
    def alone(cls, out: Path | None = None) -> "Session":
        return cls.unmanaged(MPI.COMM_SELF, out)

    @classmethod
    def unmanaged(cls, comm: MPI.Intracomm, out: Path | None = None, threads: int = 1) -> "Session":
        nodes = comm.allgather(node_name())
        slots = [Slot(node=n, host=n, threads=threads, share=1 / len(nodes)) for n in nodes]
        return cls(comm, slots, out, None)

    @property
    def threads(self) -> int:
        return self.slots[self.comm.rank].threads

    def map(
        self, tasks: Sequence[Task], work: Callable[[Task, Group], Result], label: str = "tasks"
    ) -> list[Result]:
        """Run `work` for each task where the manager places it. Call it on every rank alike.

        Every rank gets all the results, in the tasks' order. Where several ranks run a task,
        the first one's result counts.
        """
        if self._own is None:
            own = self.comm.Dup() if self.comm.size > 1 else self.comm
            self._own = own, Groups(own)
        comm, groups = self._own
        tasks = within_limit(tasks, comm)
        results: dict[int, Result] = {}
        while left := [number for number in range(len(tasks)) if number not in results]:
            pending = [tasks[number] for number in left]
            phase = self._submit(pending, label, len(results))
            start_s = self.elapsed_s()
            round_ = Round(comm, groups, pending, work, signals.stop_requested)
            if self.link and phase is not None:
                harvests = comm.allgather(round_.guided(self.link, phase))
            else:
                harvests = comm.allgather(round_.unguided(lean=self.link is not None))
            for harvest in reversed(harvests):
                results |= {left[place]: result for place, result in harvest.results.items()}
            self._record(harvests, label, start_s)
            moves = {harvest.then for harvest in harvests}
            if "stop" in moves:
                raise Interrupted("Stopped on request.")
            if "relayout" in moves and len(results) < len(tasks):
                raise Relayout("The manager has a better place for this job.")
        return [results[number] for number in range(len(tasks))]

    def _submit(self, tasks: list[Task], label: str, done: int) -> int | None:
        """The new phase's number, or None if no manager took it."""
        if self.link is None or self._own is None:
            return None
        phase, comm = self.link.next_phase(), self._own[0]
        taken = False
        if comm.rank == 0:
            taken = self.link.tell_all(
                in_messages(self.link.job, phase, label, tasks, done_before=done)
            )
            if not taken:
                self.adapted("the manager is away, so the ranks divide the tasks evenly")
        wait(comm.Ibarrier())
        return phase if comm.bcast(taken) else None

    def _record(self, harvests: list[Harvest], label: str, start_s: float) -> None:
        for at_s, reason in sorted(reason for harvest in harvests for reason in harvest.reasons):
            self.adapted(reason, start_s + at_s)
        spans = tuple(span for harvest in harvests for span in harvest.spans)
        self.trace(
            trace.PhaseRan(label=label, start_s=start_s, end_s=self.elapsed_s(), spans=spans)
        )

    def tuner(self, key: str, candidates: Sequence[Candidate]) -> Tuner:
        """Start tuning among `candidates`, best guess first. Call it on every rank alike.

        `key` names the problem's shape; the manager remembers the best choice under it.
        """
        return Tuner(self, key, candidates)

    def stop_requested(self) -> bool:
        """Whether any rank was asked to stop. Call it on every rank alike."""
        asked = signals.stop_requested() or self.cancelled
        return bool(self.comm.allreduce(asked, MPI.LOR)) if self.comm.size > 1 else asked

    def progress(self, label: str, done: int, total: int) -> None:
        now = time.monotonic()
        if self.link and self.comm.rank == 0 and (now >= self._progress_at or done == total):
            self._progress_at = now + _PROGRESS_S
            self.link.channel.send(Progress(job=self.link.job, label=label, done=done, total=total))

    def note(self, text: str) -> None:
        """Show the user one line."""
        if self.link:
            self.link.channel.send(Note(job=self.link.job, text=text[:1000]), wait_s=0.05)

    def adapted(self, reason: str, at_s: float | None = None) -> None:
        if not self.adaptations or reason != self.adaptations[-1].reason:
            event = trace.Adapted(at_s=self.elapsed_s() if at_s is None else at_s, reason=reason)
            self.adaptations = [*self.adaptations[1 - _KEPT_ADAPTATIONS :], event]
            self.trace(event)

    def trace(self, event: trace.Event) -> None:
        if self.link and self.out and self.comm.rank == 0:
            trace.append(RunFolder(self.out).trace, event)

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

    def close(self) -> None:
        if self._own and self._own[0] is not self.comm:
            self._own[1].free()
            self._own[0].Free()
        self._own = None
        if self.link:
            self.link.channel.close()
