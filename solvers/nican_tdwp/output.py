"""A result's files: CSV tables, one HDF5 file with units, and the plots."""

from __future__ import annotations

import csv
import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nican.files import replacing
from nican.views import csv_text
from nican_tdwp.show import state_name, states_of

HDF5_FORMAT = 1

_TABLES = {
    "levels": ("levels_cm1", "level_error_cm1", "labels", "label_weights", "parities"),
    "probability": (
        "collision_energy_ev",
        "probability",
        "probability_error",
        "nonreactive_probability",
        "flux_sum_error",
        "time_error",
    ),
    "cross-section": (
        "collision_energy_ev",
        "cross_section_bohr2",
        "cross_section_error_bohr2",
        "flux_sum_error",
    ),
    "rate": ("temperature_k", "rate_cm3_per_s", "rate_error_cm3_per_s", "electronic_factor"),
}
# A key's ending names its unit. Longer endings come first.
_UNITS = {
    "_cm3_per_s": "cm^3/s",
    "_per_bohr": "1/bohr",
    "_bohr2": "bohr^2",
    "_bohr": "bohr",
    "_cm1": "cm^-1",
    "_ev": "eV",
    "_au": "hbar/hartree",
    "_k": "K",
}


def write_outputs(result: dict[str, Any], out: Path) -> list[str]:
    """Returns the names of the files."""
    tables = {name: keys for name, keys in _TABLES.items() if all(key in result for key in keys)}
    for name, keys in tables.items():
        _write_csv(out / f"{name}.csv", keys, states_of(result))
    _write_hdf5(out / "result.h5", result, {key for keys in tables.values() for key in keys})
    from nican_tdwp.plots import figures  # Matplotlib comes last, once the numbers are safe.

    plots = figures(result)
    for name, figure in plots.items():
        with replacing(out / f"{name}.png") as scratch:
            figure.savefig(scratch, format="png", dpi=130)
    return [*(f"{name}.csv" for name in tables), "result.h5", *(f"{name}.png" for name in plots)]


def _write_csv(path: Path, keys: tuple[str, ...], states: list[dict[str, Any]]) -> None:
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["state", *keys])
        for state in states:
            for row in zip(*(state[key] for key in keys), strict=True):
                cells = (state_name(state), *row)
                writer.writerow(csv_text(c) if isinstance(c, str) else c for c in cells)


def _write_hdf5(path: Path, result: dict[str, Any], keys: set[str]) -> None:
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        file.attrs.update(kind="nican-tdwp-result", format=HDF5_FORMAT, compute=result["compute"])
        for number, state in enumerate(states_of(result), 1):
            group = file.create_group(f"state_{number}")
            group.attrs.update(name=state_name(state), job=json.dumps(state["job"]))
            arrays = {
                key: state[key] for key in (*sorted(keys), "probability_by_J") if key in state
            }
            arrays |= {f"density/{key}": v for key, v in state.get("density", {}).items()}
            for key, values in arrays.items():
                if key == "labels":
                    group[key] = values
                    continue
                group[key] = np.array(values, dtype=float)
                units = (unit for ending, unit in _UNITS.items() if key.endswith(ending))
                group[key].attrs["units"] = next(units, "1")
