"""The node's loop: sample, report, and wait for a manager when there is none."""

import logging
import time
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.parse import quote

from nican.base.home import Home, node_name
from nican.base.locks import Lock, LockBusy
from nican.errors import InputError, ManagerAway
from nican.protocol.replies import Watch
from nican.protocol.requests import Sample
from nican.transport.channel import Channel
from nican_monitors.probes import processes
from nican_monitors.probes.cgroups import Cgroups
from nican_monitors.probes.cores import usable_cores
from nican_monitors.probes.gpus import usable_gpus
from nican_monitors.probes.granted import Cap, slurm_cap
from nican_monitors.probes.kills import OomKills
from nican_monitors.probes.memory import usable_memory
from nican_monitors.probes.speed import measure_speed

log = logging.getLogger("nican.monitor")

_UNUSED_S = 30.0
"""A private monitor leaves after this long without a manager or a first job."""
_IDLE_S = 2.0
"""And after this long without a further job."""


@dataclass(frozen=True)
class MonitorOptions:
    name: str
    host: str
    cap: Cap
    private: bool = False


class Sampler:
    """Holds what is found once, when the monitor starts."""

    def __init__(self, options: MonitorOptions) -> None:
        self.options = options
        self.reserved = False
        self._cap = options.cap.within(slurm_cap())
        self._cgroups = Cgroups.find()
        self._oom_kills = OomKills()
        self._core_speed = measure_speed()

    def sample(self, identities: tuple[int, ...] = ()) -> Sample:
        """With a look at the ranks that have these identities."""
        oom_kills = self._oom_kills.count(processes.living(identities).values())
        ranks = processes.observe(identities)
        held_bytes = sum(rank.memory_bytes for rank in ranks)
        memory = usable_memory(self._cgroups, held_bytes, self._cap.memory_bytes)
        return Sample(
            node=self.options.name,
            host=self.options.host,
            machine=node_name(),
            cores=usable_cores(self._cgroups, self._cap.cores),
            free_memory_bytes=memory.free_bytes,
            total_memory_bytes=memory.total_bytes,
            speed=self._speed(),
            oom_kills=oom_kills,
            gpus=usable_gpus(),
            processes=ranks,
            reserved=self.reserved,
        )

    def _speed(self) -> float | None:
        """A quota of half a core is offered as one core of half the speed."""
        if self._core_speed is None:
            return None
        speed = self._core_speed * min(1.0, self._cgroups.cores() or 1.0)
        return min(100.0, max(0.01, speed))


def serve(options: MonitorOptions) -> None:
    sampler = Sampler(options)
    home: Home | None = Home.find(any_standing=True)
    # Whoever starts a private monitor has written the log, or has found a manager.
    if options.private and home and not (home.log.exists() or home.connection.exists()):
        raise InputError(f"{options.name} does not see the state folder {home.folder}.")
    while home:
        with ExitStack() as stack:
            home.make()
            # This may be a login node, where one command chose to run. Others did not.
            sampler.reserved = options.private and home.serves_other_machines
            try:
                _take_locks(stack, home, options)
            except OSError as error:
                raise home.unwritable(error) from None
            home = _report(stack.enter_context(Channel(home)), sampler)


def _take_locks(stack: ExitStack, home: Home, options: MonitorOptions) -> None:
    """A user may divide a machine among monitors, but a private one must never double it."""
    name = options.name
    try:
        path = home.folder / f"monitor-{quote(name, safe='')}.lock"
        stack.enter_context(Lock(path, across_machines=False).held(timeout_s=1))
    except LockBusy:
        raise InputError(f"A monitor named {name} is already running. Use that one.") from None
    try:
        lock = home.machine_lock(node_name())
        stack.enter_context(lock.held(timeout_s=1 if options.private else 0))
    except LockBusy:
        if options.private:
            raise InputError(
                f"Another monitor already offers {node_name()}, so none starts for {name}. A host "
                "file must list each machine under one name only."
            ) from None
        if None in options.cap:
            log.warning(
                "Another monitor runs on this machine. Unless --cores and --memory-mib divide "
                "it between them, its cores and memory are offered twice."
            )


def _report(channel: Channel, sampler: Sampler) -> Home | None:
    """Report until interrupted or, if private, no longer needed.

    Returns the home of a manager that has started on another machine, if this one is to be left.
    """
    private = sampler.options.private
    identities: tuple[int, ...] = ()
    needed_at = time.monotonic()
    patience_s = _UNUSED_S
    connected: bool | None = None
    has_reported = False
    try:
        while not private or time.monotonic() - needed_at < patience_s:
            try:
                watch = channel.request(sampler.sample(identities), Watch, timeout_s=1)
            except ManagerAway as away:
                if not private and (home := Home.find(any_standing=True)) != channel.home:
                    return home
                if connected is not False:
                    log.warning("%s: %s Still trying.", sampler.options.name, away)
                # A manager that stopped removed its file; one that died will be replaced.
                stopped = has_reported and not channel.home.connection.exists()
                patience_s = 0 if stopped else _UNUSED_S
                connected = False
                continue
            if not connected:
                log.info("reporting as %s", sampler.options.name)
            connected = True
            has_reported = True
            if watch.idle_s == 0:
                needed_at = time.monotonic()
                patience_s = _IDLE_S + watch.sample_s
            if watch.pids == identities:  # Else the manager needs to hear of new ranks at once.
                time.sleep(watch.sample_s)
            identities = watch.pids
    finally:
        if channel.send(sampler.sample().model_copy(update={"leaving": True})):
            channel.receive(0.2)
    return None
