"""A rank's line to the manager, for one job."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from pydantic import BaseModel

from nican.base.home import Home
from nican.errors import ManagerAway
from nican.protocol.replies import JobStatus, Ok
from nican.protocol.requests import Attach, JobSpec, Note
from nican.transport.channel import Channel

PATIENCE_S = 3.0
"""A manager that is silent for this long is away, and the ranks carry on without it."""
_PROBE_S = 0.05
_CONNECT_S = 0.5
_PHASES_PER_ATTEMPT = 10**9

Expected = TypeVar("Expected", bound=BaseModel)


class Link:
    def __init__(self, home: Home, spec: JobSpec, status: JobStatus, pids: Sequence[int]) -> None:
        self.channel = Channel(home)
        self.job = spec.id
        self.status = status
        self._notes = Channel(home)
        """A channel of their own, as a task may make a note while another thread asks for work."""
        self._attach = Attach(job=spec.id, pids=tuple(pids))
        self._attached = False
        self._away = False
        self._phase = status.attempt * _PHASES_PER_ATTEMPT

    def next_phase(self) -> int:
        self._phase += 1
        return self._phase

    def attach(self, pids: Sequence[int] | None = None) -> bool:
        """Give `pids` if other processes now stand for the ranks."""
        if pids is not None:
            self._attach = Attach(job=self.job, pids=tuple(pids))
        return self.ask(self._attach, Ok) is not None

    def ask(self, message: BaseModel, expected: type[Expected]) -> Expected | None:
        """The answer, or None if the manager is away. While it is, asking costs little time."""
        timeout_s = _PROBE_S if self._away else PATIENCE_S
        try:
            if not self._attached:
                self.channel.request(self._attach, Ok, timeout_s)
                self._attached = True
                timeout_s = PATIENCE_S
            reply = self.channel.request(message, expected, timeout_s)
        except ManagerAway:
            self._attached = False
            self._away = True
            return None
        self._away = False
        return reply

    def tell_all(self, messages: Iterable[BaseModel]) -> bool:
        """Whether the manager took every message."""
        return all(self.ask(message, Ok) for message in messages)

    def note(self, text: str) -> None:
        self._notes.send(Note(job=self.job, text=text), _PROBE_S if self._away else _CONNECT_S)

    def close(self) -> None:
        self.channel.close()
        self._notes.close()
