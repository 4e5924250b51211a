"""A client's end of the transport. It finds a new manager by itself, also after a fork."""

import os
import time
from collections import deque
from socket import gethostname
from typing import Self, TypeVar

import zmq
from pydantic import BaseModel

from nican.base.home import Home
from nican.base.units import show_bytes
from nican.errors import InputError, ManagerAway, NicanError
from nican.protocol import codec
from nican.protocol.replies import Refusal, Reply, Status
from nican.protocol.requests import AskStatus
from nican.protocol.work import MAX_RANKS
from nican.transport import connection_file
from nican.transport.connection_file import Connection

Expected = TypeVar("Expected", bound=BaseModel)
_RESEND_S = 1.0
_CONNECT_SLICE_S = 0.02


class UnknownJob(ManagerAway):
    """A manager answered, but not one that knows the job."""


class Channel:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._pid = os.getpid()
        self._connection: Connection | None = None
        self._sockets: list[zmq.Socket[bytes]] = []
        """One for each address while connecting, then only the one that answered."""
        self._serial = 0
        self._set_aside: deque[Reply] = deque(maxlen=MAX_RANKS)
        """Answers to `send` that came while `request` waited for its own."""

    @classmethod
    def to_running(cls, home: Home) -> Self:
        """A channel, or at once the news that there is no manager."""
        channel = cls(home)
        if not home.has_manager():
            raise ManagerAway(channel.why_away() + _managers_elsewhere(home))
        return channel

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def request(
        self, message: BaseModel, expected: type[Expected], timeout_s: float = 5
    ) -> Expected:
        """Ask until the answer comes. Raises the manager's refusal, or `ManagerAway`."""
        self._serial += 1
        deadline = time.monotonic() + timeout_s
        while (left := deadline - time.monotonic()) > 0:
            if not self.send(message, min(left, _CONNECT_SLICE_S), self._serial):
                continue
            resend_at = min(deadline, time.monotonic() + _RESEND_S)
            while answer := self._receive(resend_at - time.monotonic()):
                serial, reply = answer
                if serial == 0:
                    self._set_aside.append(reply)
                if serial != self._serial:
                    continue
                if isinstance(reply, Refusal):
                    raise as_error(reply)
                assert isinstance(reply, expected), reply
                return reply
            self.follow_manager()
        raise ManagerAway(self.why_away())

    def status(self, timeout_s: float = 5) -> Status:
        status = self.request(AskStatus(), Status, timeout_s)
        while len(status.nodes) < status.node_count:
            page = self.request(AskStatus(nodes_from=len(status.nodes)), Status, timeout_s)
            status = page.model_copy(update={"nodes": status.nodes + page.nodes})
        return status

    def send(self, message: BaseModel, wait_s: float = 0, serial: int = 0) -> bool:
        """Send without waiting for an answer. False if no manager is connected."""
        frame = codec.encode(serial, message)
        if len(frame) > codec.MAX_MESSAGE_BYTES - 64:  # CURVE's own bytes count too.
            raise InputError(
                f"A message of {show_bytes(len(frame))} is over the limit of "
                f"{show_bytes(codec.MAX_MESSAGE_BYTES)}. Use shorter names, or fewer ranks."
            )
        if self._pid != os.getpid():  # After a fork, the sockets are the parent's.
            self._pid = os.getpid()
            self._sockets = []
            self._connection = None
        return self._try_send(frame) or (self._connect(wait_s) and self._try_send(frame))

    def receive(self, timeout_s: float) -> Reply | None:
        if self._set_aside:
            return self._set_aside.popleft()
        answer = self._receive(timeout_s)
        return answer[1] if answer else None

    @property
    def sockets(self) -> "list[zmq.Socket[bytes]]":
        """For a caller that waits on other sockets too, and then calls `receive`."""
        return list(self._sockets)

    def follow_manager(self) -> None:
        """Reconnect if the connection file names another manager than ours."""
        connection = connection_file.read(self.home.connection)
        if connection != self._connection:
            self.close()
            self._connection = connection
            if connection:
                self._sockets = [dial(connection, address) for address in connection.addresses]

    def why_away(self) -> str:
        connection = self._connection
        if connection is None or not self.home.has_manager():
            return self._why_none()
        if connection.host == gethostname():
            fix = "It may be stopped, or very busy."
        elif connection.is_loopback_only:
            fix = f"For other nodes it needs {self.home.command('manager start --listen 0.0.0.0')}."
        else:
            fix = f"A firewall may keep {gethostname()} from that port."
        return (
            f"The manager (process {connection.pid} on {connection.host}) does not answer at "
            f"{' or '.join(connection.addresses)}. {fix}"
        )

    def _why_none(self) -> str:
        for other in self.home.standing_elsewhere():
            if not other.serves_other_machines and (
                found := connection_file.read(other.connection)
            ):
                return (
                    f"No manager is running here, and the one on {found.host} listens to that "
                    f"machine only. Start one with {self.home.command('manager start')}, or that "
                    f"one with {self.home.command('manager start --listen 0.0.0.0')}."
                )
        return f"No manager is running. Start one with {self.home.command('manager start')}."

    def close(self) -> None:
        for socket in self._sockets:
            socket.close()
        self._sockets = []
        self._connection = None

    def _try_send(self, frame: bytes) -> bool:
        if len(self._sockets) != 1:
            return False
        try:
            self._sockets[0].send(frame, zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def _connect(self, wait_s: float) -> bool:
        self.follow_manager()
        if not self._sockets:
            time.sleep(wait_s)
            return False
        _, ready, _ = zmq.select([], self._sockets, [], wait_s)
        if ready:
            for other in self._sockets:
                if other is not ready[0]:
                    other.close()
            self._sockets = ready[:1]
        return bool(ready)

    def _receive(self, timeout_s: float) -> tuple[int, Reply] | None:
        if len(self._sockets) != 1 or self._pid != os.getpid():
            time.sleep(max(0, timeout_s))
            return None
        if timeout_s < 0 or not self._sockets[0].poll(round(timeout_s * 1000)):
            return None
        try:
            return codec.decode_reply(self._sockets[0].recv())
        except codec.Malformed as error:
            raise NicanError(str(error)) from None


def _managers_elsewhere(home: Home) -> str:
    """A sentence for a user who looks for a job that another machine or a batch job manages."""
    running = [
        other for other in home.others() if other.connection.exists() and other.has_manager()
    ]
    prefix = "allocation-"
    jobs = [o.folder.name.removeprefix(prefix) for o in running if o.folder.name.startswith(prefix)]
    if jobs:
        return f" A batch job has its own: add `--allocation {jobs[-1]}`."
    holders = [other.manager_lock.holder() for other in running if not other.standing.exists()]
    machines = [holder.machine for holder in holders if holder]
    return f" Jobs that were started on {machines[0]} are shown there." if machines else ""


def as_error(refusal: Refusal) -> NicanError:
    kinds = {"input": InputError, "failure": NicanError, "unknown_job": UnknownJob}
    return kinds[refusal.cause](refusal.text)


def dial(connection: Connection, address: str) -> "zmq.Socket[bytes]":
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()  # A new one after a fork.
    socket = context.socket(zmq.DEALER)
    socket.curve_serverkey = connection.server_key.encode()
    socket.curve_publickey = connection.client_key.encode()
    socket.curve_secretkey = connection.client_secret.encode()
    socket.immediate = 1  # Writable only after the handshake, so nothing piles up unsent.
    socket.linger = 0
    socket.heartbeat_ivl = 5000  # Drops a connection whose other end lost power.
    socket.heartbeat_timeout = 15_000
    socket.connect(address)
    return socket
