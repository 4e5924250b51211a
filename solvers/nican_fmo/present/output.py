"""A system or a result as JSON and CSV. Fragments count from 1, and atoms keep their numbers."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from nican.base.files import replacing
from nican.base.views import csv_text
from nican_fmo.model.arrays import Floats, Integers, Mask
from nican_fmo.model.elements import SYMBOLS
from nican_fmo.model.limits import MAX_LISTED_PAIRS
from nican_fmo.model.results import KCAL_PER_HARTREE, Pairs, Result
from nican_fmo.model.system import System

TERMS = ("total_kcal", "es_kcal", "ex_kcal", "ct_mix_kcal", "dispersion_kcal")
STRONG_PAIRS = 1000
NEAR_SEPARATION = 2.0
_PAIR_KEYS = ("fragments", "bonded", "separation", *TERMS, "charge_transfer")
_CSV_ROWS_AT_ONCE = 50_000


def system_json(system: System) -> dict[str, Any]:
    serials = system.geometry.serials
    fragments = [
        {"name": f.name, "atoms": [serials[atom] for atom in f.atoms], "charge": f.charge}
        for f in system.fragments
    ]
    return {
        "charge": system.charge,
        "fragments": fragments,
        "notes": list(system.notes),
        "job": _resolved_job(system, fragments),
    }


def _resolved_job(system: System, fragments: list[dict[str, Any]]) -> dict[str, Any]:
    """An [fmo] table that repeats this job, with nothing left to choose."""
    geometry = system.geometry
    job = system.job.model_dump(mode="json") | {
        "geometry": geometry.path and str(geometry.path.resolve()),
        "model": geometry.model,
        "altloc": geometry.altloc,
        "charge": system.charge,
        "fragments": [fragment["atoms"] for fragment in fragments],
        "names": [fragment["name"] for fragment in fragments],
        "charges": [fragment["charge"] for fragment in fragments],
        "fragment_charges": None,
        "cut_bonds": [
            [geometry.serials[cut.detached], geometry.serials[cut.attached]] for cut in system.cuts
        ],
        "approximations": system.approximations.model_dump(mode="json"),
    }
    # An empty list of cuts is a choice too.
    return {k: v for k, v in job.items() if v not in (None, {}, []) or k == "cut_bonds"}


def result_json(result: Result) -> dict[str, Any]:
    system = result.system
    pairs = result.pairs
    described = system_json(system)
    net_charges = np.bincount(system.fragment_of, result.mulliken_charges).tolist()
    for fragment, energy, charge in zip(
        described["fragments"], result.monomer_energies.tolist(), net_charges, strict=True
    ):
        fragment |= {"energy": energy, "mulliken_charge": charge}
    bonded = _bonded(result)
    parts = [float(part.sum(where=~bonded)) * KCAL_PER_HARTREE for part in _parts(pairs)]
    sums = dict(zip(TERMS, [sum(parts), *parts], strict=True))
    rows = _pair_rows(pairs, bonded, _listed(pairs, bonded))
    return {
        "energies": {name: float(energy) for name, energy in result.energies.items()},
        "dipole_debye": result.dipole_debye.tolist(),
        "interactions": {"pairs": int((~bonded).sum()), **sums},
        **({"ligand": _ligand_json(result, bonded)} if system.ligand else {}),
        **described,
        "atoms": _atoms_json(result),
        "pair_count": len(bonded),
        "pairs": [dict(zip(_PAIR_KEYS, row, strict=True)) for row in rows],
    }


def write_pairs_csv(result: Result, path: Path) -> None:
    """A bonded pair's energy has a column of its own, so summing any other leaves it out."""
    names = [csv_text(fragment.name) for fragment in result.system.fragments]
    bonded = _bonded(result)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        heading = ["fragment_1", "name_1", "fragment_2", "name_2", "bonded", "separation"]
        writer.writerow([*heading, *TERMS, "charge_transfer", "bonded_total_kcal"])
        for start in range(0, len(bonded), _CSV_ROWS_AT_ONCE):
            chosen = np.arange(start, min(start + _CSV_ROWS_AT_ONCE, len(bonded)))
            for (i, j), joined, separation, *values in _pair_rows(result.pairs, bonded, chosen):
                cells = [f"{value:z.6f}" for value in values]
                total = cells[0]
                blanks = [""] * len(cells)
                cells = [*blanks, total] if joined else [*cells, ""]
                start_of_row = [i, names[i - 1], j, names[j - 1], str(joined).lower()]
                writer.writerow([*start_of_row, f"{separation:.4f}", *cells])


def _listed(pairs: Pairs, bonded: Mask) -> Integers:
    if len(bonded) <= MAX_LISTED_PAIRS:
        return np.arange(len(bonded))
    strongest = np.argpartition(-np.abs(pairs.total) * ~bonded, STRONG_PAIRS)[:STRONG_PAIRS]
    return np.union1d(strongest, np.flatnonzero(pairs.separation <= NEAR_SEPARATION))


def _parts(pairs: Pairs) -> tuple[Floats, ...]:
    """In the order of TERMS, after their total."""
    return pairs.electrostatic, pairs.exchange, pairs.ct_mix, pairs.dispersion


def _terms_kcal(pairs: Pairs, chosen: Integers) -> Floats:
    """A row for each chosen pair, and a column for each of TERMS."""
    table = np.column_stack([part[chosen] for part in _parts(pairs)]) * KCAL_PER_HARTREE
    return np.column_stack([table.sum(axis=1), table])


def _bonded(result: Result) -> Mask:
    count = len(result.system.fragments)
    joined = [first * count + second for first, second in result.system.bonded_pairs]
    return np.isin(result.pairs.fragments.reshape(-1, 2) @ (count, 1), joined)


def _pair_rows(pairs: Pairs, bonded: Mask, chosen: Integers) -> Any:
    """The values of `_PAIR_KEYS` for each chosen pair."""
    return zip(
        (pairs.fragments[chosen] + 1).tolist(),
        bonded[chosen].tolist(),
        pairs.separation[chosen].tolist(),
        *_terms_kcal(pairs, chosen).T.tolist(),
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


def _ligand_json(result: Result, bonded: Mask) -> dict[str, Any]:
    """Every other fragment's interaction with the ligand, the most attractive first."""
    system = result.system
    pairs = result.pairs
    inside = np.isin(pairs.fragments, system.ligand)
    crossing = inside[:, 0] != inside[:, 1]
    chosen = np.flatnonzero(crossing & ~bonded)
    ligand_first = inside[chosen, 0]
    partners = pairs.fragments[chosen, ligand_first.astype(int)]
    count = len(system.fragments)
    sums = np.zeros((count, len(TERMS)))
    np.add.at(sums, partners, _terms_kcal(pairs, chosen))
    gained = np.where(ligand_first, -1, 1) * pairs.charge_transfer[chosen]
    transfers = np.bincount(partners, gained, count)
    separations = np.full(count, np.inf)
    np.minimum.at(separations, partners, pairs.separation[chosen])
    joined = pairs.fragments[crossing & bonded][~inside[crossing & bonded]]
    return {
        "fragments": [index + 1 for index in system.ligand],
        **dict(zip(TERMS, sums.sum(axis=0).tolist(), strict=True)),
        "bonded_to": (np.unique(joined) + 1).tolist(),
        "ranking": [
            {
                "fragment": index + 1,
                "name": system.fragments[index].name,
                "separation": float(separations[index]),
                **dict(zip(TERMS, sums[index].tolist(), strict=True)),
                "charge_transfer": float(transfers[index]),
            }
            for index in sorted(np.unique(partners).tolist(), key=lambda index: sums[index, 0])
        ],
    }
