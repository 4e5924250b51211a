"""Whether a rank is running, and what it holds. Seen from outside, so a busy rank looks alive."""

from collections.abc import Sequence
from contextlib import suppress

import psutil

from nican.base.processes import descendants, held_bytes, living_pid
from nican.protocol.requests import Process


def living(identities: Sequence[int]) -> dict[int, int]:
    """The process id of each rank that still runs. Another process with its id does not count."""
    return {identity: pid for identity in identities if (pid := living_pid(identity))}


def observe(identities: Sequence[int]) -> tuple[Process, ...]:
    pids = living(identities)
    # A task may run other programs.
    families = {identity: [pid, *descendants(pid)] for identity, pid in pids.items()}
    held = held_bytes([pid for family in families.values() for pid in family])
    return tuple(
        Process(
            pid=identity,
            memory_bytes=sum(held[pid] for pid in families[identity]),
            state="stopped" if _is_stopped(pids[identity]) else "running",
        )
        if identity in pids
        else Process(pid=identity, state="gone")
        for identity in identities
    )


def _is_stopped(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return False
