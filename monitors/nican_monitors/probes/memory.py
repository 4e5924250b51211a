"""How much memory this user may use, and how much of it is free."""

from typing import NamedTuple

import psutil

from nican_monitors.probes.cgroups import Cgroups


class Memory(NamedTuple):
    total_bytes: int
    free_bytes: int


def usable_memory(cgroups: Cgroups, held_bytes: int, cap_bytes: int | None = None) -> Memory:
    """The least of the host's, each cgroup's and `cap_bytes`.

    Nothing counts the use of the cap, so `held_bytes`, our ranks' memory, stands for it.
    """
    host = psutil.virtual_memory()
    levels = [(host.total, host.available), *cgroups.memory_bytes()]
    if cap_bytes is not None:
        levels.append((cap_bytes, max(0, cap_bytes - held_bytes)))
    return Memory(min(total for total, _ in levels), min(free for _, free in levels))
