"""The factors of the angular kinetic energy of a chiral reactant, such as labelled methane.

Each spectator but Z2 has an arm: its polar angle and its twist about R2. Each component of l2 is a
sum of a part on the frame (k and beta), a part on each arm, and cot(beta) times each twist's
momentum. The products in its square are sorted into factors with small blocks:

    frame        frame and twists, nearly diagonal in k and the twists' momenta
    arm          one arm, with itself or a twist. The l² of that arm's own vector joins it
    component    one arm, with the frame or the other arm. That part of an arm is one matrix, and
                 has a basis in which it is diagonal

l3² has only products like the frame's. In a finite basis, the square of a twist's momentum is not
quite that of its matrix. That remainder, of l2² and of l3², is one more factor.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import product

import numpy as np

from nican_tdwp.coordinates import kinetic
from nican_tdwp.coordinates.arrangements import Term
from nican_tdwp.engine.operators.arms import Span, arms_of, index_on, twist_waves
from nican_tdwp.engine.operators.columns import Columns
from nican_tdwp.engine.operators.factors import Factor, KroneckerSum
from nican_tdwp.engine.operators.orbital import empty_factor
from nican_tdwp.engine.operators.patterns import NEGLIGIBLE
from nican_tdwp.engine.operators.rows import Rows
from nican_tdwp.engine.operators.stages import Blocks, KineticPhase, Mix, Stage

Terms = list[tuple[str, dict[str, np.ndarray]]]
"""For each Kronecker product, the radius whose l² it is in, and its matrix on k and each angle."""
Kind = tuple[str, int]
"""The name of a factor, and the number of its arm or its component."""
FRAME = ("frame", 0)
_AFTER_JOINING = 0.6
"""The share of the factors' arithmetic that is left once their changes of basis are joined."""


class ChiralFactors:
    def __init__(self, rows: Rows, columns: Columns) -> None:
        self.rows = rows
        self.columns = columns
        self.system = rows.problem.system
        self.axes = {name: rows.problem.axes[name] for name in rows.angles}
        self.arms = arms_of(rows.problem)
        self.twist_waves = twist_waves(rows.problem)
        self.plain: list[Span] = [(name,) for name in ("k", *rows.angles)]
        """An axis for each coordinate, in the order of the rows."""
        self.by_arms: list[Span] = [("k",), ("beta",), *self.arms]

    def departing(self) -> Factor:
        """l² of R3, less its remainder."""
        alike = defaultdict(list)
        for sector in self.rows.sectors:
            for L in np.unique(sector.L):
                n, k = sector.at(L)
                alike[int(L), tuple(k)].append(sector.index[n, k])
        factor = empty_factor(self.rows, self.columns, "R3")
        for (L, ks), indices in alike.items():
            if terms := self._departing_terms(L)[0]:  # With frozen angles, L = 0 has none.
                operator = _summed(terms, ["R3"], self.plain)
                kept = operator.axes[0][:, ks][:, :, ks]
                factor.add(operator.with_axis(0, kept), np.array(indices))
        return factor

    def others(self, time: float) -> list[list[Stage]]:
        """The stages of each of the other factors' exponentials."""
        k_max = self.rows.shape.k_max  # With L = k_max, the terms that hold Lz show every k.
        radii = self.system.spectators
        kinds: dict[Kind, Terms] = defaultdict(list)
        for radius in radii:
            for kind, terms in self._products(radius, k_max):
                kinds[kind] += terms
        kinds[FRAME], rest = self._by_momenta(kinds[FRAME])
        rest += self._departing_terms(k_max)[1]
        remainder = [self._remainder(rest, time)] if rest else []

        def flops(groups: Sequence[Terms]) -> float:
            return sum(_summed(terms, radii, self.by_arms).cheapest()[0] for terms in groups)

        def exponential(terms: Terms, axes: Sequence[Span] = self.by_arms) -> list[Stage]:
            factor = empty_factor(self.rows, self.columns, *radii)
            factor.add(_summed(terms, radii, axes), index_on(self.rows, axes))
            return factor.by_variant(time)

        frames, arms, components = (
            [terms for (name, _), terms in sorted(kinds.items()) if terms and name == wanted]
            for wanted in ("frame", "arm", "component")
        )
        apart = frames + arms + components
        whole = [term for terms in apart for term in terms]
        if whole and flops([whole]) < _AFTER_JOINING * flops(apart):
            return [*remainder, exponential(whole)]
        # In this order, each factor's changes of basis join those of the next.
        return [
            *(exponential(terms, self.plain) for terms in frames),
            *map(exponential, arms),
            *remainder,
            *map(exponential, components),
        ]

    def _remainder(self, terms: Terms, time: float) -> list[Stage]:
        """It is csc²(beta) in l3² and cot²(beta) in l2², times a matrix on either twist. All
        these commute, so it is a phase once each axis has been turned."""
        radii = ["R3", "R2"]
        operator = _summed(terms, radii, self.plain)
        index = index_on(self.rows, self.plain)
        turns = []
        diagonals = []
        for axis, (matrices, pattern) in enumerate(
            zip(operator.axes, operator.patterns, strict=True)
        ):
            if (vectors := pattern.eigenvectors) is not None:
                turns.append(Mix([Blocks.along(index, 1 + axis, vectors.conj().T)]))
                matrices = vectors.conj().T @ matrices @ vectors
            assert vectors is not None or pattern.size == 1
            diagonals.append(matrices.diagonal(axis1=1, axis2=2))
        rates = np.zeros((len(radii), index[0].size))
        for vector, *parts in zip(operator.vector, *diagonals, strict=True):
            rates[vector] += reduce(np.kron, parts).real
        weights = empty_factor(self.rows, self.columns, *radii).weights
        phase = KineticPhase(time * np.tile(rates, len(index)), weights)
        return [*turns, phase, *(turn.inverse() for turn in turns)]

    def _products(self, radius: str, L: int) -> Iterator[tuple[Kind, Terms]]:
        """Those of each two summands in a vector's l²."""
        k_max = self.rows.shape.k_max
        for number, component in enumerate(self.system.arrangement.angular_momenta[radius]):
            for left, right in product(component, repeat=2):
                terms = kinetic.products(self.system, self.axes, L, k_max, left, right)
                kind = self._kind(left[1], right[1], number)
                yield kind, [(radius, self._in_basis(term)) for term in terms]

    def _kind(self, left: Mapping[str, str], right: Mapping[str, str], component: int) -> Kind:
        """Of the product of two summands, given the coordinates that each acts on."""
        arms = [n for n, arm in enumerate(self.arms) for on in (left, right) if arm[0] in on]
        if not arms:
            return FRAME
        has_twist = any("beta" in on and set(on) & set(self.system.twists) for on in (left, right))
        if has_twist or arms == [arms[0], arms[0]]:
            return "arm", arms[0]
        return "component", component

    def _departing_terms(self, L: int) -> tuple[Terms, Terms]:
        return self._by_momenta([term for _, terms in self._products("R3", L) for term in terms])

    def _by_momenta(self, terms: Terms) -> tuple[Terms, Terms]:
        """The part that is diagonal in the twists' momenta, and the remainder."""
        diagonal = []
        rest = []
        for radius, matrices in terms:
            for name in self.system.twists:
                kept = np.diag(matrices[name].diagonal())
                others = matrices[name] - kept
                if np.abs(others).max() > NEGLIGIBLE * np.abs(matrices[name]).max():
                    rest.append((radius, matrices | {name: others}))
                matrices = matrices | {name: kept}
            diagonal.append((radius, matrices))
        return diagonal, rest

    def _in_basis(self, term: Term) -> dict[str, np.ndarray]:
        """With a matrix for every axis: on all k, and in the eigenvectors of a twist's momentum."""
        rotor, *angles = term
        count = len(self.rows.k)
        found = {"k": np.eye(count) if rotor is None else np.pad(rotor, (count - len(rotor)) // 2)}
        for (name, axis), matrix in zip(self.axes.items(), angles, strict=True):
            waves = self.twist_waves.get(name)
            if matrix is None:
                found[name] = np.eye(axis.size)
            else:
                found[name] = matrix if waves is None else waves.conj().T @ matrix @ waves
        return found


def _summed(terms: Terms, radii: Sequence[str], axes: Sequence[Span]) -> KroneckerSum:
    """Each of its axes spans one coordinate or several."""
    vectors = np.array([radii.index(radius) for radius, _ in terms])
    stacks = (
        np.array([reduce(np.kron, [matrices[name] for name in names]) for _, matrices in terms])
        for names in axes
    )
    return KroneckerSum(vectors, tuple(stacks))
