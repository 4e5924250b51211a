"""Carbon's hybrids in any basis, from methane's localised orbitals."""

import numpy as np
from pyscf import ao2mo, scf
from scipy.optimize import minimize_scalar

from nican.errors import NicanError
from nican_fmo.integrals import basis_sets
from nican_fmo.integrals.libraries import molecule
from nican_fmo.model.arrays import Floats
from nican_fmo.model.geometry import ANGSTROM_PER_BOHR

_BOND_BOHR = 1.09 / ANGSTROM_PER_BOHR
_BONDS = (
    np.array([[0, 0, 3], [8**0.5, 0, -1], [-(2**0.5), -(6**0.5), -1], [-(2**0.5), 6**0.5, -1]]) / 3
)


def localise(basis: str, hydrogen_basis: str, cartesian: bool) -> Floats:
    """Carbon's part of the four bonds and the core, as rows of norm one.

    The criterion is Edmiston and Ruedenberg's, Rev. Mod. Phys. 35, 457 (1963). Methane's symmetry
    leaves it one angle to choose, between the core and the symmetric valence orbital.
    """
    elements = {
        6: basis_sets.load(basis, 6, cartesian),
        1: basis_sets.load(hydrogen_basis, 1, cartesian),
    }
    positions = np.vstack([np.zeros(3), _BOND_BOHR * _BONDS])
    mole, ours = molecule(elements, [6, 1, 1, 1, 1], positions, cartesian)
    solver = scf.RHF(mole).run(conv_tol=1e-12, conv_tol_grad=1e-8, chkfile=None)
    if not solver.converged:
        raise NicanError(f"Methane does not converge in {basis}. Give hybrids in the job.")
    orbitals = solver.mo_coeff[:, :5]
    orbitals = orbitals * np.sign((mole.intor("int1e_ovlp") @ orbitals)[elements[6].size] + 1e-9)
    towards = _BONDS @ (orbitals[:, 1] @ mole.intor("int1e_r") @ orbitals[:, 2:])
    towards /= np.linalg.norm(towards, axis=1, keepdims=True)
    integrals = ao2mo.restore(1, ao2mo.kernel(mole, orbitals), 5)

    def mix(angle: float) -> Floats:
        cos, sin = np.cos(angle), np.sin(angle)
        bonds = np.hstack([np.tile([-sin, cos], (4, 1)), 3**0.5 * towards]) / 2
        return np.vstack([bonds, [cos, sin, 0, 0, 0]])

    def spread(angle: float) -> float:
        return -float(np.einsum("pqrs,ip,iq,ir,is", integrals, *[mix(angle)] * 4))

    best = minimize_scalar(spread, bounds=(-0.5, 0.5), options={"xatol": 1e-10}).x
    carbon = slice(elements[6].size)
    rows = np.linalg.solve(ours, orbitals @ mix(best).T)[carbon].T
    overlap = (ours.T @ mole.intor("int1e_ovlp") @ ours)[carbon, carbon]
    return np.asarray(rows / np.sqrt(np.einsum("hm,mn,hn->h", rows, overlap, rows))[:, None])
