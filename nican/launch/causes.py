"""Read from a log why monitors or ranks did not start. Launchers bury that under noise."""

import re
import sys
from pathlib import Path

_SAME_INSTALLATION = f"Every node must see this installation, at {sys.prefix}."
_MATCH_MPI = (
    "Set NICAN_MPIEXEC to the mpiexec of the library in MPI4PY_LIBMPI or, under Slurm, "
    "SLURM_MPI_TYPE to a type in `srun --mpi=list` that the library speaks."
)
_KNOWN = {
    r"\S+ does not see the state folder .*": "Set NICAN_HOME to a folder that the nodes share.",
    r"\S+ does not see the run's folder .*": "Give --out a folder that the nodes share.",
    r"unable to change wdir to .*": "Run from a folder that the nodes share.",
    r"ssh: Could not resolve hostname.*": "Check that host's name in the host file.",
    r"ssh: connect to host.*": "Check that the host is up, or take it out of the host file.",
    r"Host key verification failed.*": "Log in to each host once with ssh, to accept its key.",
    r"\S+: Permission denied \(.*": "ssh must reach each host with a key, without a password.",
    r"Access denied by pam_slurm.*": "Run inside a Slurm allocation, without --hostfile.",
    r"env: .*python\S*: No such file or directory": _SAME_INSTALLATION,
    r"\S*python\S*: (No module named|error while loading shared libraries).*": _SAME_INSTALLATION,
    r"cannot load MPI library\n.*|cannot load MPI library": (
        "MPI4PY_LIBMPI must name a libmpi.so that every node can load. Unset it to use the "
        "bundled MPICH."
    ),
    r"srun: error: .*(Invalid MPI type|mpi/\w+.*plugin|plugin.* mpi/\w+).*": _MATCH_MPI,
    r"Runtime environment uses unsupported PMI.*": _MATCH_MPI,
    r"The application appears to have been direct launched.*": _MATCH_MPI,
    r"srun: (fatal:|unrecognized option|error: Unable to create step).*": (
        "Slurm refused the step; MPI was never started. Check the SLURM_* and SRUN_* variables "
        "that you set, and that the allocation is still running."
    ),
    r"(\[mpiexec@.*)?(unrecognized argument|An unrecognized option was included).*": (
        "Check the options in NICAN_MPIEXEC."
    ),
    r"(?m:^.+\n)?-+\n\w+ was unable to reliably start": (
        "Open MPI's own daemon must start on every host. Try `mpiexec -host HOST hostname`."
    ),
    r"srun: error: task \d+ launch failed.*": (
        "Slurm could not set the ranks up. Try another SLURM_MPI_TYPE from `srun --mpi=list`."
    ),
    r"\w+ has detected an attempt to run as root": "Open MPI does not run as root.",
    r"unable to (connect from|get host address|connect to server).*": (
        "Each node must resolve the name of the host that runs `nican`, and reach it on any port."
    ),
}
_SEARCHED = 20_000
"""Characters. A launcher complains before the ranks have printed much."""
_NOISE = re.compile(
    r"[-=\s]*$|srun: (error: \S+: tasks? |Job step aborted|Terminating|launch/)|slurmstepd"
    r"|\[(mpiexec|proxy)\S*\] (HYD|main )|Killed$"
    r"|\d{4}-\d\d-\d\d .*(listening on|reporting as)"
)


def known_cause(text: str) -> str | None:
    """The line that shows a fault of the site, which no second try would mend, and the fix."""
    for pattern, fix in _KNOWN.items():
        if found := re.search(f"(?<!\\S)(?:{pattern})", text[:_SEARCHED]):
            words = [word for word in found[0].split() if word.strip("-")]
            return f"{' '.join(words)[:300].rstrip('.')}. {fix}"
    return None


def cause(text: str) -> str:
    return known_cause(text) or last_words(text) or "It printed nothing."


def last_words(text: str) -> str:
    """The last line that is not a launcher's noise."""
    lines = [line.strip() for line in text.splitlines() if not _NOISE.match(line)]
    return lines[-1][:1000] if lines else ""


def log_size(log: Path) -> int:
    return log.stat().st_size if log.exists() else 0


def read_log(log: Path, start: int) -> str:
    """What was written from `start` on, up to 4 MiB."""
    try:
        with log.open("rb") as file:
            file.seek(start)
            return file.read(2**22).decode(errors="replace")
    except OSError:
        return ""
