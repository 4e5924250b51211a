"""Where a manager keeps its state, and what this node is called."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from nican.errors import InputError


@dataclass(frozen=True)
class Home:
    root: Path
    """The user's state folder. Every manager of theirs shares the history in it."""
    folder: Path
    """One manager's own. Each batch allocation has one, as it has its own nodes."""

    @classmethod
    def find(cls, allocation: str | None = None) -> "Home":
        if named := os.environ.get("NICAN_HOME"):
            root = Path(named).expanduser().absolute()
        else:
            from platformdirs import user_state_path

            root = user_state_path("nican")
        allocation = allocation or os.environ.get("SLURM_JOB_ID") or os.environ.get("PBS_JOBID")
        return cls(root, root / f"allocation-{allocation}" if allocation else root)

    @property
    def connection(self) -> Path:
        return self.folder / "connection.json"

    @property
    def journal(self) -> Path:
        return self.folder / "journal"

    @property
    def standing(self) -> Path:
        return self.folder / "standing.json"

    @property
    def log(self) -> Path:
        return self.folder / "manager.log"

    @property
    def history(self) -> Path:
        return self.root / "history.json"

    def lock(self, name: str = "manager") -> FileLock:
        """The kernel frees this lock when its holder dies, so it cannot go stale."""
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"Cannot make the state folder {self.folder}: {error.strerror}. Set NICAN_HOME "
                "to a folder that you can write."
            ) from None
        return FileLock(self.folder / f"{name}.lock", mode=0o600)

    def has_manager(self) -> bool:
        if not self.folder.is_dir():
            return False
        try:
            with self.lock().acquire(timeout=0):
                return False
        except Timeout:
            return True

    def command(self, words: str) -> str:
        """A command to paste that reaches this state folder."""
        import shlex

        prefix = f"NICAN_HOME={shlex.quote(str(self.root))} " if "NICAN_HOME" in os.environ else ""
        return f"`{prefix}nican {words}`"


def already_running(home: Home) -> InputError:
    return InputError(
        f"A manager is already running in {home.folder}. Use it, or stop it with "
        f"{home.command('manager stop')}."
    )


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def allowed_cpus() -> set[int]:
    """This process's affinity mask, on systems that have one."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))
