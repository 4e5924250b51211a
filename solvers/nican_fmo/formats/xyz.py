"""XYZ files: a count, a comment, then an element and three coordinates on each line."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from nican.base.files import read_text
from nican.errors import InputError
from nican_fmo.formats.words import element, quoted, real, refuse, whole
from nican_fmo.model.geometry import (
    ANGSTROM_PER_BOHR,
    Geometry,
    Models,
    Stated,
    check_size,
    periodic,
)
from nican_fmo.model.limits import MAX_ATOMS

Line = tuple[int, str]
_KEY_AND_VALUE = re.compile(r"""(?<![\w.-])(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s,;]+))""")
_CHARGE_KEYS = ("charge", "total_charge", "chrg")
_LEAST_PAIRED = {"spin": 1, "multiplicity": 1, "mult": 1, "spin_multiplicity": 1, "uhf": 0}
"""The most that can mean a closed shell. To some programs `spin` is 2S, and to others 2S + 1."""


def read_xyz(path: Path, units: str) -> Models:
    return partial(_geometry, path, units, *_frames(path, read_text(path).split("\n")))


def _geometry(
    path: Path, units: str, frames: list[list[Line]], comments: dict[int, Line], model: int | None
) -> Geometry:
    chosen = 1 if model is None else model
    if not 1 <= chosen <= len(frames):
        raise InputError(f"`model` is {model}, but {path} has frames 1 to {len(frames)}.")
    check_size(len(frames[chosen - 1]), path)
    rows = [(number, _words(line)) for number, line in frames[chosen - 1]]
    # GAMESS and its viewers put the nuclear charge between the symbol and the coordinates.
    if all(len(words) == 5 and real(words[1]) == element(words[0]) for _, words in rows):
        rows = [(number, [words[0], *words[2:]]) for number, words in rows]
    atoms = [_atom(path, *row) for row in rows]
    scale = ANGSTROM_PER_BOHR if units == "bohr" else 1.0
    note = f"{path.name} has {len(frames)} frames: using frame {chosen}. Set `model` for another."
    return Geometry(
        np.array([number for number, _ in atoms], dtype=np.int64),
        np.array([position for _, position in atoms]) * scale,
        range(1, len(atoms) + 1),
        path,
        stated=_stated(path, comments.get(chosen, (0, "")), scale),
        model=chosen if len(frames) > 1 else None,
        models=range(1, len(frames) + 1),
        notes=(note,) if len(frames) > 1 else (),
    )


def _frames(path: Path, text: list[str]) -> tuple[list[list[Line]], dict[int, Line]]:
    """Each frame's lines of atoms, and the comments by frame, counted from 1.

    Blank lines are skipped, and the count and the comment may be missing.
    """
    lines = [(number, line) for number, line in enumerate(text, 1) if line.strip()]
    if not lines or _is_atom(lines[0][1]):
        return [lines], {}
    comments = {}
    frames: list[list[Line]] = []
    at = 0
    while at < len(lines):
        number, line = lines[at]
        count = _count(line)
        if count is None and not frames:
            refuse(
                path, number, f"an XYZ file starts with its number of atoms, not {quoted(line)}."
            )
        if count is None:
            fix = "Correct the count." if _is_atom(line) else "Remove it."
            refuse(
                path, number, f"{quoted(line)} follows the {len(frames[-1])} atoms counted. {fix}"
            )
        at += 1
        if at < len(lines) and _is_comment(lines, at, count):
            _check_columns(path, *lines[at])
            comments[len(frames) + 1] = lines[at]
            at += 1
        frames.append(lines[at : at + count])
        if (found := len(frames[-1])) < count:
            refuse(path, number, f"the count is {count}, but {found} atoms follow. Correct it.")
        at += count
    return frames, comments


def _is_comment(lines: list[Line], at: int, count: int) -> bool:
    """After a blank line, what does not read as an atom may be a faulty atom all the same."""
    in_place = lines[at][0] == lines[at - 1][0] + 1
    atoms_follow = at + count < len(lines) and _is_atom(lines[at + count][1])
    return not _is_atom(lines[at][1]) and (in_place or atoms_follow)


def _check_columns(path: Path, number: int, comment: str) -> None:
    columns = re.search(r'\bProperties="?(\S+)', comment, re.IGNORECASE)
    if columns and not re.match(r"\w+:[SI]:1:pos(itions)?:R:3", columns[1], re.IGNORECASE):
        refuse(path, number, "`Properties` must list the species first, then the positions.")


def _stated(path: Path, comment: Line, scale: float) -> Stated:
    """What the comment of an extended XYZ file says, as in charge=1 spin=1 pbc="F F F"."""
    number, text = comment
    values = {key.lower(): "".join(rest) for key, *rest in _KEY_AND_VALUE.findall(text)}

    def integer(key: str) -> int:
        value = whole(values[key].strip())
        if value is None or abs(value) > MAX_ATOMS:
            refuse(path, number, f"`{key}` must be a whole number, not {quoted(values[key])}.")
        return value

    charge = next((integer(key) for key in _CHARGE_KEYS if key in values), None)
    spins = (max(0, integer(key) - least) for key, least in _LEAST_PAIRED.items() if key in values)
    unpaired = next(spins, None)
    # By the format, a lattice without `pbc` repeats along all three edges.
    flags = re.findall(r"\w+", values.get("pbc", "T" if "lattice" in values else "F").upper())
    repeats = [flag in ("T", "TRUE", "1") for flag in flags]
    if len(repeats) not in (1, 3):
        refuse(path, number, '`pbc` must have three flags, as in pbc="F F F".')
    if not any(repeats):
        return Stated(charge=charge, unpaired=unpaired)
    edges = [real(word) for word in values.get("lattice", "").replace(",", " ").split()]
    if edges and (len(edges) != 9 or None in edges):
        refuse(path, number, "`Lattice` must have nine numbers, three for each edge.")
    cell = np.array(edges or [0] * 9, dtype=float).reshape(3, 3) * scale
    return replace(periodic(cell, repeats), charge=charge, unpaired=unpaired)


def _count(line: str) -> int | None:
    count = whole(line.split()[0])
    return count if count is not None and count >= 0 and not _is_atom(line) else None


def _words(line: str) -> list[str]:
    # A comma between digits, in a line that blanks already divide, is a decimal comma.
    if len(line.split()) > 3 and re.search(r"\d,\d", line):
        return line.split()
    return line.replace(",", " ").split()


def _is_atom(line: str) -> bool:
    words = _words(line)
    coordinates = [real(word.replace(",", ".")) for word in words[1:4]]
    return len(words) > 3 and element(words[0]) is not None and None not in coordinates


def _atom(path: Path, number: int, words: list[str]) -> tuple[int, list[float]]:
    if len(words) < 4:
        line = quoted(" ".join(words))
        refuse(path, number, f"expected an element and three coordinates, not {line}.")
    if (kind := element(words[0])) is None:
        refuse(path, number, f"{quoted(words[0])} is not an element. Use a symbol such as O or Cl.")
    position = []
    for word in words[1:4]:
        if (value := real(word)) is None:
            refuse(path, number, f"{quoted(word)} is not a coordinate. Write one such as -0.957.")
        position.append(value)
    return kind, position
