"""Whether a rank is running, and what it holds. Seen from outside, so a busy rank looks alive."""

import psutil

from nican.base.processes import descendants, held_bytes
from nican.protocol.requests import Process


def observe(pid: int) -> Process | None:
    try:
        process = psutil.Process(pid)
        status = process.status()
        if status == psutil.STATUS_ZOMBIE:
            return Process(pid=pid, state="gone")
    except psutil.NoSuchProcess:
        return Process(pid=pid, state="gone")
    except (psutil.AccessDenied, OverflowError):
        return None
    stopped = status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    held = sum(map(held_bytes, [pid, *descendants(pid)]))  # A task may run other programs.
    return Process(pid=pid, memory_bytes=held, state="stopped" if stopped else "running")
