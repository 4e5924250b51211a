"""The tasks of an FMO run, as a group of ranks computes them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nican.errors import NicanError
from nican_fmo import hybrids, mp2, scf
from nican_fmo.costs import Costs, scf_doubles
from nican_fmo.embedding import Field, Shelf
from nican_fmo.energy import Monomer, Terms
from nican_fmo.fock import Columns, Repulsion
from nican_fmo.hermite import Floats
from nican_fmo.integrals import Charge, Products, add_potential, share
from nican_fmo.nmers import Members, Nmer, Structure

_D_OR_F_BLOCK = {*range(21, 31), *range(39, 49), *range(57, 81), *range(89, 113)}
"""The orbitals that such an ion fills on its own may be the wrong ones among its ligands."""
_MOST_MOVED_ELECTRONS = 0.4
"""If more leave the monomers' orbitals, these were a poor guide. A hydrogen bond moves far less."""


@dataclass(frozen=True)
class Team:
    """The ranks that run one task. Rank 0 alone returns its result."""

    comm: Any
    budget_bytes: float
    """What the task may take on each."""

    def room_bytes(self, columns: Columns) -> float:
        return self.budget_bytes - columns.products.nbytes - 8 * columns.scratch_size

    def sum(self, share: Floats) -> Floats:
        if self.comm.size == 1:
            return share
        whole = np.empty_like(share)
        self.comm.Reduce(share, whole)
        return whole


class Engine:
    """One rank's part in a run. It keeps monomers' integrals from sweep to sweep, as they fit."""

    def __init__(self, structure: Structure, costs: Costs, hybrids: Floats) -> None:
        self.structure, self.hybrids, self.settings = structure, hybrids, structure.system.scf
        self._costs = costs
        self._products = Shelf[Products](costs.products_bytes)
        self._kept = Shelf[_Hamiltonian](costs.kept_bytes)

    def products(self, fragment: int) -> Products:
        shells = self.structure.monomers[fragment].shells
        return self._products.get(fragment, lambda: Products(self.structure.basis, shells))

    def field(self, densities: Sequence[Floats], site_charges: Floats, threshold: float) -> Field:
        room_bytes = self._costs.sources_bytes
        return Field(self.structure, densities, site_charges, self.products, room_bytes, threshold)

    def end_sweeps(self) -> None:
        self._kept = Shelf(0)

    def monomer(
        self, index: int, field: Field, last: Monomer | None, tolerance: float, team: Team
    ) -> Monomer | None:
        """One sweep's SCF of a fragment. In the first there is no `last`, and no field."""
        nmer, products = self.structure.monomers[index], self.products(index)
        hamiltonian = self._kept.items.get(index) if team.comm.size == 1 else None
        if hamiltonian is None:
            hamiltonian = _Hamiltonian(self, nmer, products, team)
            if team.comm.size == 1 and hamiltonian.repulsion.complete:
                self._kept.get(index, lambda: hamiltonian)
        potential = np.zeros_like(products.overlap)
        if last:
            potential = team.sum(field.potential(nmer, products, team.comm))
        guess = last.density if last else self._atomic_guess(nmer)
        solution = self._solve(nmer, hamiltonian, potential, guess, bool(last), tolerance, team)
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

    def nmer(
        self, members: Members, field: Field, monomers: Sequence[Monomer], team: Team
    ) -> Terms | None:
        """Solve an n-mer in the converged monomers' field, with MP2 if it is near enough."""
        structure, nmer = self.structure, self.structure.nmer(members)
        own = [monomers[member] for member in members]
        products = Products(structure.basis, nmer.shells)
        potential = team.sum(field.potential(nmer, products, team.comm, [m.potential for m in own]))
        orbitals = np.zeros((products.size, nmer.occupied))
        ends = np.cumsum([monomer.orbitals.shape[1] for monomer in own])
        for places, monomer, end in zip(nmer.places, own, ends, strict=True):
            orbitals[places, end - monomer.orbitals.shape[1] : end] = monomer.orbitals
        apart = 2 * orbitals @ orbitals.T
        orbitals = orbitals @ scf.orthonormal(orbitals.T @ products.overlap @ orbitals)
        guess = 2 * orbitals @ orbitals.T

        correlated = structure.correlated(members)
        # An n-mer's RHF term is variational, so its error is the square of the density's.
        tolerance = self.settings.density_tolerance * (1 if correlated else 10)
        hamiltonian = _Hamiltonian(self, nmer, products, team)
        solution = self._solve(nmer, hamiltonian, potential, guess, not nmer.cuts, tolerance, team)
        outside = hamiltonian.nuclear - sum(monomer.energy for monomer in own)
        del hamiltonian
        correlation = _correlate(nmer, products, solution, team) if correlated else 0.0
        decomposed = len(members) == 2 and not nmer.bonded
        electrostatic = exchange = 0.0
        if decomposed:
            electrostatic = team.comm.reduce(field.electrostatic(members[0], members[1], team.comm))
        if solution is None:
            return None

        change = solution.density - apart
        gained = _populations(nmer, change, products.overlap)
        if decomposed:
            frozen = solution.guess_energy + outside - float(np.vdot(guess, potential))
            exchange = frozen - electrostatic
        second = nmer.places[-1][~np.isin(nmer.places[-1], nmer.places[0])]
        return Terms(
            rhf=solution.energy + outside - float(np.vdot(apart, potential)),
            correlation=correlation,
            electrostatic=electrostatic,
            exchange=exchange,
            transfer=float(np.vdot(change[second], products.overlap[second])),
            atoms=nmer.atoms,
            charges=-gained,
            moment=products.electrons(change).first_moment(),
        )

    def _atomic_guess(self, nmer: Nmer) -> Floats:
        """The free atoms' densities, each scaled to its share of the electrons."""
        guess = np.zeros((nmer.shells.size, nmer.shells.size))
        scale = 2 * nmer.occupied / nmer.charges.sum()
        for place, number in enumerate(self.structure.system.numbers[nmer.atoms].tolist()):
            own = np.flatnonzero(nmer.function_atoms == place)
            element = self.structure.basis.elements[number]
            part = nmer.charges[place] / (number - element.core_electrons)
            guess[np.ix_(own, own)] = element.density * scale * part
        return guess

    def _solve(
        self,
        nmer: Nmer,
        hamiltonian: "_Hamiltonian",
        potential: Floats,
        guess: Floats,
        trusted: bool,
        tolerance: float,
        team: Team,
    ) -> scf.Solution | None:
        """Rank 0 iterates and the others serve its Fock builds, so none can fall out of step."""
        comm = team.comm
        if comm.rank:
            while (density := comm.bcast(None)) is not None:
                team.sum(hamiltonian.repulsion(density))
            return None

        def repulsion(density: Floats) -> Floats:
            if comm.size > 1:
                comm.bcast(density)
            return team.sum(hamiltonian.repulsion(density))

        core, overlap = hamiltonian.core + potential, hamiltonian.overlap
        problem = scf.Problem(overlap, core, hamiltonian.projected, nmer.occupied, repulsion)
        limits = tolerance, self.settings.max_cycles
        try:
            solution = _by_any_remedy(problem, guess, trusted, *limits)
            if self._may_be_excited(nmer, solution.density @ overlap, guess @ overlap):
                from nican_fmo import stability

                solution = stability.lowest(solution, problem, self._atomic_guess(nmer), *limits)
        except scf.NotConverged as error:
            raise NicanError(
                f"The SCF of {self.structure.describe(nmer.members)} did not converge: {error}. "
                "Direct minimisation failed too. Check the charge and the geometry there, or raise "
                "scf.max_cycles."
            ) from None
        comm.bcast(None)
        return solution

    def _may_be_excited(self, nmer: Nmer, found: Floats, guess: Floats) -> bool:
        """The solution and its guess are given as D S."""
        if _D_OR_F_BLOCK.intersection(self.structure.system.numbers[nmer.atoms].tolist()):
            return True
        moved = 2 * nmer.occupied - float(np.vdot(found, guess.T)) / 2
        return len(nmer.members) > 1 and moved > _MOST_MOVED_ELECTRONS


class _Hamiltonian:
    """What an n-mer's SCF needs besides the field."""

    def __init__(self, engine: Engine, nmer: Nmer, products: Products, team: Team) -> None:
        structure, comm = engine.structure, team.comm
        positions = structure.positions[nmer.atoms]
        attraction, nuclei = products.blank(), Charge.nuclei(positions, nmer.charges)
        chosen = share(products.order, comm)
        add_potential(structure.basis, attraction, chosen, nuclei, 1.0, 0.0)
        self.core = team.sum(products.matrix(attraction))
        self.core += products.kinetic
        elements, numbers = structure.basis.elements, structure.system.numbers[nmer.atoms].tolist()
        if comm.rank == 0 and any(elements[number].core_potential for number in numbers):
            from nican_fmo.libraries import core_potentials

            self.core += core_potentials(elements, numbers, positions, structure.system.cartesian)
        self.overlap = products.overlap
        self.projected = hybrids.projected(structure, nmer, engine.hybrids)
        distances = np.linalg.norm(positions[:, None] - positions, axis=2)
        np.fill_diagonal(distances, np.inf)
        self.nuclear = float(nmer.charges @ (1 / distances) @ nmer.charges) / 2
        columns = Columns(products)
        room_bytes = team.room_bytes(columns) - 8 * scf_doubles(products.size)
        self.repulsion = Repulsion(columns, room_bytes, comm.rank, comm.size)
        self.nbytes = self.repulsion.nbytes + self.core.nbytes + products.nbytes


def _by_any_remedy(
    problem: scf.Problem, guess: Floats, trusted: bool, tolerance: float, cycles: int
) -> scf.Solution:
    with suppress(scf.NotConverged):
        return scf.solve(problem, guess, trusted, tolerance, cycles)
    from nican_fmo import descent

    found = descent.solve(problem, guess, tolerance, cycles)
    return replace(found, guess_energy=problem.energy(guess))


def _correlate(nmer: Nmer, products: Products, solution: scf.Solution | None, team: Team) -> float:
    levels, orbitals = team.comm.bcast(solution and solution.canonical())
    active, filled = slice(nmer.frozen, None), nmer.occupied - nmer.frozen
    columns = Columns(products)
    return mp2.correlation(
        columns, levels[active], orbitals[:, active], filled, team.room_bytes(columns), team.comm
    )


def _populations(nmer: Nmer, density: Floats, overlap: Floats) -> Floats:
    return np.bincount(nmer.function_atoms, (density * overlap).sum(axis=1)).astype(float)
