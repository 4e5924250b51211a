"""Whether a rank is running, and what it holds. Seen from outside, so a busy rank looks alive."""

import psutil

from nican.protocol.requests import Process


def observe(pid: int) -> Process | None:
    try:
        process = psutil.Process(pid)
        status = process.status()
        if status == psutil.STATUS_ZOMBIE:
            return Process(pid=pid, state="gone")
        memory = process.memory_full_info()
    except psutil.NoSuchProcess:
        return Process(pid=pid, state="gone")
    except (psutil.AccessDenied, OverflowError):
        return None
    stopped = status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    # The proportional size counts a window that ranks share once among them.
    held = getattr(memory, "pss", memory.uss)
    return Process(pid=pid, memory_bytes=held, state="stopped" if stopped else "running")
