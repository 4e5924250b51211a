"""The products of an n-mer's functions as Gaussians of charge, and their one-electron integrals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nican_fmo.integrals.kernels import coulomb, products
from nican_fmo.integrals.kernels.tables import (
    BOUND,
    CLASS,
    COLUMN,
    COUNT,
    DEGREE,
    GAUSSIAN,
    HEIGHT,
    HIGHEST,
    INVERSE_EXPONENT,
    LANES,
    OFFSET,
    PAIR,
    ROW,
    WIDTH,
)
from nican_fmo.integrals.shells import Basis, Shells
from nican_fmo.model.arrays import Floats, Integers, starts_of

_POINT_INVERSE_EXPONENT = 1e-20
"""The inverse exponent of a Gaussian that stands for a point."""


@dataclass(frozen=True, eq=False)
class Charge:
    """A distribution of charge, counted positive for electrons, as Hermite Gaussians:

    rho(r) = sum_P sum_tuv w_Ptuv (d/dP_x)^t (d/dP_y)^u (d/dP_z)^v (p/pi)^(3/2) exp(-p |r - P|^2)

    Nuclei and multipoles are Gaussians whose exponent p is all but infinite.
    """

    gaussians: Floats
    layout: Integers
    """Each Gaussian's degree, and where the weights of its derivatives start."""
    weights: Floats

    @classmethod
    def points(cls, positions: Floats, layout: Integers, weights: Floats) -> "Charge":
        """Multipoles, whose weights lie in the order of `layout`."""
        gaussians = np.empty((len(layout), GAUSSIAN))
        gaussians[:, :3] = positions
        gaussians[:, INVERSE_EXPONENT] = _POINT_INVERSE_EXPONENT
        # A point has no Schwarz bound. This is about that of a core orbital with its charge.
        gaussians[:, BOUND] = 4 * np.add.reduceat(abs(weights), layout[:, OFFSET])
        return cls(gaussians, layout, weights)

    @classmethod
    def nuclei(cls, positions: Floats, charges: Floats) -> "Charge":
        layout = np.zeros((len(charges), 2), dtype=np.int64)
        layout[:, OFFSET] = np.arange(len(charges))
        return cls.points(positions, layout, -charges)

    def __add__(self, other: "Charge") -> "Charge":
        return Charge(
            np.concatenate([self.gaussians, other.gaussians]),
            np.concatenate([self.layout, other.layout + np.array([0, len(self.weights)])]),
            np.concatenate([self.weights, other.weights]),
        )

    @property
    def nbytes(self) -> int:
        return self.gaussians.nbytes + self.layout.nbytes + self.weights.nbytes

    @cached_property
    def order(self) -> Integers:
        """The Gaussians, with those that the kernel can treat together side by side."""
        return np.lexsort((-self.gaussians[:, BOUND], self.layout[:, HIGHEST]))

    def first_moment(self) -> Floats:
        """Return the integral of r times the charge."""
        starts = self.layout[:, OFFSET]
        slopes = starts[self.layout[:, HIGHEST] > 0, None] + np.arange(1, 4)
        return self.weights[starts] @ self.gaussians[:, :3] + self.weights[slopes].sum(axis=0)


def add_potential(
    basis: Basis, target: Charge, chosen: Integers, source: Charge, factor: float, threshold: float
) -> None:
    """Add the source's potential to the weights of the target's chosen Gaussians."""
    coulomb.add_potential(
        basis.hermite,
        *(target.gaussians, target.layout, chosen),
        *(source.gaussians, source.layout, source.weights),
        *(factor, threshold, _scratch(len(basis.hermite.steps)), target.weights),
    )


def interaction(basis: Basis, one: Charge, other: Charge, threshold: float, comm: Any) -> float:
    """This rank's share of the Coulomb energy between two distributions."""
    if len(one.gaussians) < len(other.gaussians):
        one, other = other, one
    potential = Charge(one.gaussians, one.layout, np.zeros_like(one.weights))
    add_potential(basis, potential, share(one.order, comm), other, 1.0, threshold)
    return float(potential.weights @ one.weights)


def nuclear_repulsion(here: Floats, charges: Floats, there: Floats, others: Floats) -> float:
    """Between two sets of nuclei. None repels itself or its copy."""
    distances = np.linalg.norm(here[:, None] - there, axis=2)
    return float(charges @ (1 / np.where(distances > 0, distances, np.inf)) @ others)


def share(gaussians: Integers, comm: Any) -> Integers:
    """This rank's part of the Gaussians, dealt a vector at a time."""
    if comm.size == 1:
        return gaussians
    return gaussians[np.arange(len(gaussians)) // LANES % comm.size == comm.rank]


def _scratch(derivatives: int) -> Floats:
    return np.empty((3 * derivatives + 16) * LANES)


class Products:
    """The pairs of shells that overlap, sorted so that neighbours can share a tile."""

    def __init__(self, basis: Basis, shells: Shells, which: Integers | None = None) -> None:
        self.basis = basis
        self.size = shells.size
        if which is None:
            which = np.column_stack(np.tril_indices(len(shells.types)))
        kinds = basis.kinds[shells.types][which]
        # A class is tabulated with its heavier shell first.
        which = np.where(kinds[:, :1] < kinds[:, 1:], which[:, ::-1], which)
        rows = np.column_stack([basis.rows[shells.types], shells.starts[:-1]])
        pairs = np.empty((len(which), PAIR), dtype=np.int64)
        pairs[:, [ROW, COLUMN]] = shells.starts[which]
        pairs[:, CLASS] = classes = basis.class_of[kinds[:, 0], kinds[:, 1]]
        depths = rows[which[:, 0], COUNT] * rows[which[:, 1], COUNT]
        bounds = np.zeros(len(which))
        gaussians = np.empty((depths.sum(), GAUSSIAN))
        offsets = np.empty(len(gaussians), dtype=np.int64)
        coefficients = np.empty(depths @ basis.terms[classes])
        overlap, kinetic = np.zeros((2, self.size, self.size))
        used, terms = products.expand(
            *(basis.hermite, basis.classes, basis.primitives),
            *(rows, shells.centres, which, np.zeros(basis.axes_shape)),
            *(pairs, bounds, gaussians, offsets, coefficients, overlap, kinetic),
        )
        for array, length in ((gaussians, used), (offsets, used), (coefficients, terms)):
            array.resize((length, *array.shape[1:]), refcheck=False)
        self.gaussians = gaussians
        self.offsets = offsets
        self.coefficients = coefficients

        # The kernel filled one block of each two, and all of those on the diagonal.
        shell_of = np.arange(len(rows)).repeat(np.diff(shells.starts))
        same_shell = shell_of[:, None] == shell_of
        self.overlap: Floats = np.where(same_shell, overlap, overlap + overlap.T)
        self.kinetic: Floats = np.where(same_shell, kinetic, kinetic + kinetic.T)
        self.gaussian_atoms = shells.atoms[which].repeat(pairs[:, COUNT], axis=0)
        degrees = basis.classes.shapes[classes, DEGREE].repeat(pairs[:, COUNT])
        counts = basis.hermite.counts[degrees]
        self.layout = np.column_stack([degrees, starts_of(counts)])
        self._derivatives = int(counts.sum())
        self.order = self.blank().order

        order = np.lexsort((-bounds, -depths, classes))
        order = order[pairs[order, COUNT] > 0]
        self.pairs = pairs[order]
        self.bounds = bounds[order]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in vars(self).values() if isinstance(each, np.ndarray))

    def blank(self) -> Charge:
        """These Gaussians with no weight, to collect a potential in."""
        return Charge(self.gaussians, self.layout, np.zeros(self._derivatives))

    def electrons(self, density: Floats) -> Charge:
        """Return the charge sum_mn D_mn m(r) n(r), as weights of the Gaussians' derivatives."""
        weights = np.zeros(self._derivatives)
        gaussians = self.gaussians.copy()
        self._transfer(np.ascontiguousarray(density), weights, to_gaussians=True)
        products.set_bounds(self.basis.hermite, self.layout, weights, gaussians)
        return Charge(gaussians, self.layout, weights)

    def matrix(self, potential: Charge) -> Floats:
        """Return <m|V|n>, for a potential V that was collected in a `blank`."""
        half = np.zeros((self.size, self.size))
        self._transfer(half, potential.weights, to_gaussians=False)
        return half + half.T

    def places(self, firsts: Integers, strides: Integers) -> Integers:
        """Return the place of each two functions' product in a list of all that survive screening.

        The products of pair k start at `firsts[k]`, and lie `strides[k]` apart. One that was
        screened out gets the place after the list's end, where the caller keeps a zero.
        """
        classes = self.pairs[:, CLASS]
        places = np.full((self.size, self.size), self.basis.products[classes].sum())
        for kind in set(classes.tolist()):
            chosen = classes == kind
            shape = self.basis.classes.shapes[kind]
            within = np.arange(shape[HEIGHT] * shape[WIDTH])[:, None]
            rows = self.pairs[chosen, ROW] + within // shape[WIDTH]
            columns = self.pairs[chosen, COLUMN] + within % shape[WIDTH]
            own = firsts[chosen] + within * strides[chosen]
            places[rows, columns] = own
            places[columns, rows] = own
        return places

    def places_by_pair(self) -> Integers:
        """Return `places` for products that lie pair by pair, as in a column of integrals."""
        sizes = self.basis.products[self.pairs[:, CLASS]]
        return self.places(starts_of(sizes), np.ones_like(sizes))

    def _transfer(self, matrix: Floats, values: Floats, to_gaussians: bool) -> None:
        products.transfer(
            self.basis.classes,
            self.pairs,
            self.layout,
            self.offsets,
            self.coefficients,
            matrix,
            values,
            to_gaussians,
        )
