"""The incoming packet, and its amplitude a(E) at each energy.

packet(R) = exp(-(R - R0)² / (2 width²) - i k0 R)
a(E) = sqrt(m / 2πk) ∫ h_l(kR) packet(R) dR

where h_l is the outgoing Riccati-Hankel function of the orbital angular momentum l.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nican_tdwp.coordinates.dvr import SineGrid
from nican_tdwp.model.constants import Array

PACKET_REACH = 4.5
"""Widths from its centre, at which a packet's amplitude has fallen to 4e-5."""

_COVERED = 0.01
"""Below this share of its peak amplitude, the packet gives an energy no number."""


@dataclass(frozen=True, eq=False)
class Incoming:
    coefficients: Array
    """On (K, R)."""
    amplitudes: Array
    """a(E), with the phase that it has for waves which tend to exp(i k R)."""
    weights: Array
    """1 / (2π |a(E)|²), which turns a flux into a probability."""
    covered: Array
    mismatch: Array
    """How far the orbital waves' amplitudes are from equal, relative to a(E)."""


@dataclass(frozen=True)
class Gaussian:
    centre: float
    width: float
    momentum: float

    def on(self, grid: SineGrid, widened: float = 1) -> Array:
        offset = (grid.points - self.centre) / (widened * self.width)
        values = np.exp(-(offset**2) / 2 - 1j * self.momentum * grid.points)
        return values / np.linalg.norm(values)

    def covers(self, k: Array) -> Array:
        """Whether the packet has enough of each wavenumber to give it a probability."""
        return np.exp(-(((k - self.momentum) * self.width) ** 2) / 2) > _COVERED


def orbital_square(J: int, L: int, K_values: Sequence[int]) -> Array:
    """l² = (J - L)² among ascending projections K of one parity."""
    K = np.array(K_values)
    raised = K[:-1] * (K[:-1] + 1.0)
    coupling = np.sqrt((J * (J + 1) - raised) * (L * (L + 1) - raised) * np.where(K[:-1], 1, 2))
    diagonal = np.diag(J * (J + 1) + L * (L + 1) - 2.0 * K**2)
    return diagonal - np.diag(coupling, 1) - np.diag(coupling, -1)


def orbital_waves(J: int, L: int, K_values: Sequence[int]) -> tuple[Array, Array]:
    """Each orbital angular momentum l, and its mixture of K as a column."""
    squares, mixtures = np.linalg.eigh(orbital_square(J, L, K_values))
    return np.sqrt(squares.clip(min=0) + 0.25) - 0.5, mixtures * np.sign(mixtures[0])


def outgoing_wave(l: float, phase: Array) -> Array:
    """The Riccati-Hankel function that tends to exp(i phase)."""
    if l < 1e-9:
        return np.exp(1j * phase)
    from scipy.special import hankel1  # Slow to import, and J = 0 can do without it.

    # Deep inside the centrifugal barrier it overflows. Nothing gets through from there.
    deepest = l * 10 ** (-30 / l) / 1.4
    phase = np.maximum(phase, deepest)
    return np.exp(0.5j * np.pi * (l + 1)) * np.sqrt(np.pi * phase / 2) * hankel1(l + 0.5, phase)


def incoming(
    gaussian: Gaussian, grid: SineGrid, mass: float, energies: Array, ls: Array, parts: Array
) -> Incoming:
    """A packet whose part `parts[:, n]`, on K, has the orbital angular momentum `ls[n]`.

    One Gaussian would give each l its own a(E), and the mixture would not be the state that was
    asked for. So all parts but the first are reshaped, as little as can be, to have the first's.
    """
    k = np.sqrt(2 * mass * energies)
    shape = gaussian.on(grid)
    envelope = np.abs(gaussian.on(grid, widened=1.15))
    # Waves that diverge towards small R must not meet the Gaussian's tail there.
    near = np.abs(grid.points - gaussian.centre) < 6 * gaussian.width
    shape = np.where(near, shape, 0)
    envelope = np.where(near, envelope, 0)
    waves = [outgoing_wave(l, np.outer(k, grid.points)) for l in ls]
    overlap = waves[0] @ shape
    shapes = [shape]
    mismatch = np.zeros(len(k))
    for wave in waves[1:]:
        scale = np.abs(wave @ shape) + _COVERED * np.abs(shape).sum()
        basis = wave * envelope / scale[:, None]
        change = np.linalg.lstsq(basis, (overlap - wave @ shape) / scale, rcond=1e-4)[0]
        shapes.append(shape + envelope * change)
        mismatch = np.maximum(mismatch, np.abs(wave @ shapes[-1] / overlap - 1))
    covered = gaussian.covers(k)
    squared = mass * grid.spacing * np.abs(np.where(covered, overlap, 1)) ** 2 / k
    weights = np.where(covered, 1 / squared, 0)
    amplitudes = np.sqrt(mass * grid.spacing / (2 * np.pi * k)) * np.where(covered, overlap, 1)
    return Incoming(
        parts @ np.array(shapes), amplitudes, weights, covered, np.where(covered, mismatch, 0)
    )
