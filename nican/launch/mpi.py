"""Find `mpiexec`, and make MPICH's and Open MPI's behave alike."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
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


def options_for_other_hosts(shell: str | None, environment: Mapping[str, str]) -> list[str]:
    """Make `mpiexec` reach hosts through `shell` (None for ssh), and take `environment` along."""
    if not _is_open_mpi(tuple(mpiexec())):
        # MPICH and its relatives forward the whole environment by themselves.
        has_launcher = any(word.lstrip("-").startswith("launcher") for word in mpiexec())
        return ["-launcher", "rsh", "-launcher-exec", shell] if shell and not has_launcher else []
    options = ["--mca", "plm_rsh_agent", shell] if shell else []
    for name in environment:
        if name.isidentifier() and not _OF_THIS_HOST.match(name):
            options += ["-x", name]  # The name alone, since anyone can read a command line.
    return options


@cache
def _is_open_mpi(launcher: tuple[str, ...]) -> bool:
    if uses_bundled_mpi():
        return False
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(
            [*launcher, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
        return re.search(rb"Open ?(MPI|RTE)|PRRTE", done.stdout + done.stderr) is not None
    return False


def _bundled_mpiexec() -> Path:
    return Path(sysconfig.get_path("scripts")) / "mpiexec"
