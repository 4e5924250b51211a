"""What each command did, stored in the run's folder so that a second run does only the rest.

Each rank appends one JSON line for each try to a file of its own, as appends from several nodes
to one file can overwrite each other. A task's latest line counts.
"""

import hashlib
import re
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import BaseModel, ValidationError

from nican.base.units import MIB
from nican.errors import InputError
from nican_commands.inputs import Input
from nican_commands.loading import Command

_MOST_HASHED_BYTES = 256 * MIB
"""A larger input is known by its size and time alone."""

Stamp = tuple[int, int, str]
"""A file's size, its time of change in ns, and a hash of its bytes or nothing."""


class Record(BaseModel):
    format: Literal[1] = 1
    key: str
    tries: int
    """In all runs in this folder, this one included."""
    exit_code: int | None
    failure: str
    seconds: float
    peak_bytes: int
    node: str
    inputs: list[Stamp | None]
    """The files that it read, as they were when it ended."""


def read(out: Path) -> dict[str, Record]:
    latest: dict[str, Record] = {}
    for path in (out / "tasks").glob("*.jsonl"):
        for line in path.read_bytes().splitlines():
            try:
                record = Record.model_validate_json(line)
            except ValidationError as error:
                if error.errors()[0]["loc"] == ("format",):
                    raise InputError(f"{path} is from a newer NICAN. Upgrade.") from None
                continue  # Its rank was killed in mid-line, so the task runs again.
            if record.key not in latest or record.tries >= latest[record.key].tries:
                latest[record.key] = record
    return latest


def open_for(out: Path, rank: int) -> BinaryIO:
    for folder in ("tasks", "logs"):
        (out / folder).mkdir(exist_ok=True)
    return (out / "tasks" / f"{rank}.jsonl").open("ab")


def append(file: BinaryIO, record: Record) -> None:
    file.write(b"\n" + record.model_dump_json().encode())  # The line before may be cut short.
    file.flush()


def log_name(item: Input) -> str:
    """Relative to the run's folder."""
    readable = re.sub(r"[^A-Za-z0-9.+=-]+", "_", item.name)[-80:].lstrip("._-")
    return f"logs/{readable}-{item.key[:12]}.log"


def stamp(path: Path, hashed: bool = True) -> Stamp | None:
    try:
        status = path.stat()
        if not (hashed and path.is_file() and status.st_size <= _MOST_HASHED_BYTES):
            return status.st_size, status.st_mtime_ns, ""
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, content


def still_holds(record: Record, command: Command) -> bool:
    """Whether the command succeeded, its outputs are there, and its inputs are the same."""
    if record.failure or not all(path.exists() for path in command.writes):
        return False
    return all(map(_is_unchanged, command.reads, record.inputs))


def _is_unchanged(path: Path, before: Stamp | None) -> bool:
    now = stamp(path, hashed=False)
    if now is None or before is None:
        return now is None  # A command may use its input up.
    if now[:2] == before[:2] or path.is_dir():
        return True
    now = stamp(path)
    return now is not None and now[2] != "" and now[2] == before[2]
