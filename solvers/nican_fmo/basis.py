"""A basis set as the flat tables that the kernels read.

A shell is all the functions of an atom that share exponents, such as a Pople set's s and p. Its
kind is their angular momenta, and a class is a pair of kinds. Every function has norm one.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nican_fmo import hermite
from nican_fmo.basis_sets import Element, monomials
from nican_fmo.hermite import Floats, Integers

# The columns of a class's shape, and of a pair of shells.
FIRST, COUNT, HEIGHT, WIDTH, DEGREE, START = range(6)
ROW, COLUMN, CLASS = range(2, 5)

Polynomial = tuple[tuple[tuple[int, int, int], float], ...]
"""The angular part of a function: the powers of x, y and z in each term, and its factor."""


class Primitives(NamedTuple):
    exponents: Floats
    weights: Floats
    """Each primitive's coefficient in each function of its shell."""


class Classes(NamedTuple):
    shapes: Integers
    """FIRST and COUNT in `recipes`, the two sizes, the DEGREE, and the START in `starts`."""
    starts: Integers
    """Where each product of two functions starts in `derivatives`, and where the last ends."""
    derivatives: Integers
    """The derivatives that a product can hold. A cloud has a coefficient for each such term."""
    recipes: Integers
    """A term, its two functions, and the places of its three factors in the table of axes."""
    factors: Floats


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

    def __init__(self, elements: Mapping[int, Element]) -> None:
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
        self.rows = np.column_stack([counts.cumsum() - counts, counts, [*map(_highest, functions)]])
        """Each type's first primitive, number of primitives and highest angular momentum."""
        weights = np.zeros((counts.sum(), self.sizes.max()))
        for (element, shell), (first, count, _) in zip(owned, self.rows, strict=True):
            block = shell.normalised().repeat([len(element.angular[l]) for l in shell.momenta], 1)
            weights[first : first + count, : block.shape[1]] = block
        self.primitives = Primitives(np.concatenate([s.exponents for _, s in owned]), weights)

        top = int(self.rows[:, 2].max())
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
        shapes, starts = self.classes.shapes, self.classes.starts
        self.products = shapes[:, HEIGHT] * shapes[:, WIDTH]
        self.terms = starts[shapes[:, START] + self.products] - starts[shapes[:, START]]

    def shells(self, keys: Sequence[int], positions: Floats) -> Shells:
        each = [self.types_of[key] for key in keys]
        types = np.concatenate(each)
        atoms = np.arange(len(each)).repeat([len(own) for own in each])
        return Shells(types, positions[atoms], atoms, np.append(0, self.sizes[types].cumsum()))


def _polynomials(element: Element, momenta: Sequence[int]) -> tuple[Polynomial, ...]:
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
    shapes, factors = [], []
    recipes: list[tuple[int, ...]] = []
    starts: list[int] = []
    derivatives: list[int] = []
    for left, right in kinds:
        first, start, base = len(recipes), len(starts), len(derivatives)
        for (a, one), (b, other) in itertools.product(enumerate(left), enumerate(right)):
            starts.append(len(derivatives))
            entries = [
                (
                    number[t, u, v],
                    [places[k][p[k]][q[k]][n] for k, n in enumerate((t, u, v))],
                    f * g,
                )
                for (p, f), (q, g) in itertools.product(one, other)
                for t, u, v in itertools.product(*(range(p[k] + q[k] + 1) for k in range(3)))
            ]
            held = sorted({entry[0] for entry in entries})
            term = {each: len(derivatives) - base + k for k, each in enumerate(held)}
            derivatives += held
            recipes += [(term[each], a, b, *where) for each, where, _ in entries]
            factors += [entry[2] for entry in entries]
        starts.append(len(derivatives))
        degree = _highest(left) + _highest(right)
        shapes.append((first, len(recipes) - first, len(left), len(right), degree, start))
    return Classes(*map(np.array, (shapes, starts, derivatives, recipes, factors)))
