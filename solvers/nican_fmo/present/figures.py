"""The report's plots of a result: the map of pair energies, and their decomposition."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import SymLogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from nican_fmo.present.views import (
    TERM_TITLES,
    Json,
    fragment_label,
    ligand_label,
    marked,
    shown_terms,
    strongest,
)

_NAMED_FRAGMENTS = 30
_MAP_PIXELS = 600
_BARS = 15
_BONDED_GREY = "0.55"
_TERM_COLOURS = {
    "es_kcal": "#0072B2",
    "ex_kcal": "#D55E00",
    "ct_mix_kcal": "#009E73",
    "dispersion_kcal": "#CC79A7",
    "solvent_kcal": "#56B4E9",
    "counterpoise_kcal": "#E69F00",
}
"""From Okabe and Ito's palette, which readers with colour blindness can tell apart."""


def figures(result: Json) -> list[Figure]:
    if all(pair["bonded"] for pair in result["pairs"]):
        return []
    pairs = strongest(result["pairs"], _BARS)
    labels = [" – ".join(fragment_label(result, n) for n in pair["fragments"]) for pair in pairs]
    drawn = [pair_map(result), decomposition(result, "The strongest pairs", labels, pairs)]
    ranking = result["ligand"]["ranking"] if "ligand" in result else []
    # A ranking with distances has plots of its own.
    if ranking and "contacts" not in ranking[0]:
        partners = strongest(ranking, _BARS)
        labels = [fragment_label(result, partner["fragment"]) for partner in partners]
        title = f"Interactions of {ligand_label(result)}"
        drawn.append(decomposition(result, title, labels, partners))
    return drawn


def pair_map(result: Json) -> Figure:
    """Where fragments outnumber pixels, a pixel shows the strongest of its pairs."""
    count = len(result["fragments"])
    per_pixel = math.ceil(count / _MAP_PIXELS)
    pixels = math.ceil(count / per_pixel)
    energies = np.array([np.nan if p["bonded"] else p["total_kcal"] for p in result["pairs"]])
    cells = (np.array([pair["fragments"] for pair in result["pairs"]]) - 1) // per_pixel
    sizes = np.nan_to_num(np.abs(energies))
    order = np.argsort(sizes)
    image = np.zeros((pixels, pixels))
    image[cells[order, 0], cells[order, 1]] = energies[order]
    image += np.triu(image, 1).T

    figure = Figure(figsize=(7, 5.8), layout="constrained")
    axes = figure.subplots()
    largest = max(float(sizes.max(initial=0)), 1.0)
    edge = pixels * per_pixel + 0.5
    drawn = axes.imshow(
        image,
        cmap=matplotlib.colormaps["RdBu_r"].with_extremes(bad=_BONDED_GREY),
        # Ion pairs are a hundred times as strong as contacts, and a linear scale would hide those.
        norm=SymLogNorm(1, vmin=-largest, vmax=largest),
        extent=(0.5, edge, edge, 0.5),
        interpolation="none",
    )
    energy_bar(figure, axes, drawn)
    if count <= _NAMED_FRAGMENTS:
        names = [fragment_label(result, number) for number in range(1, count + 1)]
        axes.set_xticks(range(1, count + 1), names, rotation=90, size=8, parse_math=False)
        axes.set_yticks(range(1, count + 1), names, size=8, parse_math=False)
    else:
        axes.set(xlabel="Fragment", ylabel="Fragment")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    is_complete = len(energies) == result["pair_count"]
    which = "Pair energies" if is_complete else "Energies of near or strong pairs"
    axes.set_title(f"{which}{' (bonded pairs in grey)' if np.isnan(energies).any() else ''}")
    return figure


def energy_bar(figure: Figure, axes: Any, drawn: ScalarMappable, shrink: float = 1.0) -> None:
    """Add the key to colours that are on a symmetric logarithmic scale."""
    steps = [step for step in (1, 3, 10, 30, 100, 300, 1000) if step <= drawn.get_clim()[1]]
    ticks = [0, *steps, *(-step for step in steps)]
    label = "Pair energy (kcal/mol)"
    bar = figure.colorbar(drawn, ax=axes, label=label, ticks=ticks, format="%g", shrink=shrink)
    bar.ax.yaxis.set_minor_locator(NullLocator())


def decomposition(result: Json, title: str, labels: list[str], entries: list[Json]) -> Figure:
    """Attractive terms stack to the left of zero, and repulsive ones to the right."""
    figure = Figure(figsize=(7, 1.7 + 0.28 * len(entries)), layout="constrained")
    axes = figure.subplots()
    rows = np.arange(len(entries))
    labels = [marked(label, entry) for label, entry in zip(labels, entries, strict=True)]
    left, right = np.zeros((2, len(entries)))
    for term in shown_terms(result)[1:]:
        values = np.array([entry[term] for entry in entries])
        starts = np.where(values < 0, left, right)
        axes.barh(rows, values, left=starts, color=_TERM_COLOURS[term], label=TERM_TITLES[term])
        left = left + values.clip(max=0)
        right = right + values.clip(min=0)
    totals = [entry["total_kcal"] for entry in entries]
    axes.plot(totals, rows, "D", color="black", markeredgecolor="white", label="Total")
    if spreads := [entry["sd_kcal"] for entry in entries if entry.get("sd_kcal") is not None]:
        axes.errorbar(totals, rows, xerr=spreads, fmt="none", color="black", capsize=2)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.set_yticks(rows, labels, size=8, parse_math=False)
    axes.set_ylim(len(entries) - 0.4, -0.6)
    is_marked = any(entry.get("near_cut") for entry in entries)
    axes.set_xlabel("kcal/mol (* has a false CT+mix term from a cut)" if is_marked else "kcal/mol")
    axes.set_title(title, parse_math=False)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    return figure
