"""A model of a step's time on several nodes. `nican plan` and the benchmarks share it.

With N nodes, each sends the part 1 - 1/N of its rows out and gets them back, in every step. The
ranks are busy with the angular tiles, which divide only whole among the threads, with the radial
step, with packing, and with MPI. Meanwhile the wire carries the blocks. A step takes the longer of

    the busy time + the part of the first and last block that the radial step does not hide,
    the wire's time + the time in which the wire has nothing to carry.

A rank may leave its MPI to a thread that does nothing else. The model takes the best ranks,
threads and blocks, as the tuner would. It knows nothing of switches, latency or other users.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from nican_tdwp.engine import sizes
from nican_tdwp.engine.exchange_kinds import SLABS, SQUARE_BYTES
from nican_tdwp.engine.layout import LANES, tiles
from nican_tdwp.engine.sizes import Shape

_RADIAL_SHARE = 0.2
_WORTH_MORE_NODES = 0.75
"""More nodes pay if a step then takes at most this part of its time on fewer."""
_LEAST_EFFICIENCY = 0.25
_NODE_COUNTS = [2**power for power in range(1, 10)]
_MOST_SLOWDOWN = 1000.0


class Step(NamedTuple):
    """The work of one step, with its seconds on one core."""

    seconds: float
    elements: int
    column_tiles: int
    radial_share: float = _RADIAL_SHARE

    @staticmethod
    def of(shape: Shape) -> Step:
        return Step(sizes.seconds_per_step(shape), shape.stored, tiles(shape.columns))


class MessageCosts(NamedTuple):
    """Seconds of a core, for sending something and receiving as much."""

    packing_s: float
    """For an element."""
    byte_s: float
    message_s: float
    round_s: float
    wire_share: float = 1.0
    """Not seconds: the part of the wire's rate that a step reaches when the wire is its limit."""


TCP_COSTS = MessageCosts(
    packing_s=2.7e-10, byte_s=4.1e-10, message_s=1.9e-5, round_s=8e-5, wire_share=0.9
)
"""Of the two-sided exchange, as `benchmarks/tdwp/network.py` fits them."""


@dataclass(frozen=True)
class Cluster:
    """By default, the nodes of Zhou, Lu, Zhang and Zhang, J. Chem. Phys. 160, 202502 (2024)."""

    cores: int = 20
    bytes_per_s: float = 4e9
    costs: MessageCosts = TCP_COSTS

    def seconds(self, step: Step, nodes: int, bits: int = 32) -> float:
        if nodes == 1:
            return step.seconds / min(self.cores, step.column_tiles)
        splits = [ranks for ranks in range(1, self.cores + 1) if self.cores % ranks == 0]
        return min(
            self.seconds_with(step, nodes, bits, ranks, tiles_each, has_mpi_thread)
            for ranks, tiles_each, has_mpi_thread in product(splits, (1, 4, 16), (False, True))
            if ranks < self.cores or not has_mpi_thread
        )

    def seconds_with(
        self, step: Step, nodes: int, bits: int, ranks: int, tiles_each: int, has_mpi_thread: bool
    ) -> float:
        """With `ranks` on each node, and blocks of `tiles_each` tiles for each working thread."""
        threads = self.cores // ranks
        workers = threads - 1 if has_mpi_thread else threads
        own_tiles = math.ceil(step.column_tiles / (nodes * ranks))
        rounds = math.ceil(own_tiles / (workers * tiles_each))
        tile_s = (1 - step.radial_share) * step.seconds / step.column_tiles
        angular_s = math.ceil(own_tiles / workers) * tile_s
        radial_s = step.radial_share * step.seconds / (nodes * ranks * workers)

        sent_elements = 2 * step.elements / nodes * (1 - 1 / nodes)
        sent_bytes = sent_elements * SQUARE_BYTES[bits] / LANES**2
        messages = 2 * (rounds + len(SLABS) - 1) * (nodes - 1) * ranks
        mpi_s = self.costs.byte_s * sent_bytes / ranks + self.costs.message_s * messages
        packing_s = self.costs.packing_s * sent_elements / self.cores
        busy_s = angular_s + radial_s + packing_s + self.costs.round_s * rounds
        moving_s = sent_bytes / (self.costs.wire_share * self.bytes_per_s)
        if has_mpi_thread:
            moving_s = max(moving_s, mpi_s)
        else:
            busy_s += mpi_s

        seam_s = moving_s / rounds  # The last block's way back, and the first one's way out.
        exposed_s = max(seam_s * SLABS[0] / sum(SLABS), seam_s - radial_s)
        # In the first round nothing comes back, and in the last nothing goes out.
        half_idle_s = max(0, angular_s / rounds - seam_s / 2)
        idle_s = max(0, radial_s - seam_s) + min(rounds, 2) * half_idle_s
        return max(busy_s + exposed_s, moving_s + idle_s)

    def efficiency(self, step: Step, nodes: int, bits: int = 32) -> float:
        return self.seconds(step, 1) / (nodes * self.seconds(step, nodes, bits))

    def slowdown(self, step: Step) -> float:
        """How many times as long a step takes on two nodes as it would with no network."""
        return min(max(1.0, 1 / self.efficiency(step, 2)), _MOST_SLOWDOWN)

    def nodes_that_pay(self, step: Step, bits: int = 32) -> int:
        """The most nodes that pay, among the powers of two."""
        best = 1
        for nodes in _NODE_COUNTS:
            share_of_time = self.seconds(step, nodes, bits) / self.seconds(step, best, bits)
            is_efficient = self.efficiency(step, nodes, bits) >= _LEAST_EFFICIENCY
            if share_of_time <= _WORTH_MORE_NODES and is_efficient:
                best = nodes
        return best


def forecast(shape: Shape) -> dict[str, dict[str, float]]:
    """For `nican plan`: by the bits, how many nodes pay, and how much quicker they are than one."""
    cluster = Cluster()
    step = Step.of(shape)
    found = {}
    for bits in SQUARE_BYTES:
        nodes = cluster.nodes_that_pay(step, bits)
        speed_up = nodes * cluster.efficiency(step, nodes, bits)
        found[f"{bits}_bits"] = {"nodes": nodes, "speed_up": round(speed_up, 1)}
    return found
