"""Set-up that is kept between runs, in folders that may be deleted at any time."""

from __future__ import annotations

import os
import pickle
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from nican.base.files import replacing
from nican.base.units import GIB
from nican_tdwp.model.digest import cache_folder, digest

T = TypeVar("T")

FOLDER_BYTES = 20 * GIB
"""Past this, the files of a kind that were used longest ago are deleted."""
_WORTH_KEEPING_S = 0.05
_DISK_BYTES_PER_SECOND = 200e6


@cache
def source_digest() -> str:
    """A hash of all this package's code."""
    files = sorted(Path(__file__).parents[2].rglob("*.py"))
    return digest(*(file.read_bytes() for file in files))


def path_of(kind: str, name: str) -> Path:
    return cache_folder(kind) / name


def mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def make_room(path: Path, size: int, seconds: float) -> bool:
    """Whether to keep what took so long to compute. If so, delete old files until it fits.

    What is quicker to compute than to write is not kept, nor what takes half the free disk.
    """
    if seconds < _WORTH_KEEPING_S + size / _DISK_BYTES_PER_SECOND or size > FOLDER_BYTES:
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        files = [(file.stat(), file) for file in path.parent.iterdir()]
        total = size
        for status, file in sorted(files, key=lambda pair: -pair[0].st_mtime):
            total += status.st_size
            if total > FOLDER_BYTES:
                file.unlink()
        return shutil.disk_usage(path.parent).free > 2 * size
    except OSError:
        return False


def kept(
    path: Path, compute: Callable[[], T], size_of: Callable[[T], int], writes: bool
) -> tuple[T, bool]:
    """A value from its file, or else computed; and whether it came from the file."""
    with suppress(Exception), path.open("rb") as file:  # A damaged pickle raises anything.
        value = pickle.load(file)
        mark_used(path)
        return value, True
    start = time.perf_counter()
    value = compute()
    if writes and make_room(path, size_of(value), time.perf_counter() - start):
        with suppress(OSError), replacing(path) as scratch, scratch.open("wb") as output:
            pickle.dump(value, output, pickle.HIGHEST_PROTOCOL)
    return value, False
