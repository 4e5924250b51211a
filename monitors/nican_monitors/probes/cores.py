"""How many cores this user may use."""

from nican.base.home import allowed_cpus
from nican_monitors.probes.cgroups import Cgroups


def usable_cores(cgroups: Cgroups, cap: int | None = None) -> int:
    """The least of the affinity mask, the CPU quotas and `cap`, and at least one."""
    limits = [len(allowed_cpus()), cgroups.cores(), cap]
    return max(1, int(min(limit for limit in limits if limit is not None)))
