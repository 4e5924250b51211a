"""Minimise the SCF energy directly, for orbitals too close in energy for iteration to settle."""

import numpy as np
from scipy.optimize import minimize

from nican_fmo.methods import scf
from nican_fmo.model.arrays import Floats

_ROUNDS = 10
_LEAST_GAP_HARTREE = 0.1
_MARGIN = 30
"""The iteration that confirms a minimum may multiply its gradient."""


def solve(problem: scf.ScfProblem, guess: Floats, tolerance: float, cycles: int) -> scf.Solution:
    """Go downhill from the density `guess`, and let the usual iteration confirm the result."""
    basis = scf.orthonormal(problem.overlap)
    if problem.projected.size:
        hybrids, sizes, _ = np.linalg.svd(basis.T @ problem.projected)
        basis = basis @ hybrids[:, len(sizes) :]
    dual = problem.overlap @ basis
    orbitals = basis @ np.linalg.eigh(-dual.T @ guess @ dual)[1]
    for _ in range(_ROUNDS if 0 < problem.occupied < basis.shape[1] else 0):
        orbitals, settled = _round(problem, orbitals, tolerance / _MARGIN, cycles)
        if settled:
            break
    filled = orbitals[:, : problem.occupied]
    return scf.solve(problem, 2 * filled @ filled.T, not problem.projected.size, tolerance, cycles)


def _round(
    problem: scf.ScfProblem, orbitals: Floats, tolerance: float, cycles: int
) -> tuple[Floats, bool]:
    """L-BFGS over X, where filled + empty @ X spans the new density. The filled come first."""
    count = problem.occupied
    filled, empty = np.hsplit(orbitals, [count])
    fock = problem.core + problem.repulsion(2 * filled @ filled.T)
    (low, within), (high, above) = (np.linalg.eigh(c.T @ fock @ c) for c in (filled, empty))
    orbitals = np.hstack([filled @ within, empty @ above])
    fock = orbitals.T @ fock @ orbitals
    if 2 * abs(fock[count:, :count]).max() < tolerance:
        return orbitals, True
    scale = 0.5 / np.sqrt(np.maximum(high[:, None] - low, _LEAST_GAP_HARTREE))

    def energy(step: Floats) -> tuple[float, Floats]:
        # The change is formed by itself, so that the total energy's size costs no digits.
        x = step.reshape(scale.shape) * scale
        inverse = np.linalg.inv(np.eye(count) + x.T @ x)
        mixed = x @ inverse
        change = 2 * np.block([[-x.T @ mixed, mixed.T], [mixed, mixed @ x.T]])
        response = orbitals.T @ problem.repulsion(orbitals @ change @ orbitals.T) @ orbitals
        pull = (fock + response) @ np.vstack([inverse, mixed])
        gradient = 4 * (pull[count:] - mixed @ (pull[:count] + x.T @ pull[count:]))
        return float(np.vdot(change, fock + response / 2)), (gradient * scale).ravel()

    options = {"maxiter": cycles, "ftol": 0, "gtol": tolerance / 10}
    step = minimize(energy, np.zeros(scale.size), jac=True, method="L-BFGS-B", options=options).x
    span = np.vstack([np.eye(count), step.reshape(scale.shape) * scale])
    return orbitals @ np.linalg.qr(span, mode="complete").Q, False
