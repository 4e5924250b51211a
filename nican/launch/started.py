"""Whether an MPI launcher started this process as one of its ranks.

A launcher says so through variables, but they are inherited too. `srun -n 8 --pty bash` gives them
to a shell, and a command typed there is alone although PMI_SIZE says 8. It would wait for the
other seven for ever.
"""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress

from nican.errors import InputError

_RANK_VARIABLES = (
    *("PMI_", "PMIX_", "HYDI_", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    *("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_UNIVERSE_SIZE", "PRTE_LAUNCHED"),
    *("OMPI_MCA_ess", "OMPI_MCA_orte_", "OMPI_MCA_pmix"),
    "SLURM_STEP_NUM_TASKS",
)
"""How their names begin. With these, an MPI program tries to join the rank's job, and hangs."""
_SURE_SIGNS = {
    *("PMI_FD", "PMI_PORT", "PMI_RANK", "PMI_SIZE", "PMIX_RANK"),
    *("OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"),
}
"""Without one of these, a name that begins as those above is a setting of the user's."""
_LAUNCHERS = ("slurmstepd", "hydra_", "pmi_proxy", "mpiexec", "mpirun", "prte", "orte")
_SHELLS = ("bash", "sh", "dash", "zsh", "ksh", "csh", "tcsh", "fish")


def started_ranks() -> int | None:
    """How many copies of this command an MPI launcher or `srun` started, if one did."""
    forget_inherited_launcher()
    if "PMIX_RANK" in os.environ and not {"PMI_RANK", "MPI4PY_LIBMPI"} & os.environ.keys():
        raise InputError(  # Else MPICH would abort in MPI_Init, with no word of the fix.
            "This launcher speaks PMIx, which the bundled MPICH does not. Use `srun --mpi=pmi2` "
            "or the mpiexec beside `nican`, or set MPI4PY_LIBMPI to your own MPI's libmpi.so."
        )
    for name in ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE"):
        if name in os.environ:
            return int(os.environ[name])
    tasks = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))
    return tasks if tasks > 1 or "PMIX_RANK" in os.environ else None


def forget_inherited_launcher() -> None:
    """Remove the variables of a launcher that started a shell, and not us. Call before MPI_Init."""
    names = rank_variables(os.environ)
    if names and (_lost_its_channel() or _typed_in_a_shell()):
        for name in names:
            del os.environ[name]


def rank_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Those that a launcher set to make a process one of its ranks."""
    if _SURE_SIGNS.isdisjoint(environment):
        return {}
    return {
        name: text
        for name, text in environment.items()
        if name.startswith(_RANK_VARIABLES) and not name.startswith("PMIX_MCA_")
    }


def _lost_its_channel() -> bool:
    """A rank talks to its launcher through the socket PMI_FD, which most children do not get."""
    descriptor = os.environ.get("PMI_FD", "")
    try:
        return descriptor.isdecimal() and not stat.S_ISSOCK(os.fstat(int(descriptor)).st_mode)
    except OSError:
        return True


def _typed_in_a_shell() -> bool:
    """Whether an interactive shell stands between this process and the launcher."""
    import psutil

    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if parent.name().startswith(_LAUNCHERS):
                return False
            if not rank_variables(parent.environ()):
                return False  # Its child got the variables, so it is the launcher.
            program, *arguments = parent.cmdline() or [""]
            has_no_script = all(word.startswith("-") for word in arguments)
            if program.rpartition("/")[2].lstrip("-") in _SHELLS and has_no_script:
                return True
    return False
