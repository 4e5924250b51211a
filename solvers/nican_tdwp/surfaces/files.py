"""The files behind a surface: hashing them, and compiling Fortran once."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from nican.base import cache
from nican.base.files import scratch_folder
from nican.errors import ChangedInput, InputError
from nican_tdwp.model.digest import digest

_KIND = "tdwp/surfaces"
FLAGS: tuple[str, ...] = (
    *("-O2", "-shared", "-fPIC", "-std=legacy", "-w", "-ffree-line-length-none"),
    "-fno-automatic",  # Old surfaces expect local variables to start at zero, and to be kept.
    "-Wl,-Bsymbolic",  # A surface's own routines win over any of the same name in Python's process.
)
_INCLUDE = re.compile(rb"""^[ \t#]*include\s*['"]([^'"\r\n]+)['"]""", re.I | re.M)
_COMPILE_LIMIT_S = 1800
_SHOWN_LINES = 12
_SOURCE_ADVICE = (
    "List modules before the files that use them. Long fixed-form lines need "
    'flags = ["-ffixed-line-length-none"].'
)
_LIBRARY_ADVICE = "Install that library, as with `sudo apt install liblapack-dev` for LAPACK."


def files_digest(paths: Sequence[Path]) -> str:
    hashes = []
    for path in paths:
        if not path.is_file():
            raise InputError(
                f"The surface's file {path} is missing. Paths are relative to the job file."
            )
        try:
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return digest(hashes)


def watch(paths: Sequence[Path]) -> Callable[[], None]:
    """A function that refuses to go on if one of these files is no longer what it is now."""
    digests = {path: files_digest([path]) for path in paths}

    def check_unchanged() -> None:
        for path, before in digests.items():
            if files_digest([path]) != before:
                raise ChangedInput(f"The surface's file {path}")

    return check_unchanged


def sources_digest(sources: Sequence[Path], flags: Sequence[str]) -> str:
    """A hash of Fortran sources, with the files that they include and the user's own flags."""
    sources = [source.resolve() for source in sources]
    return digest(files_digest(sources), files_digest(_included(sources)), flags)


def compiled(sources: Sequence[Path], flags: Sequence[str] = (), advice: str = "") -> Path:
    """A shared library of these sources, from the cache if they have not changed.

    `advice` replaces the usual one if they do not compile.
    """
    sources = [source.resolve() for source in sources]
    path = cache.path_of(_KIND, sources_digest(sources, flags), FLAGS, platform.machine())
    library = cache.kept(path, lambda: _compile(sources, flags, advice))
    return cache.as_file(_KIND, f"{sources[-1].stem}.so", library)


def _compile(sources: Sequence[Path], flags: Sequence[str], advice: str) -> bytes:
    compiler = shutil.which("gfortran")
    if compiler is None:
        raise InputError(
            f"Compiling the surface {sources[-1].name} needs gfortran, which is not on the PATH. "
            "Install it, as with `sudo apt install gfortran`, `brew install gcc` or "
            "`conda install -c conda-forge gfortran`; on a cluster, try `module load gcc`."
        )
    print(f"Compiling {sources[-1].name} with gfortran (first use only).", file=sys.stderr)
    with scratch_folder("nican-compile-") as scratch:
        library = scratch / "surface.so"
        command = [compiler, *FLAGS, *map(str, sources), *flags, "-o", str(library)]
        try:
            done = subprocess.run(
                command,
                cwd=scratch,
                env=os.environ | {"TMPDIR": str(scratch)},  # A killed compiler leaves its files.
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_COMPILE_LIMIT_S,
            )
        except subprocess.TimeoutExpired:
            raise InputError(
                f"gfortran took over {_COMPILE_LIMIT_S} s on {sources[-1]}. Try "
                'flags = ["-O0"], or build it yourself and name the library.'
            ) from None
        if done.returncode:
            said = "\n".join(done.stderr.decode(errors="replace").splitlines()[:_SHOWN_LINES])
            advice = _LIBRARY_ADVICE if "cannot find -l" in said else advice or _SOURCE_ADVICE
            raise InputError(f"gfortran could not compile the surface:\n{said}\n{advice}")
        return library.read_bytes()


def _included(sources: Sequence[Path]) -> list[Path]:
    """The files that the sources include, at any depth."""
    found = list(sources)
    for path in found:  # It grows meanwhile.
        for name in _INCLUDE.findall(path.read_bytes()):
            for beside in (path, *sources):
                file = (beside.parent / os.fsdecode(name)).resolve()
                if file.is_file() and file not in found:
                    found.append(file)
    return found[len(sources) :]
