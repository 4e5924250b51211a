"""The thread behind an `Executor`: asks the manager for the workers, and settles the futures."""

import math
import queue
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import zmq

from nican.errors import InputError, NicanError
from nican.protocol.replies import Assignment
from nican.protocol.requests import TASKS_PER_MESSAGE, Finished, in_messages
from nican_clients.futures.calls import Call
from nican_clients.futures.errors import CallTimedOut, WorkerDied
from nican_clients.futures.messages import GroupFailed, Report
from nican_clients.futures.pool import Pool, WorkersLost
from nican_clients.session.assignments import ASK_AGAIN_S, Assignments
from nican_clients.session.link import Link

_GROUP_GRACE_S = 5.0
"""After an exception on one rank of a group, the others have this long to leave the call."""
_MOST_INTERRUPTIONS = 2


@dataclass
class _Running:
    """An assignment that a worker has been sent."""

    assignment: Assignment
    order: int
    calls: list[Call]
    places: list[int]
    """Of the calls in the assignment, which may also list cancelled ones."""
    ended: int = 0
    stuck_at: float = math.inf
    """For a call on several ranks, which no keeper can end."""
    failure: bytes | None = None


class Dispatcher:
    def __init__(self, pool: Pool, time_limit_s: float | None) -> None:
        self._pool = pool
        self._time_limit_s = time_limit_s
        self._incoming: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._bell, self._bell_push = socket.socketpair()
        self._bell_push.setblocking(False)
        self._has_rung = False
        self._closing = False
        self._cancelling = False
        self._killing = False
        self._unsent: deque[Call] = deque()
        self._placing: dict[int, Call] = {}
        """Calls that the manager has and that have not ended, by their number in the phase."""
        self._running: dict[int, _Running] = {}
        """By first rank."""
        self._link: Link | None = None
        self._phase: Assignments | None = None
        self._wants_new_layout = False
        self._sent = 0
        self._settled = 0
        self._settled_before_phase = 0
        self.ended = threading.Event()
        """Set once the workers are gone."""
        self.thread = threading.Thread(target=self._run, name="nican-executor", daemon=True)

    # The program's own threads call these three.

    def submit(self, call: Call) -> None:
        self._incoming.put(call)
        self._ring()

    def close(self, cancel: bool = False, kill: bool = False) -> None:
        """End after the last call. `cancel` drops those that wait, and `kill` those that run."""
        self._cancelling |= cancel or kill
        self._killing |= kill
        self._incoming.put(None)
        self._ring()

    def _ring(self) -> None:
        if not self._has_rung:
            self._has_rung = True
            with suppress(OSError):
                self._bell_push.send(b".")

    def _run(self) -> None:
        try:
            while not self._killing and (not self._closing or self._has_calls()):
                self._step()
            error: Exception = NicanError("The program was interrupted.")
        except Exception as fault:
            error = fault
        self._take_calls()
        self._fail_all(error)  # No future may be left for someone to wait on.
        try:
            self._pool.close()
        finally:
            self.ended.set()
            while not self._closing and (call := self._incoming.get()):
                call.fail(error)
            self._bell.close()
            self._bell_push.close()

    def _has_calls(self) -> bool:
        if self._unsent or self._placing:
            return True
        calls = (call for run in self._running.values() for call in run.calls)
        return not all(call.future.done() for call in calls)

    def _step(self) -> None:
        self._take_calls()
        try:
            self._take_reports()
            self._break_stuck_groups()
            wait_s = self._pool.tend(self._has_calls())
        except WorkersLost as lost:
            self._take_back_all(str(lost))
            return
        has_more_to_do = self._place()
        if not has_more_to_do and (not self._closing or self._has_calls()):
            self._sleep(wait_s)

    def _sleep(self, wait_s: float) -> None:
        poller = zmq.Poller()
        poller.register(self._bell.fileno(), zmq.POLLIN)
        sockets = self._pool.workers.listener.sockets if self._pool.workers else []
        if self._phase and self._link:
            sockets += self._link.channel.sockets
            wait_s = min(wait_s, ASK_AGAIN_S / 2)
        elif self._link and self._unsent:
            wait_s = min(wait_s, ASK_AGAIN_S / 2)
        for source in sockets:
            poller.register(source, zmq.POLLIN)
        if self._bell.fileno() in dict(poller.poll(math.ceil(1000 * wait_s))):
            self._bell.recv(4096)

    def _take_calls(self) -> None:
        self._has_rung = False
        with suppress(queue.Empty):
            while True:
                if call := self._incoming.get_nowait():
                    self._unsent.append(call)
                else:
                    self._closing = True
        if self._cancelling:
            self._drop_phase()
            while self._unsent:
                self._unsent.popleft().future.cancel()

    # What the workers say.

    def _take_reports(self) -> None:
        for message in self._pool.workers.receive() if self._pool.workers else ():
            if isinstance(message, GroupFailed):
                for run in self._running.values():
                    if run.order == message.order and run.failure is None:
                        run.failure = message.outcome
                        run.stuck_at = min(run.stuck_at, time.monotonic() + _GROUP_GRACE_S)
            else:
                self._take_report(message, self._running[message.rank])

    def _take_report(self, report: Report, run: _Running) -> None:
        first = run.ended
        run.ended += len(report.outcomes)
        if report.keep < len(run.calls):
            self._give_back(run, report.keep)
        if self._is_of_this_phase(run):
            for place in run.places[first : run.ended]:
                self._placing.pop(run.assignment.tasks[place], None)
        if report.usage:
            del self._running[report.rank]
            usage = report.usage
            if run.places != list(range(len(run.places))) or not run.calls:
                usage = usage._replace(warm_up=True)  # Cancelled calls took no time.
            if self._phase:
                number = run.assignment.id if self._is_of_this_phase(run) else 0
                self._phase.ended(run.assignment, Finished(assignment=number, **usage._asdict()))
        for call, outcome in zip(run.calls[first:], report.outcomes, strict=False):
            call.settle(outcome)
        self._settled += len(report.outcomes)

    def _is_of_this_phase(self, run: _Running) -> bool:
        return self._phase is not None and run.assignment.phase == self._phase.phase

    def _give_back(self, run: _Running, keep: int) -> None:
        returned = run.calls[keep:]
        place = run.places[keep]
        del run.calls[keep:], run.places[keep:]
        for call in returned:
            call.future.release()
        if self._phase is None or not self._is_of_this_phase(run):
            self._unsent.extendleft(reversed(returned))
        elif place == 0 or not self._phase.give_back(run.assignment, place):
            self._drop_phase()

    def _break_stuck_groups(self) -> None:
        now = time.monotonic()
        for run in self._running.values():
            if now >= run.stuck_at:
                [call] = run.calls
                if run.failure:
                    call.settle(run.failure)
                else:
                    call.fail(CallTimedOut.of(call.name, self._time_limit_s or 0))
                error = call.future.exception()
                why = f"some ranks of {call.name} did not leave it after {error!r}"
                self._pool.replace_workers(why)
                raise WorkersLost(why)

    def _take_back_all(self, why: str) -> None:
        """A call that had several ranks may have ended them, so only the others run again."""
        self._drop_phase()
        for run in self._running.values():
            is_on_several = run.stuck_at < math.inf or len(run.assignment.ranks) > 1
            for call in reversed(run.calls[run.ended :]):
                call.future.release()
                call.interruptions += 1
                if (is_on_several and call.takes_group) or call.interruptions > _MOST_INTERRUPTIONS:
                    call.fail(WorkerDied(f"The workers ended during {call.name}: {why}."))
                else:
                    self._unsent.appendleft(call)
        self._running = {}

    # What the manager says.

    def _place(self) -> bool:
        """Whether to go on without a pause."""
        if self._pool.link is not self._link:
            self._drop_phase()
            self._link = self._pool.link
        if self._link is None:
            return False
        if self._wants_new_layout:
            if not self._running:
                self._wants_new_layout = False
                self._pool.replace_workers("the manager has a better place for them")
            return not self._running
        if self._unsent:
            self._send_calls(self._link)
        if self._phase is None:
            self._deal_out()
            return False
        phase = self._phase
        try:
            while self._phase is phase and (assignment := phase.receive(0)):
                self._accept(phase, assignment)
        except NicanError as refusal:
            self._fail_waiting(refusal)
        if phase.ending == "stop":
            raise NicanError("The job was cancelled.")
        if phase.ending:
            self._wants_new_layout = phase.ending == "relayout"
            self._drop_phase()
        return bool(self._unsent) or phase.ending is not None

    def _send_calls(self, link: Link, most: int = TASKS_PER_MESSAGE) -> None:
        if self._phase is None:
            self._phase = Assignments(link, link.next_phase(), self._pool.usable_ranks)
            self._sent = 0
            self._settled_before_phase = self._settled
            for run in self._running.values():
                self._phase.began(run.assignment)
        calls = list(islice(self._unsent, most))
        messages = in_messages(
            link.job,
            self._phase.phase,
            "calls",
            [call.task for call in calls],
            offset=self._sent,
            then="start",
            done_before=self._settled_before_phase,
        )
        try:
            if not link.tell_all(messages):
                return self._drop_phase()
        except InputError as error:  # One of them fits nowhere. Sent one by one, it alone fails.
            if len(calls) == 1:
                return self._unsent.popleft().fail(error)
            for _ in calls:
                if self._phase:
                    self._send_calls(link, most=1)
            return
        for _ in calls:
            self._placing[self._sent] = self._unsent.popleft()
            self._sent += 1

    def _accept(self, phase: Assignments, assignment: Assignment) -> None:
        if len(assignment.ranks) > 1 and not self._busy_ranks().isdisjoint(assignment.ranks):
            return  # One still runs a call from an earlier phase. The manager will say it again.
        numbers = assignment.tasks
        if len(assignment.ranks) > 1 and len(numbers) > 1:
            if not phase.give_back(assignment, 1):
                return self._drop_phase()
            numbers = numbers[:1]
        places = []
        for place, number in enumerate(numbers):
            if number in self._placing and self._placing[number].future.claim():
                places.append(place)
            else:
                self._placing.pop(number, None)
        phase.began(assignment)
        self._start(assignment, [self._placing[numbers[place]] for place in places], places)

    def _deal_out(self) -> None:
        """While the manager is away, each idle worker gets one call, in the least memory."""
        for rank in set(self._pool.usable_ranks) - self._busy_ranks():
            if self._unsent and (call := self._unsent.popleft()).future.claim():
                needs = [shape.bytes_per_rank(1) for shape in call.task.implementations]
                leanest = needs.index(min(needs))
                assignment = Assignment(
                    phase=0, id=0, tasks=(0,), ranks=(rank,), implementation=leanest
                )
                self._start(assignment, [call], [0])

    def _start(self, assignment: Assignment, calls: list[Call], places: list[int]) -> None:
        assert self._pool.workers is not None
        ranks = assignment.ranks
        if not any(call.takes_group for call in calls):  # A policy with fixed groups gives more.
            ranks = ranks[:1]
        order = self._pool.workers.order(ranks, calls, assignment.implementation)
        run = self._running[ranks[0]] = _Running(assignment, order, calls, places)
        if len(ranks) > 1 and self._time_limit_s:
            run.stuck_at = time.monotonic() + self._time_limit_s

    def _busy_ranks(self) -> set[int]:
        return {rank for run in self._running.values() for rank in run.assignment.ranks}

    def _drop_phase(self) -> None:
        waiting = [call for call in self._placing.values() if not call.future.running()]
        self._unsent.extendleft(call for call in reversed(waiting) if not call.future.done())
        self._placing = {}
        self._phase = None

    def _fail_waiting(self, error: Exception) -> None:
        self._drop_phase()
        while self._unsent:
            self._unsent.popleft().fail(error)

    def _fail_all(self, error: Exception) -> None:
        self._fail_waiting(error)
        for run in self._running.values():
            for call in run.calls:
                call.fail(error)
