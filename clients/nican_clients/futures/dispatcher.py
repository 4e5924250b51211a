"""Rank 0 of an `Executor`: asks the manager on the workers' behalf, and settles the futures."""

import pickle
import queue
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from mpi4py import MPI
from mpi4py.util import pkl5

from nican.errors import InputError, NicanError
from nican.protocol.replies import Assignment
from nican.protocol.requests import TASKS_PER_MESSAGE, in_messages
from nican.protocol.work import Task
from nican_clients.futures.workers import ORDER, REPORT, Order, Report
from nican_clients.session.assignments import ASK_AGAIN_S, Assignments
from nican_clients.session.link import Link
from nican_clients.session.rounds import fastest_that_fits
from nican_clients.session.waiting import pause_s
from nican_clients.starting.aborting import ending_all_on_error


class Call(NamedTuple):
    task: Task
    packed: bytes
    future: Future[Any]


class Dispatcher:
    def __init__(
        self, comm: MPI.Intracomm, link: Link, incoming: "queue.SimpleQueue[Call | None]"
    ) -> None:
        self._comm, self._link, self._incoming = pkl5.Intracomm(comm), link, incoming
        self.cancelling = False
        self._closing = False
        self._workers = list(range(1, comm.size)) or [0]
        self._unsent: list[Call] = []
        self._placing: dict[int, Call] = {}
        """Calls that the manager has and that have not come back, by their number in the phase."""
        self._running: dict[int, tuple[Assignment, list[Call]]] = {}
        """By leading rank."""
        self._phase: Assignments | None = None
        self._sent = self._settled = self._done_before = 0
        self._sends: list[pkl5.Request] = []

    def run(self) -> None:
        with ending_all_on_error(self._comm):
            try:
                self._dispatch()
            except Exception as error:  # No future may be left for someone to wait on.
                self._fail_waiting(error)
                while not self._closing and (call := self._incoming.get()):
                    _fail(call.future, error)
                raise
            finally:
                self._sends += [self._comm.isend(None, rank, ORDER) for rank in self._workers]
            pkl5.Request.waitall(self._sends)

    def _dispatch(self) -> None:
        idle_since = time.monotonic()
        while not self._closing or self._unsent or self._placing or self._running:
            resting = not (self._unsent or self._placing or self._running)
            busy = self._take_calls(ASK_AGAIN_S if resting else 0) | self._take_reports()
            if self._phase is None:
                busy |= self._without_phase()
            else:
                busy |= self._with_phase(self._phase, 0 if busy else pause_s(idle_since))
            self._sends = [send for send in self._sends if not send.test()[0]]
            if busy:
                idle_since = time.monotonic()
            elif self._phase is None and not resting:
                time.sleep(pause_s(idle_since))

    def _take_calls(self, wait_s: float) -> bool:
        before = len(self._unsent)
        with suppress(queue.Empty):
            while len(self._unsent) < before + TASKS_PER_MESSAGE:
                call = self._incoming.get(timeout=wait_s) if wait_s else self._incoming.get_nowait()
                self._closing |= call is None
                self._unsent += [call] if call else []
                wait_s = 0
        if self.cancelling:
            for call in [*self._unsent, *self._placing.values()]:
                if call.future.cancel():
                    _may_run(call.future)
            self._unsent, self._placing, self._phase = [], {}, None
        return len(self._unsent) > before

    def _take_reports(self) -> bool:
        status, any_came = MPI.Status(), False
        while self._comm.Iprobe(MPI.ANY_SOURCE, REPORT, status):
            rank, any_came = status.source, True
            report: Report = self._comm.recv(source=rank, tag=REPORT)
            assignment, calls = self._running.pop(rank)
            if self._phase and assignment.phase == self._phase.phase:
                for number in assignment.tasks:
                    self._placing.pop(number, None)
                self._phase.ended(assignment, report.finished)
            for call, outcome in zip(calls, report.outcomes, strict=True):
                _settle(call.future, outcome)
            self._settled += len(calls)
        return any_came

    def _without_phase(self) -> bool:
        """Open a phase once the ranks are idle; while the manager is away, deal the calls out."""
        if self._running or not self._unsent:
            return False
        self._phase = Assignments(self._link, self._link.next_phase(), self._workers)
        self._sent = 0
        self._done_before = self._settled
        if self._send_calls(self._phase.phase):
            return True
        for rank in self._workers[: len(self._unsent)]:
            calls = [self._unsent.pop(0)]
            leanest = fastest_that_fits(calls[0].task, spare_bytes=0)
            self._start(
                Assignment(phase=0, id=0, tasks=(), ranks=(rank,), implementation=leanest), calls
            )
        return True

    def _with_phase(self, phase: Assignments, wait_s: float) -> bool:
        if self._unsent and not self._send_calls(phase.phase):
            return True
        try:
            assignment = phase.receive(wait_s)
        except NicanError as refusal:
            self._fail_waiting(refusal)
            return True
        if assignment:
            phase.began(assignment)
            numbers = [number for number in assignment.tasks if number in self._placing]
            self._start(assignment, [self._placing[number] for number in numbers])
        if phase.ending == "stop":
            self._fail_waiting(NicanError("The job was cancelled."))
        elif phase.ending:
            self._drop_phase()
        return assignment is not None or phase.ending is not None

    def _send_calls(self, phase: int, most: int = TASKS_PER_MESSAGE) -> bool:
        calls = self._unsent[:most]
        job, tasks = self._link.job, [call.task for call in calls]
        messages = in_messages(job, phase, "calls", tasks, self._sent, "start", self._done_before)
        try:
            if not self._link.tell_all(messages):
                self._drop_phase()
                return False
        except InputError as error:  # One of them fits nowhere; sent one by one, it alone fails.
            if most > 1:
                return all(self._send_calls(phase, 1) for _ in calls)
            _fail(self._unsent.pop(0).future, error)
            return True
        self._placing |= dict(enumerate(calls, self._sent))
        self._sent += len(calls)
        del self._unsent[: len(calls)]
        return True

    def _start(self, assignment: Assignment, calls: list[Call]) -> None:
        calls = [call for call in calls if _may_run(call.future)]
        names = [call.task.implementations[assignment.implementation].name for call in calls]
        packed = [(call.packed, name) for call, name in zip(calls, names, strict=True)]
        order = Order(assignment.id, assignment.ranks, packed)
        self._sends += [self._comm.isend(order, rank, ORDER) for rank in assignment.ranks]
        self._running[assignment.ranks[0]] = assignment, calls

    def _drop_phase(self) -> None:
        self._unsent[:0] = (c for c in self._placing.values() if not c.future.running())
        self._placing, self._phase = {}, None

    def _fail_waiting(self, error: Exception) -> None:
        self._drop_phase()
        while self._unsent:
            _fail(self._unsent.pop().future, error)


def _may_run(future: Future[Any]) -> bool:
    """A call that is already running runs again if its rank froze; the first answer counts."""
    if future.running() or (future.done() and not future.cancelled()):
        return future.running()
    with suppress(RuntimeError):  # Raised if those who wait already know of its cancellation.
        return future.set_running_or_notify_cancel()
    return False


def _settle(future: Future[Any], outcome: bytes) -> None:
    if future.done():
        return
    try:
        returned, value = pickle.loads(outcome)
    except Exception as error:
        returned, value = False, error
    (future.set_result if returned else future.set_exception)(value)


def _fail(future: Future[Any], error: Exception) -> None:
    if _may_run(future):
        future.set_exception(error)
