"""A whole result, in the order in which the terminal and the report show it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nican.base.views import View
from nican_fmo.present import views
from nican_fmo.present.ligands import views as ligand_views
from nican_fmo.present.ligands.table import ligands_of
from nican_fmo.present.views import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REPORTED_LIGANDS = 30
"""The strongest get a section of their own. The folder has files for all."""


def show_result(result: Json) -> list[View]:
    opening = views.show_opening(result)
    if _has_contacts(result):
        return [*opening, *views.show_totals(result), *ligand_views.show_ligands(result)]
    return [*opening, *views.show_totals(result), *views.show_pairs(result)]


def report(result: Json) -> list[View | Figure]:
    """With ligands, it opens with their totals and a picture of the best one's site."""
    from nican_fmo.present import figures
    from nican_fmo.present.ligands import figures as ligand_figures

    if not _has_contacts(result):
        return [*show_result(result), *figures.figures(result)]
    headline, *opening = views.show_opening(result)
    ligands = sorted(ligands_of(result), key=lambda ligand: ligand["total_kcal"])
    parts: list[View | Figure | None] = [headline, ligand_views.totals(result)]
    parts += [*ligand_views.binding(result), *ligand_views.remarks(result)]
    for place, ligand in enumerate(ligands[:_REPORTED_LIGANDS]):
        pictured = result.get("frames", [ligand])
        parts.append(
            ligand_figures.site(result, next(each for each in pictured if "ranking" in each))
        )
        if place == 0:
            parts.append(ligand_figures.heat_map(result))
        parts += [ligand_views.ranking(result, ligand), ligand_figures.ranking(result, ligand)]
    if len(ligands) > _REPORTED_LIGANDS:
        parts.append("The rankings of the weaker ligands are in the run's folder, under ligands/.")
    parts += [*opening, *views.show_totals(result)]
    if "interactions" in result:
        parts += figures.figures(result)
    return [part for part in parts if part is not None]


def _has_contacts(result: Json) -> bool:
    """A ranking that release 0.1.0 stored has no distances, and is shown by strength."""
    return "within_angstrom" in result["job"] and bool({"ligand", "ligands", "frames"} & {*result})
