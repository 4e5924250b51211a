"""SDF and MOL2 files, read by RDKit. Each holds one molecule or many."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nican.base.files import read_text
from nican.errors import InputError
from nican_fmo.formats.words import quoted, real
from nican_fmo.model.elements import IS_METAL, N
from nican_fmo.model.geometry import Geometry, Stated
from nican_fmo.model.ranges import some

_NAME_LENGTH = 200
_MOL2_START = re.compile(r"^(?=[ \t]*@<TRIPOS>MOLECULE)", re.MULTILINE | re.IGNORECASE)
_SDF_END = re.compile(r"^\$\$\$\$.*\n?", re.MULTILINE)
_UNRELIABLE_SUMS = ("NO_CHARGES", "GAST", "DEL_RE", "HUCKEL", "PULLMAN")
"""Programs start these MOL2 charges from neutral atoms, so their sum may not be the ion's."""
_FULL_VALENCES = {"C.3": 4, "C.2": 3, "C.ar": 3, "C.cat": 3, "C.1": 2, "N.4": 4}
"""The partners that an atom of each MOL2 type must have."""


@dataclass(frozen=True)
class Molecule:
    name: str
    """The file's title for it, or "molecule 3" if it has none."""
    geometry: Geometry | InputError
    """A faulty molecule holds its error, so that the rest of a series can still run."""


def read_sdf(path: Path) -> list[Molecule]:
    blocks = [block for block in _SDF_END.split(read_text(path)) if block.strip()]
    return list(_molecules(path, blocks, is_mol2=False))


def read_mol2(path: Path) -> list[Molecule]:
    blocks = _MOL2_START.split(read_text(path))[1:]
    return list(_molecules(path, blocks, is_mol2=True))


def one_of(molecules: list[Molecule], path: Path, model: int | None) -> Geometry:
    """The molecule that `model` chooses, where the file is a job's whole geometry."""
    chosen = 1 if model is None else model
    if not 1 <= chosen <= len(molecules):
        raise InputError(f"`model` is {model}, but {path} has molecules 1 to {len(molecules)}.")
    geometry = molecules[chosen - 1].geometry
    if isinstance(geometry, InputError):
        raise geometry
    if len(molecules) == 1:
        return geometry
    note = (
        f"{path.name} has {len(molecules)} molecules: using molecule {chosen}. "
        "Set `model` for another."
    )
    return replace(geometry, model=chosen, notes=(note,))


def _molecules(path: Path, blocks: list[str], is_mol2: bool) -> Iterator[Molecule]:
    if not blocks:
        raise InputError(f"{path} has no molecules. Check that it is an SDF or MOL2 file.")
    for number, block in enumerate(blocks, 1):
        lines = block.split("\n") if is_mol2 else _with_three_header_lines(block)
        title = "".join(lines[1:2]) if is_mol2 else lines[0]
        name = "".join(c for c in " ".join(title.split()) if c.isprintable())[:_NAME_LENGTH]
        try:
            geometry = _from_mol2(path, lines) if is_mol2 else _from_sdf(path, lines)
        except InputError as error:
            called = f" ({quoted(name)})" if name else ""
            refusal = InputError(f"{path}, molecule {number}{called}: {error}")
            yield Molecule(name or f"molecule {number}", refusal)
        else:
            yield Molecule(name or f"molecule {number}", geometry)


def _with_three_header_lines(block: str) -> list[str]:
    """A title may be blank, so only the line of counts tells where a stray blank line ends."""
    lines = block.split("\n")
    for place, line in enumerate(lines):
        if re.search(r"V[23]000\s*$", line):
            if not "".join(lines[: max(place - 3, 0)]).strip():
                return ["", "", "", *lines][place:]
            break
    return lines


def _from_sdf(path: Path, lines: list[str]) -> Geometry:
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = Chem.MolFromMolBlock("\n".join(lines), sanitize=False, removeHs=False)
        geometry = _geometry(path, molecule, "SDF")
        molecule.UpdatePropertyCache(strict=False)
        problems = Chem.DetectChemistryProblems(molecule, Chem.SANITIZE_PROPERTIES)
    if "".join(lines[1:2])[20:22].upper() == "2D" and not geometry.positions_angstrom[:, 2].any():
        raise InputError("it is a 2D drawing. Give it 3D coordinates and hydrogens first.")
    atoms = list(molecule.GetAtoms())
    _check_hydrogens(geometry, [atom.GetIdx() for atom in atoms if atom.GetTotalNumHs()])
    for atom in (atoms[problem.GetAtomIdx()] for problem in problems):
        # A bond to a metal may be dative, and a nitro group may have two double bonds.
        partners = [other.GetAtomicNum() for other in atom.GetNeighbors()]
        is_nitro = atom.GetAtomicNum() == N and atom.GetTotalValence() == 5 and len(partners) < 4
        if not is_nitro and not IS_METAL[[atom.GetAtomicNum(), *partners]].any():
            raise InputError(
                f"{geometry.label(atom.GetIdx())} has more bonds than its charge of "
                f"{atom.GetFormalCharge()} allows. Correct the charge or the bond orders."
            )
    stated = replace(
        geometry.stated,
        atom_charges={atom.GetIdx(): atom.GetFormalCharge() for atom in atoms},
        unpaired=sum(atom.GetNumRadicalElectrons() for atom in atoms) or None,
    )
    return replace(geometry, stated=stated)


def _from_mol2(path: Path, lines: list[str]) -> Geometry:
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = Chem.MolFromMol2Block(
            "\n".join([*lines, ""]), sanitize=False, removeHs=False, cleanupSubstructures=False
        )
    geometry = _geometry(path, molecule, "MOL2 with SYBYL atom types")
    atoms = list(molecule.GetAtoms())
    lacking = [
        atom.GetIdx()
        for atom in atoms
        if atom.GetDegree() < _FULL_VALENCES.get(atom.GetProp("_TriposAtomType"), 0)
    ]
    _check_hydrogens(geometry, lacking)
    charge = None
    if not "".join(lines[4:5]).strip().upper().startswith(_UNRELIABLE_SUMS):
        key = "_TriposPartialCharge"
        partial = [real(atom.GetProp(key)) or 0.0 for atom in atoms if atom.HasProp(key)]
        if any(partial) and abs(sum(partial) - round(sum(partial))) < 0.1:
            charge = round(sum(partial))
    return replace(geometry, stated=replace(geometry.stated, charge=charge))


def _geometry(path: Path, molecule: Any, kind: str) -> Geometry:
    if molecule is None or not molecule.GetNumAtoms():
        raise InputError(f"it is not valid {kind}. Check its counts, atoms and bonds.")
    numbers = np.array([atom.GetAtomicNum() for atom in molecule.GetAtoms()], dtype=np.int64)
    if not numbers.all():
        raise InputError(f"atom {numbers.argmin() + 1} is a dummy or a query, not an element.")
    ends = ((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds())
    bonds = frozenset((min(pair), max(pair)) for pair in ends)
    positions = np.array(molecule.GetConformer().GetPositions())
    serials = range(1, len(numbers) + 1)
    return Geometry(numbers, positions, serials, path, stated=Stated(bonds=bonds or None))


def _check_hydrogens(geometry: Geometry, lacking: list[int]) -> None:
    if lacking:
        raise InputError(
            f"Missing hydrogens: its bonds and charges imply some on "
            f"{some([geometry.label(atom) for atom in lacking], 4)}, but the file has no such "
            "atoms. Add them with coordinates, as `obabel -h` or RDKit's AddHs can."
        )
