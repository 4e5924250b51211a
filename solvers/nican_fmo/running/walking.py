"""Gradients along a path of nearby structures, each of which starts from the one before."""

from dataclasses import replace

import numpy as np

from nican_fmo.expansion.neighbours import within
from nican_fmo.expansion.nmers import Structure
from nican_fmo.expansion.records import Monomer
from nican_fmo.model.arrays import Floats
from nican_fmo.model.results import Result
from nican_fmo.model.system import System
from nican_fmo.running.calculation import Calculation
from nican_fmo.running.phases import Phases

_SKIN_ANGSTROM = 0.5
"""Until an atom has moved this far, pairs stay on their side of each cutoff."""


class Walk:
    """The energy jumps where a pair crosses a cutoff, so the separations are held until `renew`."""

    def __init__(self, system: System, hybrid_table: Floats) -> None:
        self.system = system
        self._hybrid_table = hybrid_table
        self._monomers: list[Monomer] = []
        self._response: Floats | None = None
        self.renew(system.positions_angstrom)

    def renew(self, positions_angstrom: Floats) -> None:
        self.listed_at_angstrom = positions_angstrom.copy()
        self._neighbours = Structure(self.system.moved_to(positions_angstrom)).neighbours

    def is_stale(self, positions_angstrom: Floats) -> bool:
        """Whether an atom has moved far, and the fragments would now be treated differently."""
        moves = np.linalg.norm(positions_angstrom - self.listed_at_angstrom, axis=1)
        if moves.max() < _SKIN_ANGSTROM:
            return False
        structure = Structure(self.system.moved_to(positions_angstrom))
        held = self._neighbours.separation
        true = structure.neighbours.separation
        limits = self.system.approximations
        cutoffs = (limits.respap, limits.resppc, limits.resdim)
        has_crossed = any((within(held, each) != within(true, each)).any() for each in cutoffs)
        # Fragments that are felt as multipoles must also stay apart.
        return has_crossed or bool(((held > structure.reach) & (true < structure.reach)).any())

    def at(self, positions_angstrom: Floats, phases: Phases) -> Result | None:
        """Call it on every rank alike. The first returns the result."""
        structure = Structure(self.system.moved_to(positions_angstrom))
        structure.neighbours = self._neighbours
        calculation = Calculation(structure, self._hybrid_table, phases)
        calculation.response = self._response
        start = list(map(_carried_over, self._monomers, calculation.engine.overlaps()))
        self._monomers = calculation.converge(start)
        result = calculation.finish(self._monomers)
        self._response = calculation.response
        return result


def _carried_over(monomer: Monomer, overlap: Floats) -> Monomer:
    """Return the monomer with its orbitals made orthonormal over the moved functions."""
    values, vectors = np.linalg.eigh(monomer.orbitals.T @ overlap @ monomer.orbitals)
    return replace(monomer, orbitals=monomer.orbitals @ (vectors / np.sqrt(values)) @ vectors.T)
