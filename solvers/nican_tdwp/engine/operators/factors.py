"""The exponential of a sum of Kronecker products, as stages on blocks as small as it allows."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

import numpy as np

from nican_tdwp.engine.operators.patterns import (
    NEGLIGIBLE,
    coupled_groups,
    eigh_by_groups,
    real_if_close,
)
from nican_tdwp.engine.operators.stages import PASS_FLOPS, Blocks, KineticPhase, Mix, Stage


@dataclass(frozen=True, eq=False)
class AxisPattern:
    """What an operator does along one axis."""

    groups: list[np.ndarray]
    """The sets of entries that it couples."""
    trivial: bool
    """It is the identity along this axis."""
    eigenvectors: np.ndarray | None
    """A basis in which it would couple nothing along this axis, if there is one."""

    @property
    def size(self) -> float:
        """The size of the group that an entry is in, on average."""
        return sum(len(group) ** 2 for group in self.groups) / sum(map(len, self.groups))


@dataclass(frozen=True, eq=False)
class KroneckerSum:
    """A Hermitian sum over terms of weight[vector[term]] times the product of axes[axis][term].

    The weights are the 1 / (2 m r²) of a column, so the pattern must hold for any of them.
    """

    vector: np.ndarray
    axes: tuple[np.ndarray, ...]

    def with_axis(self, axis: int, matrices: np.ndarray) -> KroneckerSum:
        return replace(self, axes=(*self.axes[:axis], matrices, *self.axes[axis + 1 :]))

    @cached_property
    def patterns(self) -> list[AxisPattern]:
        """Tracing the other axes against random Hermitian matrices leaves a typical member of the
        span along one axis. Two such members show its pattern, and whether all of it commutes."""
        random = np.random.default_rng(0)
        first = self._typical_members(random)
        second = self._typical_members(random)
        return [_pattern(*pair) for pair in zip(first, second, strict=True)]

    def _typical_members(self, random: np.random.Generator) -> list[np.ndarray]:
        """One for each axis."""
        traces = []
        for matrices in self.axes:
            probe = random.normal(size=(*matrices.shape[1:], 2)) @ [1, 1j]
            traces.append(np.tensordot(matrices, probe + probe.conj().T))
        weights = random.uniform(1, 2, self.vector.max() + 1)[self.vector]
        members = []
        for axis, matrices in enumerate(self.axes):
            coefficients = np.prod([weights, *traces[:axis], *traces[axis + 1 :]], axis=0)
            members.append(np.tensordot(coefficients, matrices, 1))
        return members

    def cheapest(self) -> tuple[float, list[int]]:
        """Its flops an element, and the axes to diagonalise beforehand to get that."""
        can_turn = [axis for axis, s in enumerate(self.patterns) if s.eigenvectors is not None]
        counts = range(len(can_turn) + 1)
        choices = (list(axes) for count in counts for axes in combinations(can_turn, count))
        return min((self._flops(turned), turned) for turned in choices)

    def _flops(self, turned: list[int]) -> float:
        """A turned axis costs a stage there and one back. The others make up one complex block."""
        flops = 0.0
        block = 1.0
        for axis, pattern in enumerate(self.patterns):
            if axis in turned and pattern.eigenvectors is not None:
                each = 8 if np.iscomplexobj(pattern.eigenvectors) else 4
                flops += 2 * (each * pattern.size + PASS_FLOPS)
            else:
                block *= pattern.size
        return flops + 8 * block + PASS_FLOPS


def _pattern(first: np.ndarray, second: np.ndarray) -> AxisPattern:
    first, second = (real_if_close(m / (np.abs(m).max() or 1)) for m in (first, second))
    groups = coupled_groups(np.abs(first) + np.abs(second))
    if len(groups) == len(first):
        spread = max(np.ptp(m.diagonal().real) for m in (first, second))
        return AxisPattern(groups, spread < NEGLIGIBLE, None)
    vectors = eigh_by_groups(first, groups)[1]
    turned = vectors.conj().T @ second @ vectors
    commuting = np.abs(turned - np.diag(turned.diagonal())).max() < 10 * NEGLIGIBLE
    return AxisPattern(groups, False, vectors if commuting else None)


class Factor:
    """One factor of the angular step, gathered from operators on disjoint rows."""

    def __init__(self, weights: np.ndarray, rows: int) -> None:
        self.weights = weights
        """[vector, column]"""
        self.rows = rows
        self.turns: dict[int, list[Blocks]] = defaultdict(list)
        """By axis: the changes to a basis in which the blocks are smaller."""
        self.blocks: list[Blocks] = []
        """Their variants are the vectors: the matrices that the weights multiply."""

    def add(self, operator: KroneckerSum, index: np.ndarray) -> None:
        """Take in an operator on the rows `index[repeat, *its axes]`."""
        patterns = list(operator.patterns)
        for axis in operator.cheapest()[1]:
            vectors = patterns[axis].eigenvectors
            assert vectors is not None
            for group in patterns[axis].groups:
                matrix = vectors[np.ix_(group, group)].conj().T
                self.turns[axis].append(Blocks.along(index.take(group, axis + 1), axis + 1, matrix))
            operator = operator.with_axis(axis, vectors.conj().T @ operator.axes[axis] @ vectors)
            patterns[axis] = AxisPattern(list(np.arange(len(vectors))[:, None]), False, None)
        index = _as_repeats(index, [axis + 1 for axis, s in enumerate(patterns) if s.trivial])
        by_vector = np.equal.outer(np.arange(len(self.weights)), operator.vector)
        for groups in product(*(s.groups[:1] if s.trivial else s.groups for s in patterns)):
            source = index[np.ix_(np.arange(len(index)), *groups)].reshape(len(index), -1)
            parts = [m[:, g[:, None], g] for m, g in zip(operator.axes, groups, strict=True)]
            self.blocks.append(Blocks(source, real_if_close(_kronecker_sum(by_vector, parts))))

    def by_variant(self, time: float) -> list[Stage]:
        """exp(-i time factor), for weights that take few values and are constant in a tile."""
        used = np.any([np.abs(block.matrices).max(axis=(1, 2)) for block in self.blocks], axis=0)
        values, variant = np.unique(self.weights[used].T, axis=0, return_inverse=True)
        exponentials = []
        for block in self.blocks:
            rates, vectors = np.linalg.eigh(np.tensordot(values, block.matrices[used], 1))
            phased = vectors * np.exp(-1j * time * rates)[:, None]
            # That of an imaginary block is real, which halves its cost.
            matrices = real_if_close(phased @ vectors.conj().swapaxes(1, 2))
            exponentials.append(Blocks(block.source, matrices))
        return self._turned([Mix(exponentials, variant.ravel())])

    def by_phase(self, time: float, diagonal: Factor | None = None) -> list[Stage]:
        """exp(-i time factor), for one weight that may differ in every column.

        `diagonal` is a factor that is constant over each of this one's blocks; it shares the pass.
        """
        factors = [self] if diagonal is None else [self, diagonal]
        rates = np.zeros((len(factors), self.rows))
        eigenvectors = []
        for term, factor in enumerate(factors):
            for block in factor.blocks:
                rates[term, block.source], vectors = np.linalg.eigh(block.matrices[0])
                if len(vectors) > 1:
                    eigenvectors.append(Blocks(block.source, vectors[None]))
        phase = KineticPhase(time * rates, np.vstack([factor.weights for factor in factors]))
        back = Mix(eigenvectors)
        return self._turned([back.inverse(), phase, back] if eigenvectors else [phase])

    @property
    def is_diagonal(self) -> bool:
        return not self.turns and all(block.source.shape[1] == 1 for block in self.blocks)

    def _turned(self, middle: list[Stage]) -> list[Stage]:
        turns = [Mix(blocks) for blocks in self.turns.values()]
        return [*turns, *middle, *(turn.inverse() for turn in reversed(turns))]


def _as_repeats(index: np.ndarray, axes: list[int]) -> np.ndarray:
    """Fold some axes into the first one, and leave them a size of one."""
    sizes = [1 if axis in axes else size for axis, size in enumerate(index.shape)]
    return np.moveaxis(index, axes, range(1, len(axes) + 1)).reshape(-1, *sizes[1:])


def _kronecker_sum(coefficients: np.ndarray, parts: list[np.ndarray]) -> np.ndarray:
    """[sum, :, :] of coefficients[sum, term] times the Kronecker product of parts[axis][term]."""
    sizes = [part.shape[1] for part in parts]
    total = coefficients[:, None, :]
    for part in parts[:-1]:
        total = total[:, :, None] * part.reshape(len(part), -1).T
        total = total.reshape(len(coefficients), -1, len(part))
    total = total @ parts[-1].reshape(len(parts[-1]), -1)
    total = total.reshape(len(coefficients), *np.repeat(sizes, 2))
    order = [0, *range(1, total.ndim, 2), *range(2, total.ndim, 2)]
    return total.transpose(order).reshape(len(coefficients), math.prod(sizes), -1)
