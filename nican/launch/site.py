"""How processes are started where we are: through `mpiexec` and a remote shell, or `srun`."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nican.base.home import node_name
from nican.errors import InputError, NicanError
from nican.launch import mpi, slurm
from nican.launch.hosts import Share, is_this_machine, read_hostfile, read_pbs_job
from nican.launch.started import rank_variables
from nican.protocol.work import Slot

Nodes = tuple[str, ...]
PYTHON = [sys.executable, "-P"]
"""With -P, a module in the user's working folder cannot stand in for one of ours."""
NICAN = [*PYTHON, "-m", "nican"]

_FOR_MONITORS = re.compile(r"(PATH|LD_LIBRARY_PATH|PYTHON(PATH|HOME|USERBASE))$")
"""What a Python from a module needs in order to start. ssh forwards nothing."""


class Site:
    """This machine, and any others that a remote shell reaches."""

    def __init__(self, hosts: Sequence[str] | Mapping[str, Share] = ()) -> None:
        self.nodes = list(hosts)
        """The nodes that a run needs monitors on. If none are named, this machine."""
        self.shares = dict(hosts) if isinstance(hosts, Mapping) else {}
        self.machines: dict[str, str] = {}
        """What each node calls itself, as its monitor reported."""

    @staticmethod
    def find(hostfile: Path | None = None) -> "Site":
        if hostfile is not None:
            return Site(read_hostfile(hostfile))
        if os.environ.get("SLURM_JOB_ID"):
            return Slurm()
        if os.environ.get("PBS_NODEFILE"):
            return Site(read_pbs_job(Path(os.environ["PBS_NODEFILE"])))
        return Site()

    @property
    def spans_nodes(self) -> bool:
        return any(not self.is_here(node) for node in self.nodes)

    def is_here(self, host: str) -> bool:
        return is_this_machine(host)

    def machine_names(self, slot: Slot) -> tuple[str, ...]:
        """What the machine that runs this rank may call itself. Empty if that is not known."""
        if self.is_here(slot.host):
            return (node_name(),)
        if slot.node not in self.machines:  # Its monitor has only just come.
            return ()
        return tuple(dict.fromkeys([self.machines[slot.node], slot.host]))

    def seconds_left(self) -> float | None:
        return None

    def check_still_ours(self) -> None:
        """Raise if the nodes have been taken away."""

    def environment(self) -> dict[str, str]:
        """For what we start: our own, less what made this process a rank of something else."""
        dropped = rank_variables(os.environ)
        kept = {name: value for name, value in os.environ.items() if name not in dropped}
        # Slurm has set this option of `srun` since 23.11. MPICH would give it to any remote shell.
        if kept.get("HYDRA_LAUNCHER_EXTRA_ARGS") == "--external-launcher":
            del kept["HYDRA_LAUNCHER_EXTRA_ARGS"]
        return kept

    def monitor_commands(self, nodes: Sequence[str], command: list[str]) -> dict[Nodes, list[str]]:
        """The commands that start a monitor on each of `nodes`, by the nodes that each serves."""
        variables = {name: value for name, value in os.environ.items() if _FOR_MONITORS.match(name)}
        shell = [_remote_shell()] if _remote_shell() else _SSH
        commands: dict[Nodes, list[str]] = {}
        for node in nodes:
            share = self.shares.get(node, Share())
            words = [*command, "--name", node, "--host", node]
            if share.cores:
                words.append(f"--cores={share.cores}")
            if share.memory_mib:
                words.append(f"--memory-mib={share.memory_mib}")
            if not self.is_here(node):
                words = [*shell, node, shlex.join(with_variables(variables, words))]
            commands[node,] = words
        return commands

    def rank_command(self, slots: Sequence[Slot], command: list[str], folder: Path) -> list[str]:
        """The command that starts `command` in each slot. It may keep small files in `folder`."""
        hosts = [slot.host for slot in slots]
        if len(slots) == 1 and self.is_here(hosts[0]):
            return command
        if all(map(self.is_here, hosts)):
            # In a batch job, mpiexec would otherwise spread them over the job's nodes.
            in_batch_job = {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE"} & {*os.environ}
            where = ["-host", f"localhost:{len(slots)}"] if in_batch_job else []
            return [*mpi.mpiexec(), *where, "-n", str(len(slots)), *command]
        options = mpi.options_for_other_hosts(_remote_shell() or None, self.environment())
        return [*mpi.mpiexec(), *options, *mpi.options_for_places(hosts, folder), *command]


class Slurm(Site):
    """The nodes of the allocation that we run in."""

    def __init__(self) -> None:
        self._grants = slurm.grants()
        if not mpi.uses_bundled_mpi():
            self._grants = _alike(self._grants)
        super().__init__(list(self._grants))

    def is_here(self, host: str) -> bool:
        # The shell of `salloc` has no such variable: it is on a login node.
        return host == os.environ.get("SLURMD_NODENAME")

    def machine_names(self, slot: Slot) -> tuple[str, ...]:
        return (self._node_of(slot),)

    def seconds_left(self) -> float | None:
        return slurm.seconds_left()

    def check_still_ours(self) -> None:
        if slurm.has_ended():
            raise NicanError(
                f"Slurm job {slurm.job_id()} has ended. Run the same command in a new allocation "
                "to resume."
            )

    def environment(self) -> dict[str, str]:
        inherited = super().environment()
        return {name: value for name, value in inherited.items() if not slurm.shapes_a_step(name)}

    def monitor_commands(self, nodes: Sequence[str], command: list[str]) -> dict[Nodes, list[str]]:
        by_options: dict[tuple[str, ...], list[str]] = {}
        for node in nodes:
            by_options.setdefault(self._options(node), []).append(node)
        survive_a_loss = ["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]
        return {
            tuple(alike): [*_SRUN, *options, *_one_task_on(alike), *survive_a_loss, *command]
            for options, alike in by_options.items()
        }

    def rank_command(self, slots: Sequence[Slot], command: list[str], folder: Path) -> list[str]:
        rank_nodes = [self._node_of(slot) for slot in slots]
        nodes = list(dict.fromkeys(rank_nodes))
        options = self._options(nodes[0])
        # A batch script has its node's whole grant. A shell from `srun` has only one task's part.
        has_whole_grant = "SLURM_STEP_ID" not in os.environ and not options
        if len(slots) == 1 and self.is_here(nodes[0]) and has_whole_grant:
            return command
        if self._needs_mpiexec(nodes, len(slots)):
            return self._through_mpiexec(rank_nodes, command, folder)
        if len(nodes) == 1:
            where = [f"--nodelist={nodes[0]}", "--nodes=1", "--distribution=block"]
        else:
            # Only this distribution gives each node its own count. It takes no --nodes.
            hostfile = mpi.write_hosts(rank_nodes, folder)
            where = [f"--nodelist={hostfile}", "--distribution=arbitrary"]
        protocol = f"--mpi={os.environ.get('SLURM_MPI_TYPE') or mpi.slurm_protocol()}"
        count = f"--ntasks={len(slots)}"
        return [*_SRUN, *options, *where, count, protocol, *command]

    def _node_of(self, slot: Slot) -> str:
        """Slurm's name for it. A monitor that the user started may have another."""
        return slot.node if slot.node in self._grants else self.machines.get(slot.node, slot.node)

    def _options(self, node: str) -> tuple[str, ...]:
        """What `srun` must be told in order to reach this node with all its cards."""
        grant = self._grants.get(node, slurm.Grant())
        options = []
        if grant.component is not None:
            options.append(f"--het-group={grant.component}")
        if grant.gpus_to_request:
            kind = f"gpu:{grant.gpu_type}" if grant.gpu_type else "gpu"
            options.append(f"--gres={kind}:{grant.gpus_to_request}")
        return tuple(options)

    def _needs_mpiexec(self, nodes: list[str], ranks: int) -> bool:
        """Whether one `srun` cannot start these ranks as they should be."""
        if len(nodes) == 1 or not mpi.uses_bundled_mpi():
            return False
        if len(set(map(self._options, nodes))) > 1:
            return True
        # An older pmi2 tells MPICH that each rank of an arbitrary distribution has its own node,
        # so that none would share memory.
        return ranks > len(nodes) and slurm.version() < (24, 5)

    def _through_mpiexec(
        self, rank_nodes: list[str], command: list[str], folder: Path
    ) -> list[str]:
        """MPICH's own launcher, with an `srun` for each node in the place of ssh."""
        lines = ["#!/bin/sh", "node=$1", 'eval "proxy=$2"  # It alone comes in quotes.', "shift 2"]
        lines.append("case $node in")
        for node in dict.fromkeys(rank_nodes):
            step = shlex.join([*_SRUN, *self._options(node), *_one_task_on([node])])
            lines.append(f'{shlex.quote(node)}) exec {step} --input=none "$proxy" "$@" ;;')
        shell = folder / ".srun-shell"
        shell.write_text("\n".join([*lines, "esac", ""]))
        shell.chmod(0o700)
        # Each step brings the environment, with its own node's name and cards.
        options = ["-rmk", "user", "-launcher", "rsh", "-launcher-exec", str(shell), "-genvnone"]
        where = mpi.options_for_places(rank_nodes, folder)
        launcher = with_variables({"HYDRA_LAUNCHER_AUTOFORK": "0"}, mpi.mpiexec())
        return [*launcher, *options, *where, *command]


# Each step may use the whole grant, beside our other steps: the manager does the dividing.
_SRUN = ["srun", "--overlap", "--whole", "--overcommit", "--cpu-bind=none", "--export=ALL"]
_SSH = ["ssh", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20"]


def with_variables(variables: Mapping[str, str], command: Sequence[str]) -> list[str]:
    """A command that has these variables, whatever the launcher forwards."""
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *command]


def _one_task_on(nodes: Sequence[str]) -> list[str]:
    count = len(nodes)
    where = [f"--nodelist={','.join(nodes)}", f"--nodes={count}", f"--ntasks={count}"]
    return [*where, "--ntasks-per-node=1", "--mpi=none"]


def _alike(grants: dict[str, slurm.Grant]) -> dict[str, slurm.Grant]:
    """The part of an allocation that one `srun` can reach, which a site's MPI needs."""
    first = {node: grant for node, grant in grants.items() if not grant.component}
    gpus = min(grant.gpus_to_request for grant in first.values())
    return {node: replace(grant, gpus_to_request=gpus) for node, grant in first.items()}


def _remote_shell() -> str:
    shell = os.environ.get("NICAN_REMOTE_SHELL", "")
    if shell and not shutil.which(shell):
        raise InputError(
            f"NICAN_REMOTE_SHELL is '{shell}', which is not a program. It takes no options: put "
            "those in ~/.ssh/config, or in a script."
        )
    return shell
