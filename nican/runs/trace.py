"""A run's trace: what ran where and when, one JSON line for each start of its ranks or phase."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from nican.errors import InputError
from nican.protocol.work import Slot, Task, Value


class Span(Value):
    """One assignment. Times count from the start of its phase."""

    task: Task
    """The first, if it was a batch."""
    count: int
    ranks: tuple[int, ...]
    implementation: int
    start_s: float
    end_s: float
    gave_up: bool = False


class Started(Value):
    type: Literal["started"] = "started"
    format: Literal[1] = 1
    slots: tuple[Slot, ...]
    reason: str


class PhaseRan(Value):
    """Times here and below count from the last `Started`."""

    type: Literal["phase"] = "phase"
    label: str
    start_s: float
    end_s: float
    spans: tuple[Span, ...]


class Adapted(Value):
    type: Literal["adapted"] = "adapted"
    at_s: float
    reason: str


class Ended(Value):
    type: Literal["ended"] = "ended"
    at_s: float
    free_bytes: dict[str, list[tuple[float, int]]]


Event = Annotated[Started | PhaseRan | Adapted | Ended, Field(discriminator="type")]


def append(path: Path, event: Event) -> None:
    # A start begins on a new line, in case the last ranks were killed in the middle of one.
    before = "\n" if isinstance(event, Started) else ""
    with path.open("a", encoding="utf-8") as file:
        file.write(f"{before}{event.model_dump_json()}\n")


def read(path: Path) -> list[list[Event]]:
    """The events of each start of the ranks."""
    adapter: TypeAdapter[Event] = TypeAdapter(Event)
    starts: list[list[Event]] = []
    lines = path.read_bytes().splitlines() if path.is_file() else []
    for number, line in enumerate(lines, 1):
        try:
            event = adapter.validate_json(line)
        except ValidationError as error:
            if error.errors()[0]["type"] == "json_invalid":
                continue
            raise InputError(f"{path}, line {number}, is from a newer NICAN. Upgrade.") from None
        if isinstance(event, Started):
            starts.append([])
        if starts:
            starts[-1].append(event)
    return starts
