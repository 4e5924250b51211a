"""How much an absorber reflects, and the shortest one that reflects little enough.

An absorber is the potential -i strength x^power, where x runs from 0 at its start to 1 at the end
of the range. One that is too weak lets a wave come back from the end, and one that is too strong
reflects it at the start.
"""

from __future__ import annotations

from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nican_tdwp.model.constants import Array

POWER = 2.5
_SLICES = (48, 4000)
_SAMPLES = 6


class Band(NamedTuple):
    """A span of wavenumbers, and the amplitude that may come back in it."""

    slowest: float
    fastest: float
    allowed: float


Bands = tuple[Band, ...]


def reflection(
    length: float, strength: Array | float, power: float, k: Array, mass: float
) -> Array:
    """The amplitude that comes back from a wave of unit amplitude, with a wall at the far end.

    The ratio ψ/ψ' is carried from the wall through slices of constant absorption.
    """
    # Slices half a wavelength thick would reflect like a grating.
    slices = int(np.clip(k.max() * length / 2, *_SLICES))
    width = length / slices
    ratio = np.zeros(1, complex)
    for depth in (np.arange(slices, 0, -1) - 0.5) / slices:
        local = np.sqrt(k**2 + 2j * mass * strength * depth**power)
        tangent = np.tan(local * width)
        ratio = (ratio - tangent / local) / (1 + ratio * local * tangent)
    return np.abs((1j * k * ratio - 1) / (1j * k * ratio + 1))


@lru_cache
def _best(length: float, bands: Bands, mass: float, power: float) -> tuple[float, float]:
    """The best strength, and with it the worst ratio of the reflection to what is allowed."""
    k = np.concatenate([np.geomspace(band.slowest, band.fastest, _SAMPLES) for band in bands])
    allowed = np.repeat([band.allowed for band in bands], _SAMPLES)
    # At a factor of 1, the fastest wave falls by e on its way in and out.
    factors = np.geomspace(1.5, 14, 14)
    strengths = factors * (power + 1) * k.max() / (2 * mass * length)
    excess = (reflection(length, strengths[:, None], power, k, mass) / allowed).max(axis=1)
    return float(strengths[excess.argmin()]), float(excess.min())


def shortest(bands: Bands, mass: float) -> float:
    """The length that reflects no more than is allowed in any of these bands."""
    lengths = 2 * np.pi / min(band.slowest for band in bands) * np.geomspace(0.6, 4, 14)

    def is_enough(length: float) -> bool:
        return _best(length, bands, mass, POWER)[1] <= 1

    return float(lengths[bisect_left(lengths[:-1], True, key=is_enough)])


def best_strength(length: float, bands: Bands, mass: float, power: float) -> float:
    return _best(length, bands, mass, power)[0]
