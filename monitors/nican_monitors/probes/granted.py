"""What Slurm granted on this node. It may only count cores and memory, and enforce nothing."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from nican.base.home import node_name
from nican.base.units import MIB
from nican.errors import InputError
from nican.launch import slurm


class Cap(NamedTuple):
    """The most that a monitor may offer. None is no limit."""

    cores: int | None = None
    memory_bytes: int | None = None

    def within(self, other: "Cap") -> "Cap":
        cores = min(filter(None, (self.cores, other.cores)), default=None)
        memory_bytes = min(filter(None, (self.memory_bytes, other.memory_bytes)), default=None)
        return Cap(cores, memory_bytes)


def slurm_cap() -> Cap:
    """The variables describe the step, and can overstate. Slurm's record describes the job."""
    cap = cap_in_variables(os.environ)
    with suppress(InputError):
        if "SLURM_JOB_ID" in os.environ and (grant := slurm.grants().get(node_name())):
            return cap.within(Cap(slurm.usable_cpus(node_name(), grant), grant.memory_bytes))
    return cap


def cap_in_variables(environ: Mapping[str, str]) -> Cap:
    def number(name: str) -> int:
        return int(environ[name]) if environ.get(name, "").isdecimal() else 0

    cores = number("SLURM_CPUS_ON_NODE")
    memory_mib = number("SLURM_MEM_PER_NODE") or number("SLURM_MEM_PER_CPU") * cores
    return Cap(cores or None, memory_mib * MIB or None)
