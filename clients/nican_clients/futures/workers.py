"""The program's line to one set of workers."""

import pickle
import time
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor

from nican.launch.landing import Place
from nican.protocol.work import Slot
from nican.transport.listener import EVERY_INTERFACE, LOOPBACK, Listener
from nican_clients.futures.calls import Call
from nican_clients.futures.messages import (
    Goodbye,
    GroupFailed,
    Joined,
    Order,
    OrderedCall,
    Ready,
    Report,
    Setup,
    StartMpi,
)

_MOST_AT_ONCE = 256


class Workers:
    def __init__(
        self,
        setup: Setup,
        is_in_use: Callable[[str], bool],
        ranks: Sequence[int],
        slots: Sequence[Slot],
        on_other_nodes: bool,
    ) -> None:
        """`is_in_use` tells whether any call that has yet to end needs a piece."""
        self.ranks = list(ranks)
        self.slots = tuple(slots)
        self.listener = Listener(EVERY_INTERFACE if on_other_nodes else LOOPBACK, any_size=True)
        self.places: dict[int, Place] = {}
        self._identities: dict[int, int] = {}
        """Of each rank's runner, or until it has one, of the rank."""
        self._setup = setup._replace(slots=pickle.dumps(self.slots))
        self._is_in_use = is_in_use
        self._addresses: dict[int, bytes] = {}
        self._held: dict[int, set[str]] = {}
        """The pieces that each runner has."""
        self._orders = 0
        self._has_mpi = False

    @property
    def are_ready(self) -> bool:
        return len(self._held) == len(self.ranks)

    @property
    def identities(self) -> list[int] | None:
        """The processes for the monitors to watch, once every rank has joined."""
        if len(self._identities) < len(self.ranks):
            return None
        return [self._identities[rank] for rank in self.ranks]

    def receive(self) -> list[Report | GroupFailed]:
        news = []
        for address, frame in self.listener.receive(0, _MOST_AT_ONCE):
            message = pickle.loads(frame)
            if isinstance(message, Joined):
                self._addresses[message.rank] = address
                self._identities[message.rank] = message.identity
                self.places[message.rank] = Place(message.node, message.host)
                self._send(message.rank, self._setup)
            elif isinstance(message, Ready):
                if message.failure:
                    raise BrokenExecutor(message.failure)
                self._identities[message.rank] = message.runner
                self._held[message.rank] = set()
            else:
                news.append(message)
        return news

    def order(self, ranks: tuple[int, ...], calls: list[Call], implementation: int) -> int:
        """Returns the order's number."""
        self._orders += 1
        ordered = [
            OrderedCall(
                call.name,
                call.packed,
                call.task.implementations[implementation].name if call.takes_group else None,
            )
            for call in calls
        ]
        pieces = {piece.key: piece.data for call in calls for piece in call.pieces}
        forget = []
        if len(ranks) == 1:
            held = self._held[ranks[0]]
            forget = [key for key in held if key not in pieces and not self._is_in_use(key)]
            pieces = {key: data for key, data in pieces.items() if key not in held}
            held.difference_update(forget)
            held.update(pieces)
        elif not self._has_mpi:
            self._has_mpi = True
            for rank in self.ranks:
                self._send(rank, StartMpi())
        order = Order(self._orders, ranks, ordered, pieces, forget, self._identities[ranks[0]])
        for rank in ranks:
            self._send(rank, order)
        return self._orders

    def dismiss(self, patience_s: float = 0) -> None:
        """Say goodbye to each, also to those that join within `patience_s`."""
        deadline = time.monotonic() + patience_s
        while len(self._addresses) < len(self.ranks) and time.monotonic() < deadline:
            for address, frame in self.listener.receive(0.1, _MOST_AT_ONCE):
                if isinstance(message := pickle.loads(frame), Joined):
                    self._addresses[message.rank] = address
        for rank in self._addresses:
            self._send(rank, Goodbye())
        self.listener.close()

    def _send(self, rank: int, message: object) -> None:
        self.listener.send(self._addresses[rank], pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
