"""Divide a structure into groups that each have a charge, and say which of those are in doubt.

A group is a conjugated system with the charged atoms on it, or one atom. Its likeliest reading is
the Lewis structure with the fewest doubtful atoms, and then the fewest charges. Bond lengths never
choose a charge. They can only contradict that reading, and the charge is then asked for.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from nican.errors import InputError
from nican_fmo.fragmenting.charges.ions import is_anion_in_water
from nican_fmo.fragmenting.charges.lewis import LewisStructure, cheapest
from nican_fmo.fragmenting.charges.rivals import rival_charges
from nican_fmo.fragmenting.charges.skeleton import Skeleton
from nican_fmo.fragmenting.charges.valence import NEUTRAL, State, may_be_double, states_of
from nican_fmo.model.elements import ION_CHARGES, IS_METAL, C, N, O, S
from nican_fmo.model.graphs import components, graph_of
from nican_fmo.model.limits import MAX_FRAGMENT_ATOMS

_DOUBT_COST = 1000.0
"""In charges. It outweighs any number of them."""


class Doubt(Enum):
    VALENCE = auto()
    """It has a charge that is not ordinary, or no closed-shell reading that is."""
    LENGTHS = auto()
    """Its bond lengths fit another charge better than the one that valence gives."""
    LOST_PARTNER = auto()
    """A sulfur that belongs in a disulfide is alone."""
    CONTRADICTED = auto()
    """The file states a charge that it cannot have."""
    METAL = auto()
    """It is a metal with several common ions."""


@dataclass(frozen=True)
class ChargeGroup:
    states: dict[int, State]
    """Each atom's, in the likeliest reading."""
    alternatives: tuple[int, ...] = ()
    """The other charges that may be meant, if there is a doubt."""
    doubt: Doubt | None = None
    is_unusual: bool = False
    """Whether the user should be shown its charge, even once it is settled."""
    stated: int | None = None
    """The file's charge, if that is contradicted."""

    @property
    def charge(self) -> int:
        return sum(state.charge for state in self.states.values())

    @property
    def charges(self) -> tuple[int, ...]:
        return self.charge, *self.alternatives

    @property
    def first_atom(self) -> int:
        return min(self.states)

    @property
    def doubtful_atoms(self) -> list[int]:
        return sorted(atom for atom, state in self.states.items() if state.doubtful)


def read_groups(skeleton: Skeleton, vouched: dict[int, int]) -> list[ChargeGroup]:
    """The groups that have a charge or a doubt. `vouched` has the job's charges, by atom."""
    stated = skeleton.geometry.stated.atom_charges
    if len(stated) == len(skeleton.numbers) and not skeleton.geometry.residues:
        return _as_stated(skeleton, stated | vouched)
    groups = []
    options = {}
    paired_metals = {atom for pair in skeleton.bonds.metal_pairs for atom in pair}
    is_metal = IS_METAL.tolist()
    for atom, number in enumerate(skeleton.numbers):
        if is_metal[number]:
            usual = None if atom in paired_metals else ION_CHARGES.get(number)
            charge = vouched.get(atom, stated.get(atom, usual))
            doubt = Doubt.METAL if charge is None else None
            is_unusual = usual is None or charge != usual
            groups.append(ChargeGroup({atom: State(0, charge or 0)}, (), doubt, is_unusual))
            continue
        states = states_of(skeleton, atom)
        if atom in vouched:
            fitting = [State(s.pi_bonds, s.charge) for s in states if s.charge == vouched[atom]]
            needs_partner = bool(fitting) and all(state.pi_bonds for state in fitting)
            if not fitting or needs_partner:
                fitting.append(State(0, vouched[atom], doubtful=needs_partner))
            options[atom] = tuple(fitting)
        elif states != NEUTRAL or atom in stated:
            options[atom] = states
    for atoms in _conjugated(skeleton, options):
        group = _read_group(skeleton, atoms, options, vouched)
        if group.doubt or group.is_unusual or group.charge:
            groups.append(group)
    return sorted(groups, key=lambda group: group.first_atom)


def _as_stated(skeleton: Skeleton, charges: dict[int, int]) -> list[ChargeGroup]:
    """An SDF file has every bond order and charge, and its reader has checked their valences."""
    groups = []
    for atom, charge in charges.items():
        is_metal = IS_METAL[skeleton.numbers[atom]]
        if charge or is_metal:
            is_unusual = not is_metal and all(
                state.doubtful for state in states_of(skeleton, atom) if state.charge == charge
            )
            groups.append(ChargeGroup({atom: State(0, charge)}, is_unusual=is_unusual))
    return groups


def _conjugated(skeleton: Skeleton, options: dict[int, tuple[State, ...]]) -> list[list[int]]:
    """The connected sets of these atoms, each in an order that keeps bonded atoms close."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    atoms = list(options)
    if not atoms:
        return []
    place = {atom: index for index, atom in enumerate(atoms)}
    links = [(place[a], place[b]) for a in atoms for b in skeleton.partners[a] if b in place]
    order = reverse_cuthill_mckee(graph_of(len(atoms), links), symmetric_mode=True)
    rank = np.argsort(order).tolist()
    return [
        [atoms[index] for index in sorted(part, key=rank.__getitem__)]
        for part in components(len(atoms), links)
    ]


def _read_group(
    skeleton: Skeleton,
    atoms: list[int],
    options: dict[int, tuple[State, ...]],
    vouched: dict[int, int],
) -> ChargeGroup:
    if len(atoms) > MAX_FRAGMENT_ATOMS:
        raise InputError(
            f"The conjugated group around {skeleton.geometry.label(min(atoms))} has "
            f"{len(atoms):,} atoms, over the limit of {MAX_FRAGMENT_ATOMS:,} for a fragment. It "
            "cannot be cut, so use a smaller model."
        )
    place = {atom: index for index, atom in enumerate(atoms)}
    bonds = [
        (place[a], place[b])
        for a in atoms
        for b in skeleton.partners[a]
        if place.get(b, -1) > place[a] and may_be_double(skeleton, a, b)
    ]
    costs = tuple(
        tuple((state, _cost(skeleton, atom, state)) for state in options[atom]) for atom in atoms
    )
    readings = cheapest(costs, tuple((a, b, 0.0) for a, b in bonds))
    charge = min(readings, key=lambda charge: (readings[charge].cost, charge))

    def reading(charge: int) -> ChargeGroup:
        return ChargeGroup(dict(zip(atoms, readings[charge].states, strict=True)))

    is_vouched = any(atom in vouched for atom in atoms)
    in_file = skeleton.geometry.stated.atom_charges
    marked = [atom for atom in atoms if atom in in_file]
    if marked and not is_vouched:
        stated = sum(in_file[atom] for atom in marked)
        if stated in readings and _missing(readings[stated]) <= len(marked):
            return replace(reading(stated), is_unusual=bool(reading(stated).doubtful_atoms))
        return replace(reading(charge), doubt=Doubt.CONTRADICTED, stated=stated)

    core = [] if is_vouched else _tetrapyrrole_core(skeleton, atoms)
    if core and set(reading(charge).doubtful_atoms) <= set(core):
        return _tetrapyrrole(reading(charge), core)
    group = reading(charge)
    group = replace(
        group, is_unusual=bool(is_vouched and charge) or _leans_on_metal(skeleton, group)
    )
    if not is_vouched and any(_has_lost_partner(skeleton, atom) for atom in atoms):
        return replace(group, doubt=Doubt.LOST_PARTNER, is_unusual=True)
    if group.doubtful_atoms:
        others = tuple(other for other in (charge + 2, charge - 2) if other in readings)
        others = tuple(other for other in others if abs(other) <= max(2, abs(charge)))
        return replace(group, alternatives=others, doubt=Doubt.VALENCE, is_unusual=True)
    if is_vouched or all(skeleton.templates[atom] for atom in atoms):
        return group
    rivals = (
        rival_charges(skeleton, atoms, options, bonds, readings[charge])
        if len(readings) > 1
        else ()
    )
    if rivals:
        return replace(group, alternatives=rivals, doubt=Doubt.LENGTHS, is_unusual=True)
    return group


def _cost(skeleton: Skeleton, atom: int, state: State) -> float:
    """Where a charge has a choice of atoms, it goes to the likelier one to lack a hydrogen."""
    cost = float(abs(state.charge))
    if state.doubtful:
        cost += _DOUBT_COST * max(1, abs(state.charge))
        if skeleton.numbers[atom] == C:
            cost += 10
        elif state.charge > 0:
            cost += 5
        elif skeleton.numbers[atom] != N:
            cost += 0.1
    return cost


def _missing(structure: LewisStructure) -> int:
    return sum(abs(state.charge) for state in structure.states if state.doubtful)


def _tetrapyrrole_core(skeleton: Skeleton, atoms: list[int]) -> list[int]:
    """Four nitrogens of five-membered rings on one metal, if the group has them."""
    core = [
        atom
        for atom in atoms
        if atom in skeleton.bonds.metals
        and skeleton.numbers[atom] == N
        and len(skeleton.partners[atom]) == 2
        and skeleton.five_ring(atom)
    ]
    metals = {skeleton.bonds.metals[atom][0] for atom in core}
    rings = [[skeleton.numbers[each] for each in skeleton.five_ring(atom)] for atom in core]
    are_pyrroles = all(ring.count(C) == 4 for ring in rings)
    return core if len(core) == 4 and len(metals) == 1 and are_pyrroles else []


def _tetrapyrrole(group: ChargeGroup, core: list[int]) -> ChargeGroup:
    """A porphyrin or a chlorin is a dianion. A corrin's -1 and a corrole's -3 are asked for."""
    anions = sum(group.states[atom].charge < 0 for atom in core)
    if anions % 2:
        return replace(group, alternatives=(group.charge + 2 * (anions - 2),), doubt=Doubt.LENGTHS)
    states = dict(zip(core, [State(0, -1), State(1, 0)] * 2, strict=True))
    return ChargeGroup(group.states | states)


def _leans_on_metal(skeleton: Skeleton, group: ChargeGroup) -> bool:
    """Whether it has a hydroxide, an alkoxide or an amide that is an anion only on its metal."""
    return any(
        state.charge == -1
        and skeleton.numbers[atom] in (N, O)
        and atom in skeleton.bonds.metals
        and not is_anion_in_water(skeleton, atom, state.pi_bonds)
        for atom, state in group.states.items()
    )


def _has_lost_partner(skeleton: Skeleton, atom: int) -> bool:
    """Amber's name CYX, like an SSBOND record, says that a cysteine is half of a disulfide."""
    geometry = skeleton.geometry
    if skeleton.numbers[atom] != S or len(skeleton.partners[atom]) != 1 or not geometry.residues:
        return False
    if skeleton.is_ligand_of_metal(atom):
        return False
    is_listed = any(atom in pair for pair in geometry.stated.disulfides)
    return is_listed or geometry.residues[atom].name.upper() == "CYX"
