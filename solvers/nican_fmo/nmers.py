"""Fragments and their unions: their atoms, electrons and functions, and which are worth solving."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nican.errors import InputError
from nican_fmo import basis_sets
from nican_fmo.basis import Basis, Shells
from nican_fmo.geometry import ANGSTROM_PER_BOHR
from nican_fmo.hermite import Floats, Integers
from nican_fmo.system import Cut, System

MAX_NMERS = 1_000_000

# The radii that GAMESS and OpenFMO scale distances by, in angstrom, which are not Bondi's.
_RADII = np.full(119, 2.5)
_RADII[1:11] = 1.20, 1.20, 1.37, 1.45, 1.45, 1.50, 1.50, 1.40, 1.35, 1.30
_RADII[11:18] = 1.57, 1.36, 1.24, 1.17, 1.80, 1.75, 1.70
_RADII[35] = 2.30

# From each of these atomic numbers on, MP2 freezes this many orbitals.
_CORES = {1: 0, 3: 1, 11: 5, 19: 9, 31: 14, 37: 18, 49: 23, 55: 27, 72: 34, 81: 39, 87: 43}

Members = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Nmer:
    members: Members
    atoms: Integers
    """With the copies of atoms detached from fragments outside."""
    charges: Floats
    """Nuclear charges: a detached atom leaves one proton to its copy."""
    occupied: int
    frozen: int
    cuts: tuple[Cut, ...]
    """Those with one side outside."""
    bonded: bool
    shells: Shells
    function_atoms: Integers
    """Each function's place in `atoms`."""
    places: tuple[Integers, ...]
    """Where each member's functions are."""


def within(separation: Floats, limit: float) -> np.ndarray:
    """A limit of zero is no limit."""
    return separation <= (limit or np.inf)


class Structure:
    """A system in its basis. A site is an atom of a fragment, or its copy of a detached atom."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.positions = system.positions_angstrom / ANGSTROM_PER_BOHR
        numbers = sorted(set(system.numbers.tolist()))
        elements = {z: basis_sets.load(system.basis, z, system.cartesian) for z in numbers}
        if system.cuts and system.hybrids is not None:
            elements[TABLE_CARBON] = _table_carbon(system, system.hybrids)
        self.basis = Basis(elements)
        self.atom_sizes = np.array([elements[z].size for z in system.numbers.tolist()])
        replaced = np.array([elements[z].core_electrons for z in system.numbers.tolist()])
        self.nuclear_charges = system.numbers - replaced
        """Less the electrons that core potentials replace."""
        cores = np.array(list(_CORES.values()))[np.digitize(system.numbers, [*_CORES]) - 1]
        self._cores = np.maximum(0, cores - replaced // 2)
        if (replaced % 2).any() or any(replaced[cut.detached] for cut in system.cuts):
            raise InputError(
                f"The basis {system.basis} has a core potential on a cut bond's carbon, or one for "
                "an odd number of electrons. Choose another, such as def2-svp."
            )

        self.count = len(system.fragments)
        self._cuts: list[list[Cut]] = [[] for _ in system.fragments]
        sites = [
            {a: float(self.nuclear_charges[a]) for a in each.atoms} for each in system.fragments
        ]
        for cut in system.cuts:
            detached, attached = system.fragment_of[[cut.detached, cut.attached]]
            sites[detached][cut.detached] -= 1
            sites[attached][cut.detached] = 1
            self._cuts[detached].append(cut)
            self._cuts[attached].append(cut)
        self._sites = sites
        self.site_atoms = np.array([atom for own in sites for atom in own])
        self.site_fragments = np.arange(self.count).repeat([len(own) for own in sites])
        self.site_starts = np.searchsorted(self.site_fragments, np.arange(self.count + 1))
        self.monomers = [self.nmer((index,)) for index in range(self.count)]
        for index, monomer in enumerate(self.monomers):
            if not 0 <= monomer.occupied <= monomer.shells.size:
                raise InputError(
                    f"The basis {system.basis} has {monomer.shells.size} functions for the "
                    f"{monomer.occupied} orbitals of {system.describe(index)}. "
                    "Check its charge, or choose a larger basis."
                )

    def nmer(self, members: Members) -> Nmer:
        system = self.system
        charges: dict[int, float] = {}
        for member in members:
            for atom, charge in self._sites[member].items():
                charges[atom] = charges.get(atom, 0) + charge
        atoms = np.array(list(charges))
        sizes = self.atom_sizes[atoms]
        spans = itertools.pairwise([0, *sizes.cumsum().tolist()])
        functions = {atom: range(*span) for atom, span in zip(charges, spans, strict=True)}
        cuts = [cut for member in members for cut in self._cuts[member]]
        outer = tuple(cut for cut in cuts if cuts.count(cut) == 1)
        fragments = [system.fragments[member] for member in members]
        occupied = round(sum(charges.values()) - sum(each.charge for each in fragments)) // 2
        cores = sum(int(self._cores[list(each.atoms)].sum()) for each in fragments)
        return Nmer(
            members=members,
            atoms=atoms,
            charges=np.array(list(charges.values())),
            occupied=occupied,
            frozen=min(cores, occupied),
            cuts=outer,
            bonded=len(outer) < len(cuts),
            shells=self.basis.shells(system.numbers[atoms].tolist(), self.positions[atoms]),
            function_atoms=np.arange(len(atoms)).repeat(sizes),
            places=tuple(
                np.array([k for atom in self._sites[member] for k in functions[atom]])
                for member in members
            ),
        )

    def atoms_of(self, members: Members) -> list[int]:
        return list(dict.fromkeys(atom for member in members for atom in self._sites[member]))

    @cached_property
    def separation(self) -> Floats:
        """Between fragments: the least distance of two sites, over the sum of their radii."""
        positions = self.system.positions_angstrom[self.site_atoms].T.copy()
        radii = _RADII[self.system.numbers[self.site_atoms]]
        table = np.empty((self.count, self.count))
        for index, (first, end) in enumerate(itertools.pairwise(self.site_starts)):
            squares = sum((axis[first:end, None] - axis) ** 2 for axis in positions)
            scaled = (squares / (radii[first:end, None] + radii) ** 2).min(axis=0)
            table[index] = np.sqrt(np.minimum.reduceat(scaled, self.site_starts[:-1]))
        return table

    @cached_property
    def reach(self) -> float:
        """The separation past which the two most diffuse clouds overlap by less than exp(-25)."""
        bohr = (25 / self.basis.primitives.exponents.min()) ** 0.5
        return float(bohr * ANGSTROM_PER_BOHR / (2 * _RADII[self.system.numbers].min()))

    @cached_property
    def dimers(self) -> list[Members]:
        """The pairs that get an SCF."""
        near = np.triu(within(self.separation, self.system.approximations.resdim), 1)
        pairs = map(tuple, np.argwhere(near) if self.system.order > 1 else [])
        return _limited(((int(i), int(j)) for i, j in pairs), "dimers", "resdim")

    def far_partners(self, fragment: int) -> Integers:
        """The later fragments whose pair with this one is electrostatic."""
        far = ~within(self.separation[fragment, fragment + 1 :], self.system.approximations.resdim)
        return np.flatnonzero(far & (self.system.order > 1)) + fragment + 1

    def far_rows(self) -> list[int]:
        return [index for index in range(self.count) if len(self.far_partners(index))]

    def phases(self) -> dict[str, list[Members]]:
        """The n-mers to solve once the monomers' field has settled."""
        correlated: list[Members] = [
            (index,) for index in range(self.count) if self.correlated((index,))
        ]
        return {"monomers": correlated, "dimers": self.dimers, "trimers": self.trimers}

    @cached_property
    def trimers(self) -> list[Members]:
        return sorted(_limited(self._trimers(), "trimers", "ritrim"))

    def _trimers(self) -> Iterator[Members]:
        """Each is found from the member opposite its longest side."""
        first, second, third, _ = self.system.approximations.ritrim
        table = self.separation
        for centre in range(self.count if self.system.order > 2 else 0):
            near = np.flatnonzero(within(table[centre], third))
            near = near[near != centre]
            for place, one in enumerate(near.tolist()):
                others = near[place + 1 :]
                to_one, to_others, across = (
                    table[centre, one],
                    table[centre, others],
                    table[one, others],
                )
                keep = (across > to_one) | ((across == to_one) & (centre < others))
                keep &= (across > to_others) | ((across == to_others) & (centre < one))
                shorter, longer = np.minimum(to_one, to_others), np.maximum(to_one, to_others)
                keep &= within(shorter, first) | (longer <= second)
                yield from (tuple(sorted((centre, one, k))) for k in others[keep].tolist())

    def correlated(self, members: Members) -> bool:
        if self.system.method != "mp2" or len(members) == 1:
            return self.system.method == "mp2"
        sides = sorted(self.separation[pair] for pair in itertools.combinations(members, 2))
        limits = self.system.approximations
        return bool(
            within(sides[len(members) - 2], (limits.rcorsd, limits.ritrim[3])[len(sides) > 1])
        )

    def describe(self, members: Members) -> str:
        named = " and ".join(map(self.system.describe, members))
        return ("", "the dimer of ", "the trimer of ")[len(members) - 1] + named


TABLE_CARBON = -6
"""The key in `Basis` of the Cartesian carbon that a user's table of hybrids refers to."""


def _table_carbon(system: System, table: Floats) -> basis_sets.Element:
    carbon = basis_sets.load(system.basis, 6, cartesian=True)
    if table.shape[1] != carbon.size:
        raise InputError(
            f"The rows of hybrids have {table.shape[1]} numbers, but carbon has {carbon.size} "
            f"Cartesian functions in {system.basis}. Give this basis's table, or leave hybrids "
            "out to have them generated."
        )
    return carbon


def _limited(nmers: Iterator[Members], plural: str, key: str) -> list[Members]:
    listed = list(itertools.islice(nmers, MAX_NMERS + 1))
    if len(listed) > MAX_NMERS:
        raise InputError(
            f"This job has more than {MAX_NMERS:,} {plural} to solve, which is the limit. "
            f"Set a shorter approximations.{key}."
        )
    return listed
