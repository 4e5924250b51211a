"""The record of a finished propagation, and its file in a run's folder."""

from __future__ import annotations

import base64
import io
import json
import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nican.base.files import write_text
from nican.errors import InputError
from nican_tdwp.engine.history import PacketHistory, Propagated
from nican_tdwp.engine.problem import Problem
from nican_tdwp.engine.sizes import Shape
from nican_tdwp.model.constants import Array
from nican_tdwp.scattering.amplitudes import Amplitudes
from nican_tdwp.scattering.probability import FluxAnalysis
from nican_tdwp.scattering.results import PropagationRecord, as_json

FORMAT = 2
"""Format 1 is the same without the checksum."""
_DENSITY_TIMES = 48


def record_of(
    problem: Problem, analysis: FluxAnalysis, outcome: Propagated, history: PacketHistory
) -> PropagationRecord:
    """`history` is the part of the outcome's that the job asks for."""
    found = analysis.read(history)
    is_split = history.exchange[-1].any()  # A checkpoint of version 1 may hold only zeros.
    return PropagationRecord(
        probability=found.reactive.clip(min=0),
        abstraction_probability=found.abstraction.clip(min=0) if is_split else None,
        exchange_probability=found.exchange.clip(min=0) if is_split else None,
        probability_error=found.error,
        nonreactive_probability=found.nonreactive,
        flux_sum_error=found.flux_sum_error,
        time_error=found.time_error,
        time_au=float(history.times[-1]),
        steps=round(history.times[-1] / problem.step),
        flux_died_away=analysis.has_died_away(history),
        norm_left=float(history.norm[-1]),
        seconds_per_step=outcome.seconds_per_step,
        setup_seconds=outcome.setup_seconds,
        engine=outcome.details,
        elements=Shape.of(problem).plain_elements,
    )


def density_of(problem: Problem, history: PacketHistory) -> dict[str, Any]:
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


def write(path: Path, name: str, record: PropagationRecord) -> None:
    plain = as_json(record)
    if record.amplitudes:
        plain["amplitudes"] = [_packed(each) for each in record.amplitudes]
    stored = {"format": FORMAT, "name": name, "crc32": _checksum(plain), "record": plain}
    write_text(path, json.dumps(stored))


def read(path: Path, note: Callable[[str], None]) -> PropagationRecord | None:
    """None if the file is missing or damaged, and so has to be computed. Damage is noted."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(f"{path} is from a later NICAN. Upgrade, or choose another --out.")
        is_unchecked = stored["format"] == 1 and "crc32" not in stored
        if is_unchecked or stored["crc32"] == _checksum(stored["record"]):
            amplitudes = tuple(map(_unpacked, stored["record"].pop("amplitudes", ())))
            values = {name: _from_json(value) for name, value in stored["record"].items()}
            return PropagationRecord(**values, amplitudes=amplitudes)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    note(f"{path} is damaged or cannot be read, so that propagation is computed again.")
    return None


def _packed(amplitudes: Amplitudes) -> str:
    """As NumPy's .npz in base64, which is a quarter of the size of JSON's numbers."""
    buffer = io.BytesIO()
    np.savez(buffer, **vars(amplitudes))
    return base64.b64encode(buffer.getvalue()).decode()


def _unpacked(text: str) -> Amplitudes:
    with np.load(io.BytesIO(base64.b64decode(text))) as arrays:
        return Amplitudes(**{name: a if a.ndim else a.item() for name, a in arrays.items()})


def _checksum(record: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(record).encode())


def _from_json(value: Any) -> Any:
    return np.array(value, dtype=float) if isinstance(value, list) else value
