"""A basis set as the flat tables that the kernels read.

A shell is all the functions of an atom that share exponents, such as a Pople set's s and p. Its
kind is their angular momenta, and a class is a pair of kinds. Every function has norm one.
"""

import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nican_fmo.integrals.functions import ElementBasis, monomials
from nican_fmo.integrals.kernels import hermite
from nican_fmo.integrals.kernels.tables import (
    DEGREE,
    GAUSSIAN,
    HEIGHT,
    LANES,
    MOMENTUM,
    START,
    WIDTH,
    Classes,
    Primitives,
)
from nican_fmo.model.arrays import Floats, Integers, starts_of

Polynomial = tuple[tuple[tuple[int, int, int], float], ...]
"""The angular part of a function: the powers of x, y and z in each term, and its factor."""


@dataclass(frozen=True, eq=False)
class Shells:
    """The shells of some atoms, in the atoms' order."""

    types: Integers
    centres: Floats
    atoms: Integers
    """Each shell's atom, by its place in the list of atoms."""
    starts: Integers
    """Each shell's first function, and then the number of functions."""

    @property
    def size(self) -> int:
        return int(self.starts[-1])


class Basis:
    """Each distinct shell of the elements is a type, which indexes the arrays here."""

    def __init__(self, elements: Mapping[int, ElementBasis]) -> None:
        self.elements = dict(elements)
        owned = [(element, shell) for element in elements.values() for shell in element.shells]
        ends = itertools.accumulate(len(element.shells) for element in elements.values())
        self.types_of = {
            key: np.arange(end - len(element.shells), end)
            for (key, element), end in zip(elements.items(), ends, strict=True)
        }
        functions = [_polynomials(element, shell.momenta) for element, shell in owned]
        kinds = sorted(set(functions), key=lambda kind: (_highest(kind), len(kind), kind))
        self.kinds = np.array([kinds.index(each) for each in functions])
        self.sizes = np.array([len(each) for each in functions])
        counts = np.array([len(shell.exponents) for _, shell in owned])
        self.rows = np.column_stack([starts_of(counts), counts, [*map(_highest, functions)]])
        """Each type's FIRST, COUNT and MOMENTUM."""
        weights = np.zeros((counts.sum(), self.sizes.max()))
        for (element, shell), (first, count, _) in zip(owned, self.rows, strict=True):
            block = shell.normalised().repeat([len(element.angular[l]) for l in shell.momenta], 1)
            weights[first : first + count, : block.shape[1]] = block
        self.primitives = Primitives(np.concatenate([s.exponents for _, s in owned]), weights)

        top = int(self.rows[:, MOMENTUM].max())
        self.hermite = hermite.tables(top)
        self.axes_shape = (3, top + 1, top + 3, 2 * top + 5)
        """Of the one-dimensional coefficients, by axis, the two powers and the derivative."""
        # Lighter classes come first, since the integrals are cheaper with them outside the lanes.
        order = sorted(
            ((a, b) for a in range(len(kinds)) for b in range(a + 1)),
            key=lambda pair: _highest(kinds[pair[0]]) + _highest(kinds[pair[1]]),
        )
        self.class_of = np.zeros((len(kinds), len(kinds)), dtype=np.int64)
        for index, (a, b) in enumerate(order):
            self.class_of[a, b] = self.class_of[b, a] = index
        self.classes = _classes([(kinds[a], kinds[b]) for a, b in order], self.axes_shape)
        shapes = self.classes.shapes
        starts = self.classes.starts
        self.products = shapes[:, HEIGHT] * shapes[:, WIDTH]
        """Each class's products of two functions."""
        self.terms = starts[shapes[:, START] + self.products] - starts[shapes[:, START]]
        """The coefficients that each of its Gaussians has."""

    def shells(self, keys: Sequence[int], positions: Floats) -> Shells:
        each = [self.types_of[key] for key in keys]
        types = np.concatenate(each)
        atoms = np.arange(len(each)).repeat([len(own) for own in each])
        return Shells(types, positions[atoms], atoms, np.append(0, self.sizes[types].cumsum()))

    def scratch_size(self, classes: Integers, depths: Integers, functions: int) -> int:
        """The doubles that the two-electron kernels need, for pairs with so many Gaussians each."""
        shapes = self.classes.shapes[classes]
        counts = self.hermite.counts
        degree = shapes[:, DEGREE].max()
        widest = self.products[classes].max()
        layers = (depths * (GAUSSIAN + self.terms[classes])).max()
        to_fill = layers + widest * counts[degree] + counts[2 * degree] + 2 * degree + 4
        to_digest = 2 * (widest + functions * (shapes[:, HEIGHT] + shapes[:, WIDTH]).max())
        return int(max(to_fill, to_digest) + 1) * LANES

    def fingerprint(self) -> str:
        """A hash of the tables and their order, which a library may revise under the same name."""
        tables = [
            [
                key,
                [
                    [s.exponents.tolist(), s.momenta, s.coefficients.tolist()]
                    for s in element.shells
                ],
                element.core_potential,
            ]
            for key, element in sorted(self.elements.items())
        ]
        return hashlib.sha256(json.dumps(tables).encode()).hexdigest()


def _polynomials(element: ElementBasis, momenta: Sequence[int]) -> tuple[Polynomial, ...]:
    return tuple(
        tuple((powers, factor) for powers, factor in zip(monomials(l), row, strict=True) if factor)
        for l in momenta
        for row in element.angular[l].tolist()
    )


def _highest(kind: Sequence[Polynomial]) -> int:
    return max(sum(polynomial[0][0]) for polynomial in kind)


def _classes(
    kinds: Sequence[tuple[Sequence[Polynomial], Sequence[Polynomial]]], axes_shape: Sequence[int]
) -> Classes:
    number = {each: k for k, each in enumerate(hermite.derivatives(2 * axes_shape[1]))}
    places = np.arange(math.prod(axes_shape)).reshape(axes_shape).tolist()

    def expand(one: Polynomial, other: Polynomial) -> Iterator[tuple[int, list[int], float]]:
        """A product's parts: a derivative, where each axis has its coefficient, and a factor."""
        for (p, f), (q, g) in itertools.product(one, other):
            for t, u, v in itertools.product(*(range(p[k] + q[k] + 1) for k in range(3))):
                where = [places[k][p[k]][q[k]][n] for k, n in enumerate((t, u, v))]
                yield number[t, u, v], where, f * g

    shapes = []
    factors = []
    recipes: list[tuple[int, ...]] = []
    starts: list[int] = []
    derivatives: list[int] = []
    for left, right in kinds:
        first = len(recipes)
        start = len(starts)
        base = len(derivatives)
        for (a, one), (b, other) in itertools.product(enumerate(left), enumerate(right)):
            starts.append(len(derivatives))
            parts = list(expand(one, other))
            held = sorted({derivative for derivative, _, _ in parts})
            term = {each: len(derivatives) - base + k for k, each in enumerate(held)}
            derivatives += held
            recipes += [(term[derivative], a, b, *where) for derivative, where, _ in parts]
            factors += [factor for _, _, factor in parts]
        starts.append(len(derivatives))
        degree = _highest(left) + _highest(right)
        shapes.append((first, len(recipes) - first, len(left), len(right), degree, start))
    return Classes(*map(np.array, (shapes, starts, derivatives, recipes, factors)))
