"""What the dispatcher and the workers tell each other. They travel pickled."""

from typing import NamedTuple

from nican_clients.futures.pickling import PackedCall
from nican_clients.session.measuring import Usage


class Joined(NamedTuple):
    """A rank has connected."""

    rank: int
    identity: int
    node: str
    host: str


class Setup(NamedTuple):
    """The answer to `Joined`."""

    threads: int
    time_limit_s: float | None
    slots: bytes
    """Pickled once more, so that only a worker that needs them imports their class."""
    path: list[str]
    folder: str
    initializer: PackedCall | None
    pieces: dict[str, bytes]


class Ready(NamedTuple):
    """A rank has a new runner, which holds no pieces."""

    rank: int
    runner: int
    """Its process's identity, which the monitors watch."""
    failure: str
    """Why it cannot take calls, or nothing."""


class OrderedCall(NamedTuple):
    name: str
    packed: PackedCall
    implementation: str | None
    """None for a plain call, which is given no `Group`."""


class Order(NamedTuple):
    """Run these calls, one after another."""

    number: int
    ranks: tuple[int, ...]
    calls: list[OrderedCall]
    pieces: dict[str, bytes]
    """Those that the calls need and the runner lacks."""
    forget: list[str]
    runner: int
    """The runner for which `pieces` was worked out."""


class Report(NamedTuple):
    """From an order's first rank. A slow order brings several, and the last has `usage`."""

    rank: int
    outcomes: list[bytes]
    """Of the calls that have ended since the last report."""
    keep: int
    """How many of the order's calls it runs in all. It gives the others back."""
    usage: Usage | None


class GroupFailed(NamedTuple):
    """A call on several ranks has raised on one of them. The others may be waiting for it."""

    order: int
    outcome: bytes


class StartMpi(NamedTuple):
    """To every rank, before the first call that needs several."""


class Goodbye(NamedTuple):
    """Kill any running call, and end."""
