"""A checked FMO job, ready to compute. Atoms and fragments count from 0 here."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nican_fmo.model.arrays import Floats, Integers
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.job import Approximations, Job, Scf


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
    ligand: tuple[int, ...] = ()
    """The fragments whose interactions the result ranks."""
    notes: tuple[str, ...] = ()
    """What was chosen on the user's behalf, as sentences."""
    job: Job = field(default_factory=Job)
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
        """A hash of all that the energies depend on: not names, the ligand or cycle limits."""
        inputs: list[Any] = [
            self.numbers.tolist(),
            (self.positions_angstrom + 0.0).tolist(),  # Adding zero turns -0.0 into 0.0.
            [(fragment.atoms, fragment.charge) for fragment in self.fragments],
            [(cut.detached, cut.attached) for cut in self.cuts],
            None if self.hybrids is None else self.hybrids.tolist(),
            [self.basis.lower(), self.cartesian, self.method, self.order],
            self.approximations.model_dump(),
            self.scf.density_tolerance,
        ]
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
