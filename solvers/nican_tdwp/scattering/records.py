"""A finished propagation as JSON holds it, and its file in a run's folder."""

from __future__ import annotations

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nican.base.files import write_text
from nican.errors import InputError
from nican_tdwp.engine.outcome import History, Outcome
from nican_tdwp.engine.problem import Problem
from nican_tdwp.model.constants import Array
from nican_tdwp.scattering.probability import Gauge

FORMAT = 1
_DENSITY_TIMES = 48

Record = dict[str, Any]


def listed(values: Array) -> list[float | None]:
    """For JSON, in which an energy without a number is null."""
    return [float(value) if np.isfinite(value) else None for value in values]


def column(record: Record, name: str) -> Array:
    return np.array(record[name], dtype=float)


def record_of(problem: Problem, gauge: Gauge, outcome: Outcome, history: History) -> Record:
    """`history` is the part of the outcome's that the job asks for."""
    found = gauge.read(history)
    exchange = {"exchange_probability": listed(found.exchange.clip(min=0))}
    return {
        "probability": listed(found.reactive.clip(min=0)),
        **(exchange if problem.exchange_R else {}),
        "probability_error": listed(found.error),
        "nonreactive_probability": listed(found.nonreactive),
        "flux_sum_error": listed(found.flux_sum_error),
        "time_error": listed(found.time_error),
        "time_au": float(history.times[-1]),
        "steps": round(history.times[-1] / problem.step),
        "flux_died_away": gauge.has_died_away(history),
        "norm_left": float(history.norm[-1]),
        "seconds_per_step": outcome.seconds_per_step,
        "setup_seconds": outcome.setup_seconds,
        "engine": outcome.details,
    }


def density_of(problem: Problem, history: History) -> dict[str, Any]:
    """The packet per bohr of R and of R3, at some evenly spaced times."""
    times = slice(None, None, math.ceil(len(history.times) / _DENSITY_TIMES))
    R3 = problem.axes["R3"].points
    widths = np.gradient(R3) if len(R3) > 1 else 1.0

    def short(values: Array) -> list[list[float]]:
        return [[float(f"{value:.3g}") for value in row] for row in values[times]]

    return {
        "time_au": history.times[times].tolist(),
        "R_bohr": problem.R.points.round(4).tolist(),
        "R3_bohr": R3.round(4).tolist(),
        "along_R_per_bohr": short(history.density_R / problem.R.spacing),
        "along_R3_per_bohr": short(history.density_R3 / widths),
    }


def write(path: Path, name: str, record: Record) -> None:
    with suppress(OSError):  # A full disk must not cost the result that is in hand.
        write_text(path, json.dumps({"format": FORMAT, "name": name, "record": record}))


def read(path: Path) -> Record | None:
    """None if the file is missing or damaged, and so has to be computed."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(f"{path} is from a later NICAN. Upgrade, or choose another --out.")
        return stored["record"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
