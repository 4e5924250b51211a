"""The manager's journal: a header, then lines of `CRC32 JSON`, where a key's last line counts."""

import os
import zlib
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from nican.base.files import replacing
from nican.base.units import MIB
from nican.core.jobs.records import Record
from nican.errors import NicanError

HEADER = b"nican journal 1\n"
_SLACK_BYTES = MIB
_RECORD: TypeAdapter[Record] = TypeAdapter(Record)


class Journal:
    """Holds the manager's decisions. It stays within twice their size, plus a little."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.recovered = parse(path.read_bytes(), path) if path.exists() else []
        self.rewrite(self.recovered)

    def append(self, records: Iterable[Record]) -> None:
        """Returns once the records are on disk; one sync serves them all."""
        with self._path.open("ab") as file:
            file.write(b"".join(map(_line, records)))
            file.flush()
            os.fsync(file.fileno())
            self._size = file.tell()

    @property
    def needs_rewrite(self) -> bool:
        return self._size > self._limit

    def rewrite(self, records: Iterable[Record]) -> None:
        content = HEADER + b"".join(map(_line, records))
        with replacing(self._path, private=True) as scratch:
            scratch.write_bytes(content)
        self._size = len(content)
        self._limit = 2 * self._size + _SLACK_BYTES


def parse(content: bytes, path: Path) -> list[Record]:
    """The records in force. A torn last line was never acknowledged, so it is dropped."""
    advice = "It was left as it is. Move it away to start without the jobs that it lists."
    if not content.startswith(HEADER):
        raise NicanError(f"{path} is damaged, or from a newer NICAN (line 1). {advice}")
    *lines, _torn = content[len(HEADER) :].split(b"\n")
    latest: dict[tuple[str, str], Record] = {}
    for number, line in enumerate(lines, 2):
        checksum, _, text = line.partition(b" ")
        try:
            if checksum != _checksum(text):
                raise ValueError
            record = _RECORD.validate_json(text)
        except (ValueError, ValidationError):
            raise NicanError(f"{path} is damaged at line {number}. {advice}") from None
        latest[record.type, record.key] = record
    return [record for record in latest.values() if record.in_force]


def _line(record: Record) -> bytes:
    text = record.model_dump_json().encode()
    return _checksum(text) + b" " + text + b"\n"


def _checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)
