"""One n-mer's SCF on a team of ranks: every way to converge it, and to leave an excited state."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nican.errors import NicanError
from nican_fmo.expansion.hamiltonian import NmerHamiltonian
from nican_fmo.expansion.nmers import Nmer, Structure
from nican_fmo.expansion.team import Team
from nican_fmo.methods import scf
from nican_fmo.methods.kohn_sham import KohnSham
from nican_fmo.methods.mean_field import MeanField, RestrictedHartreeFock
from nican_fmo.model.arrays import Floats

_D_OR_F_BLOCK = {*range(21, 31), *range(39, 49), *range(57, 81), *range(89, 113)}
"""The orbitals that such an ion fills on its own may be the wrong ones among its ligands."""
_MOST_MOVED_ELECTRONS = 0.4
"""If more leave the monomers' orbitals, these were a poor guide. A hydrogen bond moves far less."""


def solve(
    structure: Structure,
    hamiltonian: NmerHamiltonian,
    potential: Floats,
    guess: Floats,
    trusted: bool,
    tolerance: float,
    team: Team,
) -> scf.Solution | None:
    """Solve an n-mer in the environment's potential. The leader alone returns the solution."""
    nmer = hamiltonian.nmer
    overlap = hamiltonian.overlap
    limits = tolerance, structure.system.scf.max_cycles

    def converge(summed: Callable[..., Floats]) -> scf.Solution:
        mean_field = _mean_field(hamiltonian, potential, summed)
        problem = scf.ScfProblem(overlap, mean_field, hamiltonian.projected, nmer.occupied)
        try:
            solution = _by_any_remedy(problem, guess, trusted, *limits)
        except scf.NotConverged as error:
            raise NicanError(
                f"The SCF of {structure.describe(nmer.members)} did not converge: {error}. "
                "Direct minimisation failed too. Check the charge and the geometry there, or "
                "raise scf.max_cycles."
            ) from None
        if _may_be_excited(structure, nmer, solution.density @ overlap, guess @ overlap):
            from nican_fmo.methods import stability

            return stability.lowest(solution, problem, atomic_guess(structure, nmer), *limits)
        return solution

    return team.iterate(partial(_share, hamiltonian, tolerance), converge)


def _share(hamiltonian: NmerHamiltonian, tolerance: float, term: str, *arguments: Any) -> Floats:
    """Return this rank's share of the term that the leader asks for."""
    functional = hamiltonian.functional
    if functional and term == "xc potential":
        return functional.potential(*arguments)
    if functional and term == "xc response":
        return functional.response(*arguments)
    density, coulomb, exchange = arguments
    return hamiltonian.repulsion(density, coulomb, exchange, tolerance)


def _mean_field(
    hamiltonian: NmerHamiltonian, potential: Floats, summed: Callable[..., Floats]
) -> MeanField:
    """`summed` gives the sum of `_share` over the ranks."""
    functional = hamiltonian.functional
    exchange = functional.exchange if functional else 1.0
    core = hamiltonian.core + potential
    linear = RestrictedHartreeFock(core, partial(summed, "repulsion"), exchange)
    if functional is None:
        return linear
    return KohnSham(linear, partial(summed, "xc potential"), partial(summed, "xc response"))


def atomic_guess(structure: Structure, nmer: Nmer) -> Floats:
    """The free atoms' densities, each scaled to its share of the electrons."""
    guess = np.zeros((nmer.shells.size, nmer.shells.size))
    scale = 2 * nmer.occupied / nmer.charges.sum()
    for place, number in enumerate(structure.system.numbers[nmer.atoms].tolist()):
        own = np.flatnonzero(nmer.function_atoms == place)
        element = structure.basis.elements[number]
        part = nmer.charges[place] / (number - element.core_electrons)
        guess[np.ix_(own, own)] = element.density * scale * part
    return guess


def _by_any_remedy(
    problem: scf.ScfProblem, guess: Floats, trusted: bool, tolerance: float, cycles: int
) -> scf.Solution:
    with suppress(scf.NotConverged):
        return scf.solve(problem, guess, trusted, tolerance, cycles)
    from nican_fmo.methods import descent

    found = descent.solve(problem, guess, tolerance, cycles)
    return replace(found, guess_energy=problem.energy(guess))


def _may_be_excited(structure: Structure, nmer: Nmer, found: Floats, guess: Floats) -> bool:
    """Whether to look for a lower state. The solution and its guess are given as D S."""
    real_atoms = nmer.atoms[nmer.charges > 0]
    if _D_OR_F_BLOCK.intersection(structure.system.numbers[real_atoms].tolist()):
        return True
    moved = 2 * nmer.occupied - float(np.vdot(found, guess.T)) / 2
    return len(nmer.members) > 1 and moved > _MOST_MOVED_ELECTRONS
