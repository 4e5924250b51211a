"""The surfaces of the chempotpy package, compiled from the Fortran that it ships.

Its own binaries need an old NumPy and Intel's MKL, so the package is never imported.
"""

from __future__ import annotations

import importlib.util
import io
import re
import runpy
from contextlib import redirect_stdout
from pathlib import Path

from nican.config import suggest
from nican.errors import InputError
from nican.files import write_text
from nican_tdwp.coordinates import System
from nican_tdwp.digest import cache_folder, digest
from nican_tdwp.surfaces.fortran import fortran_surface
from nican_tdwp.surfaces.settings import SurfaceSettings
from nican_tdwp.surfaces.surface import Surface

_ENTRY = re.compile(r"^\s*subroutine\s+pes\s*\(\s*x\s*,\s*igrad\s*(,\s*path)?", re.I | re.M)
_DISABLED_GUARD = re.compile(r"!(if\(first_time_data\) then\s+call prepot\s+)!(.*\s+)!(endif)")
_ATOMS = re.compile(r"parameter.*\bnatoms\s*=\s*(\d+)", re.I)


def published_surface(name: str, settings: SurfaceSettings, system: System) -> Surface:
    package = importlib.util.find_spec("chempotpy")
    if package is None or package.origin is None:
        raise InputError(
            f"The surface chempotpy:{name} needs the chempotpy package and gfortran. Install the "
            "first with `pip install chempotpy==1.0.7`, or in a clone of NICAN with "
            "`uv sync --extra surfaces`."
        )
    root = Path(package.origin).parent
    files = [*root.glob("*/*.f"), *root.glob("*/*.f90")]
    source = next((file for file in files if file.stem.lower() == name.lower()), None)
    if source is None:
        hint = suggest(name, sorted({file.stem for file in files}))[:300]
        raise InputError(f"chempotpy has no surface '{name}'. {hint}")
    text = source.read_text(encoding="latin-1")
    entry = _ENTRY.search(text)
    if entry is None:
        raise InputError(f"chempotpy's {source.stem} is not an adiabatic surface of few atoms.")
    atoms = _ATOMS.search(text, entry.end())
    if atoms and int(atoms[1]) != len(system.roles):
        raise InputError(
            f"chempotpy's {source.stem} is for {atoms[1]} atoms, but [tdwp.atoms] has "
            f"{len(system.roles)}."
        )
    path = [{"text": str(root)}] if entry[1] else []
    calling = {
        "fortran": str(_mended(source, text)),
        "routine": "pes",
        "arguments": ["coordinates", 0, *path, "energy", "scratch", "scratch"],
        "coordinates": "cartesian-transposed",
        "length_unit": "angstrom",
        "energy_unit": "eV",
        "atom_order": settings.atom_order or _atom_order(source, system),
    }
    converted = SurfaceSettings.model_validate(calling)
    return fortran_surface(converted, system, source.parent, f"chempotpy:{source.stem}")


def _mended(source: Path, text: str) -> Path:
    """Two ClH2 surfaces rerun their set-up at each call, which converts their units once more."""
    mended, count = _DISABLED_GUARD.subn(r"\1\2\3", text)
    if not count:
        return source
    copy = cache_folder("surfaces") / digest(mended) / source.name
    if not copy.exists():
        write_text(copy, mended)
    return copy


def _atom_order(source: Path, system: System) -> list[str]:
    """Ask the system's own sorting function where each atom goes.

    It keeps like atoms in the order given. Surfaces that are not symmetric in them all expect
    the spectators first and the attacking atom last.
    """
    roles = ["N", *system.roles[3:], "Y", "X"]
    geometry = [[system.elements[system.roles.index(r)], n + 1, 0, 0] for n, r in enumerate(roles)]
    said = io.StringIO()
    try:
        with redirect_stdout(said):
            check = runpy.run_path(str(source.with_name("__init__.py")))["check"]
            marks = [round(row[0]) for row in check(source.parent.name, source.stem, geometry)[0]]
    except (Exception, SystemExit):
        marks = []
    if sorted(marks) != list(range(1, len(roles) + 1)):
        raise InputError(
            f"chempotpy's {source.stem} is for the system {source.parent.name}, and does not take "
            f"the atoms {' '.join(system.elements)}. Check [tdwp.atoms], or state the order as in "
            f'surface = {{ name = "chempotpy:{source.stem}", atom_order = ["N", "Y", "X"] }}.'
        )
    return [roles[mark - 1] for mark in marks]
