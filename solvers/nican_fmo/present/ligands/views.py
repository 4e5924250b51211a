"""The ligands' tables, for the terminal and the report."""

import math

from nican.base.views import Table, View
from nican_fmo.present.ligands.table import (
    ResidueTable,
    contact_text,
    entries_of,
    in_sequence,
    ligands_of,
    partner_label,
)
from nican_fmo.present.views import (
    TERM_TITLES,
    Json,
    fragment_label,
    marked,
    near_cut_footnote,
    shown_terms,
    signed,
)

_TERMINAL_ROWS = 60
_TERMINAL_COLUMNS = 8
_BINDING_TITLES = {
    "total_kcal": "Binding",
    "interaction_kcal": "Interaction",
    "polarisation_kcal": "Polarisation",
    "desolvation_kcal": "Desolvation",
    "other_pairs_kcal": "Other pairs",
}


def show_planned(summary: Json) -> list[View]:
    entries = entries_of(summary)
    rows = [[each["name"], signed(each["charge"])] for each in entries if "error" not in each]
    title = "Frames" if "frames" in summary else "Ligands"
    return [*_capped(Table(title, ["Name", "Charge"], rows)), *remarks(summary)]


def show_ligands(result: Json) -> list[View]:
    """Return what fits a terminal: one ligand's ranking, or a series' totals and its table."""
    views: list[View] = []
    if "ligands" in result or "frames" in result:
        views += _capped(totals(result))
    if "ligand" in result:
        views += _capped(ranking(result, result["ligand"]))
    elif ligands_of(result):
        views += _by_residue(result)
    return [*views, *binding(result), *remarks(result)]


def totals(result: Json) -> Table:
    terms = shown_terms(result)
    rows = [
        [entry["name"], signed(entry["charge"]), *_cells(entry, terms)]
        for entry in entries_of(result)
        if "ranking" in entry
    ]
    first = "Frame" if "frames" in result else "Ligand"
    titles = [first, "Charge", *(TERM_TITLES[term] for term in terms)]
    return Table("Sums of the ligand's pair energies, kcal/mol", titles, rows)


def ranking(result: Json, ligand: Json) -> Table:
    """Return the near partners in sequence order, then the sum of the others, and the total."""
    terms = shown_terms(result)
    within = result["job"]["within_angstrom"]
    is_mean = "sd_kcal" in ligand
    keys = [terms[0], "sd_kcal", *terms[1:]] if is_mean else terms
    near = in_sequence(ligand, within)
    rows = [
        [
            marked(fragment_label(result, partner["fragment"]), partner),
            f"{partner['distance_angstrom']:.2f}",
            *_cells(partner, keys),
            "; ".join(map(contact_text, partner["contacts"])),
        ]
        for partner in near
    ]
    if farther := len(ligand["ranking"]) - len(near):
        rest = {term: ligand[term] - math.fsum(each[term] for each in near) for term in terms}
        rows.append([f"{farther:,} beyond {within:g} Å", "", *_cells(rest, keys), ""])
    rows.append([f"Sum of {len(ligand['ranking']):,}", "", *_cells(ligand, keys), ""])
    title = f"{'Mean interactions' if is_mean else 'Interactions'} of {ligand['name']}, kcal/mol"
    columns = ["With", "Å", *(TERM_TITLES[key] for key in keys), "Closest atoms"]
    return Table(title, columns, rows)


def binding(result: Json) -> list[View]:
    keys = [
        key for key in _BINDING_TITLES if key != "desolvation_kcal" or "solvent" in result["job"]
    ]
    rows = [
        [ligand["name"], *_cells(ligand["binding"], keys)]
        for ligand in ligands_of(result)
        if "binding" in ligand
    ]
    columns = ["Ligand", *(_BINDING_TITLES[key] for key in keys)]
    return [Table("Binding energies, kcal/mol", columns, rows)] if rows else []


def remarks(result: Json) -> list[View]:
    """Return the notes on each entry, and why any was skipped."""
    views: list[View] = []
    for entry in entries_of(result):
        views += [f"{entry['name']}: {note}" for note in entry.get("notes", ())]
        if "error" in entry:
            views.append(f"Skipped {entry['name']}. {entry['error']}")
    near_cut = sum(ligand["near_cut_pairs"] for ligand in ligands_of(result))
    views += near_cut_footnote({"near_cut_pairs": near_cut})
    if bonded := result.get("ligand", {}).get("bonded_to"):
        names = ", ".join(fragment_label(result, number) for number in bonded)
        views.append(f"Left out, as their energies hold a bond: the bonded pairs with {names}.")
    return views


def _by_residue(result: Json) -> list[View]:
    within = result["job"]["within_angstrom"]
    table = ResidueTable.of(result, within)
    shown = table.ligands[:_TERMINAL_COLUMNS]
    rows = [
        [partner_label(partner), f"{partner['distance_angstrom']:.2f}"]
        + [table.cell(row, column, 2) for column in range(len(shown))]
        for row, partner in enumerate(table.partners)
    ]
    title = f"Pair energies within {within:g} Å of a ligand, kcal/mol"
    views = _capped(Table(title, ["With", "Å", *(ligand["name"] for ligand in shown)], rows))
    return [*views, "ligands.csv has every residue and ligand, and ligands/ has each one's parts."]


def _capped(table: Table) -> list[View]:
    """A long table keeps its start and its last two rows, which may be sums."""
    if len(table.rows) <= _TERMINAL_ROWS:
        return [table]
    rows = [*table.rows[: _TERMINAL_ROWS - 2], ["..."] * len(table.columns), *table.rows[-2:]]
    return [Table(table.title, table.columns, rows), "--json lists the rows that are left out."]


def _cells(entry: Json, keys: list[str]) -> list[str]:
    return ["" if entry.get(key) is None else f"{entry[key]:z.3f}" for key in keys]
