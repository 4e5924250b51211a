"""The limits of this process's control groups, v1 and v2, at every level up to the root."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Cgroups:
    cpu: tuple[Path, ...]
    memory: tuple[Path, ...]

    @classmethod
    def find(cls, proc: Path = Path("/proc/self")) -> "Cgroups":
        return cls(_folders(proc, "cpu"), _folders(proc, "memory"))

    def cores(self) -> float | None:
        limits = []
        for folder in self.cpu:
            words = _read(folder / "cpu.max").split() or [
                _read(folder / "cpu.cfs_quota_us"),
                _read(folder / "cpu.cfs_period_us"),
            ]
            if all(word.isdigit() for word in words):  # No limit reads "max" or "-1".
                limits.append(int(words[0]) / int(words[1]))
        return min(limits, default=None)

    def memory_bytes(self) -> list[tuple[int, int]]:
        """The limit and what is free under it, for each level that has a limit."""
        levels = []
        for folder in self.memory:
            words = [_read(folder / f"memory.{name}") for name in ("max", "high", "limit_in_bytes")]
            limit = min((int(word) for word in words if word.isdigit()), default=2**63)
            if limit >= 2**62:  # How v1 says that there is none.
                continue
            used = _read(folder / "memory.current") or _read(folder / "memory.usage_in_bytes")
            stat = _table(folder / "memory.stat")
            # The file lists hold the page cache that can be dropped; tmpfs is not on them.
            cache = sum(
                stat.get(f"total_{name}", stat.get(name, 0))
                for name in ("inactive_file", "active_file")
            )
            levels.append((limit, max(0, min(limit, limit - int(used or 0) + cache))))
        return levels


def oom_kills_on_node() -> int | None:
    """How many processes the kernel has killed for memory, in any group of this node."""
    return _table(Path("/proc/vmstat")).get("oom_kill")


def oom_kills_in(group: Path) -> int | None:
    """The same for the members of one memory group, if it still exists."""
    counters = _table(group / "memory.events.local") or _table(group / "memory.oom_control")
    return counters.get("oom_kill")


def _folders(proc: Path, controller: str) -> tuple[Path, ...]:
    """This process's group first, then each parent that is mounted."""
    groups: dict[str, PurePosixPath] = {}
    for line in _read(proc / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    version_1 = controller in groups
    group = groups.get(controller if version_1 else "")  # The v2 line names no controller.
    if group is None:
        return ()
    for line in _read(proc / "mountinfo").splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if filesystem[0] != ("cgroup" if version_1 else "cgroup2"):
            continue
        if version_1 and controller not in filesystem[-1].split(","):
            continue
        root = _unescape(mount[3])
        point = Path(_unescape(mount[4]))
        # In a container the group may be named from outside the mount, which then is the group.
        inside = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
        return tuple(point / level for level in (inside, *inside.parents))
    return ()


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _table(path: Path) -> dict[str, int]:
    pairs = (line.split() for line in _read(path).splitlines())
    return {name: int(value) for name, value in pairs}


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape").strip()
    except OSError:
        return ""
