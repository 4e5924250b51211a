"""Take the job's fragments and cuts, fill in what it leaves out, and check them all."""

from collections.abc import Sequence

import numpy as np

from nican.errors import InputError
from nican_fmo.fragmenting.bonds import Bonds, find_bonds
from nican_fmo.fragmenting.charges.balance import charge_fragments
from nican_fmo.fragmenting.charges.formal import read_charges
from nican_fmo.fragmenting.cutting import backbone_cuts, split
from nican_fmo.fragmenting.names import name_pieces
from nican_fmo.model.arrays import Integers
from nican_fmo.model.elements import C
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.job import FmoJob
from nican_fmo.model.limits import MAX_FRAGMENT_ATOMS, MAX_FRAGMENTS
from nican_fmo.model.ranges import some
from nican_fmo.model.system import Cut, Fragment


def make_fragments(geometry: Geometry, job: FmoJob) -> tuple[list[Fragment], list[Cut], list[str]]:
    """Return the fragments, the cuts, and notes on what the user should look at."""
    pieces = [sorted(geometry.find(n, "fragments") for n in atoms) for atoms in job.fragments or ()]
    bonds = find_bonds(geometry, _owners(geometry, pieces) if pieces else None)
    automatic = job.fragments is None and job.cut_bonds is None
    cuts = backbone_cuts(geometry, bonds) if automatic else _read_cuts(geometry, job, bonds)
    reading = read_charges(geometry, bonds, job.atom_charges)
    pieces = pieces or split(geometry, bonds, cuts, reading)
    owners = _owners(geometry, pieces)
    if automatic:  # A disulfide between neighbours in the chain bridges their cut.
        cuts = [cut for cut in cuts if owners[cut.detached] != owners[cut.attached]]
    _check_borders(geometry, bonds, cuts, owners)
    _check_sizes(pieces, geometry, job)
    names = job.names or name_pieces(geometry, pieces)
    uncharged = [Fragment(name, tuple(piece), 0) for name, piece in zip(names, pieces, strict=True)]
    fragments, notes = charge_fragments(uncharged, cuts, reading, job)
    return fragments, cuts, notes


def _check_sizes(pieces: list[list[int]], geometry: Geometry, job: FmoJob) -> None:
    count, largest = len(pieces), max(pieces, key=len)
    if count > MAX_FRAGMENTS:
        raise InputError(
            f"There are {count:,} fragments, over the limit of {MAX_FRAGMENTS:,}. Remove "
            "distant solvent, or group molecules with `fragments`."
        )
    if len(largest) > MAX_FRAGMENT_ATOMS:
        raise InputError(
            f"The fragment of {geometry.label(largest[0])} has {len(largest):,} atoms, over the "
            f"limit of {MAX_FRAGMENT_ATOMS:,}. Divide it with `cut_bonds`. A protein is divided "
            "by itself if it comes in a PDB or mmCIF file."
        )
    for key, values in (("names", job.names), ("charges", job.charges)):
        if values is not None and len(values) != count:
            raise InputError(
                f"`{key}` has {len(values)} entries, but there are {count} fragments. "
                "Give one for each."
            )


def _owners(geometry: Geometry, pieces: Sequence[Sequence[int]]) -> Integers:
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
            f"In `fragments`, {some([geometry.label(atom) for atom in loose])} "
            f"{'are' if len(loose) > 1 else 'is'} in no fragment. Put every atom in one."
        )
    return np.array(owners)


def _read_cuts(geometry: Geometry, job: FmoJob, bonds: Bonds) -> list[Cut]:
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


def _check_borders(geometry: Geometry, bonds: Bonds, cuts: list[Cut], owners: Integers) -> None:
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
        pairs = some([str([geometry.serials[atom] for atom in bond]) for bond in undeclared])
        fix = f"Add {pairs} to `cut_bonds`, with the detached atom first."
    raise InputError(
        f"A bond is cut but not declared: {geometry.label(a)} in fragment {owners[a] + 1} is "
        f"{geometry.distance(a, b):.2f} Å from {geometry.label(b)} in fragment {owners[b] + 1}. "
        f"{fix}"
    )
