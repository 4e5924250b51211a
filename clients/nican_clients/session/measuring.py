"""Measure the time and memory that a process spends on an assignment."""

import resource
import sys
import time
from typing import NamedTuple

import psutil

LONGEST_BATCH_S = 0.5
"""The manager batches only tasks that it expects to be tiny. After this long it was wrong, and
the tasks that have not begun are given back."""

_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024
_WORTH_MEASURING_S = 0.005


class Usage(NamedTuple):
    """As `nican.protocol.requests.Finished` explains them."""

    seconds: float
    peak_bytes: int | None
    resident_bytes: int
    warm_up: bool


class Meter:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._is_warm = False
        self._resident = self._resident_bytes()
        self.start()

    def start(self) -> None:
        self._started_at = time.monotonic()
        self._peak_before = _peak_bytes()
        self._reported_peak: int | None = None

    def report_peak(self, peak_bytes: int) -> None:
        """For work that was done in another process."""
        self._reported_peak = max(peak_bytes, self._reported_peak or 0)

    def stop(self) -> Usage:
        seconds = time.monotonic() - self._started_at
        resident_before = self._resident
        if seconds > _WORTH_MEASURING_S:
            self._resident = self._resident_bytes()
        warm_up = not self._is_warm
        self._is_warm = True
        if self._reported_peak is not None:
            return Usage(seconds, self._reported_peak, self._resident, warm_up=False)
        transient = None
        if not warm_up and (peak := _peak_bytes()) > self._peak_before:
            mapped = getattr(self._process.memory_info(), "shared", 0)
            transient = max(0, peak - mapped - max(resident_before, self._resident))
        return Usage(seconds, transient, self._resident, warm_up)

    def _resident_bytes(self) -> int:
        """The memory that this process holds, without mapped files, which the kernel can drop."""
        memory = self._process.memory_info()
        return max(0, memory.rss - getattr(memory, "shared", 0))


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT
