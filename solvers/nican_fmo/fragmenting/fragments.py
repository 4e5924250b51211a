"""Take the job's fragments and cuts, fill in what it leaves out, and check them all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nican.errors import InputError
from nican_fmo.fragmenting.bonds import Bonds
from nican_fmo.fragmenting.charges.balance import charge_fragments
from nican_fmo.fragmenting.charges.groups import read_groups
from nican_fmo.fragmenting.charges.skeleton import Skeleton
from nican_fmo.fragmenting.covalent import covalent_bonds
from nican_fmo.fragmenting.cutting import automatic_cuts, metal_links, split
from nican_fmo.fragmenting.names import by_atom, name_pieces
from nican_fmo.model.arrays import Integers
from nican_fmo.model.elements import C
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.job import FmoJob
from nican_fmo.model.limits import MAX_FRAGMENT_ATOMS, MAX_FRAGMENTS
from nican_fmo.model.ranges import some
from nican_fmo.model.system import Cut, Fragment


class Division(NamedTuple):
    fragments: list[Fragment]
    cuts: list[Cut]
    twist_atoms: list[int]
    """For each cut, the neighbour of its detached atom that fixes the twist of the hybrids."""
    notes: list[str]


def make_fragments(geometry: Geometry, job: FmoJob) -> Division:
    bonds = covalent_bonds(geometry, stated_owners(geometry, job))
    skeleton = Skeleton.of(geometry, bonds)
    groups = read_groups(skeleton, by_atom(job.atom_charges, geometry))
    found = automatic_cuts(skeleton)
    uncharged, cuts = cut_up(geometry, job, bonds, found, metal_links(skeleton, groups))
    fragments, notes = charge_fragments(uncharged, cuts, groups, skeleton, job)
    _check_sizes(fragments, geometry)
    notes += _adjacent_cuts(cuts, skeleton)
    return Division(fragments, cuts, [_twist_atom(cut, skeleton) for cut in cuts], notes)


def cut_up(
    geometry: Geometry, job: FmoJob, bonds: Bonds, found: list[Cut], joined: list[tuple[int, int]]
) -> tuple[list[Fragment], list[Cut]]:
    """The fragments, as yet without charges, and the cuts.

    The cuts that we `found`, and the metals that we `joined` to their ligands, give way to the job.
    """
    if job.fragments is not None or job.cut_bonds is not None:
        found = []
    cuts = _edited_cuts(geometry, job, bonds, found)
    pieces = _stated_pieces(geometry, job) or split(bonds, cuts, joined)
    owners = _owners(geometry, pieces)
    # A disulfide or a metal between neighbours in the chain bridges the cut that we found there.
    bridged = {cut for cut in found if owners[cut.detached] == owners[cut.attached]}
    cuts = [cut for cut in cuts if cut not in bridged]
    _check_borders(geometry, bonds, cuts, owners)
    _check_lists(len(pieces), job)
    names = job.names or name_pieces(geometry, pieces)
    return [Fragment(name, tuple(own), 0) for name, own in zip(names, pieces, strict=True)], cuts


def stated_owners(geometry: Geometry, job: FmoJob) -> Integers | None:
    """Each atom's fragment, if the job gives them."""
    return _owners(geometry, _stated_pieces(geometry, job)) if job.fragments else None


def _stated_pieces(geometry: Geometry, job: FmoJob) -> list[list[int]]:
    return [sorted(geometry.find(n, "fragments") for n in atoms) for atoms in job.fragments or ()]


def _adjacent_cuts(cuts: list[Cut], skeleton: Skeleton) -> list[str]:
    detached = {cut.detached for cut in cuts}
    label = skeleton.geometry.label
    pairs = [
        f"{label(a)} and {label(b)}"
        for a in sorted(detached)
        for b in skeleton.partners[a]
        if a < b and b in detached
    ]
    note = (
        f"The job detaches bonded carbons: {some(pairs, 3, '; ')}. That can put FMO2's total "
        "energy tens of kcal/mol off, so remove one cut of each pair."
    )
    return [note] if pairs else []


def _twist_atom(cut: Cut, skeleton: Skeleton) -> int:
    """The heaviest other neighbour, so that the order of the atoms matters as little as it can."""
    others = [atom for atom in skeleton.partners[cut.detached] if atom != cut.attached]
    return max(others, key=lambda atom: skeleton.numbers[atom])


def _check_sizes(fragments: list[Fragment], geometry: Geometry) -> None:
    count = len(fragments)
    largest = max((fragment.atoms for fragment in fragments), key=len)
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


def _check_lists(count: int, job: FmoJob) -> None:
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


def _edited_cuts(geometry: Geometry, job: FmoJob, bonds: Bonds, found: list[Cut]) -> list[Cut]:
    """The cuts that we found or that the job lists, less `remove_cuts` and with `add_cuts`."""
    cuts = {cut.detached: cut for cut in found}
    for pair in job.cut_bonds or ():
        _add_cut("cut_bonds", pair, cuts, geometry, bonds)
    for pair in job.remove_cuts:
        a, b = (geometry.find(serial, "remove_cuts") for serial in pair)
        if cuts.get(a) == Cut(a, b):
            del cuts[a]
        elif cuts.get(b) == Cut(b, a):
            del cuts[b]
        else:
            raise InputError(
                f"In `remove_cuts`, {list(pair)}: no cut lies between {geometry.label(a)} and "
                f"{geometry.label(b)}. `nican plan --json` lists the cuts as job.cut_bonds."
            )
    for pair in job.add_cuts:
        _add_cut("add_cuts", pair, cuts, geometry, bonds)
    return list(cuts.values())


def _add_cut(
    key: str, pair: tuple[int, int], cuts: dict[int, Cut], geometry: Geometry, bonds: Bonds
) -> None:
    """`cuts` is keyed by the detached atom."""
    detached, attached = (geometry.find(serial, key) for serial in pair)
    first = geometry.label(detached)
    second = geometry.label(attached)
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
        return
    raise InputError(f"In `{key}`, {list(pair)}: {fault}")


def _can_detach(atom: int, geometry: Geometry, bonds: Bonds) -> bool:
    return bool(geometry.numbers[atom] == C) and len(bonds.neighbours[atom]) == 4


def _check_borders(geometry: Geometry, bonds: Bonds, cuts: list[Cut], owners: Integers) -> None:
    """The cuts must be just the bonds that join fragments."""
    for cut in cuts:
        if owners[cut.detached] == owners[cut.attached]:
            raise InputError(
                f"The job cuts between {geometry.label(cut.detached)} and "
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
