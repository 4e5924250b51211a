"""The products of an n-mer's functions as clouds of charge, and their one-electron integrals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nican_fmo.basis import CLASS, COLUMN, COUNT, DEGREE, ROW, Basis, Shells
from nican_fmo.hermite import LANES, POINT_WIDTH, Floats, Integers
from nican_fmo.kernels import coulomb, products
from nican_fmo.kernels.coulomb import BOUND, CLOUD


@dataclass(frozen=True, eq=False)
class Charge:
    """A distribution of charge, counted positive for electrons."""

    clouds: Floats
    layout: Integers
    """Each cloud's degree, and where the weights of its derivatives start."""
    weights: Floats

    @classmethod
    def nuclei(cls, positions: Floats, charges: Floats) -> "Charge":
        clouds = np.empty((len(charges), CLOUD))
        clouds[:, :3], clouds[:, 3], clouds[:, BOUND] = positions, POINT_WIDTH, 4 * abs(charges)
        layout = np.zeros((len(charges), 2), dtype=np.int64)
        layout[:, 1] = np.arange(len(charges))
        return cls(clouds, layout, -charges)

    def __add__(self, other: "Charge") -> "Charge":
        return Charge(
            np.concatenate([self.clouds, other.clouds]),
            np.concatenate([self.layout, other.layout + np.array([0, len(self.weights)])]),
            np.concatenate([self.weights, other.weights]),
        )

    @property
    def nbytes(self) -> int:
        return self.clouds.nbytes + self.layout.nbytes + self.weights.nbytes

    @cached_property
    def order(self) -> Integers:
        """The clouds, with those that the kernel can treat together side by side."""
        return np.lexsort((-self.clouds[:, BOUND], self.layout[:, 0]))

    def first_moment(self) -> Floats:
        starts = self.layout[:, 1]
        slopes = starts[self.layout[:, 0] > 0, None] + np.arange(1, 4)
        return self.weights[starts] @ self.clouds[:, :3] + self.weights[slopes].sum(axis=0)


def add_potential(
    basis: Basis, target: Charge, chosen: Integers, source: Charge, factor: float, threshold: float
) -> None:
    """Add the source's potential to the weights of the target's chosen clouds."""
    coulomb.add_potential(
        basis.hermite,
        *(target.clouds, target.layout, chosen),
        *(source.clouds, source.layout, source.weights),
        *(factor, threshold, _scratch(len(basis.hermite.steps)), target.weights),
    )


def interaction(basis: Basis, one: Charge, other: Charge, threshold: float, comm: Any) -> float:
    """This rank's share of the Coulomb energy between two distributions."""
    if len(one.clouds) < len(other.clouds):
        one, other = other, one
    potential = Charge(one.clouds, one.layout, np.zeros_like(one.weights))
    add_potential(basis, potential, share(one.order, comm), other, 1.0, threshold)
    return float(potential.weights @ one.weights)


def share(clouds: Integers, comm: Any) -> Integers:
    """This rank's part of the clouds, dealt a vector at a time."""
    if comm.size == 1:
        return clouds
    return clouds[np.arange(len(clouds)) // LANES % comm.size == comm.rank]


def _scratch(derivatives: int) -> Floats:
    return np.empty((3 * derivatives + 16) * LANES)


class Products:
    """The pairs of shells that overlap, sorted so that neighbours can share a tile."""

    def __init__(self, basis: Basis, shells: Shells, which: Integers | None = None) -> None:
        self.basis, self.size = basis, shells.size
        if which is None:
            which = np.column_stack(np.tril_indices(len(shells.types)))
        kinds = basis.kinds[shells.types][which]
        which = np.where(kinds[:, :1] < kinds[:, 1:], which[:, ::-1], which)
        rows = np.column_stack([basis.rows[shells.types], shells.starts[:-1]])
        pairs = np.empty((len(which), 5), dtype=np.int64)
        pairs[:, [ROW, COLUMN]] = shells.starts[which]
        pairs[:, CLASS] = classes = basis.class_of[kinds[:, 0], kinds[:, 1]]
        depths = rows[which[:, 0], 1] * rows[which[:, 1], 1]
        bounds, clouds = np.zeros(len(which)), np.empty((depths.sum(), CLOUD))
        offsets = np.empty(len(clouds), dtype=np.int64)
        coefficients = np.empty(depths @ basis.terms[classes])
        overlap, kinetic = np.zeros((2, self.size, self.size))
        used, filled = products.expand(
            *(basis.hermite, basis.classes, basis.primitives),
            *(rows, shells.centres, which, np.zeros(basis.axes_shape)),
            *(pairs, bounds, clouds, offsets, coefficients, overlap, kinetic),
        )
        for array, length in ((clouds, used), (offsets, used), (coefficients, filled)):
            array.resize((length, *array.shape[1:]), refcheck=False)
        self.clouds, self.offsets, self.coefficients = clouds, offsets, coefficients

        shell_of = np.arange(len(rows)).repeat(np.diff(shells.starts))
        mirrored = shell_of[:, None] != shell_of
        self.overlap: Floats = overlap + overlap.T * mirrored
        self.kinetic: Floats = kinetic + kinetic.T * mirrored
        self.cloud_atoms = shells.atoms[which].repeat(pairs[:, COUNT], axis=0)
        degrees = basis.classes.shapes[classes, DEGREE].repeat(pairs[:, COUNT])
        counts = basis.hermite.counts[degrees]
        self.layout = np.column_stack([degrees, counts.cumsum() - counts])
        self._derivatives = int(counts.sum())
        self.order = self.blank().order

        order = np.lexsort((-bounds, -depths, classes))
        order = order[pairs[order, COUNT] > 0]
        self.pairs, self.bounds = pairs[order], bounds[order]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in vars(self).values() if isinstance(each, np.ndarray))

    def blank(self) -> Charge:
        """These clouds with no weight, to collect a potential in."""
        return Charge(self.clouds, self.layout, np.zeros(self._derivatives))

    def electrons(self, density: Floats) -> Charge:
        weights, clouds = np.zeros(self._derivatives), self.clouds.copy()
        self._transfer(np.ascontiguousarray(density), weights, to_clouds=True)
        products.weigh(self.basis.hermite, self.layout, weights, clouds)
        return Charge(clouds, self.layout, weights)

    def from_afar(self, charge: Charge, positions: Floats, nuclear: Floats) -> Charge:
        """These electrons and nuclei as they look from where none of the clouds reach.

        There a cloud's width does not matter, so all that sit on one atom add up to one.
        """
        atoms = self.cloud_atoms[:, 0]
        central = atoms == self.cloud_atoms[:, 1]
        merged = Charge.nuclei(positions, nuclear)
        np.maximum.at(merged.layout[:, 0], atoms[central], self.layout[central, 0])
        counts = self.basis.hermite.counts
        merged.layout[:, 1] = starts = np.arange(len(nuclear)) * counts[merged.layout[:, 0].max()]
        weights = np.zeros(len(nuclear) * counts[merged.layout[:, 0].max()])
        weights[starts] = merged.weights
        cloud = np.arange(len(atoms)).repeat(counts[self.layout[:, 0]])
        places = starts[atoms[cloud]] + np.arange(len(cloud)) - self.layout[cloud, 1]
        np.add.at(weights, places[central[cloud]], charge.weights[central[cloud]])
        rest = Charge(charge.clouds[~central], self.layout[~central], charge.weights)
        return Charge(merged.clouds, merged.layout, weights) + rest

    def matrix(self, potential: Charge) -> Floats:
        half = np.zeros((self.size, self.size))
        self._transfer(half, potential.weights, to_clouds=False)
        return half + half.T

    def _transfer(self, matrix: Floats, values: Floats, to_clouds: bool) -> None:
        arrays = self.pairs, self.layout, self.offsets, self.coefficients
        products.transfer(self.basis.classes, *arrays, matrix, values, to_clouds)
