"""PDB, mmCIF and PQR files as a geometry, with one model and one alternate location chosen."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gemmi
import numpy as np

from nican.errors import InputError
from nican_fmo.formats.locations import Site, labels_of, one_location
from nican_fmo.formats.pdb_text import parse_mmcif, parse_pdb, parse_pqr
from nican_fmo.model.arrays import Floats
from nican_fmo.model.geometry import Geometry, Models, Residue, Stated, check_size
from nican_fmo.model.ranges import show_ranges

FIRST_ALTLOC = "first"
"""In place of a label: the first by the alphabet, which release 0.1.0 chose."""
_LEAST_BOX_ANGSTROM = 8.0
"""Files from NMR, microscopy and modelling have a cell of 0 or 1 Å, which means none."""
_ONCE_IN_A_RESIDUE = ("CA", "C1'")


def read_pdb(path: Path, altloc: str | None) -> Models:
    return partial(_geometry, path, parse_pdb(path), altloc)


def read_mmcif(path: Path, altloc: str | None) -> Models:
    return partial(_geometry, path, parse_mmcif(path), altloc)


def read_pqr(path: Path, altloc: str | None) -> Models:
    """Its partial charges state the total charge, if they add up to a whole number."""
    structure, charges = parse_pqr(path)
    total = sum(charges)
    is_stated = any(charges) and abs(total - round(total)) < 0.1

    def choose(model: int | None) -> Geometry:
        geometry = _geometry(path, structure, altloc, model)
        charge = round(total) if is_stated else None
        return replace(geometry, stated=replace(geometry.stated, charge=charge))

    return choose


def _geometry(path: Path, structure: Any, altloc: str | None, model: int | None) -> Geometry:
    models = {entry.num: entry for entry in structure if entry.count_atom_sites()}
    if not models:
        raise InputError(
            f"{path} has no atoms: no ATOM or HETATM records, or mmCIF _atom_site table. Save a "
            "crystal's CIF, with its fractional coordinates, as a cluster in XYZ."
        )
    chosen = next(iter(models)) if model is None else model
    if chosen not in models:
        raise InputError(f"`model` is {model}, but {path} has models {show_ranges(models)}.")
    check_size(models[chosen].count_atom_sites(), path)
    notes = []
    if len(models) > 1:
        notes.append(
            f"{path.name} has {len(models)} models: using model {chosen}. Set `model` for another."
        )
    sites = _sites(models[chosen])
    if altloc == FIRST_ALTLOC:
        altloc = min(labels_of(sites), default=None)
    sites, altloc, chosen_location = one_location(path, sites, altloc)
    notes += chosen_location
    sites = _told_apart(sites)
    sites = _real_atoms(path, sites, notes)
    if len({atom.serial for _, atom in sites}) == len(sites):
        sites.sort(key=lambda site: site[1].serial)
        serials = [atom.serial for _, atom in sites]
    else:
        serials = list(range(1, len(sites) + 1))
        notes.append(f"Atom numbers repeat in {path.name}, so atoms are counted from 1 instead.")
    numbers = np.array([atom.element.atomic_number for _, atom in sites], dtype=np.int64)
    return Geometry(
        numbers,
        np.array([atom.pos.tolist() for _, atom in sites]),
        serials,
        path,
        atom_names=[atom.name for _, atom in sites],
        residues=[residue for residue, _ in sites],
        stated=Stated(
            atom_charges={i: atom.charge for i, (_, atom) in enumerate(sites) if atom.charge},
            disulfides=_disulfides(structure, sites),
            cell_angstrom=_cell(structure),
            is_simulation_box=structure.spacegroup_hm.replace(" ", "") in ("", "P1"),
        ),
        model=chosen if len(models) > 1 else None,
        models=list(models),
        altloc=altloc,
        notes=tuple(notes),
    )


def _sites(model: Any) -> list[Site]:
    entries = [(chain.name, entry) for chain in model for entry in chain]
    places = [(chain, str(entry.seqid)) for chain, entry in entries]
    # CHARMM and NAMD number each segment's residues from 1, and give several the same chain.
    segments = [(entry.segment, str(entry.seqid)) for _, entry in entries]
    if len(set(segments)) > len(set(places)):
        places = segments
    several_chains = len({chain for chain, _ in places}) > 1
    sites = []
    for (chain, number), (_, entry) in zip(places, entries, strict=True):
        residue = Residue(chain if several_chains else "", entry.name, number)
        sites += [(residue, atom) for atom in entry]
    return sites


def _told_apart(sites: list[Site]) -> list[Site]:
    """Separate the residues that share a name, as in two chains without letters."""
    heavy: dict[Residue, list[str]] = {}
    for residue, atom in sites:
        if not atom.is_hydrogen():
            heavy.setdefault(residue, []).append(atom.name)
    repeated = {residue for residue, names in heavy.items() if _holds_several(residue, names)}
    seen: dict[Residue, set[str]] = {residue: set() for residue in repeated}
    repeats = dict.fromkeys(repeated, 0)
    apart = []
    for residue, atom in sites:
        if residue in repeated:
            if atom.name in seen[residue] and not atom.is_hydrogen():
                repeats[residue] += 1
                seen[residue].clear()
            seen[residue].add(atom.name)
            residue = residue._replace(repeat=repeats[residue])
        apart.append((residue, atom))
    return apart


def _holds_several(residue: Residue, names: list[str]) -> bool:
    """Some programs name a ligand's atoms by element alone, so a repeated name is no proof."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) == len(names):
        return False
    if residue.is_water or any(names.count(name) > 1 for name in _ONCE_IN_A_RESIDUE):
        return True
    is_numbered = any(name[-1:].isdigit() for name in distinct)
    return is_numbered and names == distinct * (len(names) // len(distinct))


def _disulfides(structure: Any, sites: list[Site]) -> tuple[tuple[int, ...], ...]:
    sulfurs = [(index, site[0]) for index, site in enumerate(sites) if site[1].element.name == "S"]
    at = {(residue.chain, residue.number): index for index, residue in sulfurs}
    has_chains = any(residue.chain for residue, _ in sites)
    own_chains = {chain.name for model in structure for chain in model}
    found = []
    for link in structure.connections:
        if link.type != gemmi.ConnectionType.Disulf:
            continue
        places = [
            (end.chain_name if has_chains else "", str(end.res_id.seqid))
            for end in (link.partner1, link.partner2)
            if end.chain_name in own_chains
        ]
        found.append(tuple(dict.fromkeys(at[place] for place in places if place in at)))
    return tuple(found)


def _cell(structure: Any) -> Floats | None:
    cell = structure.cell
    if min(cell.a, cell.b, cell.c) < _LEAST_BOX_ANGSTROM or not cell.volume > 1:
        return None
    edges = np.array(cell.orth.mat.tolist()).T
    return edges if np.isfinite(edges).all() and abs(np.linalg.det(edges)) > 1 else None


def _real_atoms(path: Path, sites: list[Site], notes: list[str]) -> list[Site]:
    for residue, atom in sites:
        if not atom.element.atomic_number and not residue.is_water:
            raise InputError(
                f"{path}: atom {atom.serial} ({atom.name} of {residue}) has no known element. "
                "Give its symbol, which in a PDB file goes in columns 77-78."
            )
    real = [site for site in sites if site[1].element.atomic_number]
    if len(real) < len(sites):
        notes.append(f"Left out {len(sites) - len(real)} massless sites of a water model.")
    return real
