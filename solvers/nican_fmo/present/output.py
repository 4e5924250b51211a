"""A system or a result as JSON and CSV. Fragments count from 1, and atoms keep their numbers."""

import csv
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from nican.base.files import replacing
from nican.base.views import csv_text
from nican_fmo.fragmenting.charges.residues import standard_name
from nican_fmo.model.arrays import Integers, Mask
from nican_fmo.model.elements import SYMBOLS
from nican_fmo.model.limits import MAX_LISTED_PAIRS
from nican_fmo.model.results import KCAL_PER_HARTREE, Pairs, Result
from nican_fmo.model.system import System
from nican_fmo.present.ligands.ranking import ligand_json
from nican_fmo.present.terms import (
    SOLVENT_TERM,
    among,
    are_bonded,
    binding_json,
    parts_of,
    terms_kcal,
    terms_of,
)

STRONG_PAIRS = 1000
NEAR_SEPARATION = 2.0
_CSV_ROWS_AT_ONCE = 50_000


def system_json(system: System) -> dict[str, Any]:
    serials = system.geometry.serials
    fragments = [
        {"name": f.name, "atoms": [serials[atom] for atom in f.atoms], "charge": f.charge}
        for f in system.fragments
    ]
    for described, fragment in zip(fragments, system.fragments, strict=True):
        if fragment.multiplicity > 1:
            described["multiplicity"] = fragment.multiplicity
        if fragment.is_unusual:
            described["unusual_charge"] = True
    return {
        "charge": system.charge,
        "fragments": fragments,
        "guests": [index + 1 for index in system.ligand or _guests(system)],
        "notes": list(system.notes),
        "job": _resolved_job(system, fragments),
    }


def _guests(system: System) -> list[int]:
    """Beside a protein or a nucleic acid, the fragments that hold any other molecule but water."""
    residues = system.geometry.residues
    standard = {residue for residue in set(residues) if standard_name(residue)}
    if not standard:
        return []
    sizes = Counter(residues)
    others = {each for each, size in sizes.items() if size > 3 and not each.is_water} - standard
    return [
        index
        for index, fragment in enumerate(system.fragments)
        if sum(residues[atom] in others for atom in fragment.atoms) > 3
    ]


def _resolved_job(system: System, fragments: list[dict[str, Any]]) -> dict[str, Any]:
    """An [fmo] table that repeats this job, with nothing left to choose."""
    geometry = system.geometry
    job = system.job.model_dump(mode="json") | {
        "geometry": geometry.path and str(geometry.path.resolve()),
        "model": None if system.job.models else geometry.model,
        "ligands": [str(Path(name).resolve()) for name in system.job.ligands],
        "altloc": geometry.altloc,
        "charge": system.charge,
        "fragments": [fragment["atoms"] for fragment in fragments],
        "names": [fragment["name"] for fragment in fragments],
        "charges": [fragment["charge"] for fragment in fragments],
        "fragment_charges": None,
        "add_cuts": None,
        "remove_cuts": None,
        "cut_bonds": [
            [geometry.serials[cut.detached], geometry.serials[cut.attached]] for cut in system.cuts
        ],
        "optimise": system.job.optimise.model_dump(mode="json", exclude_defaults=True),
        "approximations": system.approximations.model_dump(mode="json"),
    }
    # An empty list of cuts is a choice too.
    return {k: v for k, v in job.items() if v not in (None, {}, []) or k == "cut_bonds"}


def result_json(result: Result) -> dict[str, Any]:
    system = result.system
    bonded = are_bonded(result.system, result.pairs)
    described = system_json(system)
    keys = ("fragments", "bonded", "near_cut", "separation", *terms_of(system), "charge_transfer")
    rows = _pair_rows(result, bonded, _listed(result.pairs, bonded))
    found = {} if system.ligand_pairs_only else _totals_json(result, bonded)
    if system.ligand:
        found["ligand"] = ligand_json(system, result.pairs)
    if result.binding:
        found["ligand"]["binding"] = binding_json(result.binding)
    found |= described
    if not system.ligand_pairs_only:
        _add_own_terms(described["fragments"], result)
        found["atoms"] = _atoms_json(result)
    if result.spin_squared:
        found["open_shells"] = _open_shells_json(result)
    found["pair_count"] = len(bonded)
    found["pairs"] = [dict(zip(keys, row, strict=True)) for row in rows]
    return found


def _open_shells_json(result: Result) -> list[dict[str, Any]]:
    fragments = result.system.fragments
    return [
        {
            "fragments": [member + 1 for member in members],
            "multiplicity": 1 + sum(fragments[member].multiplicity - 1 for member in members),
            "spin_squared": value,
        }
        for members, value in result.spin_squared.items()
    ]


def _totals_json(result: Result, bonded: Mask) -> dict[str, Any]:
    parts = [
        float(part.sum(where=~bonded)) * KCAL_PER_HARTREE
        for part in parts_of(result.system, result.pairs)
    ]
    sums = dict(zip(terms_of(result.system), [sum(parts), *parts], strict=True))
    totals = {
        "energy": result.energy,
        "energies": {name: float(energy) for name, energy in result.energies.items()},
        "dipole_debye": result.dipole_debye.tolist(),
        "interactions": {
            "pairs": int((~bonded).sum()),
            "near_cut_pairs": len(result.system.near_cut_pairs),
            **sums,
        },
    }
    if result.solvation is not None:
        totals["solvation_kcal"] = result.solvation * KCAL_PER_HARTREE
    if result.gradient is not None:
        totals["gradient_hartree_per_bohr"] = result.gradient.ravel().tolist()
    if result.steps:
        totals["optimisation"] = {
            "free_atoms": int(result.system.is_free.sum()),
            "energies": [step.energy for step in result.steps],
            "largest_gradients": [step.largest_gradient for step in result.steps],
            "positions_angstrom": result.system.positions_angstrom.tolist(),
        }
    return totals


def _add_own_terms(fragments: list[dict[str, Any]], result: Result) -> None:
    net_charges = np.bincount(result.system.fragment_of, result.mulliken_charges)
    for index, fragment in enumerate(fragments):
        fragment["energy"] = float(result.monomer_energies[index])
        fragment["mulliken_charge"] = float(net_charges[index])
        if result.monomer_solvation is not None:
            fragment[SOLVENT_TERM] = float(result.monomer_solvation[index]) * KCAL_PER_HARTREE


def write_pairs_csv(result: Result, path: Path) -> None:
    """A bonded pair's energy has a column of its own, so summing any other leaves it out."""
    names = [csv_text(fragment.name) for fragment in result.system.fragments]
    bonded = are_bonded(result.system, result.pairs)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        heading = ["fragment_1", "name_1", "fragment_2", "name_2", "bonded", "separation"]
        writer.writerow(
            [*heading, *terms_of(result.system), "charge_transfer", "bonded_total_kcal", "near_cut"]
        )
        for start in range(0, len(bonded), _CSV_ROWS_AT_ONCE):
            chosen = np.arange(start, min(start + _CSV_ROWS_AT_ONCE, len(bonded)))
            for (i, j), joined, near_cut, separation, *values in _pair_rows(result, bonded, chosen):
                cells = [f"{value:z.6f}" for value in values]
                total = cells[0]
                blanks = [""] * len(cells)
                cells = [*blanks, total] if joined else [*cells, ""]
                start_of_row = [i, names[i - 1], j, names[j - 1], str(joined).lower()]
                writer.writerow([*start_of_row, f"{separation:.4f}", *cells, str(near_cut).lower()])


def _listed(pairs: Pairs, bonded: Mask) -> Integers:
    if len(bonded) <= MAX_LISTED_PAIRS:
        return np.arange(len(bonded))
    strongest = np.argpartition(np.where(bonded, 0, -np.abs(pairs.total)), STRONG_PAIRS)[
        :STRONG_PAIRS
    ]
    return np.union1d(strongest, np.flatnonzero(pairs.separation <= NEAR_SEPARATION))


def _pair_rows(result: Result, bonded: Mask, chosen: Integers) -> Any:
    """Yield each chosen pair's fragments, marks, separation, energies and charge transfer."""
    pairs = result.pairs
    return zip(
        (pairs.fragments[chosen] + 1).tolist(),
        bonded[chosen].tolist(),
        among(pairs.fragments[chosen], result.system.near_cut_pairs, result.system).tolist(),
        pairs.separation[chosen].tolist(),
        *terms_kcal(result.system, pairs, chosen).T.tolist(),
        pairs.charge_transfer[chosen].tolist(),
        strict=True,
    )


def _atoms_json(result: Result) -> list[dict[str, Any]]:
    geometry = result.system.geometry
    atoms = []
    for index, charge in enumerate(result.mulliken_charges.tolist()):
        atom = {"number": geometry.serials[index], "element": SYMBOLS[geometry.numbers[index]]}
        if geometry.residues:
            atom |= {"name": geometry.atom_names[index], "residue": str(geometry.residues[index])}
        atoms.append(atom | {"mulliken_charge": charge})
    return atoms
