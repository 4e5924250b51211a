"""Keep MPICH's files from outliving ranks that are killed.

The ranks of a node share a segment in /dev/shm, and their launcher describes the hardware in a
file in /tmp. The ranks open both in MPI_Init, and MPICH removes them only at an orderly end. A
segment that stays holds its memory, and breaks MPI_Init in the next job that has the same name, as
the steps of a requeued Slurm job do.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nican.base.processes import read_stat

_SEGMENT = re.compile(rb"/dev/shm/mpich_shm_\w+$", re.MULTILINE)
_HARDWARE_FILE = re.compile(r"/tmp/hydra_hwloc_xmlfile_\w+")


def unlink_own_mpich_files() -> None:
    """Call once every rank has started MPI. The memory stays mapped until the last rank ends."""
    files = _segments(os.getpid())
    ancestor = os.getppid()
    while stat := read_stat(ancestor):  # A script may stand between the launcher and the rank.
        files += _hardware_files(ancestor)
        ancestor = stat.parent
    unlink(files)


def mpich_files(pids: Iterable[int]) -> list[Path]:
    """Those that these ranks and launchers hold, and that would stay if they were killed now."""
    return [file for pid in pids for file in _segments(pid) + _hardware_files(pid)]


def unlink(files: Iterable[Path]) -> None:
    for file in files:
        with suppress(OSError):  # Another process of this node was first.
            file.unlink()


def _segments(pid: int) -> list[Path]:
    try:
        mapped = Path(f"/proc/{pid}/maps").read_bytes()
    except OSError:
        return []
    return [Path(name.decode()) for name in _SEGMENT.findall(mapped)]


def _hardware_files(pid: int) -> list[Path]:
    files = []
    with suppress(OSError):
        if Path(f"/proc/{pid}/comm").read_bytes().startswith(b"hydra_pmi_proxy"):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):  # It has just been closed.
                    files.append(descriptor.readlink())
    return [file for file in files if _HARDWARE_FILE.fullmatch(str(file))]
