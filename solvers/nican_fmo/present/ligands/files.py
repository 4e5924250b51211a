"""What a run with a ligand leaves in its folder: CSV tables, PDB files and PyMOL scripts."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nican.base.files import write_text
from nican.base.views import csv_text
from nican_fmo.model.geometry import Residue
from nican_fmo.model.system import System
from nican_fmo.present.ligands.table import ResidueTable, contact_text, in_sequence
from nican_fmo.present.views import Json, level_of_theory, shown_terms

_SUFFIXES = (".csv", ".pdb", ".pml")
_LONGEST_STEM = 60
_CHAINS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

_PYMOL = """\
# Run `pymol {stem}.pml`. The B-factor of each atom is the pair energy of its fragment with the
# ligand, in kcal/mol. Blue attracts and red repels, at full colour from {limit:.1f} kcal/mol on.
python
import os
import pymol
from pymol import cmd

cmd.load(os.path.join(os.path.dirname(pymol.__script__), "{stem}.pdb"), "complex")
cmd.select("ligand", "complex and segi LIG")
cmd.select("site", "byres (complex within {within:g} of ligand) and not ligand")
cmd.hide("everything", "complex")
cmd.show("cartoon", "complex and not ligand")
cmd.show("sticks", "site or ligand")
cmd.hide("sticks", "hydro and neighbor elem C")
cmd.show("nb_spheres", "site")
cmd.spectrum("b", "blue_white_red", "complex and not ligand", -{limit:.1f}, {limit:.1f})
cmd.color("green", "ligand and elem C")
cmd.set("cartoon_transparency", 0.6, "complex")
cmd.distance("polar_contacts", "ligand", "site", mode=2)
cmd.label("site and name CA", "resn + resi")
cmd.set("label_color", "black")
cmd.bg_color("white")
cmd.orient("ligand")
cmd.zoom("site or ligand", 1)
cmd.deselect()
python end
"""


def write_files(result: Json, systems: Sequence[System | None], out: Path) -> None:
    """`systems` has the complex of each of the result's ligands, or of its one ligand."""
    write_text(out / "ligands.csv", _csv(_table_rows(result)))
    ligands = result.get("ligands") or [result["ligand"]]
    stems = file_stems([ligand["name"] for ligand in ligands])
    for ligand, system, stem in zip(ligands, systems, stems, strict=True):
        table, structure, script = (out / "ligands" / f"{stem}{suffix}" for suffix in _SUFFIXES)
        if system is None or "ranking" not in ligand:
            for path in (table, structure, script):
                path.unlink(missing_ok=True)  # They would be an earlier pose's.
            continue
        within = result["job"]["within_angstrom"]
        sizes = [abs(partner["total_kcal"]) for partner in in_sequence(ligand, within)]
        write_text(table, _csv(_ranking_rows(result, ligand)))
        write_text(structure, "\n".join(_pdb_lines(system, ligand, result["job"])) + "\n")
        write_text(script, _PYMOL.format(stem=stem, within=within, limit=max([*sizes, 1.0])))


def file_stems(names: Iterable[str]) -> list[str]:
    """Return names that are safe in any file system, shell and script, and differ in any case."""
    stems: dict[str, str] = {}
    for name in names:
        plain = re.sub(r"[^A-Za-z0-9-]+", "_", name)[:_LONGEST_STEM].strip("_-") or "ligand"
        stem = plain
        number = 1
        while stem.lower() in stems:
            number += 1
            stem = f"{plain}_{number}"
        stems[stem.lower()] = stem
    return list(stems.values())


def _csv(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _number(value: float | None) -> str:
    return "" if value is None or np.isnan(value) else f"{value:z.4f}"


def _table_rows(result: Json) -> Iterator[list[Any]]:
    table = ResidueTable.of(result)
    names = [csv_text(ligand["name"]) for ligand in table.ligands]
    yield ["fragment", "name", "least_distance_angstrom", *names]
    for partner, values in zip(table.partners, table.kcal, strict=True):
        start = [partner["fragment"], csv_text(partner["name"])]
        yield [*start, f"{partner['distance_angstrom']:.2f}", *map(_number, values)]


def _ranking_rows(result: Json, ligand: Json) -> Iterator[list[Any]]:
    keys = [*shown_terms(result), "charge_transfer"]
    if "sd_kcal" in ligand:
        keys.insert(1, "sd_kcal")
    level = csv_text(level_of_theory(result["job"]))
    yield ["fragment", "name", "distance_angstrom", *keys, "near_cut", "closest_atoms", "level"]
    for partner in in_sequence(ligand):
        yield [
            partner["fragment"],
            csv_text(partner["name"]),
            f"{partner['distance_angstrom']:.2f}",
            *(_number(partner[key]) for key in keys),
            str(partner["near_cut"]).lower(),
            csv_text("; ".join(map(contact_text, partner["contacts"]))),
            level,
        ]


def _pdb_lines(system: System, ligand: Json, job: Json) -> Iterator[str]:
    kcal = {partner["fragment"] - 1: partner["total_kcal"] for partner in ligand["ranking"]}
    level = level_of_theory(job).replace("ε", "epsilon")
    yield "REMARK   1 B-FACTORS ARE PAIR ENERGIES WITH THE LIGAND, IN KCAL/MOL, AT THIS LEVEL:"
    yield f"REMARK   1 {_ascii(level)}"
    yield from atom_lines(system, kcal)


def atom_lines(system: System, kcal: dict[int, float]) -> Iterator[str]:
    """The ligand has the segment name LIG. A file without residues gets one for each fragment."""
    geometry = system.geometry
    letters = _chain_letters({residue.chain for residue in geometry.residues})
    symbols = geometry.symbols
    for atom, fragment in enumerate(system.fragment_of.tolist()):
        symbol = symbols[atom]
        residue = Residue("", "FRG", str(fragment + 1))
        name = symbol
        if geometry.has_residues:
            residue = geometry.residues[atom]
            name = _ascii(geometry.atom_names[atom])[:4]
        if len(symbol) == 1 and len(name) < 4:
            name = f" {name}"
        number, insertion = re.findall(r"(-?\d*)(.?)", residue.number)[0]
        record = "ATOM  " if residue.is_standard else "HETATM"
        position = "".join(_in_columns(x, 8, 3) for x in geometry.positions_angstrom[atom])
        segment = "LIG" if fragment in system.ligand else ""
        b_factor = _in_columns(kcal.get(fragment, 0.0), 6, 2)
        yield (
            f"{record}{(atom + 1) % 100_000:5} {name:4} {_ascii(residue.name)[:4]:>3.4}".ljust(21)
            + f"{letters.get(residue.chain, ' ')}{number[-4:]:>4}{_ascii(insertion):1}   {position}"
            + f"  1.00{b_factor}      {segment:4}{symbol.upper():>2}"
        )
    yield "END"


def _chain_letters(chains: set[str]) -> dict[str, str]:
    """A chain with a longer name gets a letter that is free, while there are any."""
    letters = {chain: chain for chain in chains if len(chain) == 1 and chain in _CHAINS}
    free = [letter for letter in _CHAINS if letter not in letters]
    return letters | dict(zip(sorted(chains - {"", *letters}), free, strict=False))


def _in_columns(value: float, width: int, decimals: int) -> str:
    """Give up decimals where the number would not fit, as an ion pair's -120 kcal/mol would not."""
    texts = (f"{value:z{width}.{kept}f}" for kept in range(decimals, -1, -1))
    return next(text for text in texts if len(text) == width)


def _ascii(text: str) -> str:
    return re.sub(r"[^ -~]", "?", text)
