"""The tasks of an FMO run, as a team of ranks computes them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from nican_fmo.expansion import solving
from nican_fmo.expansion.assembly import Far, Monomer, Terms
from nican_fmo.expansion.cache import BoundedCache, CacheSizes
from nican_fmo.expansion.embedding import THRESHOLD, Field
from nican_fmo.expansion.hamiltonian import NmerHamiltonian
from nican_fmo.expansion.neighbours import Members
from nican_fmo.expansion.nmers import Nmer, Structure
from nican_fmo.expansion.sweeps import Sweep
from nican_fmo.expansion.team import Team
from nican_fmo.integrals.products import Products
from nican_fmo.integrals.repulsion import IntegralColumns
from nican_fmo.methods import frozen_core, mp2, scf
from nican_fmo.model.arrays import Floats

_MOST_SLACK = 1e4
"""Early sweeps screen the field up to this much more loosely."""


class Engine:
    """One rank's part in a run. It keeps monomers' integrals from sweep to sweep, as they fit."""

    def __init__(self, structure: Structure, caches: CacheSizes, hybrid_table: Floats) -> None:
        self.structure, self.hybrid_table = structure, hybrid_table
        self._sources_bytes = caches.sources_bytes
        self._products = BoundedCache[Products](caches.products_bytes)
        self._kept = BoundedCache[NmerHamiltonian](caches.integrals_bytes)

    def overlaps(self) -> Iterator[Floats]:
        return (self._own(index).overlap for index in range(self.structure.count))

    def sweep(self, sweep: Sweep) -> Callable[[int, Team], Monomer | None]:
        """The task that solves a fragment in this sweep."""
        slack = sweep.tolerance / self.structure.system.scf.density_tolerance
        threshold = THRESHOLD * np.clip(slack, 1, _MOST_SLACK)
        field = self._field(sweep.densities, sweep.site_charges, threshold)
        return partial(self._monomer, sweep, field)

    def settle(self, monomers: Sequence[Monomer]) -> "Settled":
        """End the sweeps with these results."""
        self._kept = BoundedCache(0)
        charges = np.concatenate([monomer.charges for monomer in monomers])
        field = self._field([monomer.density for monomer in monomers], charges, THRESHOLD)
        return Settled(self.structure, self.hybrid_table, monomers, field)

    def _field(self, densities: Sequence[Floats], site_charges: Floats, threshold: float) -> Field:
        return Field(
            self.structure, densities, site_charges, self._own, self._sources_bytes, threshold
        )

    def _own(self, fragment: int) -> Products:
        shells = self.structure.monomers[fragment].shells
        return self._products.get(fragment, lambda: Products(self.structure.basis, shells))

    def _monomer(self, sweep: Sweep, field: Field, index: int, team: Team) -> Monomer | None:
        structure, alone = self.structure, team.comm.size == 1
        nmer, products = structure.monomers[index], self._own(index)
        hamiltonian = self._kept.find(index) if alone else None
        if hamiltonian is None:
            hamiltonian = NmerHamiltonian(structure, nmer, products, self.hybrid_table, team)
            if alone and hamiltonian.repulsion.complete:
                self._kept.offer(index, hamiltonian)
        if sweep.last:
            potential = team.sum(field.potential(nmer, products, team.comm))
            guess = sweep.last[index].density
        else:
            potential = np.zeros_like(products.overlap)
            guess = solving.atomic_guess(structure, nmer)
        solution = solving.solve(
            structure, hamiltonian, potential, guess, bool(sweep.last), sweep.tolerance, team
        )
        if solution is None:
            return None
        density = solution.density
        return Monomer(
            energy=solution.energy + hamiltonian.nuclear - float(np.vdot(density, potential)),
            orbitals=solution.occupied,
            potential=potential,
            charges=nmer.charges - _populations(nmer, density, products.overlap),
            moment=products.electrons(density).first_moment(),
        )


class Settled:
    """The tasks that follow the sweeps, in the converged monomers' field."""

    def __init__(
        self, structure: Structure, hybrid_table: Floats, monomers: Sequence[Monomer], field: Field
    ) -> None:
        self._structure, self._hybrid_table = structure, hybrid_table
        self._monomers, self._field = monomers, field

    def far(self, index: int, team: Team) -> Far:
        partners = self._structure.neighbours.far_partners(index).tolist()
        shares = [self._field.electrostatic(index, partner, team.comm) for partner in partners]
        return Far(team.sum(np.array(shares)))

    def nmer(self, members: Members, team: Team) -> Terms | None:
        """Solve an n-mer, with MP2 if it is near enough."""
        structure, nmer = self._structure, self._structure.nmer(members)
        own = [self._monomers[member] for member in members]
        products = Products(structure.basis, nmer.shells)
        overlap, known = products.overlap, [monomer.potential for monomer in own]
        potential = team.sum(self._field.potential(nmer, products, team.comm, known))
        # The guess is the determinant of the monomers' orbitals, whose energy PIEDA needs too.
        orbitals = _side_by_side(nmer, [monomer.orbitals for monomer in own])
        apart = 2 * orbitals @ orbitals.T
        orbitals = orbitals @ scf.orthonormal(orbitals.T @ overlap @ orbitals)
        guess = 2 * orbitals @ orbitals.T

        correlated = structure.neighbours.correlated(members)
        # An n-mer's RHF term is variational, so its error is the square of the density's.
        tolerance = structure.system.scf.density_tolerance * (1 if correlated else 10)
        hamiltonian = NmerHamiltonian(structure, nmer, products, self._hybrid_table, team)
        solution = solving.solve(
            structure, hamiltonian, potential, guess, not nmer.cuts, tolerance, team
        )
        offset = hamiltonian.nuclear - sum(monomer.energy for monomer in own)
        del hamiltonian  # MP2 needs its room.
        correlation = self._correlate(nmer, products, solution, team) if correlated else 0.0
        electrostatic = exchange = transfer = 0.0
        if len(members) == 2:
            share = self._field.electrostatic(members[0], members[1], team.comm)
            electrostatic = team.comm.reduce(share)
        if solution is None:
            return None

        change = solution.density - apart
        gained = _populations(nmer, change, overlap)
        if len(members) == 2:
            unrelaxed = solution.guess_energy + offset - float(np.vdot(guess, potential))
            exchange = unrelaxed - electrostatic
            # An atom that both fragments hold counts for the one that owns it.
            second = np.isin(nmer.atoms, structure.monomers[members[1]].atoms)
            transfer = gained[
                second & (structure.system.fragment_of[nmer.atoms] != members[0])
            ].sum()
        return Terms(
            rhf=solution.energy + offset - float(np.vdot(apart, potential)),
            correlation=correlation,
            electrostatic=electrostatic,
            exchange=exchange,
            transfer=transfer,
            atoms=nmer.atoms,
            charges=-gained,
            moment=products.electrons(change).first_moment(),
        )

    def _correlate(
        self, nmer: Nmer, products: Products, solution: scf.Solution | None, team: Team
    ) -> float:
        active = None
        if solution:
            frozen = [
                self._monomers[member].orbitals[:, : self._structure.monomers[member].frozen]
                for member in nmer.members
            ]
            core = products.overlap @ _side_by_side(nmer, frozen)
            active = frozen_core.remove(*solution.canonical(), nmer.occupied, core)
        levels, orbitals = team.comm.bcast(active)
        del active
        columns, filled = IntegralColumns(products), nmer.occupied - nmer.frozen
        room_bytes = team.budget_bytes - columns.nbytes
        return mp2.correlation(columns, levels, orbitals, filled, room_bytes, team.comm)


def _side_by_side(nmer: Nmer, orbitals: Sequence[Floats]) -> Floats:
    """Some orbitals of each member, over the n-mer's functions."""
    blocks = [np.zeros((nmer.shells.size, own.shape[1])) for own in orbitals]
    for block, places, own in zip(blocks, nmer.places, orbitals, strict=True):
        block[places] = own
    return np.hstack(blocks)


def _populations(nmer: Nmer, density: Floats, overlap: Floats) -> Floats:
    """Mulliken's, by atom."""
    return np.bincount(nmer.function_atoms, (density * overlap).sum(axis=1)).astype(float)
