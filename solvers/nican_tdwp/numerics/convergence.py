"""The convergence mode: the same job with each dimension enlarged in turn."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nican_tdwp.coordinates.system import System
from nican_tdwp.model.constants import Array
from nican_tdwp.model.job import Job
from nican_tdwp.reactant.spectrum import wider_ranges

_GROWTH = 1.25

MAIN_KEYS = {
    "levels": ("levels_cm1", "level_error_cm1"),
    "probability": ("probability", "probability_error"),
    "cross_section": ("cross_section_bohr2", "cross_section_error_bohr2"),
    "rate": ("rate_cm3_per_s", "rate_error_cm3_per_s"),
}
"""For each kind of job, the keys of its result and of that result's error."""


def enlargements(job: Job, system: System) -> dict[str, dict[str, Any]]:
    """For each dimension of a resolved job, the keys that change with it and their new values."""
    if not job.convergence:
        return {}
    value = job.value

    def more(key: str, least: int = 1) -> dict[str, Any]:
        return {key: value(key) + least * math.ceil(max(1, (_GROWTH - 1) * value(key) / least))}

    found = {
        f"{name} points": more(f"grid.{name}.points", 2 if name == "gamma" else 1)
        for name in system.internal
        if value(f"grid.{name}.points")
    }
    if value("grid.R3.asymptotic_points"):
        low = more("grid.R3.asymptotic_points")
        found["R3 asymptotic points"] = low
        if job.compute == "levels":
            found.pop("R3 points", None)
        elif low["grid.R3.asymptotic_points"] > value("grid.R3.points"):
            low["grid.R3.points"] = low["grid.R3.asymptotic_points"]
    if job.compute == "levels":
        return found | {"ranges": wider_ranges(job, system)}
    found |= _of_ranges(job) | {"L_max": more("grid.L_max", 2)}
    if system.angles:
        found["k_max"] = more("grid.k_max")
    has_more_K = job.sums_over_J or (job.initial[0].J or 0) > (job.grid.K_max or 0)
    if has_more_K and job.propagation.coupling == "coriolis":
        found["K_max"] = more("grid.K_max", 2)
    found["step"] = {"propagation.step_au": value("propagation.step_au") / 2}
    if job.propagation.time_au:
        found["time"] = {"propagation.time_au": 1.5 * job.propagation.time_au}
    found["potential cap"] = {"potential_cap_ev": _GROWTH * value("potential_cap_ev")}
    return found


def _of_ranges(job: Job) -> dict[str, dict[str, Any]]:
    value = job.value
    points, near = value("grid.R.points"), value("grid.R.interaction_points")
    inner, outer = value("grid.R.range_bohr")
    spacing = (outer - inner) / (points + 1)
    added, inwards = math.ceil(2 / spacing), min(math.ceil(0.5 / spacing), int(inner / spacing))
    low, high = value("grid.R3.range_bohr")
    found = {
        "R points": {
            "grid.R.points": math.ceil(_GROWTH * points),
            "grid.R.interaction_points": math.ceil(_GROWTH * near),
        },
        "R interaction points": {"grid.R.interaction_points": min(points, near + added // 2 + 1)},
        "R range": {
            "grid.R.range_bohr": (max(0, inner - inwards * spacing), outer + 2 * added * spacing),
            "grid.R.points": points + inwards + 2 * added,
            "grid.R.interaction_points": near + inwards,
            "packet.centre_bohr": value("packet.centre_bohr") + added * spacing,
            "absorber.R.start_bohr": value("absorber.R.start_bohr") + added * spacing,
        },
        "R3 range": {
            "grid.R3.range_bohr": (low, high + 1),
            "grid.R3.points": math.ceil(value("grid.R3.points") * (1 + 1 / (high - low))),
            "grid.R.interaction_points": min(points, near + math.ceil(0.5 / spacing)),
            "flux.R3_bohr": value("flux.R3_bohr") + 0.5,
            "absorber.R3.start_bohr": value("absorber.R3.start_bohr") + 0.5,
        },
    }
    return {name: new for name, new in found.items() if any(value(k) != v for k, v in new.items())}


def compared(
    base: Array, enlarged: Mapping[str, Array], changes: Mapping[str, dict[str, Any]]
) -> tuple[dict[str, Any], Array]:
    """The report, with the dimension that moves the result most first, and the combined shift."""
    shifts = {name: np.nan_to_num(values - base) for name, values in enlarged.items()}
    # Relative, so that no one energy decides, but not so far down that noise does.
    scale = np.nan_to_num(np.abs(base))
    scale = scale + 0.05 * scale.max() + 1e-300
    worst = {name: float(np.abs(shift / scale).max()) for name, shift in shifts.items()}
    rows = [
        {
            "dimension": name,
            "settings": {key: np.round(new, 4).tolist() for key, new in changes[name].items()},
            "change": shifts[name].tolist(),
            "largest_change": float(np.abs(shifts[name]).max()),
            "relative_change": worst[name],
        }
        for name in sorted(worst, key=lambda name: -worst[name])
    ]
    combined = np.sqrt(sum(shift**2 for shift in shifts.values()))
    return {"limited_by": rows[0]["dimension"], "dimensions": rows}, combined
