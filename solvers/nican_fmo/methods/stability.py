"""The way down from an SCF solution that is not the lowest, as open d and f shells often give.

The test is Seeger and Pople's, J. Chem. Phys. 66, 3045 (1977), within real RHF.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse.linalg import lobpcg

from nican_fmo.methods import descent, scf
from nican_fmo.model.arrays import Floats

CLEARLY_LOWER = 1e-5
DESCENTS = 5


def lowest(
    solution: scf.Solution, problem: scf.ScfProblem, other: Floats, tolerance: float, cycles: int
) -> scf.Solution:
    """Try another guess, then follow any rotation of the orbitals that lowers the energy."""

    def attempt(solve: Callable[..., scf.Solution], guess: Floats) -> bool:
        nonlocal solution
        with suppress(scf.NotConverged):
            found = solve(problem, guess, tolerance=tolerance, cycles=cycles)
            if found.energy < solution.energy - CLEARLY_LOWER:
                solution = replace(found, guess_energy=solution.guess_energy)
                return True
        return False

    attempt(partial(scf.solve, trusted=False), other)
    for _ in range(DESCENTS):
        downhill = _downhill(solution, problem)
        if downhill is None or not attempt(descent.solve, downhill):
            break
    return solution


def _downhill(solution: scf.Solution, problem: scf.ScfProblem) -> Floats | None:
    """Return the density of least energy along the Hessian's lowest mode, if that curves down.

    For a rotation X between occupied orbitals i and virtual ones a, the Hessian acts as

        (H X)_ai = (e_a - e_i) X_ai + response[dD]_ai,  dD = 2 C_virtual X C_occupied^T + transpose
    """
    orbital_energies, orbitals = solution.canonical()
    count = problem.occupied
    end = np.searchsorted(orbital_energies, scf.PROJECTOR_HARTREE / 100)
    occupied = orbitals[:, :count]
    virtual = orbitals[:, count:end]
    gaps = (orbital_energies[count:end, None] - orbital_energies[:count]).ravel()

    def hessian_times(step: Floats) -> Floats:
        change = 2 * virtual @ step.reshape(-1, count) @ occupied.T
        response = virtual.T @ problem.mean_field.response(change + change.T) @ occupied
        return gaps * step + response.ravel()

    problem.mean_field.build(solution.density)  # A functional's response depends on the density.
    mode = falling_mode(hessian_times, gaps)
    if mode is None:
        return None
    left, sizes, right = np.linalg.svd(mode.reshape(-1, count), full_matrices=False)

    def turned(angle: float) -> Floats:
        angles = angle * sizes / sizes[0]
        moved = occupied @ right.T * (np.cos(angles) - 1) + virtual @ left * np.sin(angles)
        return scf.make_rdm1(occupied + moved @ right)

    return min(map(turned, np.linspace(0.2, np.pi / 2, 8)), key=problem.energy)


def falling_mode(hessian_times: Callable[[Floats], Floats], gaps: Floats) -> Floats | None:
    """Return the Hessian's lowest mode, if that curves down. `gaps` is roughly its diagonal."""
    if not gaps.size:
        return None
    scale = 1 / (gaps[:, None] + 0.05)
    with warnings.catch_warnings(action="ignore"):  # A mode that curves down need not be exact.
        values, modes = lobpcg(
            lambda steps: np.column_stack([hessian_times(step) for step in steps.T]),
            np.random.default_rng(0).normal(size=scale.shape) * scale**2,
            M=lambda residuals: residuals * scale,
            tol=1e-4,
            maxiter=60,
            largest=False,
        )
    return modes[:, 0] if values[0] < -1e-4 else None
