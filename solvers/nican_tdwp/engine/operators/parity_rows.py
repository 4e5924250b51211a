"""The rows of a reactant with parity, and the factors of their angular kinetic energy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nican_tdwp.coordinates import kinetic
from nican_tdwp.coordinates.dvr import Axis
from nican_tdwp.engine.operators.columns import Columns
from nican_tdwp.engine.operators.factors import Factor, KroneckerSum
from nican_tdwp.engine.operators.orbital import empty_factor, with_orbital
from nican_tdwp.engine.operators.rows import Rows, Sector
from nican_tdwp.engine.operators.stages import PASS_FLOPS, Stage


class ParityRows(Rows):
    def factors(self, columns: Columns, time: float) -> list[list[Stage]]:
        departing, *remainder = self._departing(columns)
        return [
            *with_orbital(self, columns, departing, time),
            *(factor.by_phase(time) for factor in remainder),
            *(factor.by_variant(time) for factor in self._spectators(columns)),
        ]

    @cached_property
    def _axes(self) -> dict[str, Axis]:
        return {name: self.problem.axes[name] for name in self.problem.system.angles}

    @cached_property
    def _squares(self) -> dict[str, list[kinetic.Term]]:
        """At L = k_max nothing is cut off, so the terms that do not hold L show every k."""
        k_max = self.shape.k_max
        return kinetic.squared_momenta(self.problem.system, self._axes, k_max, k_max)

    @cached_property
    def _kinds(self) -> dict[bool, list[Sector]]:
        """The sectors that parity halves, and the others. Those of a kind share their operators."""
        kinds = defaultdict(list)
        for sector in self.sectors:
            kinds[sector.K == 0].append(sector)
        return kinds

    def _operator(
        self, squares: Sequence[Sequence[kinetic.Term]], part: str = "all"
    ) -> KroneckerSum:
        """Terms, listed by vector, on ((k, m), *other angles). `part` of their m matrices only."""
        sizes = [len(self.k), *(axis.size for axis in self._axes.values())]
        vectors = []
        products = []
        nothing = (np.zeros((1, 1)), *(None for _ in self._axes))
        for vector, terms in enumerate(squares):
            for term in terms or [nothing]:
                k, *angles = (
                    np.eye(size) if matrix is None else matrix
                    for matrix, size in zip(term, sizes, strict=True)
                )
                m = self.waves.conj().T @ angles.pop() @ self.waves if self.gamma else np.eye(1)
                diagonal = np.diag(m.diagonal())
                m = {"all": m, "diagonal": diagonal, "rest": m - diagonal}[part]
                vectors.append(vector)
                products.append((self.on_pairs(k, m), *angles))
        return KroneckerSum(np.array(vectors), tuple(map(np.array, zip(*products, strict=True))))

    def _add_everywhere(self, factor: Factor, operator: KroneckerSum) -> Factor:
        """Add an operator that does not depend on L."""
        for sectors in self._kinds.values():
            index = np.concatenate([sector.index for sector in sectors])
            factor.add(_folded(operator, sectors[0].fold), index)
        return factor

    def _flops(self, *operators: KroneckerSum) -> float:
        fold = self.sectors[-1].fold
        return sum(_folded(operator, fold).cheapest()[0] for operator in operators)

    def _departing(self, columns: Columns) -> list[Factor]:
        """l² of R3. It nearly conserves m: only a basis' own cut-off of p_gamma² does not.

        Where that pays, this remainder is a factor of its own.
        """
        terms = [self._squares["R3"]]
        whole, diagonal, rest = (
            self._operator(terms, part) for part in ("all", "diagonal", "rest")
        )
        split = len(self.waves) > 2 and (
            self._flops(diagonal, rest) + 4 * PASS_FLOPS < self._flops(whole)
        )
        alike = defaultdict(list)
        for sector in self.sectors:
            for L in np.unique(sector.L):
                n, pair = sector.at(L)
                alike[int(L), sector.K == 0, tuple(pair)].append(sector.index[n, pair])
        factor = empty_factor(self, columns, "R3")
        for (L, halved, pairs), indices in alike.items():
            squares = kinetic.squared_momenta(self.problem.system, self._axes, L, self.shape.k_max)
            operator = self._operator([squares["R3"]], "diagonal" if split else "all")
            factor.add(_folded(operator, self._kinds[halved][0].fold[:, pairs]), np.array(indices))
        if not split:
            return [factor]
        return [factor, self._add_everywhere(empty_factor(self, columns, "R3"), rest)]

    def _spectators(self, columns: Columns) -> list[Factor]:
        """l² of the spectator radii, in one block or, where that is dearer, in three factors.

        One holds the terms without k or beta. The rest hold theta only as cot(theta), which is
        symmetric, or as its derivative, which is antisymmetric: each is diagonal in its own basis.
        """
        names = [name for name in self._squares if name != "R3"]
        if not names:
            return []
        squares = [self._squares[name] for name in names]
        operators = [self._operator(squares)]
        if len(self.angles) > 1:
            inner, cross = (
                self._operator([[t for t in terms if _is_inner(t) == want] for terms in squares])
                for want in (True, False)
            )
            theta = cross.axes[1]
            halves = [(theta + sign * theta.swapaxes(1, 2)) / 2 for sign in (1, -1)]
            pieces = [inner, *(cross.with_axis(1, half) for half in halves)]
            if theta.shape[1] > 1 and self._flops(*pieces) < self._flops(*operators):
                operators = pieces
        return [
            self._add_everywhere(empty_factor(self, columns, *names), operator)
            for operator in operators
        ]


def _is_inner(term: kinetic.Term) -> bool:
    """Whether it leaves k and beta alone."""
    k, _, *outer_angles, _ = term
    return k is None and all(matrix is None for matrix in outer_angles)


def _folded(operator: KroneckerSum, fold: np.ndarray) -> KroneckerSum:
    return replace(operator, axes=(fold.T @ operator.axes[0] @ fold, *operator.axes[1:]))
