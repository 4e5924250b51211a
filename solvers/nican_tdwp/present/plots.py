"""A result's figures."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure

from nican_tdwp.present.show import Result, reaction_name, state_name, states_of

_MOST_STATES = 10
_MOST_BARS = 60
_ENERGY = ("collision_energy_ev", "Collision energy (eV)")
_CURVES = {
    "probability": (*_ENERGY, "probability", "probability_error", "Reaction probability"),
    "cross-section": (
        *_ENERGY,
        "cross_section_bohr2",
        "cross_section_error_bohr2",
        "Cross section (bohr²)",
    ),
    "rate": ("temperature_k", "1000 K / T", "rate_cm3_per_s", "rate_error_cm3_per_s", "k (cm³/s)"),
}


def figures(result: Result) -> dict[str, Figure]:
    """By the stem of the file that each is saved in."""
    if result["compute"] == "levels":
        return {"levels": _levels(result)}
    found = {name: _curve(result, *keys) for name, keys in _CURVES.items() if keys[2] in result}
    return found | {"density": _density(result)}


def _figure(title: str, height: float = 4.2) -> Figure:
    figure = Figure(figsize=(6.8, height))
    figure.subplots_adjust(left=0.12, right=0.96, bottom=0.55 / height, top=1 - 0.45 / height)
    figure.suptitle(title, parse_math=False, fontsize="medium")
    return figure


def _figure_of_states(result: Result) -> tuple[Figure, list[Result]]:
    """A figure, and as many states as it has colours for."""
    states = states_of(result)
    title = reaction_name(result)
    if len(states) > _MOST_STATES:
        title += f", the first {_MOST_STATES} of {len(states)} states"
    return _figure(title), states[:_MOST_STATES]


def _curve(
    result: Result, x_key: str, x_label: str, key: str, error_key: str, label: str
) -> Figure:
    figure, states = _figure_of_states(result)
    axes = figure.subplots()
    is_rate = x_key == "temperature_k"
    for state in states:
        x, y, error = (np.array(state[k], dtype=float) for k in (x_key, key, error_key))
        order = np.argsort(x)
        x = (1000 / x if is_rate else x)[order]
        y = y[order]
        error = error[order]
        name = state_name(state) + (" (small basis)" if state["small_basis"] else "")
        below = np.minimum(error, 0.9 * y if is_rate else y)
        if len(x) <= _MOST_BARS:
            axes.errorbar(x, y, (below, error), marker="o", markersize=3, capsize=2, label=name)
        else:
            (line,) = axes.plot(x, y, label=name)
            axes.fill_between(x, y - below, y + error, color=line.get_color(), alpha=0.3, lw=0)
    if not is_rate:
        axes.set_ylim(bottom=0)
    elif any(any(state[key]) for state in states):
        axes.set_yscale("log")
    axes.set(xlabel=x_label, ylabel=label)
    axes.legend(frameon=False)
    return figure


def _density(result: Result) -> Figure:
    density = result["density"]
    figure = _figure(f"The packet's density (per bohr), {state_name(result)}", height=3.6)
    panels = figure.subplots(1, 2, sharey=True)
    for axes, name in zip(panels, ("R", "R3"), strict=True):
        values = np.array(density[f"along_{name}_per_bohr"]).clip(min=1e-6)
        image = axes.pcolormesh(
            density[f"{name}_bohr"], density["time_au"], np.log10(values), vmin=-6, vmax=0.5
        )
        image.set_rasterized(True)
        axes.set_xlabel(f"{name} (bohr)")
    panels[0].set_ylabel("Time (a.u.)")
    figure.colorbar(image, ax=panels, label="log10 of the density")
    return figure


def _levels(result: Result) -> Figure:
    figure, states = _figure_of_states(result)
    axes = figure.subplots()
    for state in states:
        axes.plot(state["levels_cm1"], "_", markersize=14, mew=2, label=state_name(state))
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(xlabel="Level", ylabel="Energy above the minimum (cm⁻¹)")
    axes.legend(frameon=False)
    return figure
