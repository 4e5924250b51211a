"""The files behind a surface: hashing them, and compiling Fortran once."""

from __future__ import annotations

import hashlib
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nican.errors import InputError
from nican.files import replacing
from nican_tdwp.digest import cache_folder, digest

# Old surfaces expect local variables to keep their values and to start at zero.
_FLAGS = ("-O2", "-shared", "-fPIC", "-std=legacy", "-w", "-fno-automatic", "-Wl,-Bsymbolic")
_FREE_FORM = ("-ffree-line-length-none",)
_INCLUDE = re.compile(rb"""^[ \t#]*include\s*['"]([^'"\r\n]+)['"]""", re.I | re.M)
_COMPILE_LIMIT_S = 1800
_SHOWN_LINES = 12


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


def compiled(sources: Sequence[Path], flags: Sequence[str] = ()) -> Path:
    """A shared library of these sources, from the cache if they have not changed."""
    sources = [source.resolve() for source in sources]
    options = [*_FLAGS, *_FREE_FORM]
    key = digest(files_digest(sources), files_digest(_included(sources)), options, flags)
    library = cache_folder("surfaces") / f"{sources[-1].stem}-{platform.machine()}-{key}.so"
    if library.exists():
        return library
    compiler = shutil.which("gfortran")
    if compiler is None:
        raise InputError(
            f"Compiling the surface {sources[-1].name} needs gfortran, which is not on the PATH. "
            "Install it, as with `apt install gfortran` or `conda install gfortran`."
        )
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=library.parent).close()
    except OSError as error:
        raise InputError(
            f"The compiled surface cannot be kept in {library.parent}: {error.strerror}. Set "
            "XDG_CACHE_HOME to a folder that you can write in."
        ) from None
    print(f"Compiling {sources[-1].name} with gfortran (first use only).", file=sys.stderr)
    with replacing(library) as scratch, tempfile.TemporaryDirectory() as modules:
        command = [compiler, *options, *map(str, sources), *flags, "-o", str(scratch)]
        try:
            done = subprocess.run(
                command,
                cwd=modules,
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
            raise InputError(
                f"gfortran could not compile the surface:\n{said}\nList modules before the files "
                'that use them. Long fixed-form lines need flags = ["-ffixed-line-length-none"].'
            )
    return library


def _included(sources: Sequence[Path]) -> list[Path]:
    """The files that the sources include, at any depth."""
    found = list(sources)
    for path in found:
        for name in _INCLUDE.findall(path.read_bytes()):
            near = [(file.parent / name.decode(errors="replace")) for file in (path, *sources)]
            found += {p.resolve(): None for p in near if p.is_file() and p.resolve() not in found}
    return found[len(sources) :]
