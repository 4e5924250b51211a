"""What a schedule has booked: when each rank falls free, and each node's memory over time."""

import math
from bisect import bisect_left, bisect_right, insort

from nican.core.board import Ranks
from nican.core.policies.situation import Situation


class MemoryProfile:
    """A step function: `held[i]` bytes are taken from `times[i]` until the next time."""

    def __init__(self) -> None:
        self.times = [0.0]
        self.held = [0]

    def book(self, start: float, end: float, taken: int) -> None:
        first = self._split(start)
        for step in range(first, self._split(end)):
            self.held[step] += taken

    def _split(self, time: float) -> int:
        step = bisect_left(self.times, time)
        if step == len(self.times) or self.times[step] > time:
            self.times.insert(step, time)
            self.held.insert(step, self.held[step - 1])
        return step

    def first_gap(self, start: float, duration: float, most_held: int) -> float:
        """The earliest time from `start` after which at most `most_held` is held for `duration`."""
        if most_held < 0:
            return math.inf
        times = self.times
        for step in range(bisect_right(times, start) - 1, len(times) - 1):
            if times[step] >= start + duration:
                break
            if self.held[step] > most_held:
                start = times[step + 1]
        return start


class Timetable:
    def __init__(self, situation: Situation, band_of: dict[int, int]) -> None:
        self._situation = situation
        self._band_of = band_of
        self.free_at = dict.fromkeys(situation.speed, 0.0)
        self.lines = [[(0.0, rank) for rank in sorted(band)] for band in situation.bands]
        """For each band, its ranks in the order in which they fall free."""
        self.memory = {node: MemoryProfile() for node in situation.room if situation.tight}

    def book(self, ranks: Ranks, bytes_per_rank: int, start: float, end: float) -> None:
        free_at = self.free_at
        for rank in ranks:
            if rank in free_at:
                line = self.lines[self._band_of[rank]]
                del line[bisect_left(line, (free_at[rank], rank))]
                insort(line, (end, rank))
                free_at[rank] = end
        if bytes_per_rank and self.memory:
            for node, count in self._situation.per_node(ranks):
                self.memory[node].book(start, end, count * bytes_per_rank)

    def with_memory(
        self, ranks: Ranks, bytes_per_rank: int, start: float, duration: float
    ) -> float:
        """The earliest time from `start` at which these ranks' nodes have the memory."""
        room = self._situation.room
        counts = self._situation.per_node(ranks)
        while bytes_per_rank and start < math.inf:
            tried = start
            for node, count in counts:
                most_held = room[node] - count * bytes_per_rank
                start = self.memory[node].first_gap(start, duration, most_held)
            if start == tried or len(counts) == 1:
                break
        return start
