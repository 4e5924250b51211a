"""Turn the bonds that distances suggest into the structure's own, or name what is wrong with it."""

import numpy as np

from nican.errors import InputError
from nican_fmo.fragmenting.bonds import METAL_SLACK_ANGSTROM, Bonds, find_bonds, overlap_error
from nican_fmo.fragmenting.charges.residues import atoms_by_residue, standard_name
from nican_fmo.model.arrays import Integers
from nican_fmo.model.elements import (
    COVALENT_RADII_ANGSTROM,
    IS_METAL,
    VALENCE_ELECTRONS,
    C,
    F,
    H,
    N,
    O,
    P,
    S,
)
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.graphs import components
from nican_fmo.model.ranges import some

LINKS = ({C, N}, {O, P}, {S})
"""The bonds that join the residues of proteins and nucleic acids."""
FIRM_SLACK_ANGSTROM = 0.25
"""Within this of the sum of their covalent radii, two atoms are more than in contact."""
_LONGEST_DISULFIDE_ANGSTROM = 3.0
_TORN_ANGSTROM = 8.0
"""Parts of one residue that are this far apart were not merely built badly."""
_MOST_PARTNERS = {C: 4, N: 4, O: 3, F: 1}
_HALOGEN = 7


def covalent_bonds(geometry: Geometry, owners: Integers | None) -> Bonds:
    """`owners` has each atom's fragment, if the job gives them."""
    _check_has_hydrogens(geometry)
    if owners is None and geometry.has_residues:
        owners = geometry.residue_of
    bonds = find_bonds(geometry, owners)
    _drop_halogen_contacts(geometry, bonds)
    _join_stated_disulfides(geometry, bonds)
    _join_bare_metals(geometry, bonds)
    _check_clashes(geometry, bonds)
    _check_stated_bonds(geometry, bonds)
    _check_residues_are_whole(geometry, bonds)
    return bonds


def _stretch(geometry: Geometry, a: int, b: int) -> float:
    """How much longer a bond is than the sum of its atoms' covalent radii."""
    return geometry.distance(a, b) - float(COVALENT_RADII_ANGSTROM[geometry.numbers[[a, b]]].sum())


def _check_has_hydrogens(geometry: Geometry) -> None:
    """This comes first, since a deposited entry may also have clashes, gaps and open metals."""
    is_standard = {residue: standard_name(residue) for residue in set(geometry.residues)}
    numbers = geometry.numbers[[bool(is_standard[each]) for each in geometry.residues]]
    carbons = np.count_nonzero(numbers == C)
    hydrogens = np.count_nonzero(numbers == H)
    if carbons < 2 or hydrogens > 0.6 * carbons:
        return
    has = "no hydrogens at all"
    if hydrogens:
        has = f"only {hydrogens:,} hydrogens for the {carbons:,} carbons of its standard residues"
    raise InputError(
        f"Missing hydrogens: {geometry.path or 'the structure'} has {has}, as is usual in a "
        "deposited entry or a file for docking. Add them all, in the protonation states that you "
        "want, as PDBFixer, Reduce or PDB2PQR can."
    )


def _drop_halogen_contacts(geometry: Geometry, bonds: Bonds) -> None:
    """A halogen that has its own partner may press close to an oxygen without bonding to it."""
    numbers = geometry.numbers
    halogens = [number for number, valence in VALENCE_ELECTRONS.items() if valence == _HALOGEN]
    for atom in np.flatnonzero(np.isin(numbers, halogens)).tolist():
        partners = bonds.neighbours[atom]
        if len(partners) != 2:
            continue
        far = max(partners, key=lambda other: _stretch(geometry, atom, other))
        is_apart = geometry.has_residues and geometry.residues[far] != geometry.residues[atom]
        least = 0.1 if is_apart else FIRM_SLACK_ANGSTROM
        if numbers[far] not in halogens and _stretch(geometry, atom, far) > least:
            partners.remove(far)
            bonds.neighbours[far].remove(atom)


def _join_stated_disulfides(geometry: Geometry, bonds: Bonds) -> None:
    for pair in geometry.stated.disulfides:
        is_open = len(pair) == 2 and all(len(bonds.neighbours[atom]) == 1 for atom in pair)
        if is_open and geometry.distance(*pair) < _LONGEST_DISULFIDE_ANGSTROM:
            for atom, other in (pair, pair[::-1]):
                bonds.neighbours[atom] = sorted([*bonds.neighbours[atom], other])


def _join_bare_metals(geometry: Geometry, bonds: Bonds) -> None:
    """Two cations with no ligand would fly apart, so even a long contact is a bond, as in Li2."""
    from scipy.spatial import KDTree

    held = {metal for metals in bonds.metals.values() for metal in metals}
    bare = [a for a in np.flatnonzero(IS_METAL[geometry.numbers]).tolist() if a not in held]
    if len(bare) < 2:
        return
    known = set(bonds.metal_pairs)
    reach = 2 * COVALENT_RADII_ANGSTROM[geometry.numbers[bare]].max() + METAL_SLACK_ANGSTROM
    for one, other in sorted(KDTree(geometry.positions_angstrom[bare]).query_pairs(reach)):
        pair = bare[one], bare[other]
        if pair not in known and _stretch(geometry, *pair) < METAL_SLACK_ANGSTROM:
            bonds.metal_pairs.append(pair)


def _check_clashes(geometry: Geometry, bonds: Bonds) -> None:
    numbers = geometry.numbers.tolist()
    residues = geometry.residues if geometry.has_residues else [None] * len(numbers)
    for atom, partners in enumerate(bonds.neighbours):
        foreign = [other for other in partners if residues[other] != residues[atom]]
        for other in foreign:
            if _is_false_link(geometry, atom, other):
                raise overlap_error(geometry, atom, other)
        if not _is_overcrowded(numbers, atom, partners):
            continue
        if foreign:
            worst = max(foreign, key=lambda other: _stretch(geometry, atom, other))
            raise overlap_error(geometry, atom, worst)
        listed = [f"{geometry.label(p)} at {geometry.distance(atom, p):.2f} Å" for p in partners]
        raise InputError(
            f"Overlapping atoms: {geometry.label(atom)} has more partners than it can bond: "
            f"{some(listed)}. Rebuild or minimise the structure there."
        )


def _is_false_link(geometry: Geometry, a: int, b: int) -> bool:
    """Whether two atoms of different residues clash, and are not bonded."""
    elements = {int(geometry.numbers[a]), int(geometry.numbers[b])}
    if H in elements:
        return False
    if geometry.residues[a].is_water or geometry.residues[b].is_water:
        return True
    if elements in LINKS:
        return False
    both_standard = geometry.residues[a].is_standard and geometry.residues[b].is_standard
    return (elements <= {N, O} and both_standard) or _stretch(geometry, a, b) > FIRM_SLACK_ANGSTROM


def _is_overcrowded(numbers: list[int], atom: int, partners: list[int]) -> bool:
    if numbers[atom] == O and len(partners) == 3:
        return any(numbers[other] not in (H, C) for other in partners)
    if numbers[atom] == F and len(partners) == 2:
        return any(numbers[other] == C for other in partners)
    return len(partners) > _MOST_PARTNERS.get(numbers[atom], 12)


def _check_stated_bonds(geometry: Geometry, bonds: Bonds) -> None:
    if geometry.stated.bonds is None:
        return
    is_metal = IS_METAL[geometry.numbers]
    stated = {(a, b) for a, b in geometry.stated.bonds if not is_metal[a] and not is_metal[b]}
    found = {(a, b) for a, partners in enumerate(bonds.neighbours) for b in partners if a < b}
    if extra := found - stated:
        raise overlap_error(geometry, *min(extra))
    if broken := stated - found:
        a, b = min(broken)
        raise InputError(
            f"The file bonds {geometry.label(a)} to {geometry.label(b)}, but they are "
            f"{geometry.distance(a, b):.2f} Å apart. Give the molecule sound 3D coordinates."
        )


def _check_residues_are_whole(geometry: Geometry, bonds: Bonds) -> None:
    """A box that has torn a molecule leaves what looks like missing hydrogens on both parts."""
    if not geometry.has_residues:
        return
    links = ((a, b) for a, partners in enumerate(bonds.neighbours) for b in partners if a < b)
    molecule_of = np.empty(len(geometry.numbers), dtype=np.int64)
    for index, atoms in enumerate(components(len(molecule_of), links)):
        molecule_of[atoms] = index
    molecules = molecule_of.tolist()
    for residue, atoms in atoms_by_residue(geometry).items():
        rest = [atom for atom in atoms if molecules[atom] != molecules[atoms[0]]]
        if not rest:
            continue
        # Any other residue may be several molecules, but never a lone hydrogen or carbon.
        if not (residue.is_standard or residue.is_water):
            rest = [a for a in rest if geometry.numbers[a] in (H, C) and not bonds.neighbours[a]]
        elif residue.is_water and np.count_nonzero(geometry.numbers[atoms] == O) > 1:
            continue
        for atom in rest[:1]:
            own = [other for other in atoms if molecules[other] != molecules[atom]]
            positions = geometry.positions_angstrom
            gap = np.linalg.norm(positions[own] - positions[atom], axis=1).min()
            if gap > _TORN_ANGSTROM:
                raise InputError(
                    f"A molecule is torn apart: {geometry.label(atom)} is {gap:.1f} Å from the "
                    "rest of its residue, as if a periodic box had wrapped it. Make molecules "
                    "whole, as `gmx trjconv -pbc mol` or cpptraj's autoimage can, or give the box "
                    "in a CRYST1 record."
                )
