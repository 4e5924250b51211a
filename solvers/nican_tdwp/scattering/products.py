"""The two products of three atoms: XY + N, in which X takes Y, and XN + Y."""

from __future__ import annotations

from typing import Any

from nican_tdwp.coordinates.atoms import symbols
from nican_tdwp.coordinates.system import System

_WAYS = {"XY": "abstraction", "XN": "exchange"}
_QUANTITIES = ("probability", "cross_section_bohr2", "rate_cm3_per_s")


def by_product(state: dict[str, Any], system: System) -> dict[str, Any]:
    """A diatom's result, with its abstraction and its exchange as the tables under `products`."""
    if len(system.masses) > 3:
        return state
    state = dict(state)
    products = {}
    for product, way in _WAYS.items():
        values = {key: state.pop(f"{way}_{key}") for key in _QUANTITIES if f"{way}_{key}" in state}
        if values:
            products[product] = {"name": _name(product, system), **values}
    return state | {"products": products} if products else state


def _name(product: str, system: System) -> str:
    """Such as "HD + H"."""
    atoms = symbols(system)
    first, second = (atoms.pop(role) for role in product)
    (leaving,) = atoms.values()
    order = ["Mu", "H", "D", "T"]
    if second in order and (first not in order or order.index(second) < order.index(first)):
        first, second = second, first
    molecule = f"{first}2" if first == second else first + second
    return f"{'OH' if molecule == 'HO' else molecule} + {leaving}"
