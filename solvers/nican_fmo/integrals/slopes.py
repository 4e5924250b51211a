"""The derivatives of one-electron integrals, as plain integrals over the functions' slopes.

    d/dx x^n exp(-a r^2) = (n x^(n-1) - 2 a x^(n+1)) exp(-a r^2)

So a shell's slopes lie in one more shell on the same exponents, which the usual kernels can treat.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from nican_fmo.integrals.functions import ElementBasis, Shell, monomials
from nican_fmo.integrals.products import Charge, Products, add_potential, share
from nican_fmo.integrals.shells import Basis
from nican_fmo.model.arrays import Floats, Mask

THRESHOLD = 1e-11
_SLOPES = 1000
"""Added to an element's key, it gives the key of its slopes."""


class _RawShell(Shell):
    def normalised(self) -> Floats:
        return self.coefficients


class SlopeBasis(Basis):
    """The elements' functions, and the functions that their slopes are made of."""

    def __init__(self, elements: Mapping[int, ElementBasis]) -> None:
        found = {key: _slopes_of(element) for key, element in elements.items()}
        super().__init__({**elements, **{key + _SLOPES: found[key][0] for key in found}})
        self.recipes = {key: found[key][1] for key in found}
        """For each axis, the slopes of an element's functions as rows over those."""


class Slopes:
    """The products of some atoms' slopes with the functions of other atoms, or of the same."""

    def __init__(
        self,
        basis: SlopeBasis,
        keys: Sequence[int],
        positions: Floats,
        other_keys: Sequence[int],
        other_positions: Floats,
        moving: Mask | None = None,
    ) -> None:
        """Only the `moving` atoms get slopes. The gradient on the others comes out as zero."""
        self._basis = basis
        self._recipes = [basis.recipes[key] for key in keys]
        shells = basis.shells(
            [key + _SLOPES for key in keys] + list(other_keys),
            np.vstack([positions, other_positions]),
        )
        own = int(np.count_nonzero(shells.atoms < len(keys)))
        crossing = np.mgrid[:own, own : len(shells.types)].reshape(2, -1).T.copy()
        if moving is not None:
            crossing = crossing[moving[shells.atoms[crossing[:, 0]]]]
        self._products = Products(basis, shells, crossing)
        self._shells = shells
        self._crossing = crossing
        self.count = int(shells.starts[own])
        """Of the functions that the slopes are made of, which come first."""

    def overlap(self, weights: Floats) -> Floats:
        """Return the gradient of sum_mn W_mn <m|n> as the functions m move, for each atom."""
        return self.contract(self._products.overlap, weights)

    def kinetic(self, weights: Floats) -> Floats:
        return self.contract(self._products.kinetic, weights)

    def coulomb(self, weights: Floats, sources: Iterable[Charge], comm: Any) -> Floats:
        """Return this rank's share of the same for <m|V|n>, in the potential of these charges."""
        products = self._products
        return self.contract(potential_matrix(self._basis, products, sources, comm), weights)

    def with_plain_products(self) -> Products:
        """Return these products together with those among the other functions."""
        own = self._crossing[:, 1].min()
        plain = own + np.column_stack(np.tril_indices(len(self._shells.types) - own))
        return Products(self._basis, self._shells, np.vstack([plain, self._crossing]))

    def contract(self, matrix: Floats, weights: Floats) -> Floats:
        """Return the same for any operator, given its matrix over the slopes and the functions."""
        block = matrix[: self.count, self.count :]
        gradient = np.empty((len(self._recipes), 3))
        row = 0
        column = 0
        for atom, recipe in enumerate(self._recipes):
            _, functions, slopes = recipe.shape
            traces = weights[row : row + functions] @ block[column : column + slopes].T
            gradient[atom] = -np.einsum("xms,ms->x", recipe, traces)
            row += functions
            column += slopes
        return gradient


def potential_matrix(
    basis: Basis, products: Products, sources: Iterable[Charge], comm: Any
) -> Floats:
    """Return this rank's share of <m|V|n>, for the potential V of these charges."""
    potential = products.blank()
    chosen = share(products.order, comm)
    for source in sources:
        add_potential(basis, potential, chosen, source, 1.0, THRESHOLD)
    return products.matrix(potential)


def at_points(basis: SlopeBasis, positions: Floats, sources: Iterable[Charge], comm: Any) -> Floats:
    """Return this rank's share of the charges' potential and its gradient, as rows of four."""
    count = len(positions)
    if not count:
        return np.zeros((0, 4))
    layout = np.column_stack([np.ones(count, dtype=np.int64), 4 * np.arange(count)])
    points = Charge.points(positions, layout, np.ones(4 * count))
    points.weights[:] = 0
    chosen = share(np.arange(count), comm)
    for source in sources:
        add_potential(basis, points, chosen, source, 1.0, THRESHOLD)
    return points.weights.reshape(count, 4)


def _slopes_of(element: ElementBasis) -> tuple[ElementBasis, Floats]:
    shells = []
    blocks = []
    for shell in element.shells:
        momenta = []
        columns = []
        for l, column in zip(shell.momenta, shell.normalised().T, strict=True):
            momenta.append(l + 1)
            columns.append(-2 * shell.exponents * column)
            if l:
                momenta.append(l - 1)
                columns.append(column)
            blocks.append(element.angular[l] @ _monomial_slopes(l))
        shells.append(_RawShell(shell.exponents, tuple(momenta), np.column_stack(columns)))
    angular = tuple(np.eye(len(monomials(l))) for l in range(len(element.angular) + 1))
    recipe = np.array([block_diag(*(block[axis] for block in blocks)) for axis in range(3)])
    return ElementBasis(tuple(shells), angular, np.empty(0), []), recipe


def _monomial_slopes(l: int) -> Floats:
    """For each axis, each monomial's slope over those of degree l + 1 and then l - 1."""
    targets = monomials(l + 1) + (monomials(l - 1) if l else [])
    places = {tuple(powers): place for place, powers in enumerate(targets)}
    slopes = np.zeros((3, len(monomials(l)), len(targets)))
    for row, powers in enumerate(monomials(l)):
        for axis, step in enumerate(np.eye(3, dtype=np.int64)):
            slopes[axis, row, places[tuple(powers + step)]] = 1
            if powers[axis]:
                slopes[axis, row, places[tuple(powers - step)]] = powers[axis]
    return slopes
