"""Each task's time and memory.

A task treats its estimate as a budget: it keeps the integrals that fit beside its other arrays and
recomputes the rest, so an estimate that falls short costs time and not memory.
"""

import math
from typing import NamedTuple

import numpy as np

from nican.base.units import MIB
from nican.protocol.work import Demand, Implementation, Task
from nican_fmo.expansion.cache import CacheSizes
from nican_fmo.expansion.neighbours import Members
from nican_fmo.expansion.nmers import Structure
from nican_fmo.integrals.kernels.tables import GAUSSIAN, LANES
from nican_fmo.methods.memory import (
    functional_doubles,
    grid_points,
    mp2_doubles,
    ri_mp2_doubles,
    scf_doubles,
    slopes_doubles,
)
from nican_fmo.model.limits import MAX_LISTED_PAIRS
from nican_fmo.model.system import System
from nican_fmo.resources.screening import ScreenedSizes, SizeEstimator

IN_CORE = "in-core"
DIRECT = "direct"

_INTERPRETER_BYTES = 370 * MIB
"""Python with its libraries in a first run, which compiles. Later runs take about half."""
_CACHE_BYTES = 64 * MIB
_LEAST_CACHED = 0.02
"""A cache that holds less than this part of the monomers' integrals is not worth its room."""
_MARGIN = 1.1
_SHARED_MARGIN = 1.05
_SOLVENT_ATOM_BYTES = 100_000
_SITE_BYTES = 15_000
"""For the fast sum over a large system's point charges."""
_POINTS_LIBRARY_BYTES = 60 * MIB
_PYSCF_BYTES = 100 * MIB
_D3_PAIR_BYTES = 32
"""For each element of a matrix over the atoms: dftd3 holds three, and we sum one by fragments."""
_OPEN_SHELL_TIME = 4
"""Two spins, more cycles, and three kinds of pairs in MP2."""
_SLOPES_TIME = 2
"""Of a task with derivative integrals, over that of its SCF."""
_MP2_PASSES = 8
"""Over the integrals, in the direct implementation."""

# Seconds on one core of the Zen 5 machine in docs/performance.md. The manager learns the scale.
_INTEGRAL_S = 1.5e-8
_DIGEST_S = 4e-10
_FIELD_S = 2e-9
_FLOP_S = 4e-11
_CYCLE_S = 1.5e-4
_CYCLES = 10
_SWEEP_CYCLES = 5
SWEEPS = 8
_SWEPT = ("monomer", "response")
_FAR_PAIR_S = 4e-5
_SERIAL_BELOW_S = 0.05
_THREE_CENTRE_S = 2e-8
_SOLVENT_ATOM_S = 4e-3
_SURFACE_S = 1.5e-5
_CHANGE_OF_FIELD = 0.5
"""The part of the whole field's time that its change takes in a sweep, on average."""
_FITTED_RECOMPUTED = 0.3
"""What RI-MP2's looser SCF leaves of a direct SCF's extra time."""
_GRID_S = 5e-9
"""For each function and each point of the grid, in one cycle."""
_RECOMPUTED = 0.6
"""The part of the integrals that a direct cycle computes, on average."""


class _Doubles(NamedTuple):
    """A task's memory."""

    each: float
    """On each rank."""
    divided: float
    """Over all of them."""

    def covering(self, other: "_Doubles") -> "_Doubles":
        """Enough for either of two stages, on any number of ranks."""
        each = max(self.each, other.each)
        return _Doubles(each, max(sum(self), sum(other)) - each)


class _Seconds(NamedTuple):
    """A task's time on one core."""

    serial: float
    divided: float
    recomputing: float
    """What the direct implementation adds."""


class _Orbitals(NamedTuple):
    """The sizes of an n-mer's MP2."""

    occupied: int
    virtual: int
    auxiliary: int
    """Its auxiliary functions, or 0 in exact MP2."""
    spins: int
    """2 in UMP2, where the sizes are those of the spin that has more."""


class TaskCosts:
    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self._estimate = SizeEstimator(structure)
        self._monomers = [self._estimate((index,)) for index in range(structure.count)]
        self._gaussians = np.array([sizes.gaussians for sizes in self._monomers])

        def capped(doubles: float, most: int) -> int:
            return int(min(8 * _MARGIN * doubles, most))

        own = self._monomers
        # A source is held at each level in use, as Gaussians and as the fewer multipoles.
        copies = 4 if structure.system.approximations.respap else 2
        sources = sum((GAUSSIAN + 2) * s.gaussians + s.derivatives for s in own)
        integrals = sum(1.3 * s.integrals + s.held for s in own)
        if 8 * integrals * _LEAST_CACHED > 4 * _CACHE_BYTES:
            integrals = 0
        self.caches = CacheSizes(
            products_bytes=capped(sum(s.held for s in own), _CACHE_BYTES),
            sources_bytes=capped(copies * sources, 3 * _CACHE_BYTES),
            integrals_bytes=capped(integrals, 4 * _CACHE_BYTES),
        )

    def sweep_task(self, index: int) -> Task:
        return self._task(f"monomer {index + 1}", "monomer", (index,), False, _SWEEP_CYCLES)

    def task(self, members: Members) -> Task:
        kind = ("monomer", "dimer", "trimer")[len(members) - 1]
        name = f"{kind} {'-'.join(str(member + 1) for member in members)}"
        if self.structure.system.job.has_gradient:
            return self._task(name, f"{kind} forces", members, False, _CYCLES, slopes=True)
        if not self.structure.neighbours.correlated(members):
            return self._task(name, kind, members, False, _CYCLES)
        if len(members) == 1:
            name += " mp2"  # The plain name is its task in a sweep.
        return self._task(name, f"{kind} mp2", members, True, _CYCLES)

    def drive_task(self, index: int) -> Task:
        """Return the task in which a monomer feels the changes in the dimers' densities."""
        task = self._task(f"drive {index + 1}", "response drive", (index,), False, _CYCLES)
        return task.model_copy(update={"size": task.size + self._felt_by_dimers_s(index)})

    def response_task(self, index: int) -> Task:
        return self._task(f"response {index + 1}", "response", (index,), False, _SWEEP_CYCLES)

    def forces_task(self, index: int) -> Task:
        name = f"forces {index + 1}"
        task = self._task(name, "monomer forces", (index,), False, _CYCLES, slopes=True)
        seconds = task.size + _SLOPES_TIME * self._felt_by_dimers_s(index)
        return task.model_copy(update={"size": seconds})

    def _felt_by_dimers_s(self, index: int) -> float:
        structure = self.structure
        near = structure.neighbours.near(index, structure.system.approximations.resppc)
        dimers_each = 2 * len(structure.neighbours.dimers) / structure.count
        return float(_FIELD_S * self._gaussians[index] * self._gaussians[near].sum() * dimers_each)

    def _gradient_bytes(self) -> int:
        """Return what each rank holds of the dimers' records, the response and their charges."""
        structure = self.structure
        sizes = np.array([own.size for own in self._monomers])
        dimers = np.array(structure.neighbours.dimers, dtype=np.int64).reshape(-1, 2)
        doubles = 2 * np.square(sizes[dimers].sum(axis=1)).sum()
        doubles += 4 * len(structure.site_atoms) * (len(dimers) + structure.count)
        # The records are held twice while the ranks exchange them.
        records_bytes = 2 * 8 * int(doubles) + 3 * self.monomers_bytes()
        return _PYSCF_BYTES + records_bytes + self.caches.sources_bytes

    def vacuum_task(self, subject: Members) -> Task:
        """Return a counterpoise task. With ghosts it is sized as the dimer, which bounds it."""
        name = " with the functions of ".join(str(member + 1) for member in subject)
        members = tuple(sorted(subject))
        correlated = self.structure.neighbours.correlated(members)
        return self._task(f"fragment {name}", "counterpoise", members, correlated, _CYCLES)

    def far_task(self, index: int) -> Task:
        partners = self._gaussians[self.structure.neighbours.far_partners(index)]
        # Multipoles stand for the Gaussians of most partners, at a small part of their cost.
        seconds = _FIELD_S / 10 * self._gaussians[index] * partners.sum() + _FAR_PAIR_S * len(
            partners
        )
        name = f"far {index + 1}"
        if self.structure.system.ligand_pairs_only:
            name += " with all"  # The plain name holds only the later fragments.
        return Task(name=name, kind="far pairs", size=seconds)

    def screening_task(self, index: int) -> Task:
        seconds = self.solvent_step_s()
        return Task(
            name=f"screening {index + 1}",
            kind="screening",
            size=seconds,
            parallel_fraction=0.8 if seconds > _SERIAL_BELOW_S else 0,
        )

    def solvent_step_s(self) -> float:
        """Return the time to find the surface charges for one potential, and their energies."""
        if not self.structure.system.job.solvent:
            return 0.0
        return _SOLVENT_ATOM_S * len(self.structure.positions) + _SURFACE_S * self._gaussians.sum()

    def _task(
        self, name: str, kind: str, members: Members, mp2: bool, cycles: int, slopes: bool = False
    ) -> Task:
        own = self._monomers[members[0]] if len(members) == 1 else self._estimate(members)
        orbitals = self._orbitals(members, own.size) if mp2 else None
        time = self._seconds(own, members, cycles, orbitals)
        is_open = any(self.structure.monomers[member].unpaired for member in members)
        scf = scf_doubles(own.size, is_open)
        system = self.structure.system
        if system.has_functional:
            atoms = len(self.structure.atoms_of(members))
            scf += functional_doubles(own.size, atoms, system.job.grid_level)
            grid_s = cycles * _GRID_S * own.size * grid_points(atoms, system.job.grid_level)
            time = time._replace(divided=time.divided + grid_s)
        if is_open:
            time = _Seconds(*(_OPEN_SHELL_TIME * part for part in time))
        in_core, direct = _memory(own, scf, orbitals)
        if slopes:
            time = time._replace(divided=_SLOPES_TIME * time.divided)
            needs = _Doubles(slopes_doubles(own.size, own.held, own.scratch, own.widest), 0)
            in_core = in_core.covering(needs)
            direct = direct.covering(needs)
        seconds = time.serial + time.divided

        def implementation(called: str, doubles: _Doubles, slowdown: float) -> Implementation:
            # Before its integrals, a task holds its products unscreened, on up to eight ranks.
            each = max(doubles.each, own.unscreened - doubles.divided / 8)
            return Implementation(
                name=called,
                rank_bytes=int(8 * _MARGIN * each),
                shared_bytes=int(8 * _SHARED_MARGIN * doubles.divided),
                slowdown=slowdown,
            )

        return Task(
            name=name,
            kind=kind,
            size=seconds,
            parallel_fraction=time.divided / seconds if seconds > _SERIAL_BELOW_S else 0,
            implementations=(
                implementation(IN_CORE, in_core, 1.0),
                implementation(DIRECT, direct, 1 + time.recomputing / seconds),
            ),
        )

    def _orbitals(self, members: Members, functions: int) -> _Orbitals:
        structure = self.structure
        monomers = [structure.monomers[member] for member in members]
        auxiliary = 0
        if structure.fitting:
            numbers = structure.system.numbers[structure.atoms_of(members)]
            auxiliary = sum(map(structure.fitting.size, numbers.tolist()))
        return _Orbitals(
            occupied=sum(each.occupied + each.unpaired - each.frozen for each in monomers),
            virtual=max(0, functions - sum(each.occupied for each in monomers)),
            auxiliary=auxiliary,
            spins=2 if any(each.unpaired for each in monomers) else 1,
        )

    def _seconds(
        self, own: ScreenedSizes, members: Members, cycles: int, mp2: _Orbitals | None
    ) -> _Seconds:
        structure = self.structure
        resppc = structure.system.approximations.resppc
        exact = np.unique(np.concatenate([structure.neighbours.near(k, resppc) for k in members]))
        sources = self._gaussians[exact].sum() + len(structure.site_atoms) / 3
        field_s = _FIELD_S * own.gaussians * sources / len(members)
        if cycles == _SWEEP_CYCLES:
            field_s *= _CHANGE_OF_FIELD
        integrals_s = _INTEGRAL_S * own.gaussians**2 / 2
        serial_s = cycles * (_CYCLE_S + 25 * _FLOP_S * own.size**3) + 1e-6 * own.gaussians
        divided_s = field_s + integrals_s + cycles * _DIGEST_S * own.integrals
        recomputing_s = cycles * _RECOMPUTED * integrals_s
        if mp2 and mp2.auxiliary:
            recomputing_s *= _FITTED_RECOMPUTED
            amplitudes = mp2.occupied * mp2.virtual
            flops = mp2.auxiliary * amplitudes * (amplitudes / 4 + mp2.auxiliary + 4 * own.size)
            divided_s += _FLOP_S / 2 * flops + _THREE_CENTRE_S * own.gaussians * mp2.auxiliary
        elif mp2:  # A pass computes each integral twice.
            divided_s += 2 * integrals_s + 4 * _FLOP_S * own.products * own.size**2 * mp2.occupied
            recomputing_s += 2 * integrals_s * (_MP2_PASSES - 1)
        return _Seconds(serial_s, divided_s, recomputing_s)

    def monomers_bytes(self) -> int:
        """Return the size of one sweep's orbitals, densities and potentials."""
        return 8 * 3 * sum(sizes.size**2 for sizes in self._monomers)

    def demand(self, tasks: list[Task], stands_for: list[float]) -> Demand:
        """Of a job with so many tasks like each of these, among them one sweep."""
        structure = self.structure
        sweeps_bytes = 7 * self.monomers_bytes()  # A sweep's results, and the mixing's history.
        separations_bytes = 8 * 2 * structure.count**2
        results_bytes = int(4000 * sum(stands_for))
        neighbour_bytes = int(8 * _MARGIN * max(sizes.unscreened for sizes in self._monomers))
        tables = sweeps_bytes + separations_bytes + results_bytes + neighbour_bytes
        if structure.system.job.solvent or structure.has_many_sites:
            tables += _POINTS_LIBRARY_BYTES
        if structure.system.job.solvent:
            tables += _SOLVENT_ATOM_BYTES * len(structure.positions)
        if structure.has_many_sites:
            tables += _SITE_BYTES * len(structure.site_atoms)
        job = structure.system.job
        if structure.system.has_functional:
            tables += _PYSCF_BYTES
        if job.has_gradient:
            tables += self._gradient_bytes()
        d3_bytes = _D3_PAIR_BYTES * len(structure.positions) ** 2 if job.dispersion else 0
        if job.ligands or job.models:  # Any rank may assemble an entry.
            tables += d3_bytes
        pairs = math.comb(structure.count, 2)  # One rank assembles and writes their energies.
        if structure.system.ligand_pairs_only:
            pairs = structure.count * len(structure.system.ligand)
        largest = max(tasks, key=least_bytes)
        work_s = float(
            np.dot([t.size * (SWEEPS if t.kind in _SWEPT else 1) for t in tasks], stands_for)
        )
        work_s += SWEEPS * self.solvent_step_s()
        return Demand(
            max_cores=useful_cores(work_s),
            rank_bytes=_INTERPRETER_BYTES + tables + sum(self.caches),
            shared_bytes=150 * pairs + 2000 * min(pairs, MAX_LISTED_PAIRS) + d3_bytes,
            task_bytes=least_bytes(largest),
            work_s=work_s,
            shrink=f"The largest task is {largest.name}. Use smaller fragments or a smaller basis.",
        )


def screened_rows(system: System) -> list[int]:
    """Return the fragments whose screening by the solvent is a task."""
    if not system.job.solvent:
        return []
    return list(system.ligand if system.ligand_pairs_only else range(len(system.fragments)))


def useful_cores(work_s: float) -> int:
    return int(np.clip(work_s / 0.5, 1, 4096))


def least_bytes(task: Task) -> int:
    return min(each.bytes_per_rank(1) for each in task.implementations)


def _memory(own: ScreenedSizes, scf: int, mp2: _Orbitals | None) -> tuple[_Doubles, _Doubles]:
    """Return what the in-core and the direct implementation need, with `scf` for the iteration."""
    base = own.held + own.scratch
    column = LANES * own.products * own.widest  # Of fresh integrals, which in-core never has.
    in_core = _Doubles(base + scf, own.integrals)
    direct = _Doubles(base + scf + column, 0)
    if not mp2:
        return in_core, direct
    occupied, virtual, auxiliary, spins = mp2
    if auxiliary:
        working: float = ri_mp2_doubles(own.size, occupied, virtual, auxiliary, int(own.products))
        # B is in single precision, and the products are held twice, for a while three times.
        fitted = _Doubles(3 * own.held + working, spins * occupied * virtual * auxiliary / 2)
        return in_core.covering(fitted), direct.covering(fitted)
    working = base + mp2_doubles(own.size, occupied, virtual, int(own.products), own.widest)
    per_orbital = virtual * own.products
    return (
        in_core.covering(_Doubles(working, per_orbital * occupied)),
        direct.covering(_Doubles(working, per_orbital * math.ceil(occupied / _MP2_PASSES))),
    )
