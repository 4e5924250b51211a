"""Standard residues and water, whose charges follow from their atoms and hydrogens alone.

A residue that has all the hydrogens in the table below is complete. Its bond lengths and angles are
then never consulted, so no snapshot of its vibrations can change its charge.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from nican_fmo.fragmenting.bonds import Bonds
from nican_fmo.model.elements import C, H, N
from nican_fmo.model.geometry import Geometry, Residue


class Template(NamedTuple):
    carbons: int
    hydrogens_on_carbon: tuple[int, ...]
    """A nucleotide has two counts, with ribose and with deoxyribose."""
    least_hydrogens_on_nitrogen: int
    side_chain_charge: int = 0
    """The usual one in neutral water."""


TEMPLATES = {
    "GLY": Template(2, (2,), 1),
    "ALA": Template(3, (4,), 1),
    "SER": Template(3, (3,), 1),
    "CYS": Template(3, (3,), 1),
    "THR": Template(4, (5,), 1),
    "VAL": Template(5, (8,), 1),
    "LEU": Template(6, (10,), 1),
    "ILE": Template(6, (10,), 1),
    "MET": Template(5, (8,), 1),
    "PRO": Template(5, (7,), 0),
    "PHE": Template(9, (8,), 1),
    "TYR": Template(9, (7,), 1),
    "TRP": Template(11, (8,), 2),
    "ASN": Template(4, (3,), 3),
    "GLN": Template(5, (5,), 3),
    "HIS": Template(6, (5,), 1),
    "ASP": Template(4, (3,), 1, -1),
    "GLU": Template(5, (5,), 1, -1),
    "LYS": Template(6, (9,), 3, +1),
    "ARG": Template(6, (7,), 5, +1),
    "ACE": Template(2, (3,), 0),
    "NME": Template(1, (3,), 1),
    "A": Template(10, (8, 9), 2),
    "G": Template(10, (7, 8), 3),
    "C": Template(9, (8, 9), 2),
    "U": Template(9, (8, 9), 1),
    "T": Template(10, (10, 11), 1),
}
_ALIASES = {
    "HIS": "HI[DEP]|HS[DEP]",
    "CYS": "CY[XM]",
    "ASP": "ASH",
    "GLU": "GLH",
    "LYS": "LYN",
    "ARG": "ARN",
    "TYR": "TYM",
    "NME": "NMA",
    "A": "ADE|[DR]?A[35N]?",
    "G": "GUA|[DR]?G[35N]?",
    "C": "CYT|[DR]?C[35N]?",
    "U": "URA|[DR]?U[35N]?",
    "T": "THY|[DR]?T[35N]?",
}
"""What force fields call them."""


def standard_name(residue: Residue) -> str | None:
    """The residue's key in `TEMPLATES`, if it has one."""
    name = residue.name.upper()
    if name in TEMPLATES:
        return name
    return next((key for key, pattern in _ALIASES.items() if re.fullmatch(pattern, name)), None)


def atoms_by_residue(geometry: Geometry) -> dict[Residue, list[int]]:
    atoms = defaultdict(list)
    for atom, residue in enumerate(geometry.residues):
        atoms[residue].append(atom)
    return dict(atoms)


def complete_residues(geometry: Geometry, bonds: Bonds) -> dict[Residue, str]:
    """The standard residues that have their template's carbons and hydrogens, by its name."""
    numbers = geometry.numbers.tolist()
    complete = {}
    for residue, atoms in atoms_by_residue(geometry).items():
        name = None if residue.is_water else standard_name(residue)
        if name is None:
            continue
        template = TEMPLATES[name]
        hydrogens = [atom for atom in atoms if numbers[atom] == H]
        carriers = Counter(numbers[p] for atom in hydrogens for p in bonds.neighbours[atom])
        if (
            sum(numbers[atom] == C for atom in atoms) == template.carbons
            and carriers[C] in template.hydrogens_on_carbon
            and carriers[N] >= template.least_hydrogens_on_nitrogen
        ):
            complete[residue] = name
    return complete
