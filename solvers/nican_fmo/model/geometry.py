"""Atoms in space, with the numbers and names that the user's file gave them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import gemmi
import numpy as np

from nican.errors import InputError
from nican_fmo.model.arrays import Floats, Integers
from nican_fmo.model.elements import SYMBOLS
from nican_fmo.model.limits import MAX_ATOMS, MAX_COORDINATE_ANGSTROM

ANGSTROM_PER_BOHR = 0.52917724924
WATERS = frozenset({"HOH", "WAT", "H2O", "DOD", "SOL", "TIP", "TIP3", "TIP4", "T3P", "T4P", "SPC"})

_FORCE_FIELD_RESIDUES = re.compile(
    r"HI[DEP]|HS[DEP]|CY[XM]|ASH|GLH|LYN|ADE|CYT|GUA|THY|URA|[DR]?[ACGTU][35]|R[ACGU]"
)
"""What Amber and CHARMM call the standard residues' protonation states, and the nucleotides."""


class Residue(NamedTuple):
    chain: str
    """Empty if the file has only one."""
    name: str
    number: str
    """With its insertion code."""
    repeat: int = 0
    """How many residues before it have the same chain, name and number."""

    def __str__(self) -> str:
        return f"{self.chain}{':' if self.chain else ''}{self.name}-{self.number}"

    @property
    def is_water(self) -> bool:
        return self.name.upper() in WATERS

    @property
    def is_standard(self) -> bool:
        """One of the amino acids and nucleotides of the genetic code."""
        known = gemmi.find_tabulated_residue(self.name.upper())
        if known and known.is_standard():
            return True
        return bool(_FORCE_FIELD_RESIDUES.fullmatch(self.name.upper()))


@dataclass(frozen=True, eq=False)
class Stated:
    """What a file says besides its atoms and their positions. Atoms count from 0."""

    atom_charges: dict[int, int] = field(default_factory=dict)
    """Formal charges. An SDF file states every atom's, and a PDB file only those of ions."""
    charge: int | None = None
    """The total."""
    unpaired: int | None = None
    """The number of unpaired electrons."""
    bonds: frozenset[tuple[int, int]] | None = None
    """Every bond, with the lower atom first."""
    disulfides: tuple[tuple[int, ...], ...] = ()
    """The sulfur atoms of each. There is only one if the other is not in the structure."""
    cell_angstrom: Floats | None = None
    """The edges of a periodic box, as rows. A direction that does not repeat has zeros."""
    is_simulation_box: bool = False
    """Whether the cell has no symmetry but its translations, unlike most crystals'."""
    is_periodic: bool = False
    """Whether the atoms are meant as an endless system, and not as one that a box has held."""


def periodic(cell_angstrom: Floats, repeats: Sequence[bool]) -> Stated:
    """What an input says if it repeats along some of these edges."""
    cell = np.where(np.reshape(repeats, (-1, 1)), cell_angstrom, 0.0)
    widths = np.linalg.svd(np.nan_to_num(cell), compute_uv=False)
    is_box = np.count_nonzero(widths > 1) == np.count_nonzero(cell.any(axis=1)) > 0
    return Stated(cell_angstrom=cell if is_box else None, is_simulation_box=True, is_periodic=True)


@dataclass(frozen=True, eq=False)
class Geometry:
    numbers: Integers
    """Atomic numbers."""
    positions_angstrom: Floats
    serials: Sequence[int]
    """The user's number for each atom, ascending."""
    path: Path | None = None
    atom_names: Sequence[str] = ()
    residues: Sequence[Residue] = ()
    """Each atom's, if the file has residues."""
    stated: Stated = field(default_factory=Stated)
    model: int | None = None
    altloc: str | None = None
    """With `model`, what was chosen where the file has several."""
    models: Sequence[int] = ()
    """The numbers of all the file's models or frames."""
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        origin = self.path or "The geometry"
        if not len(self.numbers):
            raise InputError(f"{origin} has no atoms.")
        check_size(len(self.numbers), origin)
        inside = (np.abs(self.positions_angstrom) <= MAX_COORDINATE_ANGSTROM).all(axis=1)
        if not inside.all():
            atom = int(inside.argmin())
            raise InputError(
                f"{origin} puts {self.label(atom)} at {self.positions_angstrom[atom].tolist()}. "
                f"Coordinates must be numbers within {MAX_COORDINATE_ANGSTROM:,.0f} Å of zero."
            )

    def label(self, atom: int) -> str:
        """An atom as messages name it: "atom 14 (CB of TYR-2)" or "atom 3 (H)"."""
        name = self.atom_names[atom] if self.atom_names else SYMBOLS[self.numbers[atom]]
        residue = f" of {self.residues[atom]}" if self.residues else ""
        return f"atom {self.serials[atom]} ({name}{residue})"

    def find(self, serial: int, key: str) -> int:
        """The index of the atom that the job's `key` names by the user's number."""
        if serial not in self._index_of_serial:
            raise InputError(
                f"There is no atom {serial}, which `{key}` names. The geometry has "
                f"{len(self.serials)} atoms, numbered from {self.serials[0]} to {self.serials[-1]}."
            )
        return self._index_of_serial[serial]

    def distance(self, first: int, second: int) -> float:
        return float(np.linalg.norm(np.subtract(*self.positions_angstrom[[first, second]])))

    @property
    def symbols(self) -> list[str]:
        return [SYMBOLS[number] for number in self.numbers.tolist()]

    @cached_property
    def has_residues(self) -> bool:
        """A file converted from XYZ has one residue for everything, which tells nothing."""
        return len(set(self.residues)) > 1

    @cached_property
    def residue_of(self) -> Integers:
        """Each atom's residue, counted in the order of their first atoms."""
        places: dict[Residue, int] = {}
        return np.array([places.setdefault(each, len(places)) for each in self.residues])

    @cached_property
    def _index_of_serial(self) -> dict[int, int]:
        return {serial: index for index, serial in enumerate(self.serials)}


Models = Callable[[int | None], Geometry]
"""A file that has been read once. It gives the model of any number, or for None the first."""


def check_size(atoms: int, origin: Path | str) -> None:
    if atoms > MAX_ATOMS:
        raise InputError(
            f"{origin} has {atoms:,} atoms, over the limit of {MAX_ATOMS:,}. "
            "Remove distant solvent."
        )
