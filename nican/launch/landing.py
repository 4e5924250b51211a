"""Check that the ranks run where the manager placed them.

A launcher can ignore its list of hosts in silence. The job would then crowd one node, and report
that it used them all.
"""

import json
import os
import socket
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from nican.base.home import node_name
from nican.errors import InputError

_VARIABLE = "NICAN_RANK_MACHINES"


class Place(NamedTuple):
    """What a rank's machine is called. Slurm's name may differ from the host's."""

    node: str
    host: str

    @classmethod
    def here(cls) -> "Place":
        return cls(node_name(), socket.gethostname())


def expecting(machines: Sequence[tuple[str, ...]]) -> dict[str, str]:
    """The variable that tells the ranks the names of the machine that each should be on."""
    runs = [[machine, len(list(same))] for machine, same in groupby(machines)]
    return {_VARIABLE: json.dumps(runs, separators=(",", ":"))}


def check(places: Sequence[Place], machines: Sequence[Sequence[str]] | None = None) -> None:
    """On each rank that we started, with the places of all the ranks that MPI has joined it to."""
    if machines is None:
        runs = json.loads(os.environ[_VARIABLE])
        machines = [machine for machine, count in runs for _ in range(count)]
    if len(places) != len(machines):
        raise InputError(
            f"{len(machines)} ranks were started, but each sees a world of {len(places)}: the "
            "launcher does not match the MPI library. Set NICAN_MPIEXEC to that library's mpiexec "
            "or, under Slurm, SLURM_MPI_TYPE to a type in `srun --mpi=list` that it speaks."
        )
    for rank, (names, place) in enumerate(zip(machines, places, strict=True)):
        if names and set(names).isdisjoint(place):
            asked = [machine[0] for machine in machines if machine]
            raise InputError(
                f"Rank {rank} was placed on {names[0]}, but runs on {place.node}. The launcher was "
                f"asked for {_tally(asked)}, and started {_tally([p.node for p in places])}. "
                "Take any mapping option out of NICAN_MPIEXEC and your MPI's own settings, and "
                "check that each host's name leads to that host."
            )


def _tally(machines: Sequence[str]) -> str:
    counts = [f"{count} on {machine}" for machine, count in Counter(machines).items()]
    return ", ".join([*counts[:4], "..."] if len(counts) > 4 else counts)
