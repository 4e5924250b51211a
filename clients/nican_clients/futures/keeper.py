"""A worker's rank: passes orders to its runner, holds it to the time limit, and reports."""

import math
import pickle
import select
import socket
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import zmq

from nican.base.home import node_name
from nican.base.processes import identity, show_ending
from nican.transport.channel import dial
from nican.transport.connection_file import Connection
from nican_clients.futures.errors import CallTimedOut, WorkerDied
from nican_clients.futures.messages import (
    Goodbye,
    Joined,
    Order,
    Ready,
    Report,
    Setup,
    StartMpi,
)
from nican_clients.futures.pickling import dumps_outcome
from nican_clients.futures.runner import Runner
from nican_clients.session.measuring import LONGEST_BATCH_S, Usage

if TYPE_CHECKING:
    from mpi4py import MPI

_LOOK_S = 0.5
"""A runner's child may hold its pipe open, so its death is also looked for this often."""
_CONNECT_S = 60.0
_UNKNOWN_USAGE = Usage(seconds=0.0, peak_bytes=None, resident_bytes=0, warm_up=True)


class _Leaving(Exception):
    """The dispatcher has said goodbye, or is gone."""


@dataclass
class _Batch:
    order: Order
    keep: int
    """How many of its calls may run."""
    ended: int = 0
    unreported: list[bytes] = field(default_factory=list)

    def add(self, outcome: bytes) -> None:
        self.unreported.append(outcome)
        self.ended += 1

    def take_outcomes(self) -> list[bytes]:
        outcomes = self.unreported
        self.unreported = []
        return outcomes


class Keeper:
    def __init__(self, rank: int, runner: Runner, comm: "MPI.Intracomm | None" = None) -> None:
        """With `comm`, this is a rank of the user's own script."""
        self._rank = rank
        self._runner = runner
        self._comm = comm
        self._forks = comm is not None
        self._inbox: list[Any] = []
        self._is_busy = False
        self._identity = 0
        """Of the runner's process."""

    def serve(self, connection: Connection) -> None:
        self._socket = _connect(connection)
        self._disconnected = self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        try:
            self._send(Joined(self._rank, identity(), node_name(), socket.gethostname()))
            while not self._inbox:
                self._wait(_LOOK_S, for_runner=False)
            self._setup: Setup = self._inbox.pop()
            self._prepare_runner()
            while True:
                message = self._next_message()
                if isinstance(message, StartMpi):
                    self._start_mpi()
                elif len(message.ranks) > 1:
                    self._group_calls.run(message)
                else:
                    self._run(message)
                del message
        except _Leaving:
            pass
        finally:
            self._runner.end(gently=not self._is_busy)
            self._disconnected.close(linger=0)
            self._socket.close()

    def _send(self, message: object) -> None:
        self._socket.send(pickle.dumps(message, pickle.HIGHEST_PROTOCOL), copy=False)

    def _wait(self, timeout_s: float, for_runner: bool = True) -> bool:
        """Whether the runner has sent something or died. Takes in the dispatcher's messages."""
        poller = zmq.Poller()
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._disconnected, zmq.POLLIN)
        pipe = self._runner.pipe.fileno() if for_runner else None
        if pipe is not None:
            poller.register(pipe, zmq.POLLIN)
        ready = dict(poller.poll(math.ceil(1000 * max(0, min(timeout_s, _LOOK_S)))))
        if self._socket in ready:
            message = pickle.loads(self._socket.recv(copy=False).buffer)
            if isinstance(message, Goodbye):
                raise _Leaving
            self._inbox.append(message)
        elif self._disconnected in ready:
            raise _Leaving
        return pipe in ready or (not ready and self._runner.has_ended())

    def _next_message(self) -> Any:
        while not self._inbox:
            if self._wait(_LOOK_S):  # An idle runner says nothing, so it has died.
                self._runner.end(gently=False)
                self._replace_runner()
        return self._inbox.pop(0)

    def _has_sent(self) -> bool:
        return bool(self._pipe_poller.poll(0))

    def _from_runner(self) -> bytes:
        """Call once `_wait` is true. Raises `EOFError` if the runner is dead."""
        if not self._has_sent():
            raise EOFError
        return self._runner.pipe.recv_bytes()

    def _replace_runner(self) -> None:
        self._runner = Runner(self._forks)
        self._prepare_runner()

    def _prepare_runner(self) -> None:
        self._pipe_poller = select.poll()
        self._pipe_poller.register(self._runner.pipe, select.POLLIN)
        self._is_busy = True
        try:
            self._runner.pipe.send(self._setup)
            while not self._wait(_LOOK_S):
                pass
            self._identity, failure = pickle.loads(self._from_runner())
        except (EOFError, OSError):
            failure = f"A worker {show_ending(self._runner.end(gently=True))} as it started."
        self._is_busy = False
        self._send(Ready(self._rank, self._identity, failure))
        while failure:  # The program gives up, and says goodbye.
            self._wait(_LOOK_S, for_runner=False)

    def _run(self, order: Order) -> None:
        batch = _Batch(order, keep=len(order.calls))
        usage = _UNKNOWN_USAGE
        if order.runner == self._identity:  # Else it is a new one, which lacks some pieces.
            self._is_busy = True
            try:
                usage = self._follow(batch)
            except (EOFError, OSError) as cause:
                self._blame(batch, timed_out=isinstance(cause, CallTimedOut))
                self._send(Report(self._rank, batch.take_outcomes(), batch.ended, None))
                self._replace_runner()
            self._is_busy = False
        self._send(Report(self._rank, batch.take_outcomes(), batch.ended, usage))

    def _follow(self, batch: _Batch) -> Usage:
        """Collect the runner's outcomes until it is through."""
        limit_s = self._setup.time_limit_s or math.inf
        call_start = time.monotonic()
        last_start = call_start + LONGEST_BATCH_S
        self._runner.pipe.send((batch.order, last_start))
        give_back_at = last_start if batch.keep > 1 else math.inf
        while True:
            now = time.monotonic()
            if self._has_sent() or self._wait(min(give_back_at, call_start + limit_s) - now):
                if not (outcome := self._from_runner()):
                    return pickle.loads(self._runner.pipe.recv_bytes())
                batch.add(outcome)
                call_start = time.monotonic()
            elif now >= give_back_at:
                # Its next outcome comes after `last_start`, so it starts no call after that one.
                batch.keep = min(batch.ended + 1, batch.keep)
                self._send(Report(self._rank, batch.take_outcomes(), batch.keep, None))
                give_back_at = math.inf
            elif now - call_start >= limit_s:
                raise CallTimedOut

    def _blame(self, batch: _Batch, timed_out: bool) -> None:
        """End the runner, and fail the call that it was making."""
        exit_code = self._runner.end(gently=not timed_out)
        if batch.ended < batch.keep:
            name = batch.order.calls[batch.ended].name
            error: Exception
            if timed_out:
                error = CallTimedOut.of(name, self._setup.time_limit_s or 0)
            else:
                error = WorkerDied(
                    f"The worker of {name} on {node_name()} {show_ending(exit_code)}."
                )
            batch.add(dumps_outcome(False, error))

    def _start_mpi(self) -> None:
        from nican_clients.futures.group_calls import GroupCalls  # This import starts MPI.

        self._group_calls = GroupCalls(self._comm, self._setup, self._send)


def _connect(connection: Connection) -> "zmq.Socket[bytes]":
    """Through whichever of the program's addresses answers first."""
    sockets = [dial(connection, address) for address in connection.addresses]
    _, ready, _ = zmq.select([], sockets, [], _CONNECT_S)
    if not ready:
        raise SystemExit(
            f"A worker cannot reach its program at {' or '.join(connection.addresses)}. Open the "
            "firewall between the nodes."
        )
    for other in sockets:
        if other is not ready[0]:
            other.close()
    return ready[0]
