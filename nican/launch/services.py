"""See that a manager and monitors run, starting private ones where there are none."""

import os
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nican.base.home import Home, already_running, node_name
from nican.errors import InputError, ManagerAway, NicanError
from nican.launch.children import MARK, RANK_VARIABLES
from nican.launch.site import NICAN, Site
from nican.manager.standing import Standing
from nican.protocol.replies import Ok, Status
from nican.protocol.requests import Stop
from nican.transport.channel import Channel
from nican.transport.listener import EVERY_INTERFACE

_START_S = 60.0
_RETRY_S = 5.0
"""Between starts of a monitor that keeps ending."""


class Services:
    def __init__(self, home: Home, site: Site, policy: str | None = None) -> None:
        self.home, self.site, self.policy = home, site, policy
        self.channel = Channel(home)
        self.listen_widely = site.spans_nodes
        self._manager: subprocess.Popen[bytes] | None = None
        self._under_standing = False
        self._monitors: list[subprocess.Popen[bytes]] = []
        self._starting: dict[str, tuple[subprocess.Popen[bytes], float]] = {}
        """For each node that has yet to report, what starts its monitor, and since when."""

    def start_manager(self) -> None:
        """Returns at once, so that the caller can work while a new manager starts."""
        standing = Standing.of(self.home)
        if (self._manager and self._manager.poll() is None) or self.home.has_manager():
            self._under_standing |= standing is not None
            return
        command = [*NICAN, "manager", "start"]
        if standing and standing.machine == socket.gethostname():
            self._manager, self._under_standing = (
                spawn([*command, *standing.options], self.home),
                True,
            )
        elif not self._under_standing:  # Else its owner stopped it, or runs it elsewhere.
            command.append("--private")  # Others may share it, so a policy travels with its job.
            command += ["--listen", EVERY_INTERFACE] if self.listen_widely else []
            self._manager = spawn(command, self.home)

    def start_monitors(self, nodes: Sequence[str]) -> None:
        """On `nodes`, or if there are none, here."""
        command = ["env", f"NICAN_HOME={self.home.root}", *_allocation(), *NICAN, "monitor"]
        command.append("--private")
        commands = self.site.monitor_commands(nodes, command) or {(node_name(),): command}
        self._monitors = [monitor for monitor in self._monitors if monitor.poll() is None]
        for served, command in commands.items():
            self._monitors.append(spawn(command, self.home))
            self._starting |= dict.fromkeys(served, (self._monitors[-1], time.monotonic()))

    def start_monitor_here(self, cpus: set[int]) -> None:
        """From a rank, whose own affinity mask may be only its part of the node's `cpus`."""
        self._monitors.append(spawn([*NICAN, "monitor", "--private"], self.home, cpus))

    def start(self) -> None:
        fresh = not self.home.has_manager()
        self.start_manager()
        if fresh:
            self.start_monitors(self.site.nodes)

    def wait_for_manager(self) -> Status:
        deadline = time.monotonic() + _START_S
        while True:
            self.start_manager()
            try:
                return self.channel.status(timeout_s=0.25)
            except ManagerAway:
                if self._manager and self._manager.poll() and not self.home.has_manager():
                    raise NicanError(
                        f"The manager did not start. {last_words(self.home)}"
                    ) from None
                if time.monotonic() > deadline:
                    raise

    def wait_for_monitors(self) -> tuple[str, ...] | None:
        """The names of the nodes that this run may use, or None for any."""
        deadline = time.monotonic() + _START_S
        while missing := self._mend_monitors(status := self.wait_for_manager()):
            if time.monotonic() > deadline or any(self._gave_up(node, 3) for node in missing):
                raise self.no_monitor(missing)
            time.sleep(0.01)
        listed = set(self.site.nodes)
        return tuple(n.name for n in status.nodes if {n.name, n.host, n.machine} & listed) or None

    def no_monitor(self, nodes: Sequence[str]) -> NicanError:
        return NicanError(
            f"No monitor reports from {', '.join(nodes[:5])}. Each node must see "
            f"{self.home.root} and reach the manager. {last_words(self.home)}"
        )

    def mend(self) -> None:
        """Replace a manager or a monitor that has died."""
        self.start_manager()
        with suppress(ManagerAway):
            self._mend_monitors(self.channel.status(timeout_s=0.5))

    def _mend_monitors(self, status: Status) -> list[str]:
        known = {word for n in status.nodes if n.alive for word in (n.name, n.host, n.machine)}
        missing = [node for node in self.site.nodes or [node_name()] if node not in known]
        self._starting = {node: start for node, start in self._starting.items() if node in missing}
        due = [n for n in missing if n not in self._starting or self._gave_up(n, _RETRY_S)]
        if due:
            self.start_monitors(due if self.site.nodes else [])
        return missing

    def _gave_up(self, node: str, grace_s: float) -> bool:
        """Ours also ends at once if another's monitor is there, so that one gets time to report."""
        process, started_at = self._starting[node]
        return time.monotonic() - started_at > (_START_S if process.poll() is None else grace_s)

    def close(self) -> None:
        """Stop what we started, unless other jobs use it. Then it leaves by itself, after them."""
        if not (self._manager or self._monitors):
            return self.channel.close()
        needed = False
        with suppress(NicanError):
            jobs = self.channel.status(timeout_s=0.5).jobs if self.home.has_manager() else ()
            needed = any(job.state in ("waiting", "running", "recovering") for job in jobs)
        if not needed:
            _end(self._monitors)
            with suppress(NicanError):
                if self.home.connection.exists():
                    stop = Stop(only_private_and_idle=True)
                    needed = not self.channel.request(stop, Ok, timeout_s=0.5).text
            if self._manager and not (needed or self._under_standing):
                _end([self._manager])
        self.channel.close()


def start_detached(home: Home, options: Sequence[str]) -> int:
    """Start a manager that stays, and return its process id once it answers."""
    if home.has_manager():
        raise already_running(home)
    manager = spawn([*NICAN, "manager", "start", *options], home)
    with Channel(home) as channel:
        while manager.poll() is None:
            with suppress(ManagerAway):
                channel.status(timeout_s=0.1)
                return manager.pid
    raise (InputError if manager.returncode == 2 else NicanError)(last_line(home.log))


def spawn(command: list[str], home: Home, cpus: set[int] | None = None) -> subprocess.Popen[bytes]:
    """A process that outlives Ctrl-C in our terminal, and writes to the manager's log."""
    home.lock()  # Makes the folder.
    if home.log.exists() and home.log.stat().st_size > 2**22:
        home.log.replace(home.log.with_suffix(".log.old"))
    environment = {k: v for k, v in os.environ.items() if not k.startswith((*RANK_VARIABLES, MARK))}
    try:
        with home.log.open("ab") as log:
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
    except OSError as error:
        raise NicanError(f"Cannot start {command[0]}: {error}. Check the PATH.") from None
    if cpus and hasattr(os, "sched_setaffinity"):
        with suppress(OSError):
            os.sched_setaffinity(process.pid, cpus)
    return process


def last_words(home: Home) -> str:
    return f"{home.log} ends: {last_line(home.log)}"


def last_line(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 2000))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return lines[-1].strip() if lines else ""


def _allocation() -> list[str]:
    return [f"PBS_JOBID={os.environ['PBS_JOBID']}"] if "PBS_JOBID" in os.environ else []


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(1.5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
