"""The lowest eigenvectors of a symmetric matrix that has a mirror symmetry, by Davidson's method.

SciPy's solvers cannot shift the preconditioner for each vector, and need several times as many
products for excited levels.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from nican.errors import NicanError
from nican_tdwp.model.constants import Array

_MAX_ITERATIONS = 200
_KEPT_BLOCKS = 5
SIGNS = (1, -1)


class SymmetricMatrix(Protocol):
    """What the method asks of a matrix. Each takes and returns vectors as rows."""

    def apply(self, vectors: Array) -> Array: ...

    def mirror(self, vectors: Array) -> Array: ...

    def precondition(self, residuals: Array, energies: Array) -> Array: ...


class _Subspace:
    """An orthonormal subspace of one symmetry, with the matrix's products."""

    def __init__(self, size: int, capacity: int) -> None:
        self.basis, self.products = np.empty((2, capacity, size))
        self.projected = np.empty((capacity, capacity))
        self.used = 0

    def orthonormal(self, vectors: Array) -> Array:
        """What these vectors add to the subspace."""
        basis = self.basis[: self.used]
        for _ in range(2):
            vectors = vectors - (vectors @ basis.T) @ basis
            overlaps, mixing = np.linalg.eigh(vectors @ vectors.T)
            new = overlaps > 1e-10
            vectors = (mixing[:, new] / np.sqrt(overlaps[new])).T @ vectors
        return vectors

    def extend(self, vectors: Array, products: Array) -> None:
        old = self.used
        self.used = self.used + len(vectors)
        self.basis[old : self.used] = vectors
        self.products[old : self.used] = products
        self.projected[old : self.used, : self.used] = products @ self.basis[: self.used].T

    def solve(self) -> tuple[Array, Array]:
        """The eigenvalues within the subspace, and their mixtures of its basis as columns."""
        return np.linalg.eigh(self.projected[: self.used, : self.used], UPLO="L")

    def ritz(self, mixing: Array) -> tuple[Array, Array]:
        """Those mixtures as vectors, and the matrix times each."""
        return mixing.T @ self.basis[: self.used], mixing.T @ self.products[: self.used]


def lowest(
    operator: SymmetricMatrix,
    guesses: Array,
    count: int,
    tolerance: float,
    progress: Callable[[int], None] = lambda converged: None,
) -> tuple[Array, Array, Array]:
    """Eigenvalues, eigenvectors and their signs under the mirror, with residuals in tolerance.

    There must be more guesses than `count`: the rest are refined less far, to catch a level that
    the guesses put too high.
    """
    tracked, size = guesses.shape
    sectors = [_Subspace(size, capacity(tracked)) for _ in SIGNS]
    fresh = [_part(operator, guesses, sign) for sign in SIGNS]
    for _ in range(_MAX_ITERATIONS):
        _extend(operator, sectors, fresh)
        solutions = [sector.solve() for sector in sectors]
        ordered = np.sort(np.concatenate([values for values, _ in solutions]))
        wanted = ordered[count - 1]
        top = ordered[min(tracked, len(ordered)) - 1]
        fresh = []
        found = []
        converged = 0
        for sign, sector, (values, mixing) in zip(SIGNS, sectors, solutions, strict=True):
            energies = values[values <= top]
            vectors, residuals = sector.ritz(mixing[:, : len(energies)])
            residuals -= energies[:, None] * vectors
            norms = np.linalg.norm(residuals, axis=1)
            active = norms > np.maximum(tolerance, 0.3 * (energies - wanted))
            converged += int(np.count_nonzero(~active & (energies <= wanted)))
            found += [(e, v, sign) for e, v in zip(energies, vectors, strict=True)]
            steps = operator.precondition(residuals[active], energies[active])
            fresh.append(_part(operator, steps / np.linalg.norm(steps, axis=1)[:, None], sign))
            if sector.used + len(steps) > len(sector.basis):
                kept = sector.ritz(mixing[:, : len(sector.basis) // 2 - 1])
                sector.used = 0
                sector.extend(*kept)
        progress(converged)
        if not any(map(len, fresh)):
            found.sort(key=lambda level: level[0])
            values, vectors, signs = map(np.array, zip(*found[:count], strict=True))
            return values, vectors, signs
    raise NicanError(
        f"The reactant's levels did not converge in {_MAX_ITERATIONS} iterations. Move the "
        "reference geometry nearer to the minimum, or ask for fewer levels."
    )


def capacity(tracked: int) -> int:
    """The most vectors that each of the two subspaces holds."""
    return max(24, _KEPT_BLOCKS * tracked // 2 + 2)


def _part(operator: SymmetricMatrix, vectors: Array, sign: int) -> Array:
    """The part of each vector that is even (1) or odd (-1) in the mirror."""
    return (vectors + sign * operator.mirror(vectors)) / 2


def _extend(operator: SymmetricMatrix, sectors: list[_Subspace], fresh: list[Array]) -> None:
    """An even and an odd vector share one product, since the matrix does not mix them."""
    fresh = [sector.orthonormal(vectors) for sector, vectors in zip(sectors, fresh, strict=True)]
    packed = np.zeros((max(map(len, fresh)), fresh[0].shape[1]))
    for vectors in fresh:
        packed[: len(vectors)] += vectors
    products = operator.apply(packed)
    for sign, sector, vectors in zip(SIGNS, sectors, fresh, strict=True):
        sector.extend(vectors, _part(operator, products[: len(vectors)], sign))
