"""How much an absorber reflects, and the shortest one that reflects little enough."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nican_tdwp.constants import Array

POWER = 2.5
_SLICES = 48
_SAMPLES = 6


class Band(NamedTuple):
    """A span of wavenumbers, and the amplitude that may come back in it."""

    slowest: float
    fastest: float
    allowed: float


Bands = tuple[Band, ...]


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


def _least_excess(lengths: Array, bands: Bands, mass: float, power: float) -> tuple[Array, Array]:
    """For each length: the worst reflection over what is allowed, and the strength for that."""
    k = np.concatenate([np.geomspace(band.slowest, band.fastest, _SAMPLES) for band in bands])
    allowed = np.repeat([band.allowed for band in bands], _SAMPLES)
    # At a factor of 1, the fastest wave falls by e on its way in and out.
    factors = np.geomspace(1.5, 14, 14)
    strengths = np.outer((power + 1) * k.max() / (2 * mass * lengths), factors)
    echoes = reflection(lengths[:, None, None], strengths[..., None], power, k, mass)
    excess = (echoes / allowed).max(axis=-1)
    best = (np.arange(len(lengths)), excess.argmin(axis=1))
    return excess[best], strengths[best]


@lru_cache
def shortest(bands: Bands, mass: float) -> float:
    """The length that reflects no more than is allowed in any of these bands."""
    lengths = 2 * np.pi / min(band.slowest for band in bands) * np.geomspace(0.6, 4, 14)
    for some in np.array_split(lengths, 4):  # The long ones are seldom needed.
        enough = _least_excess(some, bands, mass, POWER)[0] <= 1
        if enough.any():
            return float(some[enough.argmax()])
    return float(lengths[-1])


@lru_cache
def best_strength(length: float, bands: Bands, mass: float, power: float) -> float:
    return float(_least_excess(np.array([length]), bands, mass, power)[1][0])
