"""A checked FMO job, ready to compute. Atoms and fragments count from 0 here."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from nican_fmo.model.arrays import Floats, Integers
from nican_fmo.model.fingerprint import fingerprint
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.job import Approximations, FmoJob, Scf


@dataclass(frozen=True)
class Fragment:
    name: str
    """A residue such as A:ASP-45, the user's own name, or a formula."""
    atoms: tuple[int, ...]
    """Ascending, without copies of detached atoms."""
    charge: int


@dataclass(frozen=True)
class Cut:
    detached: int
    """An sp3 carbon. It may be detached in one cut only."""
    attached: int


@dataclass(frozen=True, eq=False)
class System:
    geometry: Geometry
    fragments: tuple[Fragment, ...]
    """They hold each atom once, and each has an even number of electrons, perhaps none."""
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
    element_bases: dict[int, str] = field(default_factory=dict)
    """By atomic number, for the elements whose set is not `basis`."""
    ligand: tuple[int, ...] = ()
    """The fragments whose interactions the result ranks."""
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
        return self.method != "rhf"

    @property
    def ligand_pairs_only(self) -> bool:
        """Whether only the pairs between the ligand and the rest are computed."""
        return self.job.pairs == "ligand"

    @cached_property
    def fragment_of(self) -> Integers:
        """Each atom's fragment."""
        owners = np.empty(len(self.numbers), dtype=np.int64)
        for index, fragment in enumerate(self.fragments):
            owners[list(fragment.atoms)] = index
        return owners

    @cached_property
    def bonded_pairs(self) -> frozenset[tuple[int, int]]:
        """The pairs of fragments that a cut joins, the lower first."""
        sides = (sorted(self.fragment_of[[c.detached, c.attached]].tolist()) for c in self.cuts)
        return frozenset((first, second) for first, second in sides)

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

    def basis_of(self, number: int) -> str:
        """The name of an element's basis set."""
        return self.element_bases.get(number, self.basis)
