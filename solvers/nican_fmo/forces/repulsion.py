"""The gradient of the electrons' repulsion within one n-mer, from PySCF's derivative integrals."""

from typing import Any

import numpy as np
from pyscf.scf import _vhf, hf, jk

from nican_fmo.expansion.nmers import Nmer, Structure
from nican_fmo.integrals.libraries import molecule
from nican_fmo.model.arrays import Floats

_THRESHOLD = 1e-11


def repulsion_gradient(
    structure: Structure, nmer: Nmer, density: Floats, other: Floats | None, comm: Any
) -> Floats:
    """Return this rank's share of the gradient of Tr(A G[D]), where G = J - K / 2.

    A is `other`, or else D / 2. Each rank takes the slopes of a range of shells.
    """
    system = structure.system
    numbers = system.numbers[nmer.atoms].tolist()
    positions = structure.positions[nmer.atoms]
    mole, ours = molecule(structure.basis.elements, numbers, positions, system.cartesian)
    matrices = [ours @ each @ ours.T for each in (density, other) if each is not None]
    bounds = np.searchsorted(mole.ao_loc, np.linspace(0, mole.nao, comm.size + 1))
    first, end = bounds[comm.rank : comm.rank + 2].tolist()
    gradient = np.zeros((len(numbers), 3))
    if first == end:
        return gradient

    screen = _vhf._VHFOpt(
        mole,
        "int2e_ip1",
        "CVHFnrs8_prescreen",
        dmcondname="CVHFnr_dm_cond",
        direct_scf_tol=_THRESHOLD,
    )
    screen.q_cond = hf.SCF(mole).init_direct_scf().q_cond
    found = jk.get_jk(
        mole,
        [each for each in matrices for _ in "JK"],
        ["ijkl,lk->ij", "ijkl,jk->il"] * len(matrices),
        intor="int2e_ip1",
        aosym="s2kl",
        comp=3,
        shls_slice=(first, end, *(0, mole.nbas) * 3),
        vhfopt=screen,
    )
    rows = slice(mole.ao_loc[first], mole.ao_loc[end])
    atoms = np.arange(len(numbers)).repeat(np.diff(mole.aoslice_by_atom()[:, 2:]).ravel())
    for coulomb, exchange, partner in zip(found[::2], found[1::2], matrices[::-1], strict=True):
        by_function = np.einsum("xmn,mn->mx", coulomb - exchange / 2, partner[rows])
        np.add.at(gradient, atoms[rows], -2 * by_function)
    return gradient
