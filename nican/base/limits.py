"""Process limits that get in the way of a manager or a rank."""

import resource

_ENOUGH_FILES = 65_536


def raise_open_files() -> None:
    """Every monitor and rank holds a connection, and the usual soft limit is 1,024 files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH_FILES if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_FILES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def address_space_bytes() -> int | None:
    """What `ulimit -v` lets this process map, if it is set."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit
