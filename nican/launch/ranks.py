"""One start of a job's MPI ranks."""

import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import ClassVar

import psutil

from nican.base.files import look_again, write_text
from nican.base.home import Home
from nican.base.processes import die_with_parent
from nican.errors import InputError, NicanError
from nican.launch import causes, landing, leftovers
from nican.launch.mpi import OPEN_MPI_DEFAULTS
from nican.launch.site import Site, with_variables
from nican.protocol.replies import JobStatus
from nican.runs.run_folder import Orders, RunFolder, RunOutcome

_LOST_TASK = re.compile(r"srun: error: \S+: tasks? [\d,-]+: ")
_NFS_DELAY_S = 70.0
"""NFS may go on denying a new file for a minute."""


class Launch:
    """Runs `program` in each of a job's slots, with the folder as its last argument."""

    _OF_SRUN: ClassVar = {"SLURM_KILL_BAD_EXIT": "1"}

    def __init__(
        self,
        program: Sequence[str],
        status: JobStatus,
        folder: RunFolder,
        site: Site,
        home: Home,
        to_log: bool = True,
    ) -> None:
        """Without `to_log`, the ranks print where this process does."""
        self.status = status
        self._folder = folder
        self._log_start = causes.log_size(folder.log)
        path = folder.path.absolute()
        machines = [site.machine_names(slot) for slot in status.slots]
        variables = home.environment | landing.expecting(machines)
        if self._is_crowded() and "MPIR_CVAR_ENABLE_HEAVY_YIELD" not in os.environ:
            # Without this, a rank that waits for another burns a core that it may be sharing.
            variables["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"
        rank = with_variables(variables, [*program, str(path)])
        self.command = site.rank_command(status.slots, rank, path)
        self._has_launcher = self.command != rank
        self._reaches_other_nodes = "srun" in self.command or site.spans_nodes
        of_srun = self._OF_SRUN if self.command[0] == "srun" else {}
        with folder.log.open("ab") as log:
            try:
                self._process = subprocess.Popen(
                    self.command,
                    env=OPEN_MPI_DEFAULTS | site.environment() | of_srun,
                    stdin=subprocess.DEVNULL,
                    stdout=log if to_log else None,
                    stderr=log if to_log else None,
                    process_group=0,
                    # Python 3.12.0 to 3.12.2 refuse this once a script has ended, and its
                    # executor may still have calls to run.
                    preexec_fn=die_with_parent if threading.main_thread().is_alive() else None,
                )
            except OSError as error:
                raise NicanError(
                    f"Cannot start {self.command[0]}: {error.strerror}. Check NICAN_MPIEXEC and "
                    "the PATH."
                ) from None

    def _is_crowded(self) -> bool:
        slots = self.status.slots
        nodes_share_a_host = len({s.node for s in slots}) > len({s.host for s in slots})
        return len(slots) > self.status.cores or nodes_share_a_host

    @property
    def exit_code(self) -> int | None:
        """The launcher's, once it has ended."""
        return self._process.poll()

    def output(self) -> str:
        """The beginning of what this start has printed."""
        return causes.read_log(self._folder.log, self._log_start)

    def ask_to_stop(self) -> None:
        """Launchers pass this signal on. SIGTERM would make most of them kill the ranks."""
        self._process.send_signal(signal.SIGUSR1)

    def kill(self) -> None:
        family: list[psutil.Process] = []
        files = []
        if self.exit_code is None:
            with suppress(psutil.Error):
                family = psutil.Process(self._process.pid).children(recursive=True)
            # Ranks that are still starting MPI have not removed these themselves.
            files = leftovers.mpich_files([self._process.pid, *(member.pid for member in family)])
            if self._has_launcher and self._reaches_other_nodes:  # Only it can kill ranks there.
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(3)
            self._process.kill()
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        leftovers.unlink(files)


class Ranks(Launch):
    """Ranks that read their orders from the run's folder, and leave their outcome there."""

    _OF_SRUN: ClassVar = {"SLURM_KILL_BAD_EXIT": "0"}
    """When one rank is lost, we kill the others. Slurm would send them SIGTERM, which they take for
    a request to store their state, and let nothing kill them until the site's KillWait is over."""

    def __init__(
        self, program: Sequence[str], orders: Orders, folder: RunFolder, site: Site, home: Home
    ) -> None:
        folder.forget_outcome()
        write_text(folder.orders, orders.model_dump_json())
        self._trace_start = causes.log_size(folder.trace)
        super().__init__(program, orders.status, folder, site, home)
        self._ended_at: float | None = None
        self._log_read = self._log_start

    @property
    def ended(self) -> bool:
        """Whether they have ended, and any outcome that they left can be read on this node."""
        if self.exit_code is None and self._has_lost_a_rank():
            self.kill()
        if self.exit_code is None:
            return False
        self._ended_at = self._ended_at or time.monotonic()
        look_again(self._folder.path)
        if self._folder.outcome():
            return True
        if self.exit_code != 0:
            self._blame_the_site()
            return True
        is_remote = self._has_launcher and self._reaches_other_nodes
        return not is_remote or time.monotonic() - self._ended_at > _NFS_DELAY_S

    def _has_lost_a_rank(self) -> bool:
        """Whether `srun` has said so since the last call."""
        size = causes.log_size(self._folder.log) if self.command[0] == "srun" else 0
        if size <= self._log_read:
            return False
        text = causes.read_log(self._folder.log, max(self._log_start, self._log_read - 200))
        self._log_read = size
        return _LOST_TASK.search(text) is not None

    def _blame_the_site(self) -> None:
        """A first start that the launcher refused is an error, and not a crash to try again."""
        came_up = causes.log_size(self._folder.trace) > self._trace_start
        if (
            self.status.attempt == 0
            and not came_up
            and (cause := causes.known_cause(self.output()))
        ):
            text = f"The ranks did not start: {cause}"
            self._folder.leave_outcome(
                RunOutcome(kind="error", text=text, exit_code=InputError.exit_code)
            )
