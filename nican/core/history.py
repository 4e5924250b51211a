"""What the manager has learnt of each program: its tasks' costs, and its tuned settings.

A task of a kind takes  size * rate * (s + (1 - s) / cores) / speed  seconds. Here s is its
declared serial fraction plus the kind's correction, and the speed is what the node's monitor
measured, times a correction for this program. Each timing moves ln(rate) and the two corrections
by one step of a Kalman filter with a diagonal covariance, so the least certain of the three takes
most of the blame for a surprise.
"""

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from nican.base.units import MIB
from nican.core.node import Node
from nican.protocol.work import Choice

MAX_ENTRIES = 4096
"""In each table. The entry that came first makes way."""

_NOISE = 0.05
"""The variance of ln(time) among tasks of one kind and size."""
_DRIFT = 0.0005
"""Added to each variance at each timing, so that the estimates can follow a change."""
_UNKNOWN_RATE = 10.0
"""The variance of ln(rate) before the first timing."""
_UNMEASURED_SPEED, _MEASURED_SPEED = 0.1, 0.005
"""The variance of ln(speed) before the first timing, without and with a monitor's figure."""
_RECENT = 30
_OUTLIER = 0.5
"""One straggler says little about its kind, so a surprise in ln(time) counts only up to this."""
_CHANGE = 3.0
"""Beyond this it is no straggler: the kind's costs have changed."""
_MEMORY_FLOOR = 64 * MIB
"""Added to both sides of a ratio of memory, so that a tiny task's noise is not scaled up."""

Entry = TypeVar("Entry")


class Estimate(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    value: float = 0
    variance: float


class Kind(BaseModel):
    log_rate: Estimate = Field(default_factory=lambda: Estimate(variance=_UNKNOWN_RATE))
    serial_correction: Estimate = Field(default_factory=lambda: Estimate(variance=0.01))
    memory_factor: float = 1


class History(BaseModel):
    """The stored tables. A key is a program's name, a line break, and a kind, node or shape."""

    version: Literal[1] = 1
    kinds: dict[str, Kind] = {}
    log_speeds: dict[str, Estimate] = {}
    tuned: dict[str, Choice] = {}


class Costs:
    """One job's view of the history: what its own program has shown, and no other's."""

    def __init__(self, history: History, program: str, nodes: Mapping[str, Node]) -> None:
        self._history = history
        self._prefix = f"{program}\n"
        self._nodes = nodes
        self._timed_nodes: set[str] = set()
        self.timed_kinds: set[str] = set()
        """Those that this job has timed itself."""
        self._misses: deque[float] = deque(maxlen=_RECENT)

    def scatter(self, prior: float) -> float:
        """About the standard deviation of ln(real / expected time) in this job's recent tasks."""
        return (2 * prior + 1.25 * sum(self._misses)) / (2 + len(self._misses))

    def rate(self, kind: str) -> float:
        known = self._history.kinds.get(self._prefix + kind)
        return math.exp(known.log_rate.value) if known else 1.0

    def speed(self, node: str) -> float:
        known = self._history.log_speeds.get(self._prefix + node)
        correction = math.exp(known.value) if known else 1.0
        return correction * (self._nodes[node].speed or 1.0)

    def serial_fraction(self, kind: str, parallel_fraction: float) -> float:
        if parallel_fraction == 0:
            return 1.0
        known = self._history.kinds.get(self._prefix + kind)
        correction = known.serial_correction.value if known else 0.0
        return min(1.0, max(0.0, 1 - parallel_fraction + correction))

    def bytes(self, kind: str, declared: int) -> int:
        known = self._history.kinds.get(self._prefix + kind)
        if not known or known.memory_factor == 1:
            return declared
        return int((declared + _MEMORY_FLOOR) * known.memory_factor) - _MEMORY_FLOOR

    def inherit(self, kind: str) -> None:
        """Release 0.1.0 stored kinds under no program. They are where a program's own start.

        The default kind is left out, since every program has one of that name.
        """
        kinds = self._history.kinds
        if kind in kinds and kind != "task":
            _entry(kinds, self._prefix + kind, lambda: kinds[kind].model_copy(deep=True))

    def doubt(self, kind: str) -> None:
        """Tasks of this kind have stopped taking the learnt time, so learn it afresh."""
        self.timed_kinds.discard(kind)

    def learn_time(
        self, kind: str, node: str, size: float, parallel: float, cores: int, seconds: float
    ) -> None:
        if size <= 0 or seconds <= 0:
            return
        serial = self.serial_fraction(kind, parallel)
        amdahl = serial + (1 - serial) / cores
        expected = math.log(size) + math.log(self.rate(kind) * amdahl / self.speed(node))
        surprise = min(20.0, max(-20.0, math.log(seconds) - expected))
        known = _entry(self._history.kinds, self._prefix + kind, Kind)
        if kind not in self.timed_kinds and abs(surprise) > 1:
            known.log_rate.variance = _UNKNOWN_RATE  # Earlier runs had other inputs.
        if kind in self.timed_kinds:
            self._misses.append(min(abs(surprise), _OUTLIER))
            if abs(surprise) < _CHANGE and known.log_rate.variance < _NOISE / 2:
                surprise = min(_OUTLIER, max(-_OUTLIER, surprise))
        self.timed_kinds.add(kind)
        self._timed_nodes.add(node)
        # Each estimate, the derivative of ln(time) by it, and the bound on its size.
        slopes = [(known.log_rate, 1.0, 40.0)]
        if len(self._timed_nodes) > 1:  # Speeds are relative.
            variance = _MEASURED_SPEED if self._nodes[node].speed else _UNMEASURED_SPEED
            speeds = self._history.log_speeds
            speed = _entry(speeds, self._prefix + node, lambda: Estimate(variance=variance))
            slopes.append((speed, -1.0, 4.0))
        if parallel and cores > 1:
            slopes.append((known.serial_correction, (1 - 1 / cores) / amdahl, 1.0))
        spread = _NOISE + sum(estimate.variance * slope**2 for estimate, slope, _ in slopes)
        for estimate, slope, bound in slopes:
            gain = estimate.variance * slope / spread
            estimate.value = min(bound, max(-bound, estimate.value + gain * surprise))
            estimate.variance = estimate.variance * (1 - gain * slope) + _DRIFT

    def learn_memory(self, kind: str, declared: int, peak: int) -> None:
        """Believe a higher peak at once and a lower one slowly; never go under the declared."""
        known = _entry(self._history.kinds, self._prefix + kind, Kind)
        factor = (peak + _MEMORY_FLOOR) / (declared + _MEMORY_FLOOR)
        known.memory_factor = max(1.0, factor, 0.7 * known.memory_factor + 0.3 * factor)

    def tuned(self, shape: str) -> Choice | None:
        """The setting that was fastest. Release 0.1.0 stored those under no program."""
        tuned = self._history.tuned
        return tuned.get(self._prefix + shape, tuned.get(shape))

    def remember(self, shape: str, choice: Choice) -> None:
        self._history.tuned.pop(self._prefix + shape, None)
        _entry(self._history.tuned, self._prefix + shape, lambda: choice)


def _entry(table: dict[str, Entry], key: str, make: Callable[[], Entry]) -> Entry:
    if key not in table:
        entry = make()
        if len(table) >= MAX_ENTRIES:
            del table[next(iter(table))]
        table[key] = entry
    return table[key]
