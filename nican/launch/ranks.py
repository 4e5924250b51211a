"""One start of a job's MPI ranks."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

import psutil

from nican.base.files import write_text
from nican.base.home import Home
from nican.errors import NicanError
from nican.launch.site import Site
from nican.runs.run_folder import Orders, RunFolder

_PR_SET_PDEATHSIG = 1
_OPEN_MPI = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
"""Open MPI 4 and 5 would tie each rank, threads and all, to one core, and count slots."""


class Ranks:
    def __init__(
        self, program: Sequence[str], orders: Orders, folder: RunFolder, site: Site, home: Home
    ) -> None:
        self.status = orders.status
        folder.forget_outcome()
        write_text(folder.orders, orders.model_dump_json())
        command = ["env", f"NICAN_HOME={home.root}", *program]
        command.append(str(folder.path.absolute()))
        launch = site.rank_command(orders.status.slots, command, folder.path.absolute())
        self._through_srun = "srun" in launch
        # Without this, a rank that waits for another burns a core that it may be sharing.
        environment = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"} if self._crowded() else {}
        try:
            with folder.log.open("ab") as log:
                self._process = subprocess.Popen(
                    launch,
                    env={**_OPEN_MPI, **environment, **os.environ},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=0,
                    preexec_fn=_die_with_parent,
                )
        except OSError as error:
            raise NicanError(f"Cannot start {launch[0]}: {error}. Run `nican doctor`.") from None

    def _crowded(self) -> bool:
        slots = self.status.slots
        nodes_share_a_host = len({s.node for s in slots}) > len({s.host for s in slots})
        return len(slots) > self.status.cores or nodes_share_a_host

    @property
    def ended(self) -> bool:
        return self._process.poll() is not None

    def ask_to_stop(self) -> None:
        """Launchers pass this signal on. SIGTERM would make most of them kill the ranks."""
        self._process.send_signal(signal.SIGUSR1)

    def kill(self) -> None:
        family: list[psutil.Process] = []
        if not self.ended:
            with suppress(psutil.Error):
                family = psutil.Process(self._process.pid).children(recursive=True)
            if self._through_srun:  # Only a live srun can kill its step.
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


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
