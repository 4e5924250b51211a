"""The wave function's rows: the rotational basis, its angular grid, and parity.

Each K has rows (n, pair, *other internal angles). On the grid, where the wave function is stored,
n is a node of beta_Y, and a pair is the even or the odd sum of a point (gamma, alpha) and its
mirror image. The potential is diagonal there, and needed on half the points. In the basis, n
counts L up from max(K, |k|), and a pair is (k, m), where m is an eigenvalue of gamma's momentum.
For K = 0 parity ties (k, m) to (-k, -m), which halves the pairs. Every transform between the two,
and every kinetic operator in the basis, is real.

Every k has as many L as there are nodes, so some lie above L_max. These added functions make the
transform square, and so the step unitary.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from nican_tdwp.coordinates import kinetic
from nican_tdwp.engine.operators.columns import Columns
from nican_tdwp.engine.operators.patterns import eigh_by_groups
from nican_tdwp.engine.operators.stages import PASS_FLOPS, Blocks, Mix, Stage, flops
from nican_tdwp.engine.problem import Problem
from nican_tdwp.engine.sizes import Shape


@dataclass(frozen=True, eq=False)
class Sector:
    """The rows of one K."""

    K: int
    index: np.ndarray
    """[n, pair, *other angles]: the row numbers of the basis."""
    fold: np.ndarray
    """[(k, m), pair]: the pairs as orthonormal columns."""
    k: np.ndarray
    """Each pair's k; for K = 0, the one that is not positive."""
    L: np.ndarray
    """[n, pair]"""
    from_grid: list[list[Blocks]]
    """The one or two stages that take the pairs of the grid to those of the basis."""

    def at(self, L: int) -> tuple[np.ndarray, np.ndarray]:
        """The n and the pair of each function with this L, in the order of the pairs."""
        pair, n = np.nonzero(np.equal(self.L.T, L))
        return n, pair


class Rows(ABC):
    """Each kind of reactant adds its kinetic energy, and may change the basis described above."""

    def __init__(self, problem: Problem, shape: Shape, on_card: bool) -> None:
        self.problem = problem
        self.shape = shape
        self.on_card = on_card
        self.k = np.arange(-shape.k_max, shape.k_max + 1)
        self.alpha = 2 * np.pi * (np.arange(len(self.k)) + 0.5) / len(self.k)
        self.nodes, self.weights = np.polynomial.legendre.leggauss(shape.L_max + 1)
        azimuth = problem.system.azimuth
        self.angles = [name for name in problem.system.angles if name != azimuth]
        self.gamma = problem.axes[azimuth] if azimuth else None
        momentum = kinetic.azimuth_momentum(self.gamma) if self.gamma else np.zeros((1, 1))
        self.waves = _mirrored_eigenvectors(momentum)
        """[gamma point, m]"""
        # With these signs the reflection takes |k> to |-k> itself.
        self.k_signs = (-1.0) ** np.minimum(self.k, 0)
        self.sectors = []
        self.count = 0
        for K in shape.projections:
            self.sectors.append(self._sector(K, self.count))
            self.count += self.sectors[-1].index.size
        self.sectors = [sector for sector in self.sectors if sector.index.size]

    @abstractmethod
    def factors(self, columns: Columns, time: float) -> list[list[Stage]]:
        """The stages of exp(-i time T), for each factor T of the angular kinetic energy."""

    def with_turns_joined(self, program: list[Stage]) -> list[Stage]:
        """The same program, in which changes of basis that follow each other may be made as one."""
        return program

    def _sector(self, K: int, start: int) -> Sector:
        pairs = len(self.k) * len(self.waves)
        fold = _sums(pairs, self.problem.reflection) if K == 0 else np.eye(pairs)
        k = np.repeat(self.k, len(self.waves))[np.abs(fold).argmax(axis=0)]
        n = np.array(self.shape.excitations(K))
        sizes = (len(n), len(k), *(self.problem.axes[name].size for name in self.angles))
        grid = start + np.arange(math.prod(sizes)).reshape(sizes)
        L = np.add.outer(n, np.maximum(K, np.abs(k)))
        if pairs == 1 or not grid.size:
            return Sector(K, grid, fold, k, L, [])
        matrix = self._pair_transform(K, fold)
        whole = [[Blocks.along(grid, 1, matrix)]]
        places, *factors = _by_alpha_then_gamma(matrix, np.abs(k))
        staged = [Blocks.of_sparse(grid, 1, factor) for factor in factors]
        saved = flops([*map(Mix, whole)]) - flops([*map(Mix, staged)])
        # A card spends that pass waiting for its memory, whatever the arithmetic.
        if saved > PASS_FLOPS * grid.size and not self.on_card:
            return Sector(K, grid[:, places], fold, k, L, staged)
        return Sector(K, grid, fold, k, L, whole)

    def _pair_transform(self, K: int, fold: np.ndarray) -> np.ndarray:
        """[pair of the basis, pair of the grid]"""
        exponentials = np.exp(1j * np.outer(self.alpha, self.k)) / np.sqrt(len(self.k))
        functions = np.einsum("gm,ak->gakm", self.waves, exponentials).reshape(len(fold), -1)
        even = _sums(len(fold), 1)
        odd = 1j * _sums(len(fold), -1)
        points = np.hstack([even, odd]) if K else even if self.problem.reflection == 1 else odd
        return (points.conj().T @ functions @ fold).real.T

    def to_basis(self) -> list[Mix]:
        """From the grid to the basis."""
        first: list[Blocks] = []
        second: list[Blocks] = []
        polar = []
        for sector in self.sectors:
            for stage, blocks in zip((first, second), sector.from_grid, strict=False):
                stage += blocks
            for k in sorted(set(sector.k)):
                matrix = self._polar_functions(sector.K, k).T
                polar.append(Blocks.along(sector.index[:, sector.k == k], 0, matrix))
        return [Mix(blocks) for blocks in (first, second, polar) if blocks]

    def to_grid(self) -> list[Stage]:
        return [mix.inverse() for mix in reversed(self.to_basis())]

    def _polar_functions(self, K: int, k: int) -> np.ndarray:
        """[node, n]: Wigner's d^L_Kk times the root of the weight, orthonormal on the nodes.

        They are the true functions up to L_max, and past it their orthogonalised successors.
        """
        x = self.nodes
        lowest = np.sqrt(self.weights * (1 - x) ** abs(K - k) * (1 + x) ** abs(K + k))
        functions = orthonormal_polynomials(x, lowest)
        functions *= (-1.0) ** (max(K - k, 0) + min(k, 0))
        kept = self.shape.excitations(K)
        if self.shape.symmetric:
            functions = _sums(len(x), (-1) ** kept.start).T @ functions
        return functions[:, kept]

    def potential_points(self) -> np.ndarray:
        """The point of the half grid, (beta_Y, (gamma, alpha), *other angles), of each row."""
        pairs = len(self.k) * len(self.waves)
        even = np.arange((pairs + 1) // 2)
        odd = np.arange(pairs // 2)
        folded = even if self.problem.reflection == 1 else odd
        sizes = self.sectors[0].index.shape[2:]
        grid = np.arange(self.shape.points).reshape(-1, len(even), *sizes)
        return np.concatenate(
            [
                grid[: len(sector.index), folded if sector.K == 0 else np.r_[even, odd]].ravel()
                for sector in self.sectors
            ]
        )

    def K_numbers(self) -> np.ndarray:
        """The place of each row's K among the problem's."""
        numbers = np.zeros(self.count, int)
        for sector in self.sectors:
            numbers[sector.index] = self.problem.K_values.index(abs(sector.K))
        return numbers

    def polar_nodes(self) -> np.ndarray:
        """The node of beta_Y of each row of the grid."""
        return self.potential_points() // (self.shape.points // self.shape.nodes)

    def added(self) -> np.ndarray:
        """The rows of the basis above L_max."""
        return np.concatenate(
            [sector.index[self.shape.L_max < sector.L].ravel() for sector in self.sectors]
        )

    def on_pairs(self, k_matrix: np.ndarray, m_matrix: np.ndarray) -> np.ndarray:
        """A matrix on the middle k, times one on m, as a matrix on all (k, m)."""
        padded = np.pad(k_matrix, (len(self.k) - len(k_matrix)) // 2)
        return np.kron(padded * np.outer(self.k_signs, self.k_signs), m_matrix)

    def level(self) -> np.ndarray:
        """[row of the basis, (asymptotic R3, *spectators)]: the reactant's level in every K."""
        problem = self.problem
        level = problem.level if self.gamma else np.expand_dims(problem.level, len(self.angles) + 1)
        level = np.moveaxis(level, len(self.angles) + 1, 1)
        middle = np.abs(self.k) <= problem.L
        full = np.zeros((len(self.k), len(self.waves), level[0, 0].size), complex)
        full[middle] = self.waves.conj().T @ level.reshape(*level.shape[:2], -1)
        full = (self.k_signs[:, None, None] * full).reshape(-1, full.shape[-1])
        radial = math.prod(level.shape[len(self.angles) + 2 :])
        rows = np.zeros((self.count, radial), np.complex64)
        for sector in self.sectors:
            n, pair = sector.at(problem.L)
            rows[sector.index[n, pair].ravel()] = (sector.fold.T @ full)[pair].reshape(-1, radial)
        return rows


def orthonormal_polynomials(x: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    """[node, n]: `lowest` times a polynomial in x of each degree n, by Arnoldi's process."""
    functions = np.zeros((len(x), len(x)))
    vector = lowest
    for n in range(len(x)):
        for _ in range(2):
            vector = vector - functions @ (vector @ functions)
        functions[:, n] = vector / np.linalg.norm(vector)
        vector = x * functions[:, n]
    return functions


def _by_alpha_then_gamma(matrix: np.ndarray, abs_k: np.ndarray) -> tuple[np.ndarray, ...]:
    """A pair transform as two block-diagonal ones, and where they leave each pair of the basis.

    On the grid, |k| couples only the points of one gamma. The first factor diagonalises it, and
    what remains couples only the functions of one |k|.
    """
    on_grid = (matrix.T * abs_k) @ matrix
    values, vectors = eigh_by_groups(on_grid)
    places = np.empty(len(matrix), int)
    second = np.empty_like(matrix)
    places[np.argsort(abs_k, kind="stable")] = np.argsort(values.round(), kind="stable")
    second[places] = matrix @ vectors
    return places, vectors.T, second


def _sums(size: int, sign: int) -> np.ndarray:
    """Orthonormal columns that are even (1) or odd (-1) when read backwards."""
    count = (size + 1) // 2 if sign == 1 else size // 2
    columns = (np.eye(size) + sign * np.eye(size)[::-1])[:, :count]
    return columns / np.linalg.norm(columns, axis=0)


def _mirrored_eigenvectors(momentum: np.ndarray) -> np.ndarray:
    """Eigenvectors whose mirror images are their conjugates, and are the columns in reverse."""
    even = _sums(len(momentum), 1)
    odd = 1j * _sums(len(momentum), -1)
    left, _, right = np.linalg.svd((even.T @ momentum @ odd).real)
    half = odd.shape[1]
    forward = (even @ left[:, :half] + odd @ right.T) / np.sqrt(2)
    return np.hstack([forward.conj(), even @ left[:, half:], forward[:, ::-1]])
