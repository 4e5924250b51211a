"""PDB and mmCIF files, read by gemmi, with one model and one alternate location chosen."""

import re
from pathlib import Path
from typing import Any

import gemmi
import numpy as np

from nican.base.files import read_text
from nican.errors import InputError
from nican_fmo.formats.words import quoted, refuse
from nican_fmo.model.elements import atomic_number
from nican_fmo.model.geometry import WATERS, Geometry, Residue, Stated, check_size
from nican_fmo.model.ranges import show_ranges

_NO_ALTLOC = "\0"
_COORDINATE = re.compile(r" *[+-]?(\d+\.\d*|\.\d+) *")
_NOT_PLAIN = re.compile("[^ -~]")
_IONS = {"SOD": "NA", "POT": "K", "CLA": "CL", "CAL": "CA", "LIT": "LI", "CES": "CS"}
"""CHARMM's names for them."""
_NOT_IONS = ("H2O", "NH2", "NH3", "NH4", "NO2", "NO3", "CO2", "CO3", "PO4")
"""Residues whose letters spell an element that they do not hold."""
_WATER_SITES = ("M", "EP", "LP", "OM")
"""How the massless sites of four- and five-point water models begin."""

Site = tuple[Residue, Any]
"""A residue and one of gemmi's atoms."""


def read_pdb(path: Path, model: int | None, altloc: str | None) -> Geometry:
    lines = [_mended(path, *line) for line in enumerate(read_text(path).split("\n"), 1)]
    text = "\n".join(_frames_as_models(path, lines))
    return _geometry(path, _parse(path, text, gemmi.CoorFormat.Pdb), model, altloc)


def read_mmcif(path: Path, model: int | None, altloc: str | None) -> Geometry:
    return _geometry(path, _parse(path, read_text(path), gemmi.CoorFormat.Mmcif), model, altloc)


def _frames_as_models(path: Path, lines: list[str]) -> list[str]:
    """VMD ends each frame of a trajectory with END, where gemmi would stop in silence."""
    frames: list[dict[int, str]] = [{}]
    for number, line in enumerate(lines, 1):
        record = line[:4].strip().upper()
        if record in ("ATOM", "HETA"):
            frames[-1][number] = line
        elif record == "END":
            frames.append({})
    if not any(frames[1:]):
        return lines
    atoms = [line[:27] for line in frames[0].values()]
    models = []
    for index, frame in enumerate(filter(None, frames), 1):
        if [line[:27] for line in frame.values()] != atoms:
            refuse(path, min(frame), "atoms follow an END record. Remove the END, or these atoms.")
        models += [f"MODEL {index:8}", *frame.values(), "ENDMDL"]
    return models


def _parse(path: Path, text: str, kind: Any) -> Any:
    try:
        return gemmi.read_structure_string(text, merge_chain_parts=False, format=kind)
    except IndexError:
        raise InputError(f"{path} has no data_ block, so it is not an mmCIF file.") from None
    except (RuntimeError, ValueError) as error:
        if place := re.match(r"string:(\d+)\S* (.*)", str(error)):
            line = quoted("".join(text.split("\n")[int(place[1]) - 1 :][:1]))
            fix = "In mmCIF, a value with blanks or accents needs quotes."
            refuse(path, int(place[1]), f"{place[2]} at {line}. {fix}")
        raise InputError(f"Cannot read {path}: {str(error).strip()}") from None


def _mended(path: Path, number: int, line: str) -> str:
    """Check an atom's columns, since gemmi reads shifted ones in silence, and name its element."""
    if line.lstrip()[:4].upper() not in ("ATOM", "HETA"):
        return _NOT_PLAIN.sub(" ", line)  # At a NUL, gemmi would lose the next line.
    fields = (line[start : start + 8] for start in (30, 38, 46))
    if line[0].isspace() or "\t" in line.rstrip() or not all(map(_COORDINATE.fullmatch, fields)):
        fault = "x, y and z must be decimal numbers in columns 31-38, 39-46 and 47-54, with no tabs"
        refuse(path, number, f"{fault}: {quoted(line)}. Restore the columns, or use mmCIF.")
    line = line.rstrip().ljust(80)
    if odd := _NOT_PLAIN.search(line):
        refuse(path, number, f"an atom's record must be plain ASCII, so remove the {odd[0]!r}.")
    # Columns 73-80 of old files hold the entry's code and a line number.
    if line[76:78].strip().isalpha():
        charge = line[78:80] if re.fullmatch(r"\d[+-]|[+-]\d", line[78:80]) else "  "
        return line[:78] + charge
    return f"{line[:76]}{_guess_element(line[12:16].upper(), line[17:21].strip().upper()):>2}  "


def _guess_element(name: str, residue: str) -> str:
    """By the format, a one-letter element starts in column 14, but many programs ignore that."""
    letters = re.sub("[^A-Z]", "", name)
    ion = _IONS.get(letters, letters)
    is_own_residue = letters == re.sub("[^A-Z]", "", residue) and residue not in _NOT_IONS
    if is_own_residue and atomic_number(ion):
        return ion
    if residue in WATERS and letters.startswith(_WATER_SITES):
        return "X"
    if letters[:2] in ("CL", "BR", "FE", "ZN", "MG", "MN") or letters == "SE":
        return letters[:2]
    if name[0] not in "HCNOSP" and name[:2].isalpha() and atomic_number(name[:2]):
        return name[:2]
    return letters[:1] or "X"


def _geometry(path: Path, structure: Any, model: int | None, altloc: str | None) -> Geometry:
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
    sites, altloc = _one_location(path, _sites(models[chosen]), altloc, notes)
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
        stated=Stated({i: atom.charge for i, (_, atom) in enumerate(sites) if atom.charge}),
        model=chosen if len(models) > 1 else None,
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


def _one_location(
    path: Path, sites: list[Site], wanted: str | None, notes: list[str]
) -> tuple[list[Site], str | None]:
    # Keyed without the name, as a place in the chain may hold different residues in turn.
    labels: dict[tuple[str, str], set[str]] = {}
    for residue, atom in sites:
        if atom.altloc != _NO_ALTLOC:
            labels.setdefault((residue.chain, residue.number), set()).add(atom.altloc)
    known = sorted(set().union(*labels.values()))
    if wanted is not None and wanted not in known:
        wanted = wanted.swapcase()
        if wanted not in known:
            has = f"has {', '.join(known)}" if known else "has no alternate locations"
            raise InputError(f"`altloc` is '{wanted.swapcase()}', but {path} {has}.")
    if not known:
        return sites, None
    wanted = wanted or known[0]

    def is_kept(residue: Residue, atom: Any) -> bool:
        if atom.altloc in (_NO_ALTLOC, wanted):
            return True
        # A water with only another label belongs to that other arrangement of its neighbours.
        here = labels[residue.chain, residue.number]
        return wanted not in here and atom.altloc == min(here) and not residue.is_water

    lacking = sum(wanted not in here for here in labels.values())
    others = f" Of the {lacking} without it, waters are left out and others take their first."
    notes.append(
        f"{path.name} has alternate locations {', '.join(known)} in {len(labels)} residues: using "
        f"{wanted}.{others if lacking else ''} Set `altloc` for another."
    )
    return [site for site in sites if is_kept(*site)], wanted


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
