"""One monomer's Z-vector equations, over its occupied orbitals i and its virtual orbitals a:

    (e_a - e_i) z_ai + 4 (U + G[Z])_ai = 0        Z = sym(C_v z C_o^T)

G is J - K / 2. U holds the derivative Y of the FMO2 energy by this monomer's density, and what the
other monomers' Z add to it. With n the number of SCF dimers that hold the monomer,

    Q = 2 (1 - n) C_o e C_o^T + D (U + G[Z]) D / 2 + sym(C_v z e C_o^T)
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from nican.errors import NicanError
from nican_fmo.expansion.hamiltonian import NmerHamiltonian
from nican_fmo.expansion.records import Monomer
from nican_fmo.methods import scf
from nican_fmo.model.arrays import Floats

_REDUCTION = 1e-2
"""Of the residual in one sweep. More is wasted while the other monomers still change."""
_MOST_STEPS = 100


def solve(
    hamiltonian: NmerHamiltonian,
    monomer: Monomer,
    dimers: int,
    drive: Floats,
    start: Floats,
    repulsion: Callable[[Floats], Floats],
) -> tuple[Floats, Floats, float]:
    """Improve Z from `start`, with U as `drive`. Return Z, Q and the residual at the start."""
    overlap = hamiltonian.overlap
    density = monomer.density
    basis = scf.orthonormal(overlap)
    require_independent(basis)
    projected = basis.T @ hamiltonian.projected
    fock = basis.T @ (hamiltonian.core + monomer.potential + repulsion(density)) @ basis
    energies, vectors = np.linalg.eigh(fock + scf.PROJECTOR_HARTREE * projected @ projected.T)
    count = hamiltonian.nmer.occupied
    occupied, virtual = np.hsplit(basis @ vectors, [count])
    gaps = np.subtract.outer(energies[count:], energies[:count])

    def in_functions(z: Floats) -> Floats:
        half = virtual @ z @ occupied.T / 2
        return half + half.T

    def left_side(flat: Floats) -> Floats:
        z = flat.reshape(gaps.shape)
        return (gaps * z + 4 * virtual.T @ repulsion(in_functions(z)) @ occupied).ravel()

    z = 2 * virtual.T @ overlap @ start @ overlap @ occupied
    residual = -4 * (virtual.T @ drive @ occupied).ravel() - left_side(z)
    if residual.any():
        shape = (gaps.size, gaps.size)
        step, _ = cg(  # If it falls short, the next sweep sees that in its residual.
            LinearOperator(shape, left_side, dtype=float),
            residual,
            rtol=_REDUCTION,
            maxiter=_MOST_STEPS,
            M=LinearOperator(shape, lambda flat: flat / gaps.ravel(), dtype=float),
        )
        z = z + step.reshape(gaps.shape)
    matrix = in_functions(z)
    q = 2 * (1 - dimers) * (occupied * energies[:count]) @ occupied.T
    q += density @ (drive + repulsion(matrix)) @ density / 2
    q += in_functions(z * energies[:count])
    # The projector's orbitals have huge gaps, which magnify the rounding in their rows.
    return matrix, q, float(abs(residual / np.maximum(gaps.ravel(), 1)).max(initial=0))


def require_independent(basis: Floats) -> None:
    """An SCF that leaves combinations of its functions out has a term that we do not compute."""
    if basis.shape[1] < len(basis):
        raise NicanError(
            "The basis functions are nearly dependent here, so the gradient would not be exact. "
            "Choose a basis with fewer diffuse functions."
        )
