"""A series: each ligand, or each frame, is one task, which a group of ranks runs whole."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from nican.errors import Interrupted, NicanError
from nican.protocol.work import Task
from nican_clients import Group
from nican_fmo.expansion.nmers import Structure
from nican_fmo.expansion.records import Monomer
from nican_fmo.expansion.relaxing import Relaxation, SettledHost
from nican_fmo.expansion.sweeps import Sweep
from nican_fmo.model.arrays import Floats
from nican_fmo.model.results import Binding, Pairs
from nican_fmo.model.series import EntryResult, Series, SeriesResult
from nican_fmo.model.system import System
from nican_fmo.resources.store import StoreFailed
from nican_fmo.resources.workload import entry_keys, entry_tasks
from nican_fmo.running.binding import EnergySums, binding_of, sums_alone
from nican_fmo.running.calculation import Calculation
from nican_fmo.running.phases import GroupPhases, JobPhases, StoredPhase, team_of

_HOST_SLACK = 1000
"""The host is converged this much more loosely, since each ligand converges what it needs again."""
_LOOSEST_HOST = 1e-4
_MOST_PARTIAL_SWEEPS = 40
"""A field that has not settled by then oscillates, and needs the mixing of whole sweeps."""


@dataclass(frozen=True, eq=False)
class EntryRecord(Pairs):
    """What is stored of a finished entry: its ligand's pairs, and the rest of its result."""

    energy: Floats
    """The complex's total. It is empty if that was not computed, as is `binding`."""
    binding: Floats
    solved_monomers: int


@dataclass(frozen=True)
class _StoredEntries:
    """A task has its entry's name, for the user to read, but is stored under the entry's key."""

    records: StoredPhase[EntryRecord]
    keys: dict[str, str]

    def get(self, name: str) -> Any:
        return self.records.get(self.keys[name])

    def put(self, name: str, result: Any) -> None:
        self.records.put(self.keys[name], result)


@dataclass(frozen=True, eq=False)
class _Start:
    """What every entry starts from."""

    hybrid_table: Floats
    host: SettledHost | None = None
    host_sums: EnergySums | None = None


def run(series: Series, host: Structure, hybrid_table: Floats, phases: JobPhases) -> SeriesResult:
    """Call it on every rank alike."""
    session = phases.session
    start = _Start(hybrid_table)
    if not series.is_frames:
        start = _settle_host(host, hybrid_table, phases)
    phases.scan_on_every_rank()
    task_of = entry_tasks(series)
    key_of = entry_keys(series)
    # Equal entries have one key, and only the first of them is computed.
    first_with: dict[str, int] = {}
    for index, key in key_of.items():
        first_with.setdefault(key, index)
    index_of = {task_of[index].name: index for index in first_with.values()}

    def work(task: Task, group: Group) -> EntryRecord | str | None:
        index = index_of[task.name]
        system = series.entries[index].system
        assert system
        inner = GroupPhases(group, team_of(task, group).budget_bytes, phases.store)
        try:
            return _run_entry(system, start, inner.of(key_of[index]))
        except NicanError as error:
            if isinstance(error, Interrupted | StoreFailed):
                raise
            return str(error)

    label = "frames" if series.is_frames else "ligands"
    tasks = [task_of[index] for index in first_with.values()]
    stored = None
    if phases.store:
        keys = {name: key_of[index] for name, index in index_of.items()}
        stored = _StoredEntries(StoredPhase(phases.store, label, EntryRecord), keys)
    found = dict(zip(first_with, session.map(tasks, work, label, stored), strict=True))
    results = []
    for index, entry in enumerate(series.entries):
        record = found[key_of[index]] if index in key_of else entry.error
        if isinstance(record, EntryRecord):
            results.append(_result_of(entry.name, entry.system, record))
        else:
            results.append(EntryResult(entry.name, entry.system, error=record))
    return SeriesResult(series, tuple(results))


def _settle_host(structure: Structure, hybrid_table: Floats, phases: JobPhases) -> _Start:
    system = structure.system
    sums = None
    if system.job.binding:
        calculation = Calculation(structure, hybrid_table, phases)
        monomers = calculation.converge()
        result = calculation.finish(monomers)
        sums = phases.comm.bcast(result and EnergySums.of(result))
    else:
        calculation = Calculation(structure, hybrid_table, phases.of("host"))
        tolerance = min(_HOST_SLACK * system.scf.density_tolerance, _LOOSEST_HOST)
        monomers = calculation.converge(tolerance=tolerance)
        calculation.engine.settle(monomers)
    return _Start(hybrid_table, SettledHost.of(monomers, calculation.engine), sums)


def _run_entry(system: System, start: _Start, phases: GroupPhases) -> EntryRecord | None:
    """The group's first rank returns the record."""
    calculation = Calculation(Structure(system), start.hybrid_table, phases)
    if start.host is None:
        result = calculation.run()
    else:
        result = calculation.finish(_settle_complex(calculation, start.host))
    solved_monomers = calculation.solved_monomers
    del calculation  # The partners alone need its room.
    parts: tuple[float, ...] = ()
    if system.job.binding:
        host = start.host_sums or sums_alone(
            system, system.host, start.hybrid_table, phases.of("host")
        )
        ligand = sums_alone(system, system.ligand, start.hybrid_table, phases.of("ligand"))
        parts = binding_of(result, host, ligand) if result else ()
    if result is None:
        return None
    pairs = result.pairs.crossing(system.ligand)
    return EntryRecord(
        **vars(pairs),
        energy=np.array([] if result.energy is None else [result.energy]),
        binding=np.array(parts, dtype=float),
        solved_monomers=solved_monomers,
    )


def _settle_complex(calculation: Calculation, host: SettledHost) -> list[Monomer]:
    """Converge the field, starting from the host's fragments and the ligand in vacuum."""
    structure = calculation.structure
    ligand = calculation.sweep(Sweep.first(), structure.system.ligand)
    monomers = [*host.monomers, *ligand.values()]
    if not structure.system.ligand_pairs_only:
        return calculation.converge(monomers)

    comm = calculation.phases.comm
    relaxation = Relaxation(calculation.engine, host, monomers)
    most = min(_MOST_PARTIAL_SWEEPS, structure.system.scf.max_sweeps)
    for number in range(2, most + 2):
        sweep = relaxation.sweep(number)
        moved = comm.bcast(relaxation.moved_fragments())
        if not moved:
            # The dimers reuse their monomers' potentials, so those must be of this very field.
            relaxation.take(calculation.sweep(sweep, relaxation.in_dimers))
            return relaxation.monomers
        relaxation.take(calculation.sweep(sweep, moved))
    return calculation.converge(relaxation.monomers)


def _result_of(name: str, system: System | None, record: EntryRecord) -> EntryResult:
    return EntryResult(
        name=name,
        system=system,
        pairs=Pairs(*(getattr(record, each.name) for each in fields(Pairs))),
        energy=record.energy.item() if record.energy.size else None,
        binding=Binding(*record.binding.tolist()) if record.binding.size else None,
        solved_monomers=record.solved_monomers,
    )
