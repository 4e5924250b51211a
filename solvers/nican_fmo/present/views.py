"""Tables of a plan or a result, which stay one screen long for thousands of pairs."""

import heapq
import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from nican.base.views import Table, View
from nican_fmo.model.bases import main_basis
from nican_fmo.model.levels import MP2_SCALES
from nican_fmo.model.ranges import show_ranges, some
from nican_fmo.model.results import KCAL_PER_HARTREE
from nican_fmo.present.terms import COUNTERPOISE_TERM, SOLVENT_TERM, TERMS

Json = dict[str, Any]

TERM_TITLES = dict(zip(TERMS, ("Total", "ES", "EX", "CT+mix", "Disp"), strict=True))
TERM_TITLES[SOLVENT_TERM] = "Solvent"
TERM_TITLES[COUNTERPOISE_TERM] = "CP"
TERM_TITLES["sd_kcal"] = "SD"
_FRAGMENT_ROWS = 40
_NAMED_ALIKE = 8
_PAIR_ROWS = 15
_LIGAND_ROWS = 20


def show_system(summary: Json) -> list[View]:
    """What `output.system_json` holds."""
    views = [_headline(summary), *summary["notes"], *_fragment_views(summary["fragments"])]
    return [*views, *_charges_to_check(summary)]


def show_opening(result: Json) -> list[View]:
    charges = [*_charged_fragments(result["fragments"]), *_charges_to_check(result)]
    return [_headline(result), *result["notes"], *charges, *_open_shells(result)]


def _open_shells(result: Json) -> list[View]:
    """Return the open monomers, and then the n-mers that are furthest from a pure spin state."""

    def pure(shell: Json) -> float:
        return float(shell["multiplicity"] ** 2 - 1) / 4

    shells = sorted(
        result.get("open_shells", []),
        key=lambda shell: (len(shell["fragments"]) > 1, pure(shell) - shell["spin_squared"]),
    )
    rows = [
        [
            " + ".join(fragment_label(result, number) for number in shell["fragments"]),
            str(shell["multiplicity"]),
            f"{shell['spin_squared']:.4f}",
            f"{pure(shell):.2f}",
        ]
        for shell in shells[:_PAIR_ROWS]
    ]
    heading = ["Fragments", "Multiplicity", "<S²>", "Pure state"]
    return [Table("Open shells", heading, rows)] if rows else []


def show_pairs(result: Json) -> list[View]:
    """Return the strongest pairs, of the ligand if there is one."""
    if not result["pair_count"]:
        return []
    return _ligand_views(result) if "ligand" in result else _pair_views(result)


def show_totals(result: Json) -> list[View]:
    if "energies" not in result:
        return []
    energies = [[_level(name), f"{value:.9f}"] for name, value in result["energies"].items()]
    views: list[View] = [Table("Energies", ["Level", "Hartree"], energies)]
    if "solvation_kcal" in result:
        views.append(
            f"The solvent adds {result['solvation_kcal']:z.3f} kcal/mol to these, for a free "
            f"energy of {result['energy']:.6f} hartree."
        )
    if steps := result.get("optimisation"):
        gained = (steps["energies"][0] - steps["energies"][-1]) * KCAL_PER_HARTREE
        views.append(
            f"Relaxing {steps['free_atoms']} atoms took {len(steps['energies'])} steps and lowered "
            f"the energy by {gained:z.3f} kcal/mol. Their gradient is at most "
            f"{steps['largest_gradients'][-1]:.7f} hartree/bohr."
        )
    elif gradient := result.get("gradient_hartree_per_bohr"):
        rms = math.hypot(*gradient) / math.sqrt(len(gradient))
        views.append(
            f"Gradient: at most {max(map(abs, gradient)):.7f} hartree/bohr, RMS {rms:.7f}. "
            "The JSON result lists it."
        )
    dipole = result["dipole_debye"]
    parts = ", ".join(f"{x:z.4f}" for x in dipole)
    return [*views, f"Dipole: {math.hypot(*dipole):.4f} debye ({parts})"]


def shown_terms(result: Json) -> list[str]:
    """Return the keys of the pair energy and of those parts that this job has."""
    job = result["job"]
    terms = list(TERMS if job["method"] in MP2_SCALES or "dispersion" in job else TERMS[:-1])
    if "solvent" in job:
        terms.append(SOLVENT_TERM)
    if job.get("counterpoise"):
        terms.append(COUNTERPOISE_TERM)
    return terms


def strongest(entries: Sequence[Json], most: int) -> list[Json]:
    """The unbonded entries of greatest size, from the most attractive to the most repulsive."""
    unbonded = (entry for entry in entries if not entry.get("bonded"))
    largest = heapq.nlargest(most, unbonded, key=lambda entry: abs(entry["total_kcal"]))
    return sorted(largest, key=lambda entry: entry["total_kcal"])


def fragment_label(result: Json, number: int) -> str:
    return f"{result['fragments'][number - 1]['name']} ({number})"


def ligand_label(result: Json) -> str:
    numbers = result["ligand"]["fragments"]
    if len(numbers) > 2:
        return f"fragments {show_ranges(numbers)}"
    return " and ".join(fragment_label(result, number) for number in numbers)


def _level(key: str) -> str:
    return key.upper().replace("_", "-")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def signed(charge: int) -> str:
    return f"{charge:+}" if charge else "0"


def _basis(basis: str | dict[str, str]) -> str:
    if isinstance(basis, str):
        return basis
    others = [f"{name} on {key}" for key, name in basis.items() if key.lower() != "default"]
    return ", ".join([main_basis(basis), *others])


def level_of_theory(job: Json) -> str:
    functions = "Cartesian" if job["cartesian"] else "spherical"
    method = job["method"].upper()
    if "dispersion" in job:
        method += "-D3(BJ)"
    level = f"FMO{job['order']}-{method}/{_basis(job['basis'])} ({functions})"
    if any(multiplicity > 1 for multiplicity in job.get("multiplicities", {}).values()):
        level += f", {'restricted' if job['open_shell'] == 'rohf' else 'unrestricted'} open shells"
    if job.get("counterpoise"):
        level += ", with counterpoise"
    if solvent := job.get("solvent"):
        level += f" in C-PCM (ε = {solvent['epsilon']:g}, {solvent['screening']} screening)"
    return level


def _headline(summary: Json) -> str:
    job = summary["job"]
    fragments = summary["fragments"]
    atoms = sum(len(fragment["atoms"]) for fragment in fragments)
    cuts = f", {_count(len(job['cut_bonds']), 'cut bond')}" if job["cut_bonds"] else ""
    return (
        f"{level_of_theory(job)}: {_count(atoms, 'atom')} in "
        f"{_count(len(fragments), 'fragment')}{cuts}, charge {signed(summary['charge'])}"
    )


def _fragment_views(fragments: list[Json]) -> list[View]:
    """Runs of like fragments, such as waters, share a row."""

    def likeness(item: tuple[int, Json]) -> tuple[str, int, int]:
        name = item[1]["name"]
        return name.rpartition("-")[0] or name, item[1]["charge"], len(item[1]["atoms"])

    rows = []
    for (kind, charge, _), alike in groupby(enumerate(fragments, 1), likeness):
        run = list(alike)
        for part in [run] if len(run) > 3 else [[item] for item in run]:
            name = f"{len(part):,} × {kind}" if len(part) > 1 else part[0][1]["name"]
            atoms = sorted(atom for _, fragment in part for atom in fragment["atoms"])
            numbers = show_ranges(number for number, _ in part)
            rows.append([numbers, name, signed(charge), show_ranges(atoms, most=4)])
    table = Table("Fragments", ["Fragment", "Name", "Charge", "Atoms"], rows[:_FRAGMENT_ROWS])
    if len(rows) <= _FRAGMENT_ROWS:
        return [table]
    rest = f"The table stops at fragment {rows[_FRAGMENT_ROWS - 1][0]}; --json lists them all."
    return [table, rest, *_charged_fragments(fragments)]


def _charged_fragments(fragments: list[Json]) -> list[View]:
    ions = [f"{f['name']} {f['charge']:+}" for f in fragments if f["charge"]]
    return [f"Charged fragments: {some(ions, _FRAGMENT_ROWS)}"] if ions else []


def _charges_to_check(summary: Json) -> list[View]:
    """The ligands' charges and the unusual ones, however many fragments the tables leave out."""
    fragments = summary["fragments"]

    def listed(numbers: list[int]) -> str:
        """Equal molecules of equal charge, such as lipids, are counted."""
        alike: dict[tuple[str, int], list[int]] = {}
        for number in numbers:
            fragment = fragments[number - 1]
            kind = fragment["name"].rpartition("-")[0] or fragment["name"]
            alike.setdefault((kind, fragment["charge"]), []).append(number)
        entries = []
        for (kind, charge), own in alike.items():
            names = [fragment_label(summary, number) for number in own]
            if len(own) > _NAMED_ALIKE:
                names = [f"{len(own):,} × {kind}"]
            entries += [f"{name} has charge {signed(charge)}" for name in names]
        return "; ".join(entries)

    views: list[View] = []
    guests = summary.get("guests", [])
    if summary["job"].get("ligand") and len(guests) > _NAMED_ALIKE:
        total = sum(fragments[number - 1]["charge"] for number in guests)
        views.append(f"Ligand: fragments {show_ranges(guests)} have charge {signed(total)}.")
    elif guests:
        title = "Ligand" if summary["job"].get("ligand") else "Ligands and other residues"
        views.append(f"{title}: {listed(guests)}.")
    unusual = [n for n, fragment in enumerate(fragments, 1) if fragment.get("unusual_charge")]
    if unusual:
        views.append(f"Unusual charges, to check: {listed(unusual)}.")
    return views


def marked(label: str, entry: Json) -> str:
    """A pair's or a partner's label, with a star if its energy has a false term from a cut."""
    return f"{label} *" if entry.get("near_cut") else label


def near_cut_footnote(sums: Json) -> list[View]:
    count = sums.get("near_cut_pairs")
    footnote = (
        f"* The sum holds {_count(count or 0, 'pair')} in which one fragment presses on the "
        "other's cut bond, which adds a false repulsion to CT+mix. `remove_cuts` avoids it."
    )
    return [footnote] if count else []


def _energy_table(
    result: Json, title: str, labels: list[str], rows: list[tuple[list[str], Json]]
) -> Table:
    terms = shown_terms(result)
    return Table(
        f"{title}, kcal/mol",
        [*labels, *(TERM_TITLES[term] for term in terms)],
        [[*names, *(f"{entry[term]:z.3f}" for term in terms)] for names, entry in rows],
    )


def _pair_views(result: Json) -> list[View]:
    sums = result["interactions"]
    pairs = strongest(result["pairs"], _PAIR_ROWS)
    rows = []
    for pair in pairs:
        first, second = (fragment_label(result, number) for number in pair["fragments"])
        rows.append(([first, marked(second, pair)], pair))
    rows.append((["Sum of", _count(sums["pairs"], "pair")], sums))
    title = "Pair energies" if len(pairs) == sums["pairs"] else f"The {len(pairs)} strongest pairs"
    views: list[View] = [_energy_table(result, title, ["Fragment", "With"], rows)] if pairs else []
    views += near_cut_footnote(sums)
    if bonded := [pair["fragments"] for pair in result["pairs"] if pair["bonded"]]:
        listed = some([f"{i}-{j}" for i, j in bonded])
        count = _count(len(bonded), "bonded pair")
        views.append(f"Left out, as their energies hold a bond: {count} ({listed}).")
    return views


def _ligand_views(result: Json) -> list[View]:
    ligand = result["ligand"]
    ranking = ligand["ranking"]
    rows = [
        (
            [
                marked(fragment_label(result, entry["fragment"]), entry),
                f"{entry['separation']:.2f}",
            ],
            entry,
        )
        for entry in strongest(ranking, _LIGAND_ROWS)
    ]
    which = (
        "Interactions" if len(rows) == len(ranking) else f"The {len(rows)} strongest interactions"
    )
    rows.append(([f"Sum of {len(ranking):,}", ""], ligand))
    title = f"{which} of {ligand_label(result)}"
    views: list[View] = [_energy_table(result, title, ["With", "Separation"], rows)]
    views += near_cut_footnote(ligand)
    if ligand["bonded_to"]:
        names = ", ".join(fragment_label(result, number) for number in ligand["bonded_to"])
        views.append(f"Left out, as their energies hold a bond: the bonded pairs with {names}.")
    return views
