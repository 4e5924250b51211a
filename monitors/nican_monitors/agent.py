"""The node's loop: sample, report, and wait for a manager when there is none."""

import logging
import time
from dataclasses import dataclass

from nican.base.home import node_name
from nican.errors import ManagerAway
from nican.protocol.replies import Watch
from nican.protocol.requests import Sample
from nican.transport.channel import Channel
from nican_monitors.probes import processes
from nican_monitors.probes.cgroups import Cgroups, oom_kills
from nican_monitors.probes.cores import usable_cores
from nican_monitors.probes.gpus import usable_gpus
from nican_monitors.probes.memory import usable_memory

log = logging.getLogger("nican.monitor")

_UNUSED_S, _IDLE_S = 30.0, 2.0
"""A private monitor leaves after this long without a manager or a first job, or a further job."""


@dataclass(frozen=True)
class Options:
    name: str
    host: str
    cores: int | None = None
    memory_bytes: int | None = None
    private: bool = False


def sample(options: Options, cgroups: Cgroups, pids: tuple[int, ...] = ()) -> Sample:
    ranks = tuple(filter(None, map(processes.observe, pids)))
    memory = usable_memory(cgroups, sum(r.memory_bytes for r in ranks), options.memory_bytes)
    cores = usable_cores(cgroups)
    return Sample(
        node=options.name,
        host=options.host,
        machine=node_name(),
        cores=min(cores, options.cores or cores),
        free_memory_bytes=memory.free_bytes,
        total_memory_bytes=memory.total_bytes,
        oom_kills=oom_kills(),
        gpus=usable_gpus(),
        processes=ranks,
    )


def report(channel: Channel, options: Options) -> None:
    """Report until interrupted or, if private, no longer needed."""
    cgroups, pids = Cgroups.find(), tuple[int, ...]()
    needed_at, patience_s, connected = time.monotonic(), _UNUSED_S, None
    try:
        while not options.private or time.monotonic() - needed_at < patience_s:
            try:
                watch = channel.request(sample(options, cgroups, pids), Watch, timeout_s=1)
            except ManagerAway as away:
                if connected is not False:
                    log.warning("%s Still trying.", away)
                # A manager that stopped removed its file; one that died will be replaced.
                stopped = connected is not None and not channel.home.connection.exists()
                patience_s, connected = 0 if stopped else _UNUSED_S, False
                continue
            if not connected:
                log.info("reporting as %s", options.name)
            connected = True
            if watch.idle_s == 0:
                needed_at, patience_s = time.monotonic(), _IDLE_S + watch.sample_s
            if watch.pids == pids:  # Else the manager needs to hear of the new ranks at once.
                time.sleep(watch.sample_s)
            pids = watch.pids
    finally:
        if channel.send(sample(options, cgroups).model_copy(update={"leaving": True})):
            channel.receive(0.2)
