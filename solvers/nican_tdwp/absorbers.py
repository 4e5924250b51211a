"""How much an absorber reflects, and the shortest one that reflects little enough."""

from __future__ import annotations

import numpy as np

from nican_tdwp.constants import Array

POWER = 2.5
_SLICES = 48


def reflection(
    length: Array | float, strength: Array | float, power: float, k: Array, mass: float
) -> Array:
    """The amplitude that comes back from a wave of unit amplitude, with a wall at the far end.

    The ratio ψ/ψ' is carried from the wall through slices of constant absorption.
    """
    width, ratio = np.asarray(length) / _SLICES, np.zeros(1, complex)
    for depth in (np.arange(_SLICES, 0, -1) - 0.5) / _SLICES:
        local = np.sqrt(k**2 + 2j * mass * strength * depth**power)
        tangent = np.tan(local * width)
        ratio = (ratio - tangent / local) / (1 + ratio * local * tangent)
    return np.abs((1j * k * ratio - 1) / (1j * k * ratio + 1))


def _worst(lengths: Array, slowest: float, fastest: float, mass: float, power: float) -> Array:
    """On (2, length): the least reflection over the band, and the strength that gives it."""
    k = np.geomspace(slowest, fastest, 6)
    strengths = np.outer((power + 1) * fastest / (2 * mass * lengths), np.geomspace(1.5, 14, 14))
    worst = reflection(lengths[:, None, None], strengths[..., None], power, k, mass).max(axis=-1)
    best = (np.arange(len(lengths)), worst.argmin(axis=1))
    return np.array([worst[best], strengths[best]])


def shortest(slowest: float, fastest: float, mass: float, allowed: float) -> float:
    """The length that reflects no more than `allowed` between these wavenumbers."""
    lengths = 2 * np.pi / slowest * np.geomspace(0.6, 4, 14)
    enough = _worst(lengths, slowest, fastest, mass, POWER)[0] <= allowed
    return float(lengths[enough.argmax() if enough.any() else -1])


def best_strength(
    length: float, slowest: float, fastest: float, mass: float, power: float
) -> float:
    return float(_worst(np.array([length]), slowest, fastest, mass, power)[1, 0])
