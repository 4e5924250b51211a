"""Take the job's fragments, cuts and charges, fill in what it leaves out, and check them all."""

from collections.abc import Sequence

import numpy as np

from nican.errors import InputError
from nican_fmo.bonds import Bonds, Indices, find_bonds
from nican_fmo.charges import (
    Reading,
    close_calls,
    read_charges,
    settle_charges,
    unusual_valence_error,
)
from nican_fmo.cutting import backbone_cuts, name_pieces, split
from nican_fmo.elements import C, atomic_number
from nican_fmo.geometry import Geometry
from nican_fmo.job import Job
from nican_fmo.system import Cut, Fragment

MAX_FRAGMENTS = 10_000
_LISTED = 8


def make_fragments(geometry: Geometry, job: Job) -> tuple[list[Fragment], list[Cut], list[str]]:
    """Return the fragments, the cuts, and notes on what the user should look at."""
    pieces, cuts, bonds = _divide(geometry, job)
    if len(pieces) > MAX_FRAGMENTS:
        raise InputError(
            f"There are {len(pieces):,} fragments, over the limit of {MAX_FRAGMENTS:,}. Remove "
            "distant solvent, or group molecules with `fragments`."
        )
    for key, values in (("names", job.names), ("charges", job.charges)):
        if values is not None and len(values) != len(pieces):
            raise InputError(
                f"`{key}` has {len(values)} entries, but there are {len(pieces)} fragments. "
                "Give one for each."
            )
    names = job.names or name_pieces(geometry, pieces)
    reading = read_charges(geometry, bonds, _atom_charges(geometry, job))
    if job.charges is None:
        by_atom = settle_charges(reading, job.charge, geometry, bonds)
        charges = [sum(by_atom[atom] for atom in piece) for piece in pieces]
    else:
        charges = job.charges
        _check_hydrogens(pieces, charges, reading, geometry, bonds)
    fragments = [Fragment(*f) for f in zip(names, map(tuple, pieces), charges, strict=True)]
    _check_total(fragments, job, geometry)
    _check_electrons(fragments, cuts, reading, geometry)
    if job.charges:
        return fragments, cuts, _doubts(fragments, reading)
    unchecked = job.charge is None or reading.open_metals
    return fragments, cuts, close_calls(reading, geometry) if unchecked else []


def _divide(geometry: Geometry, job: Job) -> tuple[list[list[int]], list[Cut], Bonds]:
    if job.fragments is None:
        bonds = find_bonds(geometry)
        automatic = job.cut_bonds is None
        cuts = backbone_cuts(geometry, bonds) if automatic else _read_cuts(geometry, job, bonds)
        pieces = split(geometry, bonds, cuts)
        owners = _owners(geometry, pieces)
        if automatic:  # A disulfide between neighbours in the chain bridges their cut.
            cuts = [cut for cut in cuts if owners[cut.detached] != owners[cut.attached]]
    else:
        pieces = [sorted(geometry.find(n, "fragments") for n in atoms) for atoms in job.fragments]
        owners = _owners(geometry, pieces)
        bonds = find_bonds(geometry, owners)
        cuts = _read_cuts(geometry, job, bonds)
    _check_borders(geometry, bonds, cuts, owners)
    return pieces, cuts, bonds


def _owners(geometry: Geometry, pieces: Sequence[Sequence[int]]) -> Indices:
    owners = [-1] * len(geometry.numbers)
    for index, piece in enumerate(pieces):
        if not piece:
            raise InputError(f"Fragment {index + 1} has no atoms. Remove it from `fragments`.")
        for atom in piece:
            if owners[atom] >= 0:
                where = f"in two fragments, {owners[atom] + 1} and {index + 1}"
                if owners[atom] == index:
                    where = f"listed twice in fragment {index + 1}"
                raise InputError(f"In `fragments`, {geometry.label(atom)} is {where}. Keep one.")
            owners[atom] = index
    if loose := [atom for atom, owner in enumerate(owners) if owner < 0]:
        raise InputError(
            f"In `fragments`, {_some([geometry.label(atom) for atom in loose])} "
            f"{'are' if len(loose) > 1 else 'is'} in no fragment. Put every atom in one."
        )
    return np.array(owners)


def _read_cuts(geometry: Geometry, job: Job, bonds: Bonds) -> list[Cut]:
    cuts: dict[int, Cut] = {}
    for pair in job.cut_bonds or ():
        detached, attached = (geometry.find(serial, "cut_bonds") for serial in pair)
        first, second = geometry.label(detached), geometry.label(attached)
        if attached not in bonds.neighbours[detached]:
            distance = geometry.distance(detached, attached)
            fault = f"{first} and {second} are {distance:.2f} Å apart, with no bond to cut."
        elif not _can_detach(detached, geometry, bonds):
            swap = _can_detach(attached, geometry, bonds)
            fault = f"the first, detached atom must be an sp3 carbon, and {first} is not. "
            fault += "Swap the two." if swap else "Cut another bond."
        elif detached in cuts or cuts.get(attached) == Cut(attached, detached):
            fault = f"{first} is in an earlier cut. Cut a bond once, and detach a carbon once."
        else:
            cuts[detached] = Cut(detached, attached)
            continue
        raise InputError(f"In `cut_bonds`, {list(pair)}: {fault}")
    return list(cuts.values())


def _can_detach(atom: int, geometry: Geometry, bonds: Bonds) -> bool:
    return bool(geometry.numbers[atom] == C) and len(bonds.neighbours[atom]) == 4


def _check_borders(geometry: Geometry, bonds: Bonds, cuts: list[Cut], owners: Indices) -> None:
    """The cuts must be just the bonds that join fragments."""
    for cut in cuts:
        if owners[cut.detached] == owners[cut.attached]:
            raise InputError(
                f"`cut_bonds` cuts between {geometry.label(cut.detached)} and "
                f"{geometry.label(cut.attached)}, but both are in fragment "
                f"{owners[cut.detached] + 1}. Drop that cut, or divide the fragment fully."
            )
    declared = {frozenset((cut.detached, cut.attached)) for cut in cuts}
    undeclared = [
        sorted((a, b), key=lambda atom: not _can_detach(atom, geometry, bonds))
        for a, partners in enumerate(bonds.neighbours)
        for b in partners
        if a < b and owners[a] != owners[b] and frozenset((a, b)) not in declared
    ]
    if not undeclared:
        return
    uncuttable = [bond for bond in undeclared if not _can_detach(bond[0], geometry, bonds)]
    a, b = (uncuttable or undeclared)[0]
    if uncuttable:
        fix = "Only a bond to an sp3 carbon can be cut, so keep these atoms in one fragment."
    else:
        pairs = _some([str([geometry.serials[atom] for atom in bond]) for bond in undeclared])
        fix = f"Add {pairs} to `cut_bonds`, with the detached atom first."
    raise InputError(
        f"A bond is cut but not declared: {geometry.label(a)} in fragment {owners[a] + 1} is "
        f"{geometry.distance(a, b):.2f} Å from {geometry.label(b)} in fragment {owners[b] + 1}. "
        f"{fix}"
    )


def _atom_charges(geometry: Geometry, job: Job) -> dict[int, int]:
    by_element: dict[int, int] = {}
    by_atom: dict[int, int] = {}
    for key, charge in job.atom_charges.items():
        if key.isdecimal():
            by_atom[geometry.find(int(key), "atom_charges")] = charge
            continue
        atoms = np.flatnonzero(geometry.numbers == atomic_number(key)).tolist()
        if not atoms:
            raise InputError(
                f"`atom_charges` names '{key}', which is neither an atom's number nor the symbol "
                "of an element in the geometry."
            )
        by_element |= dict.fromkeys(atoms, charge)
    return by_element | by_atom


def _check_hydrogens(
    pieces: list[list[int]], charges: list[int], reading: Reading, geometry: Geometry, bonds: Bonds
) -> None:
    """Stated charges vouch for unusual ions, but only for as many as they can pay for."""
    lacking: list[int] = []
    for piece, charge in zip(pieces, charges, strict=True):
        states = {atom: reading.states[atom] for atom in piece if atom in reading.states}
        missing = {a: s.missing for a, s in states.items() if s.missing and a not in bonds.metals}
        # A single one is left to the count of electrons, whose message says more.
        if sum(missing.values()) > max(1, abs(charge)) or (
            2 in missing.values() and charge != sum(state.charge for state in states.values())
        ):
            lacking += missing
    if lacking:
        raise unusual_valence_error(lacking, reading, geometry, bonds)


def _check_total(fragments: list[Fragment], job: Job, geometry: Geometry) -> None:
    total = sum(fragment.charge for fragment in fragments)
    if job.charge in (None, total):
        return
    if job.charges:
        raise InputError(f"`charge` is {job.charge}, but `charges` add up to {total}. Correct one.")
    ions = [
        f"{f.charge:+} on fragment {n} ({f.name})" for n, f in enumerate(fragments, 1) if f.charge
    ]
    odd = (int(geometry.numbers.sum()) - (job.charge or 0)) % 2
    raise InputError(
        f"`charge` is {job.charge}, but the hydrogens present and the valences give {total}: "
        f"{_some(ions) if ions else 'every fragment is neutral'}. "
        f"{f'A charge of {job.charge} also leaves an odd number of electrons. ' if odd else ''}"
        "Look for missing or extra hydrogens, correct `charge`, or give each fragment's in "
        "`charges`."
    )


def _check_electrons(
    fragments: list[Fragment], cuts: list[Cut], reading: Reading, geometry: Geometry
) -> None:
    nuclear = geometry.numbers.copy()
    np.add.at(nuclear, [cut.attached for cut in cuts], 1)
    np.add.at(nuclear, [cut.detached for cut in cuts], -1)
    for index, fragment in enumerate(fragments):
        electrons = int(nuclear[list(fragment.atoms)].sum()) - fragment.charge
        if electrons >= 0 and electrons % 2 == 0:
            continue
        likely = _evident_charge(fragment, reading)
        fix = "Check its charge and its hydrogens; only closed shells can be computed."
        if likely not in (None, fragment.charge):
            fix = f"Its bonds suggest a charge of {likely}. {fix}"
        raise InputError(
            f"Fragment {index + 1} ({fragment.name}, charge {fragment.charge}) has "
            f"{'a negative' if electrons < 0 else 'an odd'} number of electrons, {electrons}. {fix}"
        )


def _evident_charge(fragment: Fragment, reading: Reading) -> int | None:
    states = [reading.states.get(atom) for atom in fragment.atoms]
    sure = [state.charge for state in states if state and not state.doubtful]
    return sum(sure) if len(sure) == len(states) else None


def _doubts(fragments: list[Fragment], reading: Reading) -> list[str]:
    differing = [
        f"fragment {index + 1} ({fragment.name}) has {fragment.charge} for {likely}"
        for index, fragment in enumerate(fragments)
        if (likely := _evident_charge(fragment, reading)) not in (None, fragment.charge)
    ]
    if not differing:
        return []
    return [f"The stated charges differ from what the bonds suggest: {_some(differing)}."]


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more
