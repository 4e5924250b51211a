"""Process limits that get in a manager's way."""

import resource

_ENOUGH_FILES = 65_536


def raise_open_files() -> None:
    """Every monitor and rank holds a connection, and the usual soft limit is 1,024 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH_FILES if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_FILES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
