"""Real cgroup v1 children, for tests and benchmarks that need a node short of memory."""

import os
import signal
import time
from contextlib import contextmanager, suppress

from nican_monitors.probes.cgroups import Cgroups


def own_cgroup(controller):
    """This process's v1 group, if it may make children there."""
    folders = getattr(Cgroups.find(), controller)
    usable = folders and (folders[0] / "tasks").exists() and os.access(folders[0], os.W_OK)
    return folders[0] if usable else None


@contextmanager
def child_cgroup(controller, **settings):
    """Yields a command prefix that runs a program in a grandchild; the limits are on the child."""
    child = own_cgroup(controller) / f"nican-test-{os.urandom(4).hex()}"
    inner = child / "inner"
    inner.mkdir(parents=True)
    try:
        for name, value in settings.items():
            (child / f"{controller}.{name}").write_text(str(value))
        yield ["sh", "-c", f'echo $$ > {inner}/cgroup.procs && exec "$@"', "sh"]
    finally:
        while pids := (inner / "cgroup.procs").read_text().split():
            for pid in map(int, pids):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)
        inner.rmdir()
        child.rmdir()
