"""From the wave function on a surface among the products to each product state's amplitude.

The method is the reactant-coordinate one of Sun, Lin, Lee and Zhang, J. Phys. Chem. A 113, 4145
(2009). docs/tdwp-method.md has the equations in order. K and K' are projections on R and on R'.
Only those that are not negative are stored; a K > 0 then stands for K and -K together.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nican_tdwp.engine.problem import Problem, ProductPoints
from nican_tdwp.model.constants import Array
from nican_tdwp.numerics.packet import orbital_waves, outgoing_wave
from nican_tdwp.numerics.products import ProductSurface
from nican_tdwp.reactant.diatom import DiatomLevels


@dataclass(frozen=True, eq=False)
class Amplitudes:
    """One propagation's scattering amplitudes into the states of one product."""

    product: str
    J: int
    reflection: int
    incoming: Array
    """The coefficient of each K, from 0, in the wave that came in."""
    levels: Array
    """[state, (v', j')]"""
    level_energies: Array
    channels: Array
    """[channel, (state, K')]"""
    values: Array
    """[surface, energy, channel]. The square of each is a probability, and 0 if it is closed."""

    def probabilities(self) -> Array:
        """[surface, energy, state]"""
        return np.abs(self.values) ** 2 @ np.eye(len(self.levels))[self.channels[:, 0]]

    def between(self, K: int, K_out: int) -> Array:
        """[surface, energy, state]: this wave's part of T_K'K, for projections of either sign."""
        found = np.zeros((*self.values.shape[:2], len(self.levels)), complex)
        if abs(K) < len(self.incoming):
            chosen = self.channels[:, 1] == abs(K_out)
            factor = _share(K, self.reflection) * _share(K_out, self.reflection)
            found[:, :, self.channels[chosen, 0]] = self.values[:, :, chosen]
            found *= factor * self.incoming[abs(K)]
        return found


def _share(K: int, reflection: int) -> float:
    """The coefficient of a projection of either sign, over the one that is stored for its size."""
    if K == 0:
        return 1
    return (1 if K > 0 else reflection) / np.sqrt(2)


def wigner_d(J: int, left: Array, right: Array, angles: Array) -> Array:
    """[angle, m, m']: d^J_mm' = <m| exp(-i angle Jy) |m'>, for the listed m and m'."""
    vectors = _eigenvectors_of_Jx(J)
    phases = np.outer(angles, np.arange(-J, J + 1))
    pairs = vectors[J + left][:, None] * vectors[J + right]
    about_x = np.tensordot(np.exp(-1j * phases), pairs, (1, 2))
    return (about_x * 1j ** (np.subtract.outer(-left, -right) % 4)).real


@lru_cache(maxsize=64)
def _eigenvectors_of_Jx(J: int) -> Array:
    from scipy.linalg import eigh_tridiagonal  # Slow to import.

    m = np.arange(-J, J)
    return eigh_tridiagonal(np.zeros(2 * J + 1), np.sqrt(J * (J + 1.0) - m * (m + 1)) / 2)[1]


def amplitudes_of(
    problem: Problem,
    surface: ProductSurface,
    points: ProductPoints,
    levels: DiatomLevels,
    incoming: Array,
    wave: Array,
) -> Amplitudes:
    """`wave[energy, K, surface, node, point]` is ψ(E), times the root of the node's weight."""
    lowest_K = 0 if problem.reflection == 1 else 1
    js = levels.quanta[:, 1]
    K_values = np.arange(lowest_K, min(problem.J, js.max(initial=0)) + 1)
    state, K_number = np.nonzero(js[:, None] >= K_values)
    values = np.zeros((len(points.R3), len(problem.energies), len(state)), np.complex64)
    for number in range(len(points.R3) if len(state) else 0):
        on_surface = _OnSurface(problem, surface, points, number)
        turned = on_surface.turned(wave[:, :, number], K_values)
        for j in np.unique(js[state]).tolist():
            own = K_values[j >= K_values]
            projections = on_surface.projections(turned, levels, j, own)
            outgoing = on_surface.outgoing(projections, levels.energies[js == j], j, own)
            values[number][:, js[state] == j] = outgoing.reshape(len(outgoing), -1)
    return Amplitudes(
        product=points.product,
        J=problem.J,
        reflection=problem.reflection,
        incoming=np.pad(incoming, (problem.K_values[0], 0)),
        levels=levels.quanta,
        level_energies=levels.energies,
        channels=np.column_stack([state, K_values[K_number]]),
        values=values,
    )


class _OnSurface:
    """The points of one surface, in the product's coordinates."""

    def __init__(
        self, problem: Problem, surface: ProductSurface, points: ProductPoints, number: int
    ) -> None:
        self.problem = problem
        self.mass = surface.frame.separation_mass
        self.separation = surface.separations[number]
        self.is_used = np.isfinite(points.R3[number])
        node, point = np.nonzero(self.is_used)
        cosines, weights = np.polynomial.legendre.leggauss(problem.L_max + 1)
        R = points.R[point]
        R3 = points.R3[number][self.is_used]
        self.geometry = surface.frame.geometry(R, R3, cosines[node])
        # The two sets of Jacobi coordinates have the same volume element, so on the surface
        # dr' dcos γ' = (R R3 / R' r')² dR dcos βY / |dR'/dR3|. Also ψ' = (R' r' / R R3) ψ.
        ratio = R * R3 / (self.separation * self.geometry.bond)
        spacing = points.R[1] - points.R[0]
        self.weights = ratio * spacing * np.sqrt(weights[node]) / np.abs(self.geometry.slope)

    def turned(self, wave: Array, K_values: Array) -> Array:
        """[K', energy, point]: ψ'_K' = s^K' Σ_K d^J_KK'(Δ) ψ_K, times each point's weight."""
        problem = self.problem
        stored = np.array(problem.K_values)
        signed = np.union1d(-stored, stored)
        # The angular function of -K is (-1)^K times that of K.
        shares = [_share(K, problem.reflection) * (-1.0) ** min(K, 0) for K in signed]
        unfold = np.equal.outer(stored, np.abs(signed)) * shares
        rotation = unfold @ wigner_d(problem.J, signed, K_values, self.geometry.tilt)
        factors = self.geometry.side[:, None] ** K_values * np.where(K_values, np.sqrt(2), 1)
        rotation *= (self.weights[:, None] * factors)[:, None]
        return (wave[:, :, self.is_used].transpose(2, 0, 1) @ rotation).transpose(2, 1, 0).copy()

    def projections(self, turned: Array, levels: DiatomLevels, j: int, K_values: Array) -> Array:
        """[energy, v', K']: c_K' = ∫ φ_v'j'(r') P_j'^K'(cos γ') ψ'_K' dr' dcos γ'"""
        angles = np.arccos(self.geometry.cos_angle.clip(-1, 1))
        legendre = np.sqrt(j + 0.5) * wigner_d(j, K_values, np.zeros(1, int), angles)
        functions = legendre.swapaxes(0, 1) * levels.vibrations(j, self.geometry.bond)
        return (turned[: len(K_values)] @ functions).transpose(1, 2, 0)

    def outgoing(self, projections: Array, energies: Array, j: int, K_values: Array) -> Array:
        """[energy, v', K']: T_K' = sqrt(2π k' / m') Σ_l' U_K'l' (Σ_K U_Kl' c_K) / h_l'(k' R').

        Each orbital wave l' is carried from the surface to infinity, through its centrifugal tail.
        """
        problem = self.problem
        kinetic = np.subtract.outer(problem.energies + problem.level_energy, energies)
        is_open = kinetic > 0
        k = np.sqrt(2 * self.mass * kinetic[is_open])
        ls, mixtures = orbital_waves(problem.J, j, K_values.tolist())
        waves = np.array([outgoing_wave(l, k * self.separation) for l in ls]).T
        amplitudes = np.zeros_like(projections)
        amplitudes[is_open] = (projections[is_open] @ mixtures / waves) @ mixtures.T
        amplitudes[is_open] *= np.sqrt(2 * np.pi * k / self.mass)[:, None]
        return amplitudes
