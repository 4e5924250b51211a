"""The finished tasks of a run, on disk. docs/fmo-method.md gives the format.

Each process appends to a file of its own, which needs no lock and is safe on a network disk.
"""

import json
import math
import os
import time
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from nican.errors import InputError, NicanError

FORMAT = "nican-fmo-tasks"
VERSION = 1
_RULES = 2
"""Of choosing fragments and charges. The files of release 0.1.0 do not state theirs."""
_SYNC_S = 5.0
_LINE_BYTES = 4096

Record = dict[str, Any]
"""Numbers and arrays, by name."""


class StoreFailed(NicanError):
    """The disk failed, which is no fault of the task at hand."""


class Store:
    def __init__(
        self, folder: Path, fingerprint: str, basis: str, note: Callable[[str], None]
    ) -> None:
        """The two hashes are of the job and of its basis set's tables. `note` hears of damage."""
        self._note = note
        self._folder = folder
        self._header = {
            "format": FORMAT,
            "version": VERSION,
            "fingerprint": fingerprint,
            "basis": basis,
            "rules": _RULES,
        }
        self._places: dict[str, list[tuple[Path, int]]] = {}
        self._file: BinaryIO | None = None
        self._synced_at = time.monotonic()

    def scan(self) -> None:
        """Find what earlier runs stored. A file ends at its first record that is not whole."""
        for path in sorted(self._folder.glob("*.tasks")):
            with self._failing("read"), path.open("rb") as file:
                if header := _line(file):
                    self._check(path, header)
                    while entry := _entry(file):
                        self._places.setdefault(entry["task"], []).append((path, entry["at"]))
                        file.seek(entry["bytes"], os.SEEK_CUR)
                if file.read(1):  # A killed process leaves a bad line only at the end.
                    self._note_damage(path)

    def get(self, task: str) -> Record | None:
        """None if the record is missing or fails its checksum, so that its task runs again."""
        for path, at in self._places.get(task, ()):
            with self._failing("read"), path.open("rb") as file:
                file.seek(at)
                entry = _entry(file)
                payload = file.read(entry["bytes"]) if entry else b""
            if entry and _checksum(task, entry["arrays"], payload) == entry.get("crc32"):
                return dict(_arrays(entry["arrays"], payload))
            self._note_damage(path)
        return None

    def _note_damage(self, path: Path) -> None:
        self._note(f"{path} is damaged or cut short, so some of its tasks are computed again.")

    def put(self, task: str, record: Mapping[str, Any]) -> None:
        arrays = {name: np.asarray(value) for name, value in record.items()}
        described = [[name, f"<{a.dtype.kind}8", list(a.shape)] for name, a in arrays.items()]
        payload = b"".join(a.astype(f"<{a.dtype.kind}8").tobytes() for a in arrays.values())
        entry = {"task": task, "arrays": described, "bytes": len(payload)}
        entry["crc32"] = _checksum(task, described, payload)
        with self._failing("write to"):
            if self._file is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._file = (self._folder / f"{uuid.uuid4().hex}.tasks").open("xb")
                self._file.write(json.dumps(self._header).encode() + b"\n")
            self._file.write(json.dumps(entry).encode() + b"\n" + payload)
            self._file.flush()
            if time.monotonic() > self._synced_at + _SYNC_S:
                os.fsync(self._file.fileno())
                self._synced_at = time.monotonic()

    def close(self) -> None:
        if self._file:
            with self._failing("write to"):
                self._file.close()

    def _check(self, path: Path, header: dict[str, Any]) -> None:
        if header.get("format") != FORMAT or header.get("version") != VERSION:
            raise InputError(
                f"{path} is not in version {VERSION} of the format of stored tasks. "
                "Use the release of NICAN that wrote it, or choose another folder."
            )
        if header.get("fingerprint") != self._header["fingerprint"]:
            raise InputError(
                f"{path} holds another job's tasks, or its first line is damaged. Choose another "
                "folder, or delete that file."
            )
        if header.get("basis") != self._header["basis"]:
            raise InputError(
                f"The tasks in {self._folder} were computed with other tables for this basis set. "
                "Use the release of basis-set-exchange or PySCF that had them, or choose another "
                "folder."
            )

    @contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreFailed(
                f"Cannot {verb} {self._folder}: {error.strerror}. "
                "Check its space and permissions, then run again to resume."
            ) from None


def first_release_header(folder: Path) -> dict[str, Any] | None:
    """The header of the tasks that release 0.1.0 stored here, if it stored any."""
    for path in sorted(folder.glob("*.tasks")):
        with suppress(OSError), path.open("rb") as file:
            header = _line(file)
            if header and "fingerprint" in header and "rules" not in header:
                return header
    return None


def _line(file: BinaryIO) -> dict[str, Any] | None:
    try:
        value = json.loads(file.readline(_LINE_BYTES))
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _entry(file: BinaryIO) -> dict[str, Any] | None:
    """A record's line and its place in the file, if it is sound."""
    at = file.tell()
    match entry := _line(file) or {}:
        case {"task": str(), "arrays": list(), "bytes": int(size)} if size >= 0:
            return {**entry, "at": at} if size <= os.fstat(file.fileno()).st_size else None
    return None


def _checksum(task: str, described: list[Any], payload: bytes) -> int:
    return zlib.crc32(payload, zlib.crc32(json.dumps([task, described]).encode()))


def _arrays(described: list[Any], payload: bytes) -> Iterator[tuple[str, Any]]:
    at = 0
    for name, dtype, shape in described:
        array = np.frombuffer(payload, dtype, math.prod(shape), at).reshape(shape)
        at += array.nbytes
        yield name, array.copy() if shape else array.item()
