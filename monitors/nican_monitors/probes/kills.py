"""Count the out-of-memory kills that may have hit our ranks.

The kernel does not tell a user whom it killed. It counts kills for the whole node, and for the
control group of each victim. A kill outside the groups that our ranks are in was another
program's. The manager leaves out the rest of those, since our ranks were seen alive after them.
"""

from collections.abc import Iterable
from pathlib import Path

from nican_monitors.probes.cgroups import Cgroups, oom_kills_in, oom_kills_on_node

_KEPT_SAMPLES = 3
"""A dead rank's group is watched this much longer, while the manager judges the crash."""


class OomKills:
    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._on_node = oom_kills_on_node()
        # It starts at the node's count, so that a new monitor's count is never the lower one.
        self._count = self._on_node
        self._in_group: dict[Path, int | None] = {}
        self._group_of: dict[int, Path | None] = {}
        self._samples_unseen = 0

    def count(self, pids: Iterable[int]) -> int | None:
        """Call at each sample, with the ranks that are alive."""
        # The kernel raises the node's count first, so the groups are read after it.
        on_node = oom_kills_on_node()
        if on_node is None or self._on_node is None or self._count is None:
            return None
        kills = on_node - self._on_node
        ours = self._kills_in_groups()
        self._count += kills if ours is None else ours
        self._on_node = on_node
        self._follow(list(pids))
        return self._count

    def _kills_in_groups(self) -> int | None:
        """Since the last sample. None if they cannot tell, as when Slurm has removed one."""
        rises = []
        for group, before in self._in_group.items():
            now = self._in_group[group] = oom_kills_in(group)
            rises.append(None if now is None or before is None else now - before)
        if not rises or None in rises:
            return None
        return sum(filter(None, rises))

    def _follow(self, pids: list[int]) -> None:
        self._samples_unseen = 0 if pids else self._samples_unseen + 1
        if not pids and self._samples_unseen <= _KEPT_SAMPLES:
            return
        known = self._group_of
        self._group_of = {pid: known.get(pid) or self._find_group(pid) for pid in pids}
        self._in_group = {
            group: self._in_group[group] if group in self._in_group else oom_kills_in(group)
            for group in self._group_of.values()
            if group
        }

    def _find_group(self, pid: int) -> Path | None:
        return next(iter(Cgroups.find(self._proc / str(pid)).memory), None)
