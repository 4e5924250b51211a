"""Check the text of a PDB, mmCIF or PQR file, and have gemmi read it."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import gemmi

from nican.base.files import read_text
from nican.errors import InputError
from nican_fmo.formats.words import quoted, refuse
from nican_fmo.model.elements import atomic_number
from nican_fmo.model.geometry import WATERS

_COORDINATE = re.compile(r" *[+-]?(\d+\.\d*|\.\d+) *")
_FORMAL_CHARGE = "_atom_site.pdbx_formal_charge"
_PATCHES = ("TER", "DIS")
_HIDDEN_ATOM = re.compile(r"[^\t -~].{0,12}(ATOM|HETATM)", re.IGNORECASE)
_HEADERS = ("CRYST1", "SSBOND")
_NOT_PLAIN = re.compile("[^ -~]")
_IONS = {"SOD": "NA", "POT": "K", "CLA": "CL", "CAL": "CA", "LIT": "LI", "CES": "CS"}
"""CHARMM's names for them."""
_NOT_IONS = ("H2O", "NH2", "NH3", "NH4", "NO2", "NO3", "CO2", "CO3", "PO4")
"""Residues whose letters spell an element that they do not hold."""
_WATER_SITES = ("M", "EP", "LP", "OM")
"""How the massless sites of four- and five-point water models begin."""
_NUMBER = r"\s*(-?\d+\.\d+?)"
_PQR_ATOM = re.compile(
    r"(?:ATOM|HETATM)\s*(\d+)\s+(\S{1,4})\s*?\s?(\S{1,4})\s+(?:([A-Za-z]\w?|\d(?=\s))\s*)??"
    rf"(-?\d+)([A-Za-z]?)(?=[\s-]){_NUMBER}(?=[\s-]){_NUMBER}(?=[\s-]){_NUMBER}(?=[\s-]){_NUMBER}"
    rf"\s{_NUMBER}(?:\s+([A-Za-z]{{1,2}}))?\s*",
    re.IGNORECASE | re.ASCII,
)


def parse_pdb(path: Path) -> Any:
    lines = [_mended(path, *line) for line in enumerate(read_text(path).split("\n"), 1)]
    return _parse(path, "\n".join(_frames_as_models(path, lines)), gemmi.CoorFormat.Pdb)


def parse_mmcif(path: Path) -> Any:
    """Some programs put partial charges in the column for formal ones, and those are left out."""
    text = read_text(path)
    if _FORMAL_CHARGE in text:
        with suppress(RuntimeError, ValueError, IndexError):  # The next reading reports these.
            column = gemmi.cif.read_string(text)[0].find_values(_FORMAL_CHARGE)
            if any(re.fullmatch(r"[+-]?\d*\.\d+", value) for value in column):
                text = re.sub(rf"{_FORMAL_CHARGE}\b", "_atom_site.partial_charge", text)
    return _parse(path, text, gemmi.CoorFormat.Mmcif)


def parse_pqr(path: Path) -> tuple[Any, list[float]]:
    """With the first model's partial charges. Blanks divide a PQR file's fields."""
    lines = []
    charges: list[float] = []
    is_first_model = True
    for number, line in enumerate(read_text(path).split("\n"), 1):
        _check_start(path, number, line)
        record = line.lstrip()[:6].upper()
        if not record.startswith(("ATOM", "HETATM")):
            lines.append(_NOT_PLAIN.sub(" ", line))
            is_first_model = is_first_model and not (charges and record.startswith("END"))
            continue
        if odd := _NOT_PLAIN.search(line.replace("\t", " ")):
            refuse(path, number, f"an atom's record must be plain ASCII, so remove the {odd[0]!r}.")
        fields = _PQR_ATOM.fullmatch(line.strip())
        if fields is None:
            fault = "a PQR atom has a number, name, residue, chain if any, residue number, x, y, z"
            refuse(
                path, number, f"{fault}, charge and radius, with blanks between: {quoted(line)}."
            )
        serial, name, residue, chain, place, code, x, y, z, charge, _, symbol = fields.groups("")
        if is_first_model:
            charges.append(float(charge))
        position = "".join(f"{float(value):8.3f}" for value in (x, y, z))
        start = (
            f"ATOM  {int(serial) % 100_000:5} {name:4} {_in_three_letters(residue):>3}{chain:>2}"
        )
        symbol = symbol or _guess_element(f"{name.upper():4}", residue.upper())
        atom = f"{start}{place[-4:]:>4}{code:1}   {position}{symbol:>24}"
        lines.append(_mended(path, number, atom))
    text = "\n".join(_frames_as_models(path, _without_patches(lines)))
    return _parse(path, text, gemmi.CoorFormat.Pdb), charges


def _in_three_letters(residue: str) -> str:
    """Amber calls a first alanine NALA and a last one CALA, and CHARMM its water TIP3."""
    is_terminal = len(residue) == 4 and residue[0] in "NC"
    return residue[1:] if is_terminal else residue[:3]


def _without_patches(lines: list[str]) -> list[str]:
    """With CHARMM's names, PDB2PQR puts a residue's terminal or disulfide atoms in another."""
    names = {x[20:27]: x[17:20] for x in lines if x[:4] == "ATOM" and x[17:20] not in _PATCHES}
    return [
        f"{x[:17]}{names.get(x[20:27], x[17:20])}{x[20:]}"
        if x[:4] == "ATOM" and x[17:20] in _PATCHES
        else x
        for x in lines
    ]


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
    models = [line for line in lines[: min(frames[0], default=1)] if line.startswith(_HEADERS)]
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
        fix = ""
        if str(error).startswith("not an integer"):
            fix = " Numbers of atoms, residues and models, and formal charges, must be whole."
        raise InputError(f"Cannot read {path}: {str(error).strip()}{fix}") from None


def _check_start(path: Path, number: int, line: str) -> None:
    """An atom behind a stray byte order mark or control code would be skipped in silence."""
    if _HIDDEN_ATOM.match(line):
        refuse(path, number, f"an atom's record must be plain ASCII, so remove the {line[0]!r}.")


def _mended(path: Path, number: int, line: str) -> str:
    """Check an atom's columns, since gemmi reads shifted ones in silence, and name its element."""
    _check_start(path, number, line)
    if line[:6].upper() == "ANISOU":
        return ""  # Editors leave these behind when they delete an atom.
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
    start = name.strip().lstrip("0123456789")  # The 2 in C2L keeps it from being chlorine.
    if start[:2] in ("CL", "BR", "FE", "ZN", "MG", "MN") or (start[:2], letters) == ("SE", "SE"):
        return start[:2]
    if name[0] not in "HCNOSP" and name[:2].isalpha() and atomic_number(name[:2]):
        return name[:2]
    return letters[:1] or "X"
