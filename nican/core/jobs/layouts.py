"""Lay one job out on the room that nodes have for it: ranks, threads, shares and GPUs."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from nican.base.units import count_of, show_bytes
from nican.protocol.requests import Gpu, JobSpec
from nican.protocol.work import Slot

_ALIKE = 1.15
"""Nodes whose speeds differ by less than this factor count as equally fast."""


@dataclass(frozen=True)
class Room:
    node: str
    host: str
    cores: int
    bytes: int
    speed: float
    gpus: tuple[Gpu, ...] = ()


@dataclass(frozen=True)
class Layout:
    slots: tuple[Slot, ...]
    cores: dict[str, int]
    base_bytes: dict[str, int]
    reason: str


@dataclass(frozen=True)
class _Part:
    room: Room
    cores: int
    ranks: int
    gpus: tuple[int, ...] = ()


def lay_out(spec: JobSpec, rooms: Sequence[Room], cores: int, max_threads: int) -> Layout | None:
    """The job on about `cores` cores of the best nodes, or None if it does not fit."""
    demand = spec.demand
    rooms = [replace(room, cores=whole_ranks(spec, room.cores)) for room in rooms]
    rooms = _in_speed_bands([r for r in rooms if r.cores > 0 and r.bytes >= demand.rank_bytes])
    rooms.sort(key=lambda room: (-room.speed, -room.cores, -room.bytes))
    cores = max(demand.rank_cores, whole_ranks(spec, min(cores, wanted_cores(spec))))
    if demand.gpu_bytes:
        layout = _fill(spec, _on_gpus(spec, rooms), max_threads)
        if layout or demand.needs_gpu:
            return layout
    if spec.rank_nodes:
        return _fill(spec, _where_started(spec, rooms, cores), max_threads)
    parts = _on_cores(spec, rooms, cores, max_threads)
    layout = _fill(spec, parts, max_threads)
    if layout:
        return layout
    # Memory is short: one rank a node holds the least, and more nodes hold more.
    rooms = sorted(rooms, key=lambda room: -room.bytes)[: spec.ranks]
    if spec.ranks and rooms:
        extra = deal(spec.ranks - len(rooms), [1.0 + room.bytes for room in rooms])
        counts = [1 + more for more in extra]
    else:
        held = accumulate(room.bytes - demand.rank_bytes for room in rooms)
        too_few = [total for total in held if total < demand.shared_bytes]
        counts = [1] * (len(too_few) + 1)
    each = math.ceil(cores / sum(counts))
    parts = [_Part(r, min(r.cores, each * n), n) for r, n in zip(rooms, counts, strict=False)]
    return _fill(spec, parts, max_threads)


def whole_ranks(spec: JobSpec, cores: int) -> int:
    """The most of `cores` that the job's ranks can use, as each needs a whole number of them."""
    return cores - cores % spec.demand.rank_cores


def _in_speed_bands(rooms: list[Room]) -> list[Room]:
    """Give nodes of nearly one speed the same, so that noise cannot skew their shares."""
    banded = []
    band_speed = math.inf
    for room in sorted(rooms, key=lambda room: -room.speed):
        if room.speed * _ALIKE < band_speed:
            band_speed = room.speed
        banded.append(replace(room, speed=band_speed))
    order = {room.node: position for position, room in enumerate(rooms)}
    return sorted(banded, key=lambda room: order[room.node])


def wanted_cores(spec: JobSpec) -> int:
    ranks = len(spec.rank_nodes) if spec.rank_nodes else spec.ranks
    if ranks and (spec.fixed_threads or not spec.demand.threaded):
        return ranks * (spec.fixed_threads or 1)
    return max(spec.demand.max_cores, ranks or 1, spec.fixed_threads or 1)


def _on_cores(spec: JobSpec, rooms: list[Room], cores: int, max_threads: int) -> list[_Part]:
    demand = spec.demand
    if spec.ranks:
        rooms = rooms[: spec.ranks]
    each = math.ceil(cores / spec.ranks) if spec.ranks else 1
    taken = []
    for room in rooms:
        if cores > 0:
            taken.append((room, min(room.cores, cores)))
            cores -= max(taken[-1][1], each)
    if spec.ranks and taken:
        extra = deal(spec.ranks - len(taken), [count - 0.999 for _, count in taken])
        return [_Part(r, count, 1 + more) for (r, count), more in zip(taken, extra, strict=True)]
    parts = []
    for room, count in taken:
        if spec.fixed_threads:
            ranks = count // spec.fixed_threads
        else:
            ranks = math.ceil(count / max_threads) if demand.threaded else count
        if demand.rank_bytes:
            for_tasks = min(demand.task_bytes, room.bytes - demand.rank_bytes)
            ranks = min(ranks, (room.bytes - for_tasks) // demand.rank_bytes)
        parts.append(_Part(room, count, max(1, ranks)))
    return parts


def _where_started(spec: JobSpec, rooms: list[Room], cores: int) -> list[_Part]:
    ranks = Counter(spec.rank_nodes)
    each = math.ceil(cores / ranks.total())
    return [
        _Part(room, min(room.cores, each * ranks[room.node]), ranks[room.node])
        for room in rooms
        if room.node in ranks
    ]


def _on_gpus(spec: JobSpec, rooms: list[Room]) -> list[_Part]:
    parts = []
    left = spec.ranks or spec.demand.max_cores
    for room in rooms:
        cards = sorted(room.gpus, key=lambda gpu: -gpu.free_memory_bytes)
        fitting = [gpu.index for gpu in cards if gpu.free_memory_bytes >= spec.demand.gpu_bytes]
        fitting = fitting[: spec.rank_nodes.count(room.node) if spec.rank_nodes else left]
        if fitting:
            cores = min(room.cores, len(fitting) * (spec.fixed_threads or 1))
            parts.append(_Part(room, cores, len(fitting), tuple(fitting)))
            left -= len(fitting)
    return parts


def _fill(spec: JobSpec, parts: list[_Part], max_threads: int) -> Layout | None:
    demand = spec.demand
    ranks = sum(part.ranks for part in parts)
    if not parts or ranks != (len(spec.rank_nodes) if spec.rank_nodes else spec.ranks or ranks):
        return None
    slots: dict[str, list[Slot]] = {}
    threads = {p.room.node: threads_on(spec, p.cores, p.ranks, max_threads) for p in parts}
    cores = {p.room.node: min(p.cores, sum(threads[p.room.node])) for p in parts}
    shares = divide(
        [cores[part.room.node] * part.room.speed for part in parts],
        [part.room.bytes - part.ranks * demand.rank_bytes for part in parts],
        demand.shared_bytes,
    )
    if shares is None:
        return None
    base_bytes = {}
    for part, share in zip(parts, shares, strict=True):
        node = part.room.node
        host = part.room.host
        base_bytes[node] = part.ranks * demand.rank_bytes + int(share * demand.shared_bytes)
        gpus = part.gpus or [None] * part.ranks
        slots[node] = [
            Slot(node=node, host=host, threads=n, share=share * n / sum(threads[node]), gpu=gpu)
            for n, gpu in zip(threads[node], gpus, strict=True)
        ]
    order = spec.rank_nodes or [node for node, own in slots.items() for _ in own]
    reason = (
        f"{count_of(ranks, 'rank')} on {count_of(sum(cores.values()), 'core')}"
        f"{' and ' + count_of(ranks, 'GPU') if parts[0].gpus else ''} of {_names(list(cores))}, "
        f"which had {count_of(sum(part.room.cores for part in parts), 'core')} and "
        f"{show_bytes(sum(part.room.bytes for part in parts))} free; "
        f"{show_bytes(sum(base_bytes.values()))} set aside"
    )
    return Layout(tuple(slots[node].pop(0) for node in order), cores, base_bytes, reason)


def threads_on(spec: JobSpec, cores: int, ranks: int, max_threads: int) -> list[int]:
    """The threads of each of a node's ranks."""
    if spec.fixed_threads or not spec.demand.threaded:
        return [spec.fixed_threads or 1] * ranks
    most = min(max_threads if not spec.ranks else spec.max_threads, spec.max_threads)
    return [max(1, min(most, count)) for count in deal(cores, [1.0] * ranks)]


def divide(powers: Sequence[float], room: Sequence[int], total_bytes: int) -> list[float] | None:
    """Shares in proportion to `powers`, except that none may take more than its `room`."""
    if min(room) < 0 or sum(room) < total_bytes or (total_bytes and min(room) == 0):
        return None
    caps = [bytes_ / total_bytes if total_bytes else 1.0 for bytes_ in room]
    shares = [0.0] * len(powers)
    left = 1.0
    power_left = sum(powers)
    for i in sorted(range(len(powers)), key=lambda i: caps[i] / powers[i]):
        shares[i] = max(0.0, min(caps[i], left, left * powers[i] / power_left))
        left -= shares[i]
        power_left = max(power_left - powers[i], 1e-300)
    return shares


def deal(count: int, weights: Sequence[float]) -> list[int]:
    """Whole numbers that sum to `count`, in proportion to `weights` (largest remainders)."""
    total = sum(weights)
    exact = [count * weight / total for weight in weights]
    dealt = [int(part) for part in exact]
    by_remainder = sorted(range(len(exact)), key=lambda i: dealt[i] - exact[i])
    for i in by_remainder[: count - sum(dealt)]:
        dealt[i] += 1
    return dealt


def _names(nodes: list[str]) -> str:
    return ", ".join(nodes) if len(nodes) <= 3 else count_of(len(nodes), "node")
