"""The hosts that a host file or a PBS job names, and how much of each may be used."""

import os
import re
import socket
import subprocess
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nican.base.files import read_text
from nican.base.units import MIB
from nican.errors import InputError
from nican.protocol.work import MAX_RANKS

_HOST = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
_LINE = re.compile(
    r"(?P<host>\S+?)(?:(?:\s*:\s*|\s+|\s+(?:slots|cpu)\s*=\s*)(?P<cores>[0-9]{1,9}))?"
    r"(?:\s+max[_-]slots\s*=\s*(?P<most>[0-9]{1,9}))?",
    re.IGNORECASE,
)
"""MPICH writes "node1:8", and Open MPI "node1 slots=8 max_slots=16"."""


@dataclass(frozen=True)
class Share:
    """The most that a host's monitor may offer. None is all that it finds."""

    cores: int | None = None
    memory_mib: int | None = None


def is_this_machine(host: str) -> bool:
    here = socket.gethostname().lower()
    return host.lower() in (here, here.partition(".")[0], "localhost", "127.0.0.1")


def read_hostfile(path: Path) -> dict[str, Share]:
    """The counts of a host that stands on several lines add up."""
    cores: dict[str, int | None] = {}
    for host, count in _read_lines(path):
        before = cores.get(host, 0)
        cores[host] = None if count is None or before is None else before + count
    return {host: Share(cores=count) for host, count in cores.items()}


def read_pbs_job(nodefile: Path) -> dict[str, Share]:
    """What PBS granted. A process that ssh starts is outside the job's cgroup, and cannot tell.

    The node file has a line for each MPI process that was asked for, and NCPUS counts either the
    cores of a chunk or those of one process. Under both readings, the larger number was granted.
    """
    lines = Counter(host for host, _ in _read_lines(nodefile))
    ncpus = os.environ.get("NCPUS", "")
    if not ncpus.isdecimal() and "PBS_NUM_PPN" not in os.environ and max(lines.values()) == 1:
        return dict.fromkeys(lines, Share())  # Nothing states a number of cores.
    per_chunk = int(ncpus) if ncpus.isdecimal() else 1
    cores = {host: max(count, per_chunk) for host, count in lines.items()}
    total_mib = _pbs_memory_mib()
    return {
        host: Share(count, total_mib * count // sum(cores.values()) or None)
        for host, count in cores.items()
    }


def _pbs_memory_mib() -> int:
    """Of the whole job, or 0 if PBS does not say."""
    with suppress(KeyError, OSError, subprocess.SubprocessError):
        command = ["qstat", "-f", os.environ["PBS_JOBID"]]
        listing = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=30)
        if found := re.search(rb"Resource_List\.mem = (\d+)([kmgt]?)b", listing.lower(), re.I):
            power = [b"", b"k", b"m", b"g", b"t"].index(found[2])
            return int(found[1]) * 1024**power // MIB
    return 0


def _read_lines(path: Path) -> list[tuple[str, int | None]]:
    """Each line's host and count. Every spelling of one host becomes the first."""
    spellings: dict[str, str] = {}
    entries: list[tuple[str, int | None]] = []
    for number, line in enumerate(read_text(path, 16 * MIB).splitlines(), 1):
        text = line.partition("#")[0].strip()
        if not text:
            continue
        found = _LINE.fullmatch(text) if len(text) < 300 else None
        if not found or not _HOST.fullmatch(found["host"]) or found["host"].isdecimal():
            raise InputError(f"{path}, line {number}: cannot read '{text[:80]}'. {_advice(text)}")
        count = found["cores"] or found["most"]
        if count and int(count) == 0:
            continue
        host = socket.gethostname() if is_this_machine(found["host"]) else found["host"]
        entries.append((spellings.setdefault(host.lower(), host), int(count) if count else None))
    if not entries:
        raise InputError(f"{path} lists no host to run on. Give one host name on each line.")
    if len(spellings) > MAX_RANKS:
        raise InputError(f"{path} lists more than {MAX_RANKS:,} hosts, which is the limit.")
    return entries


def _advice(line: str) -> str:
    if "[" in line:
        return "Write the range out, one host on each line: `scontrol show hostnames` does that."
    if "@" in line:
        return "Give the host's name alone, and put the user's name in ~/.ssh/config."
    return "Give one host on each line, as `node1`, or with its cores as `node1:8`."
