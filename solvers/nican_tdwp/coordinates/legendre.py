"""A basis for a bend that can straighten: a potential-optimised DVR in x = cos β.

With the projection k, a wave function goes as sin^|k| β times a smooth function of x near a
straight angle. Sines in β cannot follow that, but Legendre functions do. The DVR is made from the
Legendre polynomials, which suit k = 0. Other k take the same functions times sin β (odd k) or
sin² β (even k), made orthonormal again by Löwdin's method. So every k has the same points, and the
potential is diagonal on them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import legendre

from nican_tdwp.coordinates.dvr import PRIMITIVE_FUNCTIONS, Axis, SineGrid, with_fixed_signs
from nican_tdwp.model.constants import Array


@dataclass(frozen=True, eq=False)
class LegendreAxis(Axis):
    """Its `coefficients` are those of a series in the Legendre polynomials of cos β."""

    def sine_power(self, k: int) -> int:
        if k == 0:
            return 0
        return 1 if k % 2 else 2

    def values(self, x: Array | float, power: int = 0) -> Array:
        return self._regularised(np.asarray(x), power)[0] @ self._orthonormalisers[power]

    def slopes(self, x: Array | float, power: int = 0) -> Array:
        return self._regularised(np.asarray(x), power)[1] @ self._orthonormalisers[power]

    def _regularised(self, beta: Array, power: int) -> tuple[Array, Array]:
        """u = sin^(power + 1/2) β f(cos β) and du/dβ, where the half is the volume element's."""
        polynomials = legendre.legvander(np.cos(beta), len(self.coefficients) - 1)
        polynomials = polynomials.reshape(*beta.shape, -1)
        f = polynomials @ self.coefficients
        df_dx = polynomials[..., :-1] @ legendre.legder(self.coefficients)
        sin = np.sin(beta)[..., None]
        cos = np.cos(beta)[..., None]
        factor = sin ** (power + 0.5) / np.sin(self.points) ** power
        return factor * f, factor * ((power + 0.5) * cos / sin * f - sin * df_dx)

    @cached_property
    def _orthonormalisers(self) -> list[Array]:
        """S^(-1/2) for each power of the sine."""
        nodes, weights = self.primitive.quadrature
        found = []
        for power in range(3):
            functions = self._regularised(nodes, power)[0]
            overlaps, vectors = np.linalg.eigh((functions.T * weights) @ functions)
            found.append((vectors / np.sqrt(overlaps)) @ vectors.T)
        return found


@cache
def _gauss_legendre(size: int) -> tuple[Array, Array]:
    """The angles of the nodes, ascending, and the orthogonal matrix on (node, j)."""
    x, weights = legendre.leggauss(size)
    j = np.arange(size)
    transform = legendre.legvander(x, size - 1) * np.sqrt(np.outer(weights, j + 0.5))
    return np.arccos(x)[::-1], transform[::-1]


class LegendreCut:
    """j² / (2 mass) + V(β) on the Gauss-Legendre nodes that lie within the bounds."""

    def __init__(
        self,
        bounds: tuple[float, float],
        mass: float,
        potential: Callable[[Array], Array],
        functions: int = PRIMITIVE_FUNCTIONS,
    ) -> None:
        # A narrow range still needs nodes enough for the states that are asked of it.
        width = (bounds[1] - bounds[0]) / np.pi
        size = functions * int(np.clip(np.ceil(0.55 / width), 1, 8))
        angles, transform = _gauss_legendre(size)
        inside = (bounds[0] <= angles) & (angles <= bounds[1])
        self.angles = angles[inside]
        self.transform = transform[inside]
        self.potential = potential
        j = np.arange(size)
        kinetic = (self.transform * j * (j + 1) / (2 * mass)) @ self.transform.T
        self.energies, states = np.linalg.eigh(kinetic + np.diag(potential(self.angles)))
        self.states = with_fixed_signs(states.T).T

    def axis(self, size: int) -> LegendreAxis:
        """The DVR that diagonalises cos β among the lowest `size` states."""
        kept = self.states[:, :size]
        minus_x, rotation = np.linalg.eigh((kept.T * -np.cos(self.angles)) @ kept)
        points = np.arccos(-minus_x)
        degrees = np.arange(self.transform.shape[1])
        coefficients = np.sqrt(degrees + 0.5)[:, None] * (self.transform.T @ kept @ rotation)
        sign = np.sign(legendre.legval(-minus_x, coefficients, tensor=False))
        return LegendreAxis(
            primitive=SineGrid(0, np.pi, len(degrees)),  # Only for its quadrature.
            points=points,
            cut=self.potential(points),
            energies=self.energies[:size],
            states=(rotation * sign).T,
            coefficients=coefficients * sign,
        )
