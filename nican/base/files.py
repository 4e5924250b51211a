"""Read users' text files, and write ours so that a crash never leaves half of one."""

import gzip
import os
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path

from nican.base.submitted import as_submitted
from nican.base.units import MIB, show_bytes
from nican.errors import InputError


def format_suffix(path: Path) -> str:
    """The suffix that tells a file's format, in lower case: ".pdb" for 1abc.PDB.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path, limit_bytes: int = 64 * MIB) -> str:
    """Return a UTF-8 file's text, without a byte order mark and with plain newlines.

    A file whose name ends in .gz is unpacked, and the limit is on its text. A job's ranks get
    the text that the file had when the job was submitted.
    """
    return as_submitted(str(path.absolute()), partial(_read_text, path, limit_bytes))


def _read_text(path: Path, limit_bytes: int) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            # One read of the limit would reserve that much memory, however short the file.
            pieces = iter(partial(file.read, MIB), "")
            text = "".join(islice(pieces, limit_bytes // MIB + 1))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is not a whole gzip file. Copy or download it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None
    if len(text) > limit_bytes:
        raise InputError(f"{path} is over the limit of {show_bytes(limit_bytes)} for such a file.")
    return text


@contextmanager
def replacing(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a scratch path to write; it becomes `path` only once it is whole and on disk.

    A private file is readable by its owner alone from before its first byte.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    os.close(descriptor)
    scratch = Path(name)
    try:
        if not private:
            scratch.unlink()  # The writer creates it again, under the user's umask.
        yield scratch
        _sync(scratch)
        scratch.replace(path)
        _sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    """A temporary folder that is removed even if this process is killed, with all its family.

    A shell in a session of its own, whose parent leaves at once, waits for a pipe to close.
    """
    folder = tempfile.mkdtemp(prefix=prefix)
    script = 'trap "" HUP INT TERM USR1; exec 3<&0; (read -r line <&3; rm -rf -- "$1") &'
    with subprocess.Popen(
        ["/bin/sh", "-c", script, "sh", folder],
        cwd="/",
        env={"PATH": os.environ.get("PATH", os.defpath)},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:
        shell.wait()
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def write_text(path: Path, text: str, private: bool = False) -> None:
    with replacing(path, private) as scratch:
        scratch.write_text(text, encoding="utf-8")


def look_again(folder: Path) -> None:
    """Make this node see the files that other nodes have just made in `folder`.

    NFS remembers "no such file" for up to a minute, unless it sees that the folder has changed.
    Opening the folder makes it ask the server.
    """
    with suppress(OSError):
        os.listdir(folder)  # noqa: PTH208


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
