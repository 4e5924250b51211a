"""A rank's line to the manager, for one job."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from pydantic import BaseModel

from nican.base.home import Home
from nican.errors import ManagerAway
from nican.protocol.replies import JobStatus, Ok
from nican.protocol.requests import Attach, JobSpec
from nican.transport.channel import Channel

PATIENCE_S = 3.0
"""A manager that is silent for this long is away, and the ranks carry on without it."""
_PROBE_S = 0.05
_PHASES_PER_ATTEMPT = 10**9

Expected = TypeVar("Expected", bound=BaseModel)


class Link:
    def __init__(self, home: Home, spec: JobSpec, status: JobStatus, pids: Sequence[int]) -> None:
        self.channel, self.job, self.status = Channel(home), spec.id, status
        self._attach = Attach(job=spec.id, pids=tuple(pids))
        self._attached = False
        self._away = False
        self._phase = status.attempt * _PHASES_PER_ATTEMPT

    def next_phase(self) -> int:
        self._phase += 1
        return self._phase

    def attach(self) -> bool:
        return self.ask(self._attach, Ok) is not None

    def ask(self, message: BaseModel, expected: type[Expected]) -> Expected | None:
        """The answer, or None if the manager is away. While it is, asking costs little time."""
        timeout_s = _PROBE_S if self._away else PATIENCE_S
        try:
            if not self._attached:
                self.channel.request(self._attach, Ok, timeout_s)
                self._attached, timeout_s = True, PATIENCE_S
            reply = self.channel.request(message, expected, timeout_s)
        except ManagerAway:
            self._attached, self._away = False, True
            return None
        self._away = False
        return reply

    def tell_all(self, messages: Iterable[BaseModel]) -> bool:
        """Whether the manager took every message."""
        return all(self.ask(message, Ok) for message in messages)
