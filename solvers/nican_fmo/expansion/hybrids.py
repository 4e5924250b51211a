"""Hybrid orbital projection: Nakano et al., Chem. Phys. Lett. 318, 614 (2000)."""

import numpy as np

from nican.errors import InputError
from nican_fmo.expansion.nmers import TABLE_CARBON, Nmer, Structure
from nican_fmo.integrals import basis_sets
from nican_fmo.integrals.functions import ElementBasis, monomials
from nican_fmo.integrals.products import Products
from nican_fmo.model.arrays import Floats


def table(structure: Structure) -> Floats:
    """The hybrid along +z, the other three and the core, as rows over carbon's functions."""
    system, basis = structure.system, structure.basis
    if (rows := system.hybrids) is not None:
        overlap = Products(basis, basis.shells([TABLE_CARBON], np.zeros((1, 3)))).overlap
        gram = rows @ overlap @ rows.T
        if abs(gram.diagonal() - 1).max() > 0.1 or abs(gram - np.eye(5)).max() > 0.5:
            raise InputError(
                f"The rows of hybrids are far from orthonormal in {system.basis}: their overlaps "
                f"are off by up to {abs(gram - np.eye(5)).max():.2f}. Check that the table is this "
                "basis's, or leave hybrids out to have them generated."
            )
        return rows

    carbon = system.basis_of(6).lower()
    hydrogen = system.basis_of(1).lower()

    def generate() -> list[list[float]]:
        from nican_fmo.expansion.methane import localise

        return list(localise(carbon, hydrogen, system.cartesian).tolist())

    return np.array(basis_sets.cached(["hybrids", carbon, hydrogen, system.cartesian], generate))


def projected(structure: Structure, nmer: Nmer, hybrids: Floats) -> Floats:
    """S c for each hybrid that belongs to the other side of a cut, as columns."""
    system, basis, size = structure.system, structure.basis, nmer.shells.size
    if not nmer.cuts:
        return np.empty((size, 0))
    key = 6 if system.hybrids is None else TABLE_CARBON
    centres = [cut.detached for cut in nmer.cuts]
    shells = basis.shells(
        system.numbers[nmer.atoms].tolist() + [key] * len(centres),
        structure.positions[[*nmer.atoms, *centres]],
    )
    own = len(nmer.shells.types)
    crossing = np.mgrid[:own, own : len(shells.types)].reshape(2, -1).T.copy()
    overlaps = np.hsplit(Products(basis, shells, crossing).overlap[:size, size:], len(centres))
    columns = []
    for cut, overlap in zip(nmer.cuts, overlaps, strict=True):
        bond = structure.positions[cut.attached] - structure.positions[cut.detached]
        rows = hybrids[:1] if system.fragment_of[cut.detached] in nmer.members else hybrids[1:]
        columns.append(overlap @ turn(basis.elements[key], rotation_onto(bond)) @ rows.T)
    return np.hstack(columns)


def rotation_onto(bond: Floats) -> Floats:
    """The shortest rotation that takes +z to the bond. For -z it is half a turn about y."""
    x, y, z = bond / np.linalg.norm(bond)
    sine = np.hypot(x, y)
    a, b = (x / sine, y / sine) if sine > 1e-12 else (1.0, 0.0)
    cross = np.array([[0, 0, a], [0, 0, b], [-a, -b, 0]])
    return np.eye(3) + sine * cross + (1 - z) * cross @ cross


def turn(element: ElementBasis, rotation: Floats) -> Floats:
    """The matrix that rotates an orbital's coefficients, found by sampling each polynomial."""
    points = np.random.default_rng(0).normal(size=(100, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    blocks = []
    for l, functions in enumerate(element.angular):
        before, after = (
            np.prod(at[:, None] ** np.array(monomials(l)), axis=2) @ functions.T
            for at in (points, points @ rotation)
        )
        blocks.append(np.linalg.lstsq(before, after)[0])
    matrix, first = np.zeros((element.size, element.size)), 0
    for l in (l for shell in element.shells for l in shell.momenta):
        span = slice(first, first := first + len(blocks[l]))
        matrix[span, span] = blocks[l]
    return matrix
