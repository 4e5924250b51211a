"""When a run must stop, so that it has stored its state and exited before its batch job ends."""

import math
import time
from dataclasses import dataclass
from typing import Self

from nican.base.units import MIB
from nican.errors import TimeLimit

_LEAST_MARGIN_S = 10.0
_USUAL_MARGIN_S = 300.0
_TO_EXIT_S = 30.0
"""For ending the ranks and the services, and for the batch script to requeue itself."""
_WRITTEN_BYTES_PER_S = 200 * MIB
"""What a busy shared file system can be counted on for."""


@dataclass(frozen=True)
class Deadlines:
    """In the time of `time.monotonic`."""

    stop_at: float = math.inf
    """The ranks are asked to store their state."""
    kill_at: float = math.inf
    """Tasks that still run are cut short."""

    @classmethod
    def before(cls, left_s: float | None, state_bytes: int) -> Self:
        """The margin is 5% of the time left, from 10 s to 5 min, plus that to write the state."""
        if left_s is None:
            return cls()
        margin_s = min(_USUAL_MARGIN_S, max(_LEAST_MARGIN_S, 0.05 * left_s))
        writing_s = min(state_bytes / _WRITTEN_BYTES_PER_S, left_s / 4)
        limit = time.monotonic() + left_s
        return cls(limit - margin_s - writing_s, limit - min(_TO_EXIT_S, margin_s / 2))


def stopped_in_time(cut_short: bool = False) -> TimeLimit:
    lost = ""
    if cut_short:
        lost = " Running work was cut short; if that recurs, it needs a longer limit."
    return TimeLimit(f"Stopped before the time limit.{lost} Run the same command to resume.")
