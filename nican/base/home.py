"""Where a manager keeps its state, and what this node is called.

Many machines may share one state folder, so each manager has a folder of its own in it:

    .                  the first machine that used the state folder, named in the file `machine`
    machine-NAME       any other machine, such as a second login node
    allocation-ID      a Slurm or PBS job

A standing manager that listens for other machines serves them all from its folder.
"""

import errno
import json
import os
import shlex
import socket
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nican.base.locks import Lock
from nican.errors import InputError

_FOLDER_VARIABLE = "NICAN_MANAGER_FOLDER"
"""Tells the monitors and ranks that we start, on whatever machine, which manager is theirs."""


@dataclass(frozen=True)
class Home:
    root: Path
    """The user's state folder. Every manager of theirs shares the history in it."""
    folder: Path
    """One manager's own."""

    @classmethod
    def find(cls, allocation: str | None = None, any_standing: bool = False) -> "Home":
        """The manager that a command on this machine talks to.

        With `any_standing`, that may be another machine's even if it listens on loopback only.
        """
        own = cls.own(allocation)
        if _handed_down(own.root) or allocation or _allocation_id() or own.standing.exists():
            return own
        for other in own.standing_elsewhere():
            if any_standing or other.serves_other_machines:
                return other
        return own

    @classmethod
    def own(cls, allocation: str | None = None) -> "Home":
        """This batch job's or this machine's, whatever other machines run."""
        root = _root()
        if allocation is None and (folder := _handed_down(root)):
            return cls(root, folder)
        if allocation := allocation or _allocation_id():
            return cls(root, root / f"allocation-{allocation}")
        machine = socket.gethostname()
        if _first_machine(root) == machine:
            return cls(root, root)
        return cls(root, root / f"machine-{quote(machine, safe='')}")

    def others(self, pattern: str = "*-*/") -> list["Home"]:
        """The other managers' folders, whether or not those managers run."""
        folders = [self.root, *sorted(self.root.glob(pattern))]
        return [Home(self.root, folder) for folder in folders if folder != self.folder]

    def standing_elsewhere(self) -> list["Home"]:
        """The other machines' standing managers, first those that serve other machines."""
        others = self.others("machine-*/")
        standing = [home for home in others if _read_standing(home.standing)]
        return sorted(standing, key=lambda home: not home.serves_other_machines)

    @property
    def serves_other_machines(self) -> bool:
        """Whether a standing manager was started here with an address beyond loopback."""
        options = _read_standing(self.standing).get("options", [])
        listen = [word.partition("=")[2] for word in options if word.startswith("--listen=")]
        return bool(listen) and not is_loopback(listen[0])

    @property
    def environment(self) -> dict[str, str]:
        """The variables that make a process on any machine find this same manager."""
        return {"NICAN_HOME": str(self.root), _FOLDER_VARIABLE: str(self.folder)}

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

    def make(self) -> None:
        try:
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise self.unwritable(error) from None

    def check_room(self) -> None:
        """On a full disk, a manager could not even write why it has failed."""
        try:
            with tempfile.TemporaryFile(dir=self.folder) as probe:
                probe.write(bytes(2**14))
        except OSError as error:
            raise self.unwritable(error) from None

    def unwritable(self, error: OSError) -> InputError:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "Make room, or set" if is_full else "Set"
        return InputError(
            f"Cannot write to the state folder {self.folder}: {error.strerror}. "
            f"{fix} NICAN_HOME to a folder that you can write."
        )

    @property
    def manager_lock(self) -> Lock:
        return Lock(self.folder / "manager.lock")

    def machine_lock(self, machine: str) -> Lock:
        """Held by the monitor that offers `machine` to this manager."""
        return Lock(self.folder / f"machine-{machine}.lock", across_machines=False)

    def has_monitors_elsewhere(self) -> bool:
        """Whether a monitor on another machine has set out to report to this manager."""
        machines = (
            path.stem.removeprefix("machine-") for path in self.folder.glob("machine-*.lock")
        )
        holders = (self.machine_lock(machine).holder() for machine in machines)
        return any(holder and not holder.is_here for holder in holders)

    def has_manager(self) -> bool:
        try:
            return self.manager_lock.is_held()
        except OSError as error:
            raise self.unwritable(error) from None

    def command(self, words: str) -> str:
        """A command to paste that reaches this state folder."""
        prefix = f"NICAN_HOME={shlex.quote(str(self.root))} " if "NICAN_HOME" in os.environ else ""
        return f"`{prefix}nican {words}`"


def already_running(home: Home) -> InputError:
    holder = home.manager_lock.holder()
    where = f" on {holder.machine}" if holder and holder.machine and not holder.is_here else ""
    return InputError(
        f"A manager is already running{where} in {home.folder}. Use it, or stop it with "
        f"{home.command('manager stop')}."
    )


def is_loopback(address: str) -> bool:
    """For an address as `--listen` takes it, such as "127.0.0.1:5555"."""
    host = address.removeprefix("tcp://").partition(":")[0]
    return host in ("", "localhost") or host.startswith("127.")


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def allowed_cpus() -> set[int]:
    """This process's affinity mask, on systems that have one."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _root() -> Path:
    if named := os.environ.get("NICAN_HOME"):
        return Path(named).expanduser().absolute()
    from platformdirs import user_state_path

    return user_state_path("nican")


def _handed_down(root: Path) -> Path | None:
    """It no longer counts for a task that has set another NICAN_HOME."""
    folder = Path(os.environ.get(_FOLDER_VARIABLE, ""))
    return folder if root in (folder, folder.parent) else None


def _allocation_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID") or os.environ.get("PBS_JOBID")


def _first_machine(root: Path) -> str:
    """The machine whose manager lives in `root` itself. If none has claimed it, we do."""
    claim = root / "machine"
    if not claim.exists():
        with suppress(OSError):  # Another process came first, or the folder cannot be written.
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            owner = _read_standing(root / "standing.json").get("machine", socket.gethostname())
            with claim.open("x") as file:
                file.write(owner)
    with suppress(OSError):
        for _ in range(20):  # It is empty while another process writes it.
            if owner := claim.read_text(errors="replace").strip():
                return owner
            time.sleep(0.01)
        claim.unlink()  # The disk was full.
    return socket.gethostname()


def _read_standing(path: Path) -> dict[str, Any]:
    """The machine and the options in a standing manager's file. Empty if it has none."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        record = json.loads(path.read_bytes())
        return {"machine": str(record["machine"]), "options": list(map(str, record["options"]))}
    return {}
