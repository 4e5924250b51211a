"""Find `mpiexec`, and make MPICH's and Open MPI's behave alike."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from pathlib import Path

from nican.errors import InputError

OPEN_MPI_DEFAULTS = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": "slot:oversubscribe",
}
"""Open MPI 4 and 5 would tie each rank, threads and all, to one core, and refuse more ranks than
cores. Without the word "slot", version 5 ignores `-host` and starts all on the first host."""

_OF_THIS_HOST = re.compile(r"(HOSTNAME|HOST|DISPLAY|TMPDIR|_)$|SSH_|OMPI_|PRTE_|PMIX_|SLURMD_")
"""Variables that must not follow the ranks to another host, or that Open MPI sends itself."""


def mpiexec() -> list[str]:
    """The launcher that matches the MPI library: the user's, or the one installed with ours."""
    if named := os.environ.get("NICAN_MPIEXEC", "").strip():
        try:
            return shlex.split(named)
        except ValueError as error:
            raise InputError(f"NICAN_MPIEXEC is not a command: {error}. Mend it.") from None
    if uses_bundled_mpi():
        return [str(_bundled_mpiexec())]
    # A module's library, as /opt/mpi/lib/libmpi.so, has its launcher in /opt/mpi/bin.
    library = Path(os.environ.get("MPI4PY_LIBMPI", ""))
    folders = [str(library.parent.parent / "bin")] if library.is_absolute() else []
    folders += [path for path in os.get_exec_path() if Path(path) != _bundled_mpiexec().parent]
    if found := shutil.which("mpiexec", path=os.pathsep.join(folders)):
        return [found]
    raise InputError("There is no mpiexec. Load your MPI's module, or set NICAN_MPIEXEC.")


def uses_bundled_mpi() -> bool:
    chosen = os.environ.get("MPI4PY_LIBMPI") or os.environ.get("NICAN_MPIEXEC")
    return not chosen and _bundled_mpiexec().exists()


def slurm_protocol() -> str:
    """How `srun` must introduce the ranks to each other. Open MPI 5 speaks only PMIx."""
    with suppress(InputError):
        if _open_mpi_version(tuple(mpiexec())):
            return "pmix"
    return "pmi2"


def options_for_other_hosts(shell: str | None, environment: Mapping[str, str]) -> list[str]:
    """Make `mpiexec` reach hosts through `shell` (None for ssh), and take `environment` along."""
    if not _open_mpi_version(tuple(mpiexec())):
        # MPICH and its relatives forward the whole environment by themselves.
        has_launcher = any(word.lstrip("-").startswith("launcher") for word in mpiexec())
        return ["-launcher", "rsh", "-launcher-exec", shell] if shell and not has_launcher else []
    options = ["--mca", "plm_rsh_agent", shell] if shell else []
    for name in environment:
        if name.isidentifier() and not _OF_THIS_HOST.match(name):
            options += ["-x", name]  # The name alone, since anyone can read a command line.
    return options


def options_for_places(rank_hosts: Sequence[str], folder: Path) -> list[str]:
    """Start a rank on each of these hosts, in this order. A file may be written in `folder`."""
    count = ["-n", str(len(rank_hosts))]
    if 0 < _open_mpi_version(tuple(mpiexec())) < 5:  # Given -host, it would begin on this host.
        return ["--mca", "rmaps", "seq", "--hostfile", write_hosts(rank_hosts, folder), *count]
    runs = [f"{host}:{len(list(same))}" for host, same in groupby(rank_hosts)]
    return ["-host", ",".join(runs), *count]


def write_hosts(rank_hosts: Sequence[str], folder: Path) -> str:
    """Returns the path of a file with a line for each rank."""
    path = folder / ".hosts"
    path.write_text("".join(f"{host}\n" for host in rank_hosts))
    return str(path)


@cache
def _open_mpi_version(launcher: tuple[str, ...]) -> int:
    """The major version, or 0 for another MPI."""
    if uses_bundled_mpi():
        return 0
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            [*launcher, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
        if found := re.search(rb"\(Open ?(?:MPI|RTE)\) (\d+)", done.stdout + done.stderr):
            return int(found[1])
    return 0


def _bundled_mpiexec() -> Path:
    return Path(sysconfig.get_path("scripts")) / "mpiexec"
