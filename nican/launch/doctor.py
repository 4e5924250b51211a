"""Try what a run needs of a site, and say what to change."""

import os
import resource
import shutil
import subprocess
import tempfile
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from nican.base.home import Home
from nican.base.limits import address_space_bytes
from nican.base.units import GIB, count_of, show_bytes
from nican.errors import NicanError
from nican.launch.services import Services
from nican.launch.site import PYTHON, Site
from nican.protocol.work import Slot

_RANK_PROGRAM = """
from mpi4py import MPI
world = MPI.COMM_WORLD
total = world.allreduce(1)
if world.rank == 0:
    print("world", total, *MPI.Get_library_version().split(",")[0].splitlines()[0].split())
"""


class Finding(NamedTuple):
    check: str
    verdict: Literal["ok", "note", "fault"]
    found: str
    fix: str = ""


def examine(hostfile: Path | None) -> list[Finding]:
    home, site = Home.find(), Site.find(hostfile)
    network, slots = _network(home, site)
    launcher = [_launcher(home, site, slots)] if slots else []
    return [network, *launcher, _blas(), _limits(), _shared_memory(), _surfaces()]


def _network(home: Home, site: Site) -> tuple[Finding, list[Slot]]:
    try:
        with closing(Services(home, site)) as services:
            services.start()
            names = services.wait_for_monitors()
            nodes = services.channel.status().nodes
    except (NicanError, OSError) as error:
        fix = "Set NICAN_HOME to a folder that every node can write."
        return Finding("manager", "fault", str(error), fix), []
    usable = [node for node in nodes if node.alive and (names is None or node.name in names)]
    found = (
        f"{count_of(len(usable), 'node')} reached it, with "
        f"{count_of(sum(node.cores for node in usable), 'core')}, "
        f"{show_bytes(sum(node.free_memory_bytes for node in usable))} free and "
        f"{count_of(sum(node.gpus for node in usable), 'GPU')}."
    )
    slots = [Slot(node=node.name, host=node.host) for node in usable]
    return Finding("manager", "ok", found), slots * 2 if len(slots) == 1 else slots


def _launcher(home: Home, site: Site, slots: list[Slot]) -> Finding:
    fix = (
        "Make the launcher and the library match: set NICAN_MPIEXEC and MPI4PY_LIBMPI or, under "
        "Slurm, SLURM_MPI_TYPE to a type in `srun --mpi=list`."
    )
    try:
        with tempfile.TemporaryDirectory(dir=home.folder) as scratch:
            command = site.rank_command(slots, [*PYTHON, "-c", _RANK_PROGRAM], Path(scratch))
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
            )
    except subprocess.TimeoutExpired:
        return Finding("MPI", "fault", "The ranks did not meet within 60 s.", fix)
    except (NicanError, OSError) as error:
        return Finding("MPI", "fault", f"The ranks did not start: {error}", fix)
    worlds = [
        line.split(maxsplit=2) for line in done.stdout.splitlines() if line.startswith("world")
    ]
    if done.returncode or not worlds:
        last = (done.stderr.strip().splitlines() or ["no output"])[-1]
        return Finding("MPI", "fault", f"The ranks failed: {last}", fix)
    if int(worlds[0][1]) != len(slots):
        found = f"{len(slots)} ranks were started, but they made worlds of {worlds[0][1]}."
        return Finding("MPI", "fault", found, fix)
    return Finding("MPI", "ok", f"{len(slots)} ranks made one world, with {worlds[0][2]}.")


def _blas() -> Finding:
    import numpy
    from threadpoolctl import threadpool_info

    libraries = [info for info in threadpool_info() if info["user_api"] == "blas"]
    if not libraries:
        found = f"NumPy {numpy.__version__} has no BLAS whose threads can be set."
        return Finding("BLAS", "note", found, "If it is slow, install NumPy from its wheel.")
    info = libraries[0]
    found = f"{info['internal_api']} {info['version']}, for {info.get('architecture', 'this CPU')}."
    if forced := [name for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE") if name in os.environ]:
        return Finding(
            "BLAS", "note", found, f"Unset {' and '.join(forced)}: it can halve the speed."
        )
    return Finding("BLAS", "ok", found)


def _limits() -> Finding:
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if space := address_space_bytes():
        found = f"Each process may map only {show_bytes(space)}, so large tasks run leaner or fail."
        return Finding("limits", "note", found, "Run `ulimit -v unlimited`.")
    if 0 <= files < 4096:
        found = f"A manager can open {files} files, one for each rank and monitor."
        return Finding("limits", "note", found, "For more ranks, have `ulimit -Hn` raised.")
    return Finding("limits", "ok", "Address space and open files are enough.")


def _shared_memory() -> Finding:
    if not Path("/dev/shm").is_dir():
        return Finding("shared memory", "note", "There is no /dev/shm.")
    free = shutil.disk_usage("/dev/shm").free
    found = f"/dev/shm has {show_bytes(free)} free."
    if free < GIB:
        fix = "Ranks on one node share arrays there. In a container, raise --shm-size."
        return Finding("shared memory", "note", found, fix)
    return Finding("shared memory", "ok", found)


def _surfaces() -> Finding:
    missing = [] if shutil.which("gfortran") else ["gfortran"]
    missing += [] if find_spec("chempotpy") else ["NICAN's `surfaces` extra"]
    if missing:
        found = "Published surfaces cannot be compiled."
        return Finding("surfaces", "note", found, f"For them, install {' and '.join(missing)}.")
    return Finding("surfaces", "ok", "gfortran and chempotpy are here.")
