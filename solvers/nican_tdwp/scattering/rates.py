"""Rate constants of one initial state, from its cross sections."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nican_tdwp.model.constants import CM1, CM3_PER_S, KELVIN, Array
from nican_tdwp.model.job import Electronic
from nican_tdwp.scattering.collision import Collision
from nican_tdwp.scattering.results import CrossSections

_FINE_POINTS = 4000


def with_rates(found: CrossSections, collision: Collision) -> CrossSections:
    """Add the rate constants, if the job has temperatures."""
    temperatures_k = collision.job.temperatures_k
    if not temperatures_k:
        return found
    rate, error = rate_constants(
        collision.energies,
        found.cross_section_bohr2,
        found.cross_section_error_bohr2,
        collision.reactant.system.mass("R"),
        temperatures_k,
    )
    factor = electronic_factor(collision.job.electronic, temperatures_k)
    return replace(
        found,
        temperature_k=np.array(temperatures_k),
        rate_cm3_per_s=factor * rate,
        rate_error_cm3_per_s=factor * error,
        electronic_factor=factor,
    )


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
    energies = energies[known]
    sigma = sigma[known]
    error = error[known]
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
