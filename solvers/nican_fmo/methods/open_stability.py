"""The way down from an open shell's SCF solution that is a saddle point, and not a minimum.

A rotation exp(X) of one spin's orbitals, whose occupations are n, changes its density by
dD_pq = X_pq (n_q - n_p). With F over the orbitals, the energy's Hessian acts as

    (H X)_pq = (F X - X F + response[dD])_pq (n_q - n_p)

In ROHF both spins have the same X, and their terms add.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import expm

from nican_fmo.methods import open_shell, scf
from nican_fmo.methods.open_shell import OpenProblem, OpenSolution
from nican_fmo.methods.stability import CLEARLY_LOWER, DESCENTS, falling_mode
from nican_fmo.model.arrays import Floats


def lowest(
    solution: OpenSolution, problem: OpenProblem, tolerance: float, cycles: int
) -> OpenSolution:
    for _ in range(DESCENTS):
        downhill = _downhill(solution, problem)
        if downhill is None:
            break
        found = solution
        with suppress(scf.NotConverged):
            found = open_shell.solve(problem, downhill, True, tolerance, cycles)
        if found.energy > solution.energy - CLEARLY_LOWER:
            break
        solution = replace(found, guess_energy=solution.guess_energy)
    return solution


def _downhill(solution: OpenSolution, problem: OpenProblem) -> Floats | None:
    """Return the densities of least energy along the Hessian's lowest mode, if that curves down."""
    size = solution.orbitals.shape[2] - problem.projected.shape[1]
    orbitals = solution.orbitals[:, :, :size]
    fock = solution.fock[:, :size, :size]
    occupations = np.where(np.arange(size) < np.array(problem.electrons)[:, None], 1.0, 0.0)
    differences = occupations[:, None, :] - occupations[:, :, None]

    def joined(by_spin: Floats) -> Floats:
        return by_spin.sum(axis=0) if problem.is_restricted else by_spin

    free = joined(differences) > 0

    def generator(step: Floats) -> Floats:
        lower = np.zeros(free.shape)
        lower[free] = step
        return lower - lower.mT

    def hessian_times(step: Floats) -> Floats:
        x = generator(step)
        response = problem.mean_field.response(orbitals @ (x * differences) @ orbitals.mT)
        moved = fock @ x - x @ fock + orbitals.mT @ response @ orbitals
        return joined(moved * differences)[free]

    def turned(step: Floats) -> Floats:
        rotated = orbitals @ expm(generator(step))
        return open_shell.densities_of(open_shell.occupied_of(rotated, problem.electrons))

    energies = fock.diagonal(axis1=1, axis2=2)
    gaps = joined((energies[:, :, None] - energies[:, None, :]) * differences)[free]
    # A functional's response is taken at the last density that was built.
    problem.mean_field.build(open_shell.densities_of(solution.occupied))
    mode = falling_mode(hessian_times, abs(gaps))
    if mode is None:
        return None
    mode /= np.linalg.norm(generator(mode), 2, axis=(-2, -1)).max()
    tried = (turned(angle * mode) for angle in np.linspace(0.2, np.pi / 2, 8))
    return min(tried, key=lambda densities: problem.mean_field.build(densities)[0])
