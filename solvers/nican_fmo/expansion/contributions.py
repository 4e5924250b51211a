"""A solved n-mer, and the named contributions that are taken from it.

E' is an energy without the energy in the environment, V is the embedding's matrix, and dD is the
n-mer's density less the sum of its monomers' densities.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nican_fmo.expansion.nmers import Nmer, Structure
from nican_fmo.expansion.records import Monomer
from nican_fmo.integrals.products import Products
from nican_fmo.methods import frozen_core, scf
from nican_fmo.methods.mp2 import ActiveOrbitals
from nican_fmo.methods.open_shell import OpenSolution, densities_of
from nican_fmo.model.arrays import Floats


@dataclass(frozen=True, eq=False)
class SolvedNmer:
    structure: Structure
    nmer: Nmer
    products: Products
    monomers: Sequence[Monomer]
    """Its members, as the last sweep left them."""
    potentials: Mapping[str, Floats]
    """The matrix of each term of the environment."""
    guess: Floats
    """The density of one determinant of all the members' occupied orbitals."""
    nuclear_repulsion: float
    solution: scf.Solution | OpenSolution

    @cached_property
    def density_change(self) -> Floats:
        change = self.solution.density.copy()
        for places, monomer in zip(self.nmer.places, self.monomers, strict=True):
            change[np.ix_(places, places)] -= monomer.density
        return change

    def excess(self) -> float:
        """Return E'(X) - sum_I E'(I) + Tr(dD V), over the members I of this n-mer X."""
        internal = self._above_monomers(self.solution.energy, self.solution.density)
        return internal + self.response_to("embedding")

    def response_to(self, term: str) -> float:
        """Return Tr(dD U), where U is the matrix of this term of the environment."""
        return float(np.vdot(self.density_change, self.potentials[term]))

    def exchange(self, electrostatic: float) -> float:
        """Return PIEDA's EX = E'[guess] - E'(I) - E'(J) - ES."""
        guess = self.guess.sum(axis=0) if self.nmer.unpaired else self.guess
        return self._above_monomers(self.solution.guess_energy, guess) - electrostatic

    def spin_squared(self) -> float:
        if isinstance(self.solution, OpenSolution):
            return self.solution.spin_squared(self.products.overlap)
        return 0.0

    def populations_gained(self) -> Floats:
        return populations(self.nmer, self.density_change, self.products.overlap)

    def charge_transfer(self) -> float:
        """Return the Mulliken population of dD on a dimer's second fragment."""
        first, second = self.nmer.members
        atoms = self.nmer.atoms
        on_second = np.isin(atoms, self.structure.monomers[second].atoms)
        # An atom that both fragments hold counts for the one that owns it.
        on_second &= self.structure.system.fragment_of[atoms] != first
        return float(self.populations_gained()[on_second].sum())

    def moment_change(self) -> Floats:
        return self.products.electrons(self.density_change).first_moment()

    def active_orbitals(self) -> list[ActiveOrbitals]:
        """Return those of a closed shell, or those of each spin."""
        found = self.solution
        if isinstance(found, OpenSolution):
            return [self._active(s, found.canonical(s), found.electrons[s]) for s in (0, 1)]
        return [self._active(0, found.canonical(), self.nmer.occupied)]

    def _active(self, spin: int, canonical: tuple[Floats, Floats], occupied: int) -> ActiveOrbitals:
        """Return the canonical orbitals without those that match the members' cores."""
        nmer = self.nmer
        frozen = [
            monomer.of_spin(spin)[:, : self.structure.monomers[member].frozen]
            for member, monomer in zip(nmer.members, self.monomers, strict=True)
        ]
        cores = self.products.overlap @ side_by_side(nmer, frozen)
        energies, orbitals = frozen_core.remove(*canonical, occupied, cores)
        return ActiveOrbitals.split(energies, orbitals, occupied - nmer.frozen)

    def _above_monomers(self, electronic: float, density: Floats) -> float:
        """Return E' less the members' E', given a density's energy in the environment."""
        outside = sum(float(np.vdot(density, matrix)) for matrix in self.potentials.values())
        members = sum(monomer.energy for monomer in self.monomers)
        return electronic + (self.nuclear_repulsion - members) - outside


def determinant_density(nmer: Nmer, monomers: Sequence[Monomer], overlap: Floats) -> Floats:
    """Return 2 C (C^T S C)^-1 C^T, where C holds all the members' occupied orbitals.

    For an open shell, return that of each spin, without the factor 2.
    """

    def orthonormal(spin: int) -> Floats:
        orbitals = side_by_side(nmer, [monomer.of_spin(spin) for monomer in monomers])
        return orbitals @ scf.orthonormal(orbitals.T @ overlap @ orbitals)

    if nmer.unpaired:
        return densities_of([orthonormal(0), orthonormal(1)])
    return scf.make_rdm1(orthonormal(0))


def side_by_side(nmer: Nmer, orbitals: Sequence[Floats]) -> Floats:
    """Return some orbitals of each member as columns over the n-mer's functions."""
    blocks = [np.zeros((nmer.shells.size, own.shape[1])) for own in orbitals]
    for block, places, own in zip(blocks, nmer.places, orbitals, strict=True):
        block[places] = own
    return np.hstack(blocks)


def populations(nmer: Nmer, density: Floats, overlap: Floats) -> Floats:
    """Return each atom's Mulliken population: the sum of (D S)_ll over its functions l."""
    return np.bincount(nmer.function_atoms, (density * overlap).sum(axis=1)).astype(float)
