"""FMO as a calculator of ASE, which this module alone needs."""

from collections.abc import Sequence
from typing import Any

from ase.calculators.calculator import Calculator, all_changes
from ase.units import Hartree

from nican.errors import InputError
from nican_clients import Session
from nican_clients.starting.calling import call_solver
from nican_fmo import api, driver
from nican_fmo.expansion.nmers import Structure
from nican_fmo.model.geometry import ANGSTROM_PER_BOHR
from nican_fmo.model.results import Result
from nican_fmo.running.phases import JobPhases
from nican_fmo.running.walking import Walk


class FMO(Calculator):
    """The FMO2-RHF energy in eV, and the forces in eV/Å.

    The keywords are those of `nican_fmo.run`, without `out`. Fragments and charges are chosen at
    the first structure, and kept while only the positions change. `result` is the last `Result`.
    """

    implemented_properties = ("energy", "free_energy", "forces")
    discard_results_on_any_change = True

    def __init__(self, *, comm: Any = None, threads: int = 1, **job: Any) -> None:
        self._comm = comm
        self._threads = threads
        self._walk: Walk | None = None
        self.result: Result | None = None
        super().__init__(**job)

    def calculate(
        self,
        atoms: Any = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        if "compute" in self.parameters:
            raise InputError("The calculator always computes the gradient. Leave `compute` out.")
        if set(system_changes) - {"positions"}:
            self._walk = None
        if self._walk is None:
            job = {**self.parameters, "compute": "gradient"}
            self._system = api.system_of(self.atoms, None, job)
            self._unwrapping = self._system.positions_angstrom - self.atoms.positions
        fingerprint = self._system.fingerprint()
        self.result = result = call_solver(
            "fmo", fingerprint, self._compute, out=None, comm=self._comm, threads=self._threads
        )
        assert result.energy is not None
        assert result.gradient is not None
        self.results = {
            "energy": result.energy * Hartree,
            "free_energy": result.energy * Hartree,
            "forces": -result.gradient * Hartree / ANGSTROM_PER_BOHR,
        }

    def _compute(self, session: Session) -> Result | None:
        if self._walk is None:
            self._walk = Walk(self._system, driver.prepare(Structure(self._system), session))
        positions = self.atoms.positions + self._unwrapping
        if self._walk.is_stale(positions):
            self._walk.renew(positions)
        return self._walk.at(positions, JobPhases(session, None))
