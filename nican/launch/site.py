"""How processes are started where we are: through `mpiexec` and a remote shell, or `srun`."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from nican.base.files import read_text
from nican.base.home import node_name
from nican.errors import InputError
from nican.protocol.work import Slot

Nodes = tuple[str, ...]
PYTHON = [sys.executable, "-P"]
"""With -P, a module in the user's working folder cannot stand in for one of ours."""
NICAN = [*PYTHON, "-m", "nican"]


class Site:
    """This machine, and any others that a remote shell reaches."""

    def __init__(self, hosts: Sequence[str] = ()) -> None:
        self.nodes = list(hosts)
        """The nodes that a run needs monitors on. If none are named, this machine."""

    @staticmethod
    def find(hostfile: Path | None = None) -> "Site":
        if hostfile is None and "SLURM_JOB_ID" in os.environ:
            return Slurm()
        if hostfile is None and "PBS_NODEFILE" in os.environ:
            hostfile = Path(os.environ["PBS_NODEFILE"])
        hosts = read_hostfile(hostfile) if hostfile else []
        return Site(list({socket.gethostname() if Site().is_here(h) else h: None for h in hosts}))

    @property
    def spans_nodes(self) -> bool:
        return any(not self.is_here(node) for node in self.nodes)

    def is_here(self, host: str) -> bool:
        here = socket.gethostname()
        return host in (here, here.partition(".")[0], "localhost")

    def seconds_left(self) -> float | None:
        return None

    def monitor_commands(self, nodes: Sequence[str], command: list[str]) -> dict[Nodes, list[str]]:
        """The commands that start a monitor on each of `nodes`, by the nodes that each serves."""
        commands: dict[Nodes, list[str]] = {}
        for node in nodes:
            named = [*command, "--name", node, "--host", node]
            commands[node,] = named if self.is_here(node) else [*_shell(), node, shlex.join(named)]
        return commands

    def rank_command(self, slots: Sequence[Slot], command: list[str], folder: Path) -> list[str]:
        hosts = [slot.host for slot in slots]
        if all(map(self.is_here, hosts)):
            return command if len(slots) == 1 else [*mpiexec(), "-n", str(len(slots)), *command]
        counts = ",".join(f"{host}:{len(list(same))}" for host, same in groupby(hosts))
        shell = []
        if "NICAN_REMOTE_SHELL" in os.environ and "NICAN_MPIEXEC" not in os.environ:
            shell = ["-launcher", "rsh", "-launcher-exec", _shell()[0]]
        return [*mpiexec(), *shell, "-host", counts, "-n", str(len(slots)), *command]


class Slurm(Site):
    def __init__(self) -> None:
        super().__init__(_ask("scontrol", "show", "hostnames").split())

    def is_here(self, host: str) -> bool:
        return "SLURMD_NODENAME" in os.environ and host == node_name()

    def seconds_left(self) -> float | None:
        left = _ask("squeue", "--noheader", "--format=%L", f"--jobs={os.environ['SLURM_JOB_ID']}")
        days, _, clock = left.strip().rpartition("-")
        if not clock.replace(":", "").isdigit():
            return None  # UNLIMITED
        parts = [int(part) for part in reversed(clock.split(":"))]
        return int(days or 0) * 86400 + sum(part * 60**power for power, part in enumerate(parts))

    def monitor_commands(self, nodes: Sequence[str], command: list[str]) -> dict[Nodes, list[str]]:
        where = [f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}"]
        spare = [
            "--ntasks-per-node=1",
            "--mpi=none",
            "--no-kill",
            "--kill-on-bad-exit=0",
            "--wait=0",
        ]
        return {tuple(nodes): [*_SRUN, *where, *spare, *command]}

    def rank_command(self, slots: Sequence[Slot], command: list[str], folder: Path) -> list[str]:
        if len(slots) == 1 and self.is_here(slots[0].node):
            return command
        hostfile = folder / ".hosts"
        hostfile.write_text("".join(f"{slot.node}\n" for slot in slots))
        nodes = len({slot.node for slot in slots})
        where = ["--distribution=arbitrary", f"--ntasks={len(slots)}", f"--nodes={nodes}"]
        mpi = f"--mpi={os.environ.get('SLURM_MPI_TYPE', 'pmi2')}"
        unset = ["-u", "SLURM_NTASKS_PER_NODE", f"SLURM_HOSTFILE={hostfile}"]
        return ["env", *unset, *_SRUN, *where, mpi, "--kill-on-bad-exit=1", *command]


# Each step may use the whole grant, beside our other steps: the manager does the dividing.
_SRUN = ["srun", "--overlap", "--whole", "--overcommit", "--cpu-bind=none", "--export=ALL"]


def mpiexec() -> list[str]:
    """The launcher that matches the MPI library: the user's, or the one installed with ours."""
    if named := os.environ.get("NICAN_MPIEXEC"):
        return shlex.split(named)
    beside = Path(sysconfig.get_path("scripts")) / "mpiexec"
    if beside.exists() and "MPI4PY_LIBMPI" not in os.environ:
        return [str(beside)]
    path = os.pathsep.join(p for p in os.get_exec_path() if Path(p) != beside.parent)
    if found := shutil.which("mpiexec", path=path):
        return [found]
    raise InputError("There is no mpiexec. Load your MPI's module, or set NICAN_MPIEXEC.")


def started_ranks() -> int | None:
    """How many copies of this command an MPI launcher or `srun` started, if one did."""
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


def read_hostfile(path: Path) -> list[str]:
    """The first word of each line, once. Counts of slots are left to the monitors."""
    words = (line.partition("#")[0].split() for line in read_text(path).splitlines())
    hosts = list(dict.fromkeys(line[0].partition(":")[0] for line in words if line))
    if not hosts or any(not host or host.startswith("-") or "," in host for host in hosts):
        raise InputError(f"{path} is not a list of hosts. Give one host name on each line.")
    return hosts


def _shell() -> list[str]:
    named = os.environ.get("NICAN_REMOTE_SHELL")
    return [named] if named else ["ssh", "-o", "BatchMode=yes"]


def _ask(*command: str) -> str:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=60
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise InputError(
            f"SLURM_JOB_ID is set, but `{command[0]}` failed: {error} Run inside a live "
            "allocation, or unset it."
        ) from None
