"""Densities on a grid's points, and matrices of potentials there, one block of points at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nican_fmo.integrals.functions import ElementBasis, monomials
from nican_fmo.integrals.kernels import grid
from nican_fmo.integrals.kernels.grid import BLOCK
from nican_fmo.model.arrays import Floats, Integers, aligned

_NEGLIGIBLE = 5e-8
"""A function is left out of a block on which it stays below this."""
_TRIED_BOHR = np.geomspace(1e-6, 1e3, 1000)


@dataclass(frozen=True, eq=False)
class BlockValues:
    """The functions f that reach one block."""

    present: Integers
    values: Floats
    """By [function][value, then its gradient][point]."""

    def density(self, matrix: Floats, with_tau: bool) -> Floats:
        """Return the rows rho = sum D_mn f_m f_n, its gradient, and perhaps a meta-GGA's

        tau = sum D_mn grad f_m . grad f_n / 2
        """
        among = np.empty((len(self.present), len(self.present)))
        grid.gather(matrix, self.present, among)
        rho = np.empty((4, BLOCK))
        grid.sum_over_functions(self.values, among @ self.values[:, 0], rho)
        rho[1:] *= 2
        if not with_tau:
            return rho
        gradients = self.values[:, 1:].swapaxes(0, 1)
        tau = np.einsum("dmp,dmp->p", gradients, among @ gradients) / 2
        return np.vstack([rho, tau])

    def add_half_potential(self, slopes: Floats, half: Floats) -> None:
        """Given the energy's slope v by each row of `density`, add H to `half`, where H + H^T is

        V_mn = sum [v_rho f_m f_n + v_grad . grad(f_m f_n) + v_tau grad f_m . grad f_n / 2]
        """
        weights = slopes[:4].copy()
        weights[0] /= 2
        weighted = np.empty((len(self.present), BLOCK))
        grid.sum_over_derivatives(self.values, weights, weighted)
        block = self.values[:, 0] @ weighted.T
        if len(slopes) > 4:
            for gradient in self.values[:, 1:].swapaxes(0, 1):
                block += gradient * (slopes[4] / 4) @ gradient.T
        grid.scatter(block, self.present, half)


class GridFunctions:
    """A molecule's basis functions, as the tables of `kernels.grid`. Positions are in bohr."""

    def __init__(
        self, elements: Mapping[int, ElementBasis], numbers: Sequence[int], positions: Floats
    ) -> None:
        contractions = []
        reaches = []
        primitives: list[tuple[float, float]] = []
        first_terms = [0]
        powers = []
        factors = []
        for atom, number in enumerate(numbers):
            element = elements[number]
            for shell in element.shells:
                for l, coefficients in zip(shell.momenta, shell.normalised().T, strict=True):
                    start = len(primitives)
                    primitives += zip(shell.exponents, coefficients, strict=True)
                    contractions.append((atom, l, len(first_terms) - 1, start, len(primitives)))
                    reaches.append(_reach(l, shell.exponents, coefficients) ** 2)
                    for polynomial in element.angular[l]:
                        for term in np.flatnonzero(polynomial):
                            powers.append(monomials(l)[term])
                            factors.append(polynomial[term])
                        first_terms.append(len(factors))
        self.size = len(first_terms) - 1
        contractions.append((0, 0, self.size, 0, 0))  # It marks the end of the last one.
        tables = positions, contractions, reaches, primitives, first_terms, powers, factors
        self._tables = [np.array(table, order="C") for table in tables]
        self._scratch = np.empty(grid.scratch_size(max(map(sum, powers))))

    def room_for(self, blocks: int) -> Floats:
        return aligned(blocks * self.size * 4 * BLOCK).reshape(blocks, self.size, 4, BLOCK)

    def on_block(self, points: Floats, room: Floats) -> BlockValues:
        """`points` are by [point][axis]. The values are kept in one block's part of `room_for`."""
        present = np.empty(self.size, dtype=np.int64)
        count = grid.evaluate(points.T.copy(), *self._tables, self._scratch, room, present)
        return BlockValues(present[:count], room[:count])


def _reach(l: int, exponents: Floats, coefficients: Floats) -> float:
    """The distance beyond which a contraction's functions are negligible."""
    radial = np.exp(-np.outer(_TRIED_BOHR**2, exponents)) @ np.abs(coefficients)
    largest = radial * _TRIED_BOHR**l * np.sqrt((2 * l + 1) / (4 * np.pi))
    return float(_TRIED_BOHR[1:][largest[:-1] > _NEGLIGIBLE].max())
