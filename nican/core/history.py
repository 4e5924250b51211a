"""What the manager has learnt: each kind of task's costs, each node's speed, tuned settings.

A task of a kind takes  size * rate * (s + (1 - s) / cores) / speed  seconds, where s is its
declared serial fraction plus the kind's correction. Each timing moves ln(rate), ln(speed) and
the correction by one step of a Kalman filter with a diagonal covariance, so the least certain
of the three takes most of the blame for a surprise.
"""

import math
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nican.base.units import MIB
from nican.protocol.work import Choice

MAX_ENTRIES = 4096
"""In each table. The entry that came first makes way."""

_NOISE = 0.05
"""The variance of ln(time) among tasks of one kind and size."""
_DRIFT = 0.0005
"""Added to each variance at each timing, so that the estimates can follow a change."""
_MEMORY_FLOOR = 64 * MIB
"""Added to both sides of a ratio of memory, so that a tiny task's noise is not scaled up."""


class Estimate(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)
    value: float = 0
    variance: float


class Kind(BaseModel):
    log_rate: Estimate = Field(default_factory=lambda: Estimate(variance=10))
    serial_correction: Estimate = Field(default_factory=lambda: Estimate(variance=0.01))
    memory_factor: float = 1


class History(BaseModel):
    version: Literal[1] = 1
    kinds: dict[str, Kind] = {}
    log_speeds: dict[str, Estimate] = {}
    tuned: dict[str, Choice] = {}

    def rate(self, kind: str) -> float:
        known = self.kinds.get(kind)
        return math.exp(known.log_rate.value) if known else 1.0

    def speed(self, node: str) -> float:
        known = self.log_speeds.get(node)
        return math.exp(known.value) if known else 1.0

    def serial_fraction(self, kind: str, parallel_fraction: float) -> float:
        if parallel_fraction == 0:
            return 1.0
        known = self.kinds.get(kind)
        correction = known.serial_correction.value if known else 0.0
        return min(1.0, max(0.0, 1 - parallel_fraction + correction))

    def bytes(self, kind: str, declared: int) -> int:
        known = self.kinds.get(kind)
        if not known or known.memory_factor == 1:
            return declared
        return int((declared + _MEMORY_FLOOR) * known.memory_factor) - _MEMORY_FLOOR

    def learn_time(
        self, kind: str, node: str, size: float, parallel: float, cores: int, seconds: float
    ) -> None:
        if size <= 0 or seconds <= 0:
            return
        serial = self.serial_fraction(kind, parallel)
        amdahl = serial + (1 - serial) / cores
        expected = math.log(size) + math.log(self.rate(kind) * amdahl / self.speed(node))
        surprise = min(20.0, max(-20.0, math.log(seconds) - expected))
        known = _entry(self.kinds, kind, Kind)
        speed = _entry(self.log_speeds, node, lambda: Estimate(variance=0.1))
        slopes = [
            (known.log_rate, 1.0, 40.0),
            (speed, -1.0 if len(self.log_speeds) > 1 else 0.0, 4.0),  # Speeds are relative.
            (known.serial_correction, (1 - 1 / cores) / amdahl if parallel else 0.0, 1.0),
        ]
        spread = _NOISE + sum(estimate.variance * slope**2 for estimate, slope, _ in slopes)
        for estimate, slope, bound in slopes:
            if slope:
                gain = estimate.variance * slope / spread
                estimate.value = min(bound, max(-bound, estimate.value + gain * surprise))
                estimate.variance = estimate.variance * (1 - gain * slope) + _DRIFT

    def learn_memory(self, kind: str, declared: int, peak: int) -> None:
        """Believe a higher peak at once and a lower one slowly; never go under the declared."""
        known = _entry(self.kinds, kind, Kind)
        factor = (peak + _MEMORY_FLOOR) / (declared + _MEMORY_FLOOR)
        known.memory_factor = max(1.0, factor, 0.7 * known.memory_factor + 0.3 * factor)

    def remember(self, key: str, choice: Choice) -> None:
        self.tuned.pop(key, None)
        _entry(self.tuned, key, lambda: choice)


def _entry(table: dict[str, Any], key: str, make: Any) -> Any:
    if key not in table:
        if len(table) >= MAX_ENTRIES:
            del table[next(iter(table))]
        table[key] = make()
    return table[key]
