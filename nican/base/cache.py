"""Keep what is slow to make between runs: basis sets, levels, operators, surfaces and kernels.

The cache only ever saves time. An entry that is missing or damaged is made again, and a cache that
is full or read-only is done without. An entry's name is a hash of all that it was made from, so it
cannot go stale, and processes that write it at once write the same thing.
"""

import ast
import atexit
import hashlib
import os
import pickle
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import platformdirs

from nican.base.files import replacing, scratch_folder
from nican.base.units import GIB

Value = TypeVar("Value")

FOLDER_BYTES = 20 * GIB
"""Past this, the entries of a kind that were used longest ago are deleted."""
_WORTH_KEEPING_S = 0.05
_DISK_BYTES_PER_SECOND = 200e6
_MEMBER = "value.pickle"


def name_of(*key: object) -> str:
    """A file name for a key, which is made of values whose `repr` states them in full."""
    return hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def path_of(kind: str, *key: object) -> Path:
    """Where an entry of this kind, such as "tdwp/levels", lies in the user's cache folder."""
    return platformdirs.user_cache_path("nican") / kind / name_of(*key)


def kept(path: Path, compute: Callable[[], Value]) -> Value:
    """The entry's value, which is computed and saved if there is none."""
    value = load(path)
    if value is None:
        value = compute()
        save(path, value)
    return value


def load(path: Path) -> Any:
    """The entry's value, or None. It is a ZIP file, whose checksum is tested before it is read."""
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # Damage can raise anything.
        if archive.testzip() is None:
            with archive.open(_MEMBER) as file:
                value = pickle.load(file)
            mark_used(path)
            return value
    return None


def save(path: Path, value: object) -> None:
    with suppress(OSError):
        with (
            replacing(path) as scratch,
            zipfile.ZipFile(scratch, "w") as archive,
            archive.open(_MEMBER, "w", force_zip64=True) as file,
        ):
            pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
        _delete_oldest(path.parent, FOLDER_BYTES)


def as_file(kind: str, name: str, content: bytes) -> Path:
    """A file of this name and content, for another program to read.

    Where the cache cannot be written, it is a temporary file that lasts as long as this process.
    """
    path = path_of(kind, hashlib.sha256(content).hexdigest()) / name
    with suppress(OSError):
        if path.read_bytes() == content:
            return path
    with suppress(OSError):
        with replacing(path) as scratch:
            scratch.write_bytes(content)
        return path
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    path = until_exit.enter_context(scratch_folder("nican-")) / name
    path.write_bytes(content)
    return path


def mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def make_room(path: Path, size: int, seconds: float) -> bool:
    """Whether to keep a large entry that took so long to compute. If so, make room for it.

    What is quicker to compute than to write is not kept, nor what takes half the free disk.
    """
    if seconds < _WORTH_KEEPING_S + size / _DISK_BYTES_PER_SECOND or size > FOLDER_BYTES:
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _delete_oldest(path.parent, FOLDER_BYTES - size)
        return shutil.disk_usage(path.parent).free > 2 * size
    except OSError:
        return False


def _delete_oldest(folder: Path, allowed_bytes: int) -> None:
    entries = [(file.stat(), file) for file in folder.iterdir() if file.is_file()]
    total = 0
    for status, file in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > allowed_bytes:
            file.unlink()


@cache
def source_digest(module: str) -> str:
    """A hash of a module's code, and of all that it imports from its own package and from `nican`.

    It belongs in the key of whatever that module makes. Imports inside functions are not followed.
    """
    packages = {module.partition(".")[0], "nican"}
    reached = [module]
    for name in reached:  # The list grows meanwhile.
        for imported in _read_module(name)[1]:
            if imported.partition(".")[0] in packages and imported not in reached:
                reached.append(imported)
    return name_of(*(_read_module(name)[0] for name in reached))


@cache
def _read_module(name: str) -> tuple[str, list[str]]:
    """The hash of a module that has been imported, and the modules that it imports."""
    file = sys.modules[name].__file__
    source = Path(file).read_bytes() if file else b""  # A namespace package has none.
    modules = [each for each in _imported_names(ast.parse(source)) if each in sys.modules]
    return hashlib.sha256(source).hexdigest(), modules


def _imported_names(tree: ast.Module) -> Iterator[str]:
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield str(statement.module)
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)
