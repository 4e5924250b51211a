"""A surface that is a Python function."""

from __future__ import annotations

import runpy
import sys
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from nican.base.config import suggest
from nican.errors import InputError
from nican_tdwp.coordinates.system import ReactionSystem
from nican_tdwp.model.constants import Array
from nican_tdwp.model.digest import digest
from nican_tdwp.model.surface_settings import SurfaceSettings
from nican_tdwp.surfaces.files import files_digest
from nican_tdwp.surfaces.surface import FailedAt, Surface, in_own_conventions


def python_surface(settings: SurfaceSettings, system: ReactionSystem, folder: Path) -> Surface:
    if callable(settings.python):
        function = settings.python
        name = getattr(function, "__name__", "function")
        identity = uuid.uuid4().hex  # Nothing says whether a live function has changed.
    else:
        name = str(settings.python)
        named = files_digest([folder / file for file in (name, *settings.data_files)])
        with _own_modules((folder / name).resolve().parent) as modules:
            function = _load(folder / name, settings)
        identity = digest(named, files_digest(modules))
    lock = threading.Lock()

    def call(geometries: Array) -> Array:
        with lock, redirect_stdout(sys.stderr):
            if settings.vectorised:
                return _all_at_once(name, function, geometries)
            return _one_by_one(function, geometries)

    return Surface(name, in_own_conventions(name, call, settings, system), identity)


@contextmanager
def _own_modules(folder: Path) -> Iterator[list[Path]]:
    """Lists the modules that the block imports from `folder`. The next one imports them afresh."""
    before = set(sys.modules)
    files = list[Path]()
    try:
        yield files
    finally:
        for name in sorted(sys.modules.keys() - before):
            file = getattr(sys.modules[name], "__file__", None) or ""
            if file.startswith(str(folder / name.partition(".")[0])):
                files.append(Path(file))
                del sys.modules[name]


def _load(path: Path, settings: SurfaceSettings) -> Callable[..., Any]:
    """Run the file and its set-up in its own folder, where its modules and data lie."""
    path = path.resolve()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        with chdir(path.parent), redirect_stdout(sys.stderr):
            names = runpy.run_path(str(path), run_name=path.stem)
            functions = {key: value for key, value in names.items() if callable(value)}
            for wanted in filter(None, (settings.routine, settings.setup)):
                if wanted not in functions:
                    hint = suggest(wanted, list(functions))
                    raise InputError(f"{path} has no function '{wanted}'. {hint}")
            if settings.setup:
                functions[settings.setup]()
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"The surface {path} could not be loaded. {_explain(error)}") from None
    return functions[str(settings.routine)]


def _one_by_one(function: Callable[..., Any], geometries: Array) -> Array:
    energies = np.empty(len(geometries))
    for index, geometry in enumerate(geometries):
        try:
            energies[index] = np.asarray(function(geometry), dtype=float).item()
        except (Exception, SystemExit) as error:
            raise FailedAt(index, f"{_explain(error)} It must return one number.") from None
    return energies


def _all_at_once(name: str, function: Callable[..., Any], geometries: Array) -> Array:
    try:
        return np.asarray(function(geometries), dtype=float).reshape(len(geometries))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"The surface {name} failed on an array of shape {geometries.shape}. {_explain(error)} "
            "With vectorised = true it must return one energy for each row."
        ) from None


def _explain(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = "" if frame.filename == __file__ else f" ({Path(frame.filename).name}:{frame.lineno})"
    return f"{type(error).__name__}: {error}{where}."
