"""The rows and the angular kinetic energy of two diatoms.

Each K has rows (n, pair, n2). In the basis they are the functions

    Y_j1,k(beta_Y, 0) Y_j2,K-k(beta, alpha),    j1 = |k| + n,    j2 = |K - k| + n2,

and on the grid n and n2 are the nodes of beta_Y and beta. k is the projection of the breaking
bond's rotation on R, which stays small where that bond points at X, whatever K is. Reflection takes
(K, k) to (-K, -k), so for K = 0 a pair is the even or the odd sum of k and -k. Like atoms in YN
keep j1 even or odd, and then half of an even number of nodes serve every k.

j1², j2² and l² commute, so their exponential is exact, in one block for each (j1, j2).
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from nican_tdwp.coordinates.diatoms import clebsch_gordan, coupled_square, raising
from nican_tdwp.engine.operators.columns import Columns
from nican_tdwp.engine.operators.factors import Factor
from nican_tdwp.engine.operators.rows import Rows, Sector, orthonormal_polynomials
from nican_tdwp.engine.operators.stages import Blocks, Mix, Stage


class TwoDiatomRows(Rows):
    """A sector's L is j1."""

    def _sector(self, K: int, start: int) -> Sector:
        sector = super()._sector(K, start)
        j1 = [abs(k) + self._degrees(k) for k in sector.k]
        return replace(sector, L=np.reshape(j1, sector.L.T.shape).T)

    def _degrees(self, k: int) -> np.ndarray:
        """The n = j1 - |k| that are kept."""
        return np.array(self.shape.excitations(abs(k)))

    def _polar_functions(self, K: int, k: int) -> np.ndarray:
        functions = _legendre_functions(self.nodes, self.weights, k)[:, self._degrees(k)]
        return np.sqrt(2) * functions[: self.shape.nodes] if self.shape.symmetric else functions

    def to_basis(self) -> list[Mix]:
        cosines, weights = np.polynomial.legendre.leggauss(self.shape.other_angles)
        blocks = []
        for sector in self.sectors:
            for pair, k in enumerate(sector.k):
                functions = _legendre_functions(cosines, weights, sector.K - k)
                # The points of beta ascend, so their cosines descend.
                blocks.append(Blocks.along(sector.index[:, pair], 1, functions[::-1].T))
        return [*super().to_basis(), Mix(blocks)]

    @cached_property
    def rotations(self) -> tuple[np.ndarray, np.ndarray]:
        """j1 and j2 of each row of the basis."""
        j1 = np.zeros(self.count, int)
        j2 = np.zeros(self.count, int)
        for sector in self.sectors:
            j1[sector.index] = sector.L[:, :, None]
            j2[sector.index] = _j2(sector)
        return j1, j2

    def added(self) -> np.ndarray:
        j1, j2 = self.rotations
        return np.flatnonzero((j1 > self.shape.L_max) | (j2 >= self.shape.other_angles))

    def with_rotations(self, j1: int, j2: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have these, and their functions as columns on (K of each sector, k)."""
        from scipy.linalg import block_diag  # Slow to import.

        rows = []
        functions = []
        for sector in self.sectors:
            n, pair, n2 = np.nonzero(np.equal(sector.L, j1)[:, :, None] & (j2 == _j2(sector)))
            rows.append(sector.index[n, pair, n2])
            functions.append(sector.fold[:, pair])
        return np.concatenate(rows), block_diag(*functions)

    def level(self) -> np.ndarray:
        problem = self.problem
        assert problem.projectile
        j2, j12 = problem.projectile
        coupled = np.zeros((len(self.sectors), len(self.k)))
        for place, sector in enumerate(self.sectors):
            if j12 >= sector.K:
                k, coefficients = clebsch_gordan(problem.L, j2, j12, sector.K)
                coupled[place, k + self.shape.k_max] = coefficients
        rows, functions = self.with_rotations(problem.L, j2)
        level = np.zeros((self.count, problem.level.size), np.complex64)
        level[rows] = np.outer(coupled.ravel() @ functions, problem.level)
        return level

    def factors(self, columns: Columns, time: float) -> list[list[Stage]]:
        """The stages of exp(-i time Tang), which is a single factor."""

        def factor(radius: str) -> Factor:
            inertia = self.problem.system.mass(radius) * columns.coordinates[radius] ** 2
            return Factor(np.array([0.5 / inertia]), self.count)

        orbital = factor("R")
        for j1, j2 in np.unique(self.rotations, axis=1).T:
            rows, functions = self.with_rotations(j1, j2)
            matrix = functions.T @ self.orbital_square(j1, j2) @ functions
            orbital.blocks.append(Blocks(rows[None], matrix[None]))
        reactant = factor("R3")
        projectile = factor("R2")
        for rotor, js in zip((reactant, projectile), self.rotations, strict=True):
            for j in np.unique(js):
                square = np.full((1, 1, 1), j * (j + 1.0))
                rotor.blocks.append(Blocks(np.argwhere(js == j), square))
        return [[*orbital.by_phase(time, reactant), *projectile.by_phase(time)]]

    def orbital_square(self, j1: int, j2: int) -> np.ndarray:
        """l² = J² + j12² - 2K² - J+ (j1+ + j2+) - J- (j1- + j2-), on (K of each sector, k)."""
        J = self.problem.J
        k = self.k
        Ks = [sector.K for sector in self.sectors]
        square = np.zeros((len(Ks), len(k), len(Ks), len(k)))
        for place, K in enumerate(Ks):
            own = (J * (J + 1) - 2 * K**2) * np.eye(len(k))
            square[place, :, place] = own + coupled_square(j1, j2, K, k)
            if K + 1 in Ks:
                up = np.diag(raising(j1, k[:-1]), -1) + np.diag(raising(j2, K - k))
                # In the parity basis, K = 1 stands for -1 too.
                up *= -raising(J, K) * (1 if K else np.sqrt(2))
                square[place + 1, :, place] = up
                square[place, :, place + 1] = up.T
        return square.reshape(len(Ks) * len(k), -1)


def _j2(sector: Sector) -> np.ndarray:
    """[pair, n2]"""
    return np.add.outer(np.abs(sector.K - sector.k), np.arange(sector.index.shape[2]))


def _legendre_functions(cosines: np.ndarray, weights: np.ndarray, m: int) -> np.ndarray:
    """[node, j - |m|]: P_j^m times the root of the weight, in Condon and Shortley's signs."""
    lowest = np.sqrt(weights * (1 - cosines**2) ** abs(m))
    return (-1.0) ** max(m, 0) * orthonormal_polynomials(cosines, lowest)
