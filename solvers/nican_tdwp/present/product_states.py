"""The states and angles of a three-atom reaction's products, as rows for tables and plots."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nican.base.views import Table

_MOST_ENERGIES = 6


class ProductState(NamedTuple):
    v: int
    j: int
    keys: dict[str, Any]


def main_keys(state: dict[str, Any]) -> tuple[str, str]:
    """Those of what an initial state's result holds for each product state, and of its error."""
    if "probability" in state:
        return "probability", "probability_error"
    return "cross_section_bohr2", "cross_section_error_bohr2"


def resolved_products(state: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The tables of the products that have states."""
    return {name: table for name, table in state.get("products", {}).items() if "v0" in table}


def states_in(product: dict[str, Any]) -> Iterator[ProductState]:
    for vibration, rotations in product.items():
        if isinstance(rotations, dict):
            for rotation, keys in rotations.items():
                yield ProductState(int(vibration[1:]), int(rotation[1:]), keys)


def some_energies(state: dict[str, Any]) -> list[int]:
    """The places of as many covered energies, evenly spread, as a table or a plot has room for."""
    covered = [n for n in np.argsort(state["collision_energy_ev"]).tolist() if state["covered"][n]]
    places = np.linspace(0, len(covered) - 1, min(len(covered), _MOST_ENERGIES)).round()
    return [covered[int(place)] for place in places]


def product_tables(state: dict[str, Any]) -> Iterator[Table]:
    """For each product its vibrational states, and its differential cross section."""
    key, _ = main_keys(state)
    energies = state["collision_energy_ev"]
    for name, product in resolved_products(state).items():
        title = f"{name}: {product['name']}"
        by_v: dict[str, Any] = {}
        for v, _, keys in states_in(product):
            by_v[f"v = {v}"] = by_v.get(f"v = {v}", 0) + np.array(keys[key], dtype=float)
        columns = {**by_v, "All states": product[f"states_{key}"], "From the flux": product[key]}
        cells = np.array([energies, *columns.values()], dtype=float).T
        what = "probabilities" if key == "probability" else "cross sections (bohr²)"
        yield Table(f"{title}, {what} by vibration", ["E (eV)", *columns], _formatted(cells))
        if "differential_bohr2_per_sr" in product:
            chosen = some_energies(state)
            values = [product["differential_bohr2_per_sr"][n] for n in chosen]
            yield Table(
                f"{title}, differential cross section (bohr²/sr)",
                ["Angle (deg)", *(f"{energies[n]:.4g} eV" for n in chosen)],
                _formatted(np.array([state["angles_deg"], *values], dtype=float).T),
            )


def _formatted(cells: np.ndarray) -> list[list[str]]:
    return [["-" if np.isnan(cell) else f"{cell:.4g}" for cell in row] for row in cells]


def state_rows(state: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """One for each product state and collision energy."""
    for name, product in resolved_products(state).items():
        for v, j, keys in states_in(product):
            for number, energy in enumerate(state["collision_energy_ev"]):
                values = {key: keys[key][number] for key in main_keys(state)}
                yield {"product": name, "v": v, "j": j, "collision_energy_ev": energy, **values}


def angle_rows(state: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """One for each product, collision energy and angle."""
    keys = ("differential_bohr2_per_sr", "differential_error_bohr2_per_sr")
    for name, product in resolved_products(state).items():
        for number, energy in enumerate(state["collision_energy_ev"]):
            for place, angle in enumerate(state.get("angles_deg", ())):
                values = {key: product[key][number][place] for key in keys}
                yield {"product": name, "collision_energy_ev": energy, "angle_deg": angle, **values}
