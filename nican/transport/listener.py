"""The manager's end of the transport: a CURVE socket that admits one client key."""

import os
import socket
from contextlib import suppress

import zmq
from zmq.utils import z85

from nican.errors import InputError
from nican.protocol.codec import MAX_MESSAGE_BYTES
from nican.transport.connection_file import Connection

LOOPBACK = "127.0.0.1"
EVERY_INTERFACE = "0.0.0.0"
_QUEUED_IN = 8
"""Messages held for each peer. With the cap on size, this bounds what a flood can take."""


class Listener:
    def __init__(self, listen: str = LOOPBACK, any_size: bool = False) -> None:
        """`any_size` lifts the limit on a message, for peers that send a program's own data."""
        self._context = zmq.Context()
        self._context.linger = 200
        server_key, server_secret = zmq.curve_keypair()
        client_key, client_secret = zmq.curve_keypair()
        self._admitted = z85.decode(client_key)
        # Without a handler at this address (ZeroMQ RFC 27), CURVE would admit any client key.
        self._gate = self._context.socket(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.curve_secretkey = server_secret
        self._socket.curve_server = True
        self._socket.zap_domain = b"nican"
        self._socket.maxmsgsize = -1 if any_size else MAX_MESSAGE_BYTES
        self._socket.rcvhwm = _QUEUED_IN
        self._socket.backlog = 4096
        self._socket.handshake_ivl = 10_000
        self._socket.tcp_keepalive = 1
        self.connection = Connection(
            addresses=self._bind(listen),
            host=socket.gethostname(),
            pid=os.getpid(),
            server_key=server_key.decode(),
            client_key=client_key.decode(),
            client_secret=client_secret.decode(),
        )
        self._poller = zmq.Poller()
        self._poller.register(self._gate, zmq.POLLIN)
        self._poller.register(self._socket, zmq.POLLIN)

    def listen_widely(self) -> None:
        """On every interface, beside the address that it has."""
        if not self._is_on_every_interface:
            addresses = self._bind(EVERY_INTERFACE)
            self.connection = self.connection.model_copy(update={"addresses": addresses})

    def _bind(self, listen: str) -> tuple[str, ...]:
        host, _, port = listen.removeprefix("tcp://").partition(":")
        try:
            if port and not (port.isdecimal() and int(port) < 2**16):
                raise OSError("a port is a number up to 65535")
            address = EVERY_INTERFACE if host == "*" else socket.gethostbyname(host or LOOPBACK)
            self._socket.bind(f"tcp://{address}:{port or '*'}")
        except (OSError, UnicodeError, zmq.ZMQError) as error:
            self.close()
            raise InputError(
                f"Cannot listen on {listen}: {error}. Give --listen one of this node's IPv4 "
                f"addresses, or {EVERY_INTERFACE} for all, and :PORT only for a free port."
            ) from None
        port = self._socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
        # Numbers, not the host's name: other nodes may resolve that wrongly, or not at all.
        self._is_on_every_interface = address == EVERY_INTERFACE
        reachable = _own_addresses() if self._is_on_every_interface else [address]
        return tuple(f"tcp://{address}:{port}" for address in reachable)

    @property
    def sockets(self) -> "list[zmq.Socket[bytes]]":
        """For a caller that waits on other sockets too, and then calls `receive`."""
        return [self._gate, self._socket]

    def receive(self, timeout_s: float, most: int) -> list[tuple[bytes, bytes]]:
        """Pairs of sender and frame, taken from the senders in turn."""
        ready = dict(self._poller.poll(int(timeout_s * 1000)))
        if self._gate in ready:
            self._judge_key()
        received: list[tuple[bytes, bytes]] = []
        with suppress(zmq.Again):
            while len(received) < most:
                sender, *frames = self._socket.recv_multipart(zmq.NOBLOCK)
                received.append((sender, frames[0] if len(frames) == 1 else b""))
        return received

    def _judge_key(self) -> None:
        version, request, _, _, _, mechanism, *credentials = self._gate.recv_multipart()
        admitted = mechanism == b"CURVE" and credentials == [self._admitted]
        self._gate.send_multipart([version, request, b"200" if admitted else b"400", b"", b"", b""])

    def send(self, receiver: bytes, frame: bytes) -> None:
        """Never blocks: a frame for a peer that is gone or not reading is dropped."""
        self._socket.send(receiver, zmq.SNDMORE)
        self._socket.send(frame)

    def close(self) -> None:
        self._context.destroy()


def _own_addresses() -> list[str]:
    import psutil

    interfaces = psutil.net_if_addrs().values()
    return [a.address for addresses in interfaces for a in addresses if a.family == socket.AF_INET]
