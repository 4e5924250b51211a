"""Call a compiled surface in processes of its own, where its COMMON blocks and STOPs stay."""

from __future__ import annotations

import json
import mmap
import os
import select
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from nican.base.files import scratch_folder
from nican.errors import InputError
from nican_tdwp.coordinates.system import ReactionSystem
from nican_tdwp.model.constants import Array
from nican_tdwp.model.digest import digest
from nican_tdwp.model.surface_settings import SurfaceSettings
from nican_tdwp.surfaces.files import compiled, files_digest, sources_digest, watch
from nican_tdwp.surfaces.surface import FailedAt, Surface, in_own_conventions

_BATCH = 4096
_SILENCE_LIMIT_S = 300
_PENDING = np.float32(-3.21e38)
"""Marks an energy that is not there yet, in either precision."""
_SHOWN_BYTES = 600
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    # With these, the last that a routine says is why it stopped.
    "GFORTRAN_ERROR_BACKTRACE": "0",
    "GFORTRAN_UNBUFFERED_PRECONNECTED": "y",
}
_ALLOCATED_ADVICE = (
    "Surfaces are compiled with static local variables, so a local array stays allocated after a "
    'call. Deallocate it, or set flags = ["-fautomatic"] in [tdwp.surface].'
)
_ADVICE = (
    "Check the arguments and data_files in [tdwp.surface], or keep the grid's ranges where the "
    "surface is defined."
)


def fortran_surface(
    settings: SurfaceSettings,
    system: ReactionSystem,
    folder: Path,
    name: str = "",
    advice: str = "",
) -> Surface:
    """`name` and `advice` replace the usual ones in messages, for code that is not the user's."""
    if settings.fortran:
        sources = [folder / file for file in settings.fortran]
        # The library's own bytes differ from build to build.
        code = sources_digest(sources, settings.flags)
        library = compiled(sources, settings.flags, advice)
    else:
        library = (folder / str(settings.library)).resolve()
        code = files_digest([library])
    name = name or str(settings.library or (settings.fortran or [""])[-1])
    data = [folder / file for file in settings.data_files]
    identity = digest(code, files_digest(data))
    check_unchanged = watch(data if settings.fortran else [*data, library])
    idle: list[_Worker] = []

    def call(geometries: Array) -> Array:
        rows = geometries.reshape(len(geometries), -1)
        try:
            worker = idle.pop()
        except IndexError:
            check_unchanged()  # Each new worker reads them afresh.
            worker = _Worker(name, library, settings, folder, rows.shape[1], advice)
        energies = worker.energies(rows)
        idle.append(worker)
        return energies

    def cpu_seconds() -> float:
        return sum(worker.cpu_seconds for worker in idle)

    energy = in_own_conventions(name, call, settings, system)
    return Surface(name, energy, identity, workers_cpu_seconds=cpu_seconds)


class _Worker:
    """One process with the library loaded, in a private folder that holds its data files."""

    def __init__(
        self,
        name: str,
        library: Path,
        settings: SurfaceSettings,
        folder: Path,
        width: int,
        advice: str,
    ) -> None:
        self._advice = advice
        self._is_stuck = False
        self.cpu_seconds = 0.0
        resources = ExitStack()
        weakref.finalize(self, resources.close)
        home = resources.enter_context(scratch_folder("nican-surface-"))
        _link(settings.data_files, folder, home)
        self._log = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        real = np.dtype(np.float64 if settings.precision == "double" else np.float32)
        requests, self._requests = os.pipe()
        self._answers, answers = os.pipe()
        resources.callback(os.close, self._requests)
        resources.callback(os.close, self._answers)
        with tempfile.TemporaryFile() as file:
            file.truncate(_BATCH * (width + 1) * real.itemsize)
            shared = np.frombuffer(mmap.mmap(file.fileno(), 0), real)
            spec = settings.model_dump(mode="json") | {"library": str(library), "width": width}
            spec |= {"capacity": _BATCH, "memory": file.fileno()}
            spec |= {"requests": requests, "answers": answers}
            script = Path(__file__).with_name("worker.py")
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", str(script), json.dumps(spec)],
                cwd=home,
                env=os.environ | _ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(file.fileno(), requests, answers),
            )
        resources.callback(self._process.wait)
        resources.callback(self._process.kill)
        os.close(requests)
        os.close(answers)
        self._out = shared[:_BATCH]
        self._in = shared[_BATCH:].reshape(_BATCH, width)
        if not self._answered():
            raise InputError(f"The surface {name} could not be set up. {self._why_it_ended()}")

    def energies(self, rows: Array) -> Array:
        energies = np.empty(len(rows))
        for start in range(0, len(rows), _BATCH):
            count = min(_BATCH, len(rows) - start)
            self._in[:count] = rows[start : start + count]
            self._out[:] = _PENDING
            if self._log.tell():  # A routine that prints at every call must not fill the disk.
                self._log.seek(0)
                self._log.truncate()
            with suppress(BrokenPipeError):  # It has died, so it will not answer either.
                os.write(self._requests, count.to_bytes(4, "little"))
            if not self._answered():
                raise FailedAt(start + int(np.argmax(self._out == _PENDING)), self._why_it_ended())
            energies[start : start + count] = self._out[:count]
        return energies

    def _answered(self) -> bool:
        """Wait for as long as the process lives and gets through geometries."""
        poll = select.poll()
        poll.register(self._answers, select.POLLIN)
        pending = self._pending()
        while not poll.poll(1000 * _SILENCE_LIMIT_S):
            before = pending
            pending = self._pending()
            if pending == before:
                self._is_stuck = True
                self._process.kill()
                return False
        answer = os.read(self._answers, 8)
        if answer:
            self.cpu_seconds = int.from_bytes(answer, "little") / 1e9
        return bool(answer)

    def _pending(self) -> int:
        return int(np.count_nonzero(self._out == _PENDING))

    def _why_it_ended(self) -> str:
        status = self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _SHOWN_BYTES))
        said = self._log.read().decode(errors="replace").strip()
        ending = f"was ended by signal {-status}" if status < 0 else f"stopped with status {status}"
        if self._is_stuck:
            ending = f"was stuck for {_SILENCE_LIMIT_S:g} s, and was ended"
        advice = self._advice or (_ALLOCATED_ADVICE if "already allocated" in said else _ADVICE)
        return f"Its process {ending}{f', saying: {said}' if said else '.'}\n{advice}"


def _link(names: Sequence[str], folder: Path, home: Path) -> None:
    """Data files keep their paths below the job's folder, and are also found by name alone."""
    for name in map(Path, names):
        inside = not name.is_absolute() and ".." not in name.parts
        for link in {home / name.name, home / (name if inside else name.name)}:
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to((folder / name).resolve())
