"""All the tasks of a system, and the one task that a whole system is in a series."""

import hashlib
from dataclasses import dataclass

import numpy as np

from nican.base.units import MIB
from nican.protocol.work import Demand, Implementation, Task
from nican_fmo.expansion.corrections import counterpoise
from nican_fmo.expansion.neighbours import Members
from nican_fmo.expansion.nmers import Structure
from nican_fmo.model.series import Series
from nican_fmo.model.system import System
from nican_fmo.resources.costs import DIRECT, IN_CORE, SWEEPS, TaskCosts, screened_rows

_BETWEEN = {"mostly in-core": 3072 * MIB, "partly in-core": 1024 * MIB}
"""Ways to run an entry between in-core and direct, with their room for integrals."""
_SAMPLED = 200
MOST_LISTED_TASKS = 10_000
"""Of one phase. Past this, even a detailed plan has only the largest and a sample of the rest."""
_PARTIAL_SWEEPS = 1.3
"""The sweeps over all fragments that a ligand's partial ones add up to."""
_PARALLEL_FRACTION = 0.95
_SHOWN_LETTERS = 60
"""Of an entry's name, in the name of its task."""


@dataclass(frozen=True, eq=False)
class Workload:
    costs: TaskCosts
    tasks: list[Task]
    """Those of one sweep come first."""
    members: list[Members]
    stands_for: list[float]
    """How many tasks of the run each one here stands for."""

    @classmethod
    def of(cls, structure: Structure, every_task: bool = False) -> "Workload":
        costs = TaskCosts(structure)
        sizes = [monomer.shells.size for monomer in structure.monomers]
        rows: list[tuple[Task, Members, float]] = []
        rows += [(costs.sweep_task(k), (k,), 1.0) for k in range(structure.count)]
        phases = [(listed, costs.task) for listed in structure.neighbours.phases().values()]
        for listed, task_of in [*phases, (counterpoise.subjects(structure), costs.vacuum_task)]:
            # To start a run, the largest n-mers and an even sample of the rest say enough.
            ordered = sorted(listed, key=lambda members: -sum(sizes[m] for m in members))
            is_whole = every_task and len(listed) <= MOST_LISTED_TASKS
            largest = listed if is_whole else ordered[:_SAMPLED]
            rest = [] if is_whole else ordered[_SAMPLED:]
            sample = rest[:: len(rest) // _SAMPLED + 1]
            rows += [(task_of(members), members, 1.0) for members in largest]
            rows += [(task_of(members), members, len(rest) / len(sample)) for members in sample]
        rows += [(costs.far_task(k), (k,), 1.0) for k in structure.neighbours.far_rows()]
        rows += [(costs.screening_task(k), (k,), 1.0) for k in screened_rows(structure.system)]
        if structure.system.job.has_gradient:
            for own_task in (costs.drive_task, costs.response_task, costs.forces_task):
                rows += [(own_task(k), (k,), 1.0) for k in range(structure.count)]
        return cls(costs, *(list(column) for column in zip(*rows, strict=True)))

    def demand(self) -> Demand:
        return self.costs.demand(self.tasks, self.stands_for)

    def sweeps_s(self, sweeps: float) -> float:
        own = sum(task.size for task in self.tasks[: self.costs.structure.count])
        return sweeps * (own + self.costs.solvent_step_s())

    def seconds(self, sweeps: float, spare_bytes: float = np.inf) -> float:
        """Return the time on one core, if a task may take so much more than its least memory."""
        total = SWEEPS * self.costs.solvent_step_s()  # The solvent answers partial ones in full.
        for task, count in zip(self.tasks, self.stands_for, strict=True):
            fastest = task.implementations[0]
            leanest = task.implementations[-1]
            wanted = fastest.bytes_per_rank(1) - leanest.bytes_per_rank(1)
            recomputed = 1 - spare_bytes / wanted if wanted > spare_bytes else 0
            seconds = count * task.size * (1 + (leanest.slowdown - 1) * recomputed)
            total += sweeps * seconds if task.kind == "monomer" else seconds
        return total


def largest_entry(series: Series) -> System:
    systems = [entry.system for entry in series.entries if entry.system]
    return max(systems, key=_ligand_size)


def entry_tasks(series: Series) -> dict[int, Task]:
    """Return a task for each usable entry, by its place.

    Only the largest is estimated in full, since that takes a second for a protein.
    """
    largest = largest_entry(series)
    workload = Workload.of(Structure(largest))
    starts_settled = largest.ligand_pairs_only and not series.is_frames
    sweeps = _PARTIAL_SWEEPS if starts_settled else SWEEPS
    seconds = workload.seconds(sweeps)
    implementations = _implementations(workload, sweeps)
    if series.is_frames and largest.job.binding:
        seconds *= 2
    kind = _kind(series)
    tasks = {}
    for index, entry in enumerate(series.entries):
        if system := entry.system:
            size = seconds * (_ligand_size(system) / _ligand_size(largest)) ** 2
            tasks[index] = Task(
                name=f"{kind} {index + 1} ({entry.name[:_SHOWN_LETTERS]})",
                kind=kind,
                size=size,
                parallel_fraction=_PARALLEL_FRACTION if size > 1 else 0,
                implementations=implementations,
            )
    return tasks


def entry_keys(series: Series) -> dict[int, str]:
    """Return what each usable entry is stored under, by its place. Equal entries share a key."""
    tables: dict[bytes, str] = {}
    keys = {}
    for index, entry in enumerate(series.entries):
        if system := entry.system:
            elements = np.unique(system.numbers).tobytes()
            if elements not in tables:
                tables[elements] = Structure(system).tables_fingerprint()
            keys[index] = f"{_kind(series)} {_identity(system, tables[elements])}"
    return keys


def _kind(series: Series) -> str:
    return "frame" if series.is_frames else "ligand"


def _ligand_size(system: System) -> int:
    """Return a count that grows as the ligand's functions do."""
    numbers = system.numbers[np.isin(system.fragment_of, system.ligand)]
    return int(np.where(numbers > 2, 7, 1).sum())


def _identity(system: System, tables: str) -> str:
    """Return a hash of all that an entry's record depends on, which its name is no part of."""
    inputs = (
        system.fingerprint(),
        tables,
        system.ligand,
        system.ligand_pairs_only,
        system.job.binding,
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]


def _implementations(workload: Workload, sweeps: float) -> tuple[Implementation, ...]:
    """Each is enough for every task of the workload, in that way of running it."""

    def covering(name: str, choice: int, spare_bytes: float) -> Implementation:
        chosen = [task.implementations[choice] for task in workload.tasks]
        return Implementation(
            name=name,
            rank_bytes=max(each.rank_bytes for each in chosen),
            shared_bytes=max(each.shared_bytes for each in chosen),
            slowdown=workload.seconds(sweeps, spare_bytes) / workload.seconds(sweeps),
        )

    in_core = covering(IN_CORE, 0, np.inf)
    # Every task may use what the largest needs, which keeps the monomers' integrals at least.
    direct = covering(DIRECT, -1, 0)
    direct = covering(DIRECT, -1, direct.bytes_per_rank(1) / 2)
    between = []
    for name, room_bytes in _BETWEEN.items():
        if direct.bytes_per_rank(1) + room_bytes < in_core.bytes_per_rank(1):
            lean = covering(name, -1, room_bytes + direct.bytes_per_rank(1) / 2)
            between.append(lean.model_copy(update={"shared_bytes": lean.shared_bytes + room_bytes}))
    return in_core, *between, direct
