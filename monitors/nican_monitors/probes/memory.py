"""How much memory this user may use, and how much of it is free."""

import os
from collections.abc import Mapping
from typing import NamedTuple

import psutil

from nican.base.units import MIB
from nican_monitors.probes.cgroups import Cgroups
from nican_monitors.probes.cores import slurm_cores


class Memory(NamedTuple):
    total_bytes: int
    free_bytes: int


def usable_memory(
    cgroups: Cgroups,
    held_bytes: int,
    cap_bytes: int | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Memory:
    """The least of the host's, each cgroup's, Slurm's and `cap_bytes`.

    Nothing counts the use of the last two, so `held_bytes`, our ranks' memory, stands for it.
    """
    host = psutil.virtual_memory()
    levels = [(host.total, host.available), *cgroups.memory_bytes()]
    caps = (cap for cap in (cap_bytes, slurm_bytes(environ)) if cap is not None)
    levels += [(cap, max(0, cap - held_bytes)) for cap in caps]
    return Memory(min(total for total, _ in levels), min(free for _, free in levels))


def slurm_bytes(environ: Mapping[str, str]) -> int | None:
    per_node, per_cpu = (environ.get(f"SLURM_MEM_PER_{unit}", "") for unit in ("NODE", "CPU"))
    if per_node.isdigit():
        return int(per_node) * MIB or None  # --mem=0 grants the whole node.
    if per_cpu.isdigit():
        return int(per_cpu) * (slurm_cores(environ) or 1) * MIB or None
    return None
