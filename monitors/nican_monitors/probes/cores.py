"""How many cores this user may use."""

import os
from collections.abc import Mapping

from nican.base.home import allowed_cpus
from nican_monitors.probes.cgroups import Cgroups


def usable_cores(cgroups: Cgroups, environ: Mapping[str, str] = os.environ) -> int:
    """The least of the affinity mask, the CPU quotas and Slurm's grant, and at least one."""
    limits = [len(allowed_cpus()), cgroups.cores(), slurm_cores(environ)]
    return max(1, int(min(limit for limit in limits if limit is not None)))


def slurm_cores(environ: Mapping[str, str]) -> int | None:
    granted = environ.get("SLURM_CPUS_ON_NODE", "")
    return int(granted) if granted.isdigit() else None
