"""See that a manager and monitors run, starting private ones where there are none."""

import os
import re
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nican.base.home import Home, allowed_cpus, already_running, node_name
from nican.base.processes import living_pid
from nican.errors import InputError, ManagerAway, NicanError
from nican.launch import causes
from nican.launch.children import MARK
from nican.launch.site import NICAN, Site, with_variables
from nican.manager.standing import Standing
from nican.protocol.replies import NodeStatus, Ok, Status
from nican.protocol.requests import JobSpec, ListenWidely, Stop
from nican.transport import connection_file
from nican.transport.channel import Channel
from nican.transport.listener import EVERY_INTERFACE

_START_S = 60.0
_CONNECT_S = 15.0
"""For a monitor that has started, and says that the manager does not answer."""
_RETRY_S = 5.0
"""Between starts of a monitor that keeps ending."""
_LONGEST_LOG_BYTES = 2**22


class Services:
    def __init__(self, home: Home, site: Site) -> None:
        self.home = home
        self.site = site
        self.channel = Channel(home)
        self.listen_widely = site.spans_nodes
        self._manager: subprocess.Popen[bytes] | None = None
        self._under_standing = False
        self._monitors: list[subprocess.Popen[bytes]] = []
        self._starting: dict[str, tuple[subprocess.Popen[bytes], float]] = {}
        """For each node that has yet to report, what starts its monitor, and since when."""
        self._usable: list[NodeStatus] = []
        home.make()
        if causes.log_size(home.log) > _LONGEST_LOG_BYTES:
            with suppress(OSError):
                home.log.replace(home.log.with_suffix(".log.old"))
        self._log_start = causes.log_size(home.log)

    def start(self) -> None:
        """Returns at once, so that the caller can work while the services start."""
        fresh = not self.home.has_manager()
        self.start_manager()
        # Other nodes wait for the manager's file: NFS would remember that it was missing.
        if fresh and not self._under_standing and not self.site.spans_nodes:
            self._start_monitors(self.site.nodes)

    def start_manager(self) -> None:
        standing = Standing.of(self.home)
        is_running = (self._manager and self._manager.poll() is None) or self.home.has_manager()
        if standing:
            self._under_standing = True
        if is_running:
            return
        command = [*NICAN, "manager", "start"]
        if standing and standing.machine == socket.gethostname():
            self._manager = spawn([*command, *standing.options], self.home)
        elif not self._under_standing:  # Else its owner stopped it, or runs it elsewhere.
            command.append("--private")  # Others may share it, so a policy travels with its job.
            if self.listen_widely:
                command += ["--listen", EVERY_INTERFACE]
            self._manager = spawn(command, self.home)

    def start_monitor_here(self, cpus: set[int]) -> None:
        """From a rank, whose own affinity mask may be only its part of the node's `cpus`."""
        command = [*NICAN, "monitor", "--private"]
        self._monitors.append(spawn(command, self.home, self.site.environment()))
        _set_affinity(self._monitors[-1].pid, cpus)

    def wait_for_manager(self) -> Status:
        deadline = time.monotonic() + _START_S
        while True:
            self.start_manager()
            try:
                status = self.channel.status(timeout_s=0.25)
                self._listen_for_other_nodes()
                return status
            except ManagerAway:
                self._give_up_without_manager()
                if time.monotonic() > deadline:
                    raise

    def wait_for_monitors(self) -> list[NodeStatus]:
        """The nodes that this command may use."""
        self._lend_our_cpus()
        started_at = time.monotonic()
        while missing := self._mend_monitors(status := self.wait_for_manager()):
            waited_s = time.monotonic() - started_at
            if waited_s > _CONNECT_S:
                self._give_up_if_cut_off(missing)
            if waited_s > _START_S or any(self._gave_up(node, 3) for node in missing):
                self.site.check_still_ours()
                raise self.no_monitor(missing)
            time.sleep(0.01)
        wanted = set(self._wanted_nodes(status))
        self._usable = [node for node in status.nodes if not wanted or wanted & _names(node)]
        return self._usable

    def confine(self, spec: JobSpec) -> JobSpec:
        """Keep a job to what its own command may use, though others share the manager.

        Call it after `wait_for_monitors`.
        """
        cores = spec.demand.max_cores
        if not self.site.nodes and len(self._usable) == 1 and self._private_monitor():
            cores = min(cores, len(allowed_cpus()))
        elif self.site.shares and all(share.cores for share in self.site.shares.values()):
            cores = min(cores, sum(share.cores or 0 for share in self.site.shares.values()))
        demand = spec.demand.model_copy(update={"max_cores": cores})
        # A standing manager's nodes may come and go.
        uses_any_node = self._under_standing and not self.site.nodes
        nodes = None if uses_any_node else tuple(node.name for node in self._usable)
        return spec.model_copy(update={"nodes": nodes, "demand": demand})

    def no_monitor(self, nodes: Sequence[str]) -> NicanError:
        which = f"No monitor reports from {', '.join(nodes[:5])}"
        log = causes.read_log(self.home.log, self._log_start)
        if known := causes.known_cause(log):
            return NicanError(f"{which}: {known}")
        if self._under_standing and self.listen_widely and self._is_loopback_only():
            return NicanError(
                f"{which}: the standing manager listens on this machine only. Stop it, or start it "
                f"again with {self.home.command('manager start --detach --listen 0.0.0.0')}."
            )
        ended = [code for node in nodes if (code := self._exit_code(node))]
        how = f", as the command that starts it ended with code {ended[0]}" if ended else ""
        return NicanError(f"{which}{how}. {causes.cause(log)} The whole log is {self.home.log}.")

    def mend(self) -> None:
        """Replace a manager or a monitor that has died."""
        self.start_manager()
        with suppress(ManagerAway):
            status = self.channel.status(timeout_s=0.5)
            if any(self._gave_up(node, _RETRY_S) for node in self._starting):
                self.site.check_still_ours()
            self._listen_for_other_nodes()
            self._mend_monitors(status)

    def close(self) -> None:
        """Stop what we started, unless other jobs use it. Then it leaves by itself, after them."""
        if (self._manager or self._monitors) and not self._has_jobs():
            _end(self._monitors)
            is_needed = False
            with suppress(NicanError):
                if self.home.connection.exists():
                    stop = Stop(only_private_and_idle=True)
                    is_needed = not self.channel.request(stop, Ok, timeout_s=0.5).text
            if self._manager and not (is_needed or self._under_standing):
                _end([self._manager])
        self.channel.close()

    def _listen_for_other_nodes(self) -> None:
        """A private manager that another command started may listen on loopback only."""
        if self.listen_widely and not self._under_standing and self._is_loopback_only():
            self.channel.request(ListenWidely(), Ok, timeout_s=0.5)

    def _is_loopback_only(self) -> bool:
        connection = connection_file.read(self.home.connection)
        return connection is not None and connection.is_loopback_only

    def _has_jobs(self) -> bool:
        with suppress(NicanError):
            jobs = self.channel.status(timeout_s=0.5).jobs if self.home.has_manager() else ()
            return any(job.state in ("waiting", "running", "recovering") for job in jobs)
        return False

    def _give_up_without_manager(self) -> None:
        if self.home.has_manager():
            return
        if self._manager and self._manager.poll():
            self.home.check_room()
            log = causes.read_log(self.home.log, self._log_start)
            raise NicanError(f"The manager did not start. {causes.cause(log)}") from None
        standing = Standing.of(self.home)
        if standing and standing.machine != socket.gethostname():
            raise NicanError(
                f"The standing manager on {standing.machine} is not running. Start it again with "
                f"{self.home.command(' '.join(['manager start --detach', *standing.options]))}, "
                f"or forget it with {self.home.command('manager stop')}."
            ) from None

    def _give_up_if_cut_off(self, missing: Sequence[str]) -> None:
        log = causes.read_log(self.home.log, self._log_start)
        for node, why in re.findall(r"nican\.monitor: (\S+): (.* A firewall .*) Still trying", log):
            if node in missing:
                raise NicanError(f"No monitor reports from {node}. {why}")

    def _wanted_nodes(self, status: Status) -> list[str]:
        """The nodes that we see to having a monitor.

        A standing manager for other machines uses the monitors that its owner started. This
        machine may be a login node, so it gets none from us.
        """
        if self.site.nodes:
            return self.site.nodes
        has_other_machines = any(node.machine not in ("", node_name()) for node in status.nodes)
        if self._under_standing and (has_other_machines or self.home.serves_other_machines):
            return []
        # A manager that has just started may not have heard of its owner's monitors yet.
        elsewhere = self._under_standing and self.home.has_monitors_elsewhere()
        return [] if elsewhere else [node_name()]

    def _mend_monitors(self, status: Status) -> list[str]:
        """Start those that are due, and return the nodes that have none yet."""
        self.site.machines |= {node.name: node.machine for node in status.nodes if node.machine}
        known = {name for node in status.nodes if node.alive for name in _names(node)}
        missing = [node for node in self._wanted_nodes(status) if node not in known]
        self._starting = {node: start for node, start in self._starting.items() if node in missing}
        due = [n for n in missing if n not in self._starting or self._gave_up(n, _RETRY_S)]
        if due:
            self._start_monitors(due if self.site.nodes else [])
        return missing

    def _start_monitors(self, nodes: Sequence[str]) -> None:
        """On `nodes`, or if there are none, here."""
        monitor = with_variables(self.home.environment, [*NICAN, "monitor", "--private"])
        commands = self.site.monitor_commands(nodes, monitor) or {(node_name(),): monitor}
        self._monitors = [process for process in self._monitors if process.poll() is None]
        for served, command in commands.items():
            self._monitors.append(spawn(command, self.home, self.site.environment()))
            self._starting |= dict.fromkeys(served, (self._monitors[-1], time.monotonic()))

    def _gave_up(self, node: str, grace_s: float) -> bool:
        """Ours also ends at once if another's monitor is there, so that one gets time to report."""
        process, started_at = self._starting[node]
        return time.monotonic() - started_at > (_START_S if process.poll() is None else grace_s)

    def _exit_code(self, node: str) -> int | None:
        return self._starting[node][0].poll() if node in self._starting else None

    def _private_monitor(self) -> int | None:
        """The process id of this machine's monitor, if a command started it, and not the user."""
        holder = self.home.machine_lock(node_name()).holder()
        pid = living_pid(holder.process) if holder and holder.is_here else None
        with suppress(OSError):
            if pid and b"--private" in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
                return pid
        return None

    def _lend_our_cpus(self) -> None:
        """A monitor that another command started under `taskset` must offer our cores too."""
        if not self.site.nodes and (pid := self._private_monitor()):
            with suppress(OSError):
                _set_affinity(pid, os.sched_getaffinity(pid) | allowed_cpus())


def start_detached(home: Home, options: Sequence[str]) -> int:
    """Start a manager that stays, and return its process id once it answers."""
    if home.has_manager():
        raise already_running(home)
    home.make()
    home.check_room()
    manager = spawn([*NICAN, "manager", "start", *options], home)
    with Channel(home) as channel:
        while manager.poll() is None:
            with suppress(ManagerAway):
                channel.status(timeout_s=0.1)
                return manager.pid
    raise (InputError if manager.returncode == 2 else NicanError)(last_line(home.log))


def spawn(
    command: list[str], home: Home, environment: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """A process that outlives Ctrl-C in our terminal, and writes to the manager's log."""
    inherited = environment or Site().environment()
    # With a task's mark, it would be ended with that task's job.
    variables = {name: text for name, text in inherited.items() if not name.startswith(MARK)}
    try:
        home.make()
        log = home.log.open("ab")
    except OSError as error:
        raise home.unwritable(error) from None
    try:
        with log:
            return subprocess.Popen(
                command,
                env=variables | home.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
    except OSError as error:
        raise NicanError(f"Cannot start {command[0]}: {error.strerror}. Check the PATH.") from None


def last_line(log: Path) -> str:
    """The last that is not a launcher's noise."""
    return causes.last_words(causes.read_log(log, max(0, causes.log_size(log) - 4000)))


def _names(node: NodeStatus) -> set[str]:
    return {node.name, node.host, node.machine}


def _set_affinity(pid: int, cpus: set[int]) -> None:
    if hasattr(os, "sched_setaffinity"):
        with suppress(OSError):
            os.sched_setaffinity(pid, cpus)


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.wait(1.5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
