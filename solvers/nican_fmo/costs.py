"""Each task's time and memory.

A task treats its estimate as a budget: it keeps the integrals that fit beside its other arrays and
recomputes the rest, so an estimate that falls short costs time and not memory.
"""

import math

import numpy as np

from nican.protocol.work import Demand, Implementation, Task
from nican.units import MIB
from nican_fmo.hermite import (
    LANES,
)
from nican_fmo.nmers import Members, Structure, within
from nican_fmo.output import MAX_LISTED_PAIRS
from nican_fmo.sketches import Sketcher

IN_CORE, DIRECT = "in-core", "direct"

_INTERPRETER_BYTES = 370 * MIB
"""Python with its libraries in a first run, which compiles. Later runs take about half."""
_SHELF_BYTES = 64 * MIB
_MARGIN, _SHARED_MARGIN = 1.1, 1.05
_MP2_PASSES = 8
"""Over the integrals, in the direct implementation."""

# Seconds on one core of the machine in docs/performance.md. The manager learns the scale.
_INTEGRAL_S, _DIGEST_S, _FIELD_S, _FLOP_S, _CYCLE_S = 3e-8, 1e-9, 5e-9, 4e-11, 1.5e-4
_CYCLES, _SWEEP_CYCLES, _SWEEPS = 10, 5, 8


def scf_doubles(size: int) -> int:
    """The matrices that an SCF holds at once, with DIIS's history and LAPACK's workspace."""
    return 50 * size**2 + 3000


def mp2_doubles(size: int, filled: int, empty: int, products: int, widest: int) -> int:
    """What MP2 holds besides its batch of half-transformed integrals."""
    first = LANES * (products * widest + size * (size + 3 * filled))
    second = empty * (products + filled * (size + empty))
    return max(first, second) + 16 * size**2


class Costs:
    def __init__(self, structure: Structure) -> None:
        self.structure = structure
        self.sketch = Sketcher(structure)
        self._monomers = [self.sketch((index,)) for index in range(structure.count)]
        self._clouds = np.array([sketch.clouds for sketch in self._monomers])

        def shelf(doubles: float, most: int) -> int:
            return int(min(8 * _MARGIN * doubles, most))

        own = self._monomers
        levels = 3 if structure.system.approximations.respap else 2
        self.products_bytes = shelf(sum(s.held for s in own), _SHELF_BYTES)
        self.sources_bytes = shelf(
            levels * sum(7 * s.clouds + s.derivatives for s in own), _SHELF_BYTES
        )
        self.kept_bytes = shelf(sum(1.3 * s.integrals + s.held for s in own), 4 * _SHELF_BYTES)

    def sweep_task(self, index: int) -> Task:
        return self._task(f"monomer {index + 1}", "monomer", (index,), False, _SWEEP_CYCLES)

    def task(self, members: Members) -> Task:
        correlated = self.structure.correlated(members)
        kind = ("monomer", "dimer", "trimer")[len(members) - 1]
        name = f"{kind} {'-'.join(str(member + 1) for member in members)}"
        suffix = " mp2" * correlated
        name += suffix * (len(members) == 1)
        return self._task(name, kind + suffix, members, correlated, _CYCLES)

    def far_task(self, index: int) -> Task:
        partners = self._clouds[self.structure.far_partners(index)]
        seconds = _FIELD_S / 4 * self._clouds[index] * partners.sum() + _CYCLE_S * len(partners) / 4
        return Task(name=f"far {index + 1}", kind="far pairs", size=seconds)

    def _task(self, name: str, kind: str, members: Members, mp2: bool, cycles: int) -> Task:
        structure = self.structure
        own = self._monomers[members[0]] if len(members) == 1 else self.sketch(members)
        size, base = own.size, own.held + own.scratch
        rank = scf_doubles(size) + base + LANES * own.products * own.widest
        # A rank that keeps every integral needs no column for fresh ones.
        in_core, direct = (scf_doubles(size) + base, own.integrals), (rank, 0.0)
        integrals_s = _INTEGRAL_S * own.clouds**2 / 2
        near = within(
            structure.separation[list(members)].min(axis=0), structure.system.approximations.resppc
        )
        sources = self._clouds[near].sum() + len(structure.site_atoms) / 3
        serial_s = cycles * (_CYCLE_S + 25 * _FLOP_S * size**3) + 1e-6 * own.clouds
        divided_s = integrals_s + cycles * _DIGEST_S * own.integrals
        divided_s += _FIELD_S * own.clouds * sources / len(members)
        extra_s = cycles * integrals_s * 0.7
        if mp2:
            filled = sum(
                structure.monomers[m].occupied - structure.monomers[m].frozen for m in members
            )
            empty = max(0, size - sum(structure.monomers[m].occupied for m in members))
            working = base + mp2_doubles(size, filled, empty, int(own.products), own.widest)
            half = empty * own.products
            in_core = _larger(in_core, (working, half * filled))
            direct = _larger(direct, (working, half * math.ceil(filled / _MP2_PASSES)))
            divided_s += 2 * integrals_s + 4 * _FLOP_S * own.products * size**2 * filled
            extra_s += 2 * integrals_s * (_MP2_PASSES - 1)
        seconds = serial_s + divided_s
        fast, lean = (
            Implementation(
                name=called,
                rank_bytes=int(8 * _MARGIN * max(each, own.unscreened - divided / 8)),
                shared_bytes=int(8 * _SHARED_MARGIN * divided),
                slowdown=slowdown,
            )
            for called, (each, divided), slowdown in (
                (IN_CORE, in_core, 1.0),
                (DIRECT, direct, 1 + extra_s / seconds),
            )
        )
        return Task(
            name=name,
            kind=kind,
            size=seconds,
            parallel_fraction=divided_s / seconds if seconds > 0.05 else 0,
            implementations=(fast, lean),
        )

    def demand(self, tasks: list[Task], stands_for: list[float]) -> Demand:
        """Of a job with so many tasks like each of these, among them one sweep."""
        structure = self.structure
        squares = sum(sketch.size**2 for sketch in self._monomers)
        # A sweep's results and the mixing's history, the separations, and a neighbour's products.
        tables = 8 * (24 * squares + 2 * structure.count**2) + int(4000 * sum(stands_for))
        tables += int(8 * _MARGIN * max(sketch.unscreened for sketch in self._monomers))
        shelves = self.products_bytes + self.sources_bytes + self.kept_bytes
        pairs = math.comb(structure.count, 2)  # One rank assembles and writes their energies.
        largest = max(tasks, key=least_bytes)
        work_s = float(
            np.dot([t.size * (_SWEEPS if t.kind == "monomer" else 1) for t in tasks], stands_for)
        )
        return Demand(
            max_cores=int(np.clip(work_s / 0.5, 1, 4096)),
            rank_bytes=_INTERPRETER_BYTES + tables + shelves,
            shared_bytes=150 * pairs + 2000 * min(pairs, MAX_LISTED_PAIRS),
            task_bytes=least_bytes(largest),
            work_s=work_s,
            shrink=f"The largest task is {largest.name}. Use smaller fragments or a smaller basis.",
        )


def least_bytes(task: Task) -> int:
    return min(each.bytes_per_rank(1) for each in task.implementations)


def _larger(one: tuple[float, float], other: tuple[float, float]) -> tuple[float, float]:
    """The doubles on each rank, and divided, that cover two stages on any number of ranks."""
    each = max(one[0], other[0])
    return each, max(sum(one), sum(other)) - each
