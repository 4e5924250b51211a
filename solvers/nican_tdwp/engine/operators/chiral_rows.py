"""The rows of a reactant that cannot reach its mirror image, and so has no use for parity.

K runs over both signs, and each has rows (n, k, *internal angles). On the grid, n and k are the
nodes of beta_Y and alpha. In the basis, n counts L up from max(|K|, |k|), and each twist is in the
eigenvectors of its momentum.

A channel's parity says only how K and -K are combined in the wave that comes in.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from nican_tdwp.engine.operators.arms import Span, arms_of, index_on, twist_waves
from nican_tdwp.engine.operators.chiral_factors import ChiralFactors
from nican_tdwp.engine.operators.columns import Columns
from nican_tdwp.engine.operators.orbital import with_orbital
from nican_tdwp.engine.operators.patterns import NEGLIGIBLE, real_if_close
from nican_tdwp.engine.operators.rows import Rows, Sector
from nican_tdwp.engine.operators.stages import Blocks, Mix, Stage


class ChiralRows(Rows):
    """A pair is k alone."""

    def factors(self, columns: Columns, time: float) -> list[list[Stage]]:
        chiral = ChiralFactors(self, columns)
        return with_orbital(self, columns, chiral.departing(), time) + chiral.others(time)

    def _sector(self, K: int, start: int) -> Sector:
        n = np.array(self.shape.excitations(K))
        sizes = (len(n), len(self.k), *(self.problem.axes[name].size for name in self.angles))
        index = start + np.arange(math.prod(sizes)).reshape(sizes)
        L = np.add.outer(n, np.maximum(abs(K), np.abs(self.k)))
        # These signs cancel those of the polar functions, so the basis is the plain |k>.
        waves = self.k_signs * np.exp(1j * np.outer(self.alpha, self.k)) / np.sqrt(len(self.k))
        from_grid = [[Blocks.along(index, 1, waves.conj().T)]] if len(self.k) > 1 else []
        return Sector(K, index, np.eye(len(self.k)), self.k, L, from_grid)

    def _turn(self, span: Span, matrix: np.ndarray) -> Mix:
        """One matrix along some angles, the same in all rows."""
        others = tuple(name for name in ("k", *self.angles) if name not in span)
        return Mix([Blocks.along(index_on(self, [others, span]), 2, matrix)])

    def to_basis(self) -> list[Mix]:
        turns = [((name,), waves.conj().T) for name, waves in twist_waves(self.problem).items()]
        return [*super().to_basis(), *(self._turn(*turn) for turn in turns if len(turn[1]) > 1)]

    def with_turns_joined(self, program: list[Stage]) -> list[Stage]:
        """The same program, with each run of changes of basis made once for beta and each arm."""
        # A change of basis in all rows is known by the first set of rows that it mixes.
        spans = {
            self._turn(each, np.eye(1)).blocks[0].source[0].tobytes(): each
            for each in (*arms_of(self.problem), *((name,) for name in self.angles))
        }

        def span_of(stage: Stage) -> Span | None:
            if not isinstance(stage, Mix) or stage.variant is not None or len(stage.blocks) != 1:
                return None
            source = stage.blocks[0].source
            return spans.get(source[0].tobytes()) if source.size == self.count else None

        joined: list[Stage] = []
        waiting: dict[Span, np.ndarray] = {}
        for stage in program:
            if isinstance(stage, Mix) and (span := span_of(stage)):
                earlier = [other for other in waiting if set(other) & set(span)]
                widest = max([span, *earlier], key=len)
                matrix = self._widened(stage.blocks[0].matrices[0], span, widest)
                for other in earlier:
                    matrix = matrix @ self._widened(waiting.pop(other), other, widest)
                waiting[widest] = real_if_close(matrix)
            else:
                joined += [*self._turns(waiting), stage]
                waiting = {}
        return [*joined, *self._turns(waiting)]

    def _turns(self, matrices: Mapping[Span, np.ndarray]) -> list[Mix]:
        return [
            self._turn(span, matrix)
            for span, matrix in matrices.items()
            if np.abs(matrix - np.eye(len(matrix))).max() > NEGLIGIBLE
        ]

    def _widened(self, matrix: np.ndarray, span: Span, arm: Span) -> np.ndarray:
        """A matrix on one angle of an arm, as one on both."""
        if span == arm:
            return matrix
        first, second = (np.eye(self.problem.axes[name].size) for name in arm)
        return np.kron(matrix, second) if span == arm[:1] else np.kron(first, matrix)

    def potential_points(self) -> np.ndarray:
        return np.tile(np.arange(self.shape.points), len(self.sectors))

    def level(self) -> np.ndarray:
        problem = self.problem
        level = problem.level
        for name, waves in twist_waves(problem).items():
            axis = 1 + self.angles.index(name)
            level = np.moveaxis(np.tensordot(level, waves.conj(), (axis, 0)), -1, axis)
        radial = math.prod(level.shape[1 + len(self.angles) :])
        level = level.reshape(-1, radial)
        rows = np.zeros((self.count, radial), np.complex64)
        for sector in self.sectors:
            if abs(sector.K) <= problem.L:
                sign = problem.reflection if sector.K < 0 else 1
                share = sign / np.sqrt(2) if sector.K else 1
                rows[sector.index[sector.at(problem.L)].ravel()] = share * level
        return rows
