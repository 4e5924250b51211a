"""A checked FMO job, ready to compute. Atoms and fragments count from 0 here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nican_fmo.model.arrays import Floats, Integers, Mask
from nican_fmo.model.elements import H
from nican_fmo.model.fingerprint import fingerprint
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.job import Approximations, FmoJob, Scf
from nican_fmo.model.levels import MP2_SCALES, WAVE_FUNCTIONS

_BOND_ANGSTROM = 1.9
_PRESSING_ANGSTROM = 3.0
_PRESSING_H_ANGSTROM = 2.6
"""At these distances from a copy, a water's false term is 1 to 2 kcal/mol in STO-3G."""


@dataclass(frozen=True)
class Fragment:
    name: str
    """A residue such as A:ASP-45, the user's own name, or a formula."""
    atoms: tuple[int, ...]
    """Ascending, without copies of detached atoms."""
    charge: int
    multiplicity: int = 1
    is_unusual: bool = False
    """Whether its charge is one that the user should check."""


@dataclass(frozen=True)
class Cut:
    detached: int
    """An sp3 carbon. It may be detached in one cut only."""
    attached: int


@dataclass(frozen=True, eq=False)
class System:
    geometry: Geometry
    fragments: tuple[Fragment, ...]
    """They hold each atom once, and each has the electrons for its multiplicity, perhaps none."""
    cuts: tuple[Cut, ...]
    basis: str
    cartesian: bool
    method: str
    order: int
    """As the job asked, so it may exceed the number of fragments."""
    approximations: Approximations
    scf: Scf
    hybrids: Floats | None = None
    """The user's table: the bond hybrid, the other three and the core, as rows."""
    twist_atoms: tuple[int, ...] = ()
    """For each cut, the neighbour of its detached atom that the second hybrid points towards.

    Without them, hybrids are turned by GAMESS's rule, which depends on the axes.
    """
    element_bases: dict[int, str] = field(default_factory=dict)
    """By atomic number, for the elements whose set is not `basis`."""
    ligand: tuple[int, ...] = ()
    """The fragments whose interactions the result ranks."""
    frozen_atoms: tuple[int, ...] = ()
    """Those that an optimisation holds in place."""
    notes: tuple[str, ...] = ()
    """What was chosen on the user's behalf, as sentences."""
    job: FmoJob = field(default_factory=FmoJob)
    """As the user gave it."""

    @property
    def numbers(self) -> Integers:
        return self.geometry.numbers

    @property
    def positions_angstrom(self) -> Floats:
        return self.geometry.positions_angstrom

    @property
    def charge(self) -> int:
        return sum(fragment.charge for fragment in self.fragments)

    @property
    def has_mp2(self) -> bool:
        """Whether exact or fitted."""
        return self.method in MP2_SCALES

    @property
    def has_functional(self) -> bool:
        return self.method not in WAVE_FUNCTIONS

    @property
    def ligand_pairs_only(self) -> bool:
        """Whether only the pairs between the ligand and the rest are computed."""
        return self.job.ligand_pairs_only

    @property
    def host(self) -> tuple[int, ...]:
        """The fragments that are not the ligand's."""
        return tuple(k for k in range(len(self.fragments)) if k not in self.ligand)

    @property
    def is_free(self) -> Mask:
        """For each atom, whether it is not frozen."""
        return ~np.isin(np.arange(len(self.numbers)), self.frozen_atoms)

    @cached_property
    def fragment_of(self) -> Integers:
        """Each atom's fragment."""
        owners = np.empty(len(self.numbers), dtype=np.int64)
        for index, fragment in enumerate(self.fragments):
            owners[list(fragment.atoms)] = index
        return owners

    @cached_property
    def bonded_pairs(self) -> frozenset[tuple[int, int]]:
        """The pairs of fragments whose energy holds a bond, the lower first.

        They are those that a cut joins, and those that hold copies of two bonded atoms.
        """
        sides = (sorted(self.fragment_of[[c.detached, c.attached]].tolist()) for c in self.cuts)
        joined = frozenset((first, second) for first, second in sides)
        return joined | self._pairs_at_copies(_BOND_ANGSTROM, 0.0)

    @cached_property
    def near_cut_pairs(self) -> frozenset[tuple[int, int]]:
        """The other pairs in which one fragment presses on the other's copy of a detached atom.

        The copy's functions and projector then add a false repulsion to their CT+mix term.
        """
        return self._pairs_at_copies(_PRESSING_ANGSTROM, _PRESSING_H_ANGSTROM) - self.bonded_pairs

    def _pairs_at_copies(self, reach: float, hydrogen_reach: float) -> frozenset[tuple[int, int]]:
        """The pairs in which an atom or a copy of one lies this near to a copy of the other."""
        if not self.cuts:
            return frozenset()
        from scipy.spatial import KDTree

        copies = np.array([cut.detached for cut in self.cuts])
        holders = self.fragment_of[[cut.attached for cut in self.cuts]]
        sites = np.concatenate([np.arange(len(self.numbers)), copies])
        owners = np.concatenate([self.fragment_of, holders])
        positions = self.positions_angstrom
        near = KDTree(positions[copies]).sparse_distance_matrix(
            KDTree(positions[sites]), reach, output_type="ndarray"
        )
        near = near[(self.numbers[sites[near["j"]]] != H) | (near["v"] < hydrogen_reach)]
        pairs = zip(holders[near["i"]].tolist(), owners[near["j"]].tolist(), strict=True)
        return frozenset((min(pair), max(pair)) for pair in pairs if pair[0] != pair[1])

    def describe(self, fragment: int) -> str:
        """A fragment as messages name it: "fragment 12 (A:ASP-45, charge -1)"."""
        named = self.fragments[fragment]
        return f"fragment {fragment + 1} ({named.name}, charge {named.charge})"

    def fingerprint(self) -> str:
        """A hash of all that the stored tasks depend on."""
        return fingerprint(self)

    def moved_to(self, positions_angstrom: Floats) -> "System":
        """The same fragments, charges and cuts at other positions, as in another step or frame."""
        positions = np.array(positions_angstrom, dtype=float).reshape(self.positions_angstrom.shape)
        return replace(self, geometry=replace(self.geometry, positions_angstrom=positions))

    def part(self, fragments: Sequence[int]) -> "System":
        """These fragments alone. No cut may join them to the others."""
        atoms = np.flatnonzero(np.isin(self.fragment_of, fragments)).tolist()
        place = {atom: index for index, atom in enumerate(atoms)}
        serials = [self.geometry.serials[atom] for atom in atoms]
        kept = [self.fragments[index] for index in fragments]
        return replace(
            self,
            geometry=Geometry(self.numbers[atoms], self.positions_angstrom[atoms], serials),
            fragments=tuple(replace(f, atoms=tuple(place[a] for a in f.atoms)) for f in kept),
            cuts=tuple(
                replace(cut, detached=place[cut.detached], attached=place[cut.attached])
                for cut in self.cuts
                if cut.detached in place
            ),
            twist_atoms=tuple(place[atom] for atom in self.twist_atoms if atom in place),
            ligand=(),
        )

    def basis_of(self, number: int) -> str:
        """The name of an element's basis set."""
        return self.element_bases.get(number, self.basis)
