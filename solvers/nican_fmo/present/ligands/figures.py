"""The ligands' plots: the site, the residue by ligand map, and each ranking in sequence order."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, SymLogNorm
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from nican_fmo.model.arrays import Floats, Integers
from nican_fmo.model.elements import COVALENT_RADII_ANGSTROM, SYMBOLS
from nican_fmo.present.figures import decomposition, energy_bar
from nican_fmo.present.ligands.table import ResidueTable, in_sequence, partner_label
from nican_fmo.present.views import Json, level_of_theory, marked, strongest

_COLOURS = matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.55")
"""Blue attracts, as in the map of pairs and the PyMOL script."""
_ELEMENT_COLOURS = {"N": "#2050d0", "O": "#d02020", "S": "#b09000", "P": "#e07000", "H": "0.45"}
_HALOGEN_COLOUR = "#108040"
_SITE_PARTNERS = 16
_MOST_ROWS = 60
_MOST_COLUMNS = 60
_NUMBERED_CELLS = 16
"""With more columns than this, the cells are too narrow for their numbers."""
_HYDROGEN_BOND_ANGSTROM = 2.6
_LONGEST_LABEL = 30


def site(result: Json, ligand: Json) -> Figure | None:
    """Draw the ligand in its own plane, with each near partner on the side where it touches."""
    partners = strongest(in_sequence(ligand, result["job"]["within_angstrom"]), _SITE_PARTNERS)
    if not partners or not ligand["atoms"]:
        return None
    positions = np.array([atom["position_angstrom"] for atom in ligand["atoms"]])
    centre = positions.mean(axis=0)
    plane = np.linalg.svd(positions - centre).Vh[:2].T
    flat = (positions - centre) @ plane
    touching = np.array([partner["contacts"][0]["position_angstrom"] for partner in partners])
    nearest = cdist(touching, positions).argmin(axis=1)
    half_axes = np.maximum(abs(flat).max(axis=0) + 3.0, [6.5, 5.0])
    places = _on_ellipse((touching - centre) @ plane, half_axes)

    figure = Figure(figsize=(7.5, 5.6), layout="constrained")
    axes: Any = figure.subplots()
    _draw_molecule(axes, ligand["atoms"], positions, flat, nearest)
    norm = _norm([partner["total_kcal"] for partner in partners])
    for partner, place, atom in zip(partners, places, nearest, strict=True):
        is_close = partner["distance_angstrom"] < _HYDROGEN_BOND_ANGSTROM
        style = (
            {"color": "0.3", "linestyle": "--"} if is_close else {"color": "0.8", "linestyle": ":"}
        )
        axes.plot(*np.transpose([place, flat[atom]]), linewidth=1, zorder=0, **style)
        label = marked(_short(partner_label(partner)), partner).replace(" (", "\n(")
        text = f"{label}\n{partner['total_kcal']:z.1f}, {partner['distance_angstrom']:.1f} Å"
        colour = _COLOURS(norm(partner["total_kcal"]))
        box = {"boxstyle": "round", "facecolor": colour, "edgecolor": "0.5"}
        axes.text(
            *place,
            text,
            size=7,
            ha="center",
            va="center",
            bbox=box,
            color=_ink(colour),
            parse_math=False,
        )
    margins = half_axes + np.array([1.8, 1.2])
    axes.set(xlim=(-margins[0], margins[0]), ylim=(-margins[1], margins[1]), aspect="equal")
    axes.set_axis_off()
    _title(axes, result, f"The site of {_short(ligand['name'])}")
    energy_bar(figure, axes, ScalarMappable(norm, _COLOURS), shrink=0.7)
    return figure


def heat_map(result: Json) -> Figure | None:
    within = result["job"]["within_angstrom"]
    table = ResidueTable.of(result, within)
    if len(table.ligands) < 2 or not table.partners:
        return None
    rows = np.sort(np.argsort(-np.nanmax(abs(table.kcal), axis=1))[:_MOST_ROWS])
    kcal = table.kcal[rows]
    count = len(table.ligands)
    size = 4 + 0.45 * min(count, _NUMBERED_CELLS), 2.2 + 0.22 * len(rows)
    figure = Figure(figsize=(max(size[0], 7), size[1]), layout="constrained")
    axes = figure.subplots()
    norm = _norm(np.nan_to_num(kcal))
    image = axes.imshow(kcal, cmap=_COLOURS, norm=norm, aspect="auto", interpolation="none")
    labels = [_short(partner_label(table.partners[row])) for row in rows]
    axes.set_yticks(range(len(rows)), labels, size=8, parse_math=False)
    columns = range(0, count, count // _MOST_COLUMNS + 1)
    names = [_short(table.ligands[column]["name"]) for column in columns]
    axes.set_xticks(columns, names, rotation=90, size=8, parse_math=False)
    if count <= _NUMBERED_CELLS:
        for (row, column), value in np.ndenumerate(kcal):
            ink = _ink(_COLOURS(norm(value)))
            axes.text(
                column,
                row,
                table.cell(int(rows[row]), column, 1),
                size=7,
                ha="center",
                va="center",
                color=ink,
            )
    if table.near_cut[rows].any() and count <= _NUMBERED_CELLS:
        axes.set_xlabel("* has a false CT+mix term from a cut", size=8)
    which = "Pair energies" if len(rows) == len(table.partners) else "The strongest pair energies"
    _title(axes, result, f"{which} within {within:g} Å")
    energy_bar(figure, axes, image)
    return figure


def ranking(result: Json, ligand: Json) -> Figure | None:
    within = result["job"]["within_angstrom"]
    partners = strongest(in_sequence(ligand, within), _MOST_ROWS)
    if not partners:
        return None
    partners.sort(key=lambda partner: partner["fragment"])
    labels = [f"{_short(partner_label(p))}, {p['distance_angstrom']:.1f} Å" for p in partners]
    figure = decomposition(result, "", labels, partners)
    _title(figure.axes[0], result, f"Interactions of {_short(ligand['name'])} within {within:g} Å")
    return figure


def _draw_molecule(
    axes: Any, atoms: list[Json], positions: Floats, flat: Floats, touched: Integers
) -> None:
    """A hydrogen on carbon is drawn only if it touches a partner."""
    elements = np.array([atom["element"] for atom in atoms])
    radii = COVALENT_RADII_ANGSTROM[[SYMBOLS.index(element) for element in elements]]
    bonded = cdist(positions, positions) < radii[:, None] + radii + 0.4
    shown = (elements != "H") | ~bonded[:, elements == "C"].any(axis=1)
    shown[touched] = True
    for one, other in np.argwhere(np.triu(bonded, 1) & shown & shown[:, None]):
        width = 0.8 if "H" in elements[[one, other]] else 2
        axes.plot(*flat[[one, other]].T, color="0.2", linewidth=width, solid_capstyle="round")
    halo = {"boxstyle": "circle,pad=0.1", "facecolor": "white", "edgecolor": "none"}
    for atom in np.flatnonzero(shown & (elements != "C")):
        colour = _ELEMENT_COLOURS.get(elements[atom], _HALOGEN_COLOUR)
        size = 6 if elements[atom] == "H" else 9
        axes.text(
            *flat[atom],
            elements[atom],
            color=colour,
            size=size,
            ha="center",
            va="center",
            bbox=halo,
        )


def _on_ellipse(points: Floats, half_axes: Floats) -> Floats:
    """Give each point one of some evenly spaced places, so that they move as little as they can."""
    angles = np.linspace(0, 2 * np.pi, _SITE_PARTNERS, endpoint=False)
    places = np.column_stack([np.cos(angles), np.sin(angles)]) * half_axes
    return np.asarray(places[linear_sum_assignment(cdist(points, places, "sqeuclidean"))[1]])


def _norm(kcal: Any) -> Normalize:
    """Ion pairs are a hundred times as strong as contacts, and a linear scale would hide those."""
    largest = max(float(np.abs(kcal).max()), 1.0)
    return SymLogNorm(1, vmin=-largest, vmax=largest)


def _ink(colour: Any) -> str:
    return "white" if np.dot(colour[:3], [0.3, 0.59, 0.11]) < 0.5 else "black"


def _title(axes: Any, result: Json, title: str) -> None:
    axes.set_title(f"{title}\n{level_of_theory(result['job'])}", size=9, parse_math=False)


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…"
