"""Cross sections from probabilities at each J, and rate constants from cross sections."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nican_tdwp.model.constants import CM1, CM3_PER_S, KELVIN, Array
from nican_tdwp.model.job import Electronic

_NEGLIGIBLE = 1e-10
_FINE_POINTS = 4000


def last_needed_J(opacity: Array, errors: Array, share: float) -> int | None:
    """The first J that is the second in a row to add next to nothing, at every energy.

    `opacity` is the sum of the probabilities of each J's channels, on (J, energy).
    """
    terms = (2 * np.arange(len(opacity)) + 1)[:, None] * opacity
    small = (terms <= share * np.cumsum(terms, axis=0)) | (opacity <= errors + _NEGLIGIBLE)
    done = np.all(small | np.isnan(opacity), axis=1)
    found = np.flatnonzero(done[1:] & done[:-1])
    return int(found[0]) + 1 if len(found) else None


def cross_section(
    opacity: Array, errors: Array, energies: Array, mass: float, L: int
) -> tuple[Array, Array]:
    """σ for one bond, and its error, which includes a geometric tail for the J left out."""
    weights = 2 * np.arange(len(opacity)) + 1
    last, before = weights[-1] * opacity[-1], weights[-2:][0] * opacity[-2:][0]
    ratio = np.minimum(last / (before + _NEGLIGIBLE), 0.95)
    area = np.pi / (2 * mass * energies * (2 * L + 1))
    return area * (weights @ opacity), area * (weights @ errors + last * ratio / (1 - ratio))


def electronic_factor(electronic: Electronic | None, temperatures_k: Sequence[float]) -> Array:
    thermal = KELVIN * np.array(temperatures_k)
    if electronic is None:
        return np.ones_like(thermal)
    lowest = min(level.energy_cm1 for level in electronic.reactants)
    partition = sum(
        level.degeneracy * np.exp((lowest - level.energy_cm1) * CM1 / thermal)
        for level in electronic.reactants
    )
    return electronic.degeneracy / np.asarray(partition)


def rate_constants(
    energies: Array, sigma: Array, error: Array, mass: float, temperatures_k: Sequence[float]
) -> tuple[Array, Array]:
    """The Maxwell average of speed times σ in cm³/s, and its error.

    A temperature gets NaN if most of its rate lies outside the energies that have a number.
    """
    known = np.flatnonzero(np.isfinite(sigma))
    known = known[np.unique(energies[known], return_index=True)[1]]
    if len(known) < 4:
        return (np.full(len(temperatures_k), np.nan),) * 2
    energies, sigma, error = energies[known], sigma[known], error[known]
    thermal = KELVIN * np.array(temperatures_k)
    inside, outside = _thermal_integral(energies, sigma, thermal)
    halved = np.unique([*range(0, len(known), 2), len(known) - 1])
    coarse = _thermal_integral(energies[halved], sigma[halved], thermal)[0]
    spread = _thermal_integral(energies, error, thermal)[0] + np.abs(coarse - inside) / 3 + outside
    scale = np.where(outside < inside, CM3_PER_S * np.sqrt(8 / (np.pi * mass * thermal**3)), np.nan)
    return scale * (inside + outside), scale * spread


def _thermal_integral(energies: Array, sigma: Array, thermal: Array) -> tuple[Array, Array]:
    """∫ E σ exp(-E/kT) dE over the energies, and an estimate of the rest.

    Above them σ is held, and below them E σ follows the power of E that it has at the start.
    """
    from scipy.interpolate import PchipInterpolator  # Slow to import.

    logarithm = np.log(np.maximum(energies * sigma, 1e-40))
    fine = np.linspace(energies[0], energies[-1], _FINE_POINTS)
    smooth = PchipInterpolator(np.sqrt(energies), logarithm)(np.sqrt(fine))
    inside = np.trapezoid(np.exp(smooth - fine / thermal[:, None]), fine)
    power = max(0.5, (logarithm[1] - logarithm[0]) / np.log(energies[1] / energies[0]))
    low = np.linspace(0, energies[0], _FINE_POINTS // 10)
    falling = np.exp(logarithm[0] - low / thermal[:, None]) * (low / energies[0]) ** power
    above = sigma[-1] * thermal * (energies[-1] + thermal) * np.exp(-energies[-1] / thermal)
    return np.asarray(inside), np.trapezoid(falling, low) + above
