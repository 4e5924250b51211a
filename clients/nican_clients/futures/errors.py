"""What a future holds when its call neither returned nor raised."""

from nican.base.units import show_seconds
from nican.errors import NicanError


class WorkerDied(NicanError):
    """The process that ran the call ended, as by a crash or for want of memory."""


class CallTimedOut(NicanError, TimeoutError):
    """The call passed the executor's time limit, and was killed."""

    @classmethod
    def of(cls, name: str, limit_s: float) -> "CallTimedOut":
        return cls(f"The time limit of {show_seconds(limit_s)} ended {name}.")
