"""The field that the other fragments exert on an n-mer, and the energy between distant ones."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from nican_fmo.hermite import Floats, Integers
from nican_fmo.integrals import Charge, Products, add_potential, interaction, share
from nican_fmo.nmers import Nmer, Structure, within

THRESHOLD = 1e-11
"""Pairs of clouds with a smaller Schwarz bound are left out."""

EXACT, POPULATIONS, POINTS, ABSENT, AFAR = range(5)
"""The levels at which a fragment can be felt. The last is exact, but only from far away."""


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Kept = TypeVar("Kept", bound=_Sized)


class Shelf(Generic[Kept]):
    """Keeps what fits. Sweeps come round in a cycle, in which evicting would only lose."""

    def __init__(self, room_bytes: int) -> None:
        self.room_bytes = room_bytes
        self.items: dict[Hashable, Kept] = {}

    def get(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        if key in self.items:
            return self.items[key]
        item = make()
        if item.nbytes <= self.room_bytes:
            self.items[key] = item
            self.room_bytes -= item.nbytes
        return item


class Field:
    """The monomers' densities and net Mulliken charges, as sources."""

    def __init__(
        self,
        structure: Structure,
        densities: Sequence[Floats],
        site_charges: Floats,
        products: Callable[[int], Products],
        room_bytes: int,
        threshold: float = THRESHOLD,
    ) -> None:
        self.structure, self.densities, self.threshold = structure, densities, threshold
        self._site_charges, self._products = site_charges, products
        self._site_positions = structure.positions[structure.site_atoms]
        self._sources = Shelf[Charge](room_bytes)

    def potential(
        self, nmer: Nmer, products: Products, comm: Any, known: Sequence[Floats] = ()
    ) -> Floats:
        """This rank's share of the field's matrix.

        `known` may hold the matrices of the members alone. An unbonded n-mer then starts its
        diagonal blocks from them, and corrects for the fragments that it feels differently.
        """
        members, potential = list(nmer.members), products.blank()
        absent = np.full(self.structure.count, ABSENT)
        if not known or nmer.bonded:
            chosen = share(products.order, comm)
            self._add(potential, chosen, self._levels(members, members), absent)
            return products.matrix(potential)

        owners = self.structure.system.fragment_of[nmer.atoms]
        for member, places in zip(members, nmer.places, strict=True):
            owners[nmer.function_atoms[places]] = member
        sides = np.sort(owners[products.cloud_atoms[products.order]], axis=1)
        blockwise = self.structure.system.approximations.modesp == 1
        together = self._levels(members, members)
        between = sides[:, 0] != sides[:, 1]
        if not blockwise:
            self._add(potential, share(products.order[between], comm), together, absent)
        for place, one in enumerate(members):
            for other in members[place:] if blockwise else [one]:
                chosen = products.order[(sides[:, 0] == one) & (sides[:, 1] == other)]
                new = self._levels([one, other], members) if blockwise else together
                old = self._levels([one], [one]) if one == other else absent
                self._add(potential, share(chosen, comm), new, old)
        matrix = products.matrix(potential)
        for places, block in zip(nmer.places, known if comm.rank == 0 else (), strict=False):
            matrix[np.ix_(places, places)] += block
        return matrix

    def electrostatic(self, one: int, other: int, comm: Any) -> float:
        """This rank's share of the Coulomb energy between two fragments that share no atom."""
        level = AFAR if self.structure.separation[one, other] > self.structure.reach else EXACT
        sources = self._source(one, level), self._source(other, level)
        return interaction(self.structure.basis, *sources, self.threshold, comm)

    def _levels(self, near: list[int], members: list[int]) -> Integers:
        separation = self.structure.separation[near].min(axis=0)
        limits = self.structure.system.approximations
        levels = np.where(within(separation, limits.respap), EXACT, POPULATIONS)
        levels[~within(separation, limits.resppc)] = POINTS
        levels[members] = ABSENT
        return levels

    def _add(self, potential: Charge, chosen: Integers, new: Integers, old: Integers) -> None:
        """Add the field of the fragments at their new levels, less that at the old."""
        basis = self.structure.basis
        for levels, sign in ((new, 1.0), (old, -1.0)):
            for fragment in np.flatnonzero((new != old) & (levels < POINTS)).tolist():
                source = self._source(fragment, int(levels[fragment]))
                add_potential(basis, potential, chosen, source, sign, self.threshold)
        signs = ((new == POINTS) * 1.0 - (old == POINTS))[self.structure.site_fragments]
        sites = np.flatnonzero(signs)
        points = Charge.nuclei(
            self._site_positions[sites], signs[sites] * self._site_charges[sites]
        )
        add_potential(basis, potential, chosen, points, 1.0, self.threshold)

    def _source(self, fragment: int, level: int) -> Charge:
        def make() -> Charge:
            monomer, density = self.structure.monomers[fragment], self.densities[fragment]
            products = self._products(fragment)
            if level == POPULATIONS:
                density = np.diag((density * products.overlap).sum(axis=1))
            nuclei = self.structure.positions[monomer.atoms], monomer.charges
            if level == AFAR:
                return products.from_afar(products.electrons(density), *nuclei)
            return Charge.nuclei(*nuclei) + products.electrons(density)

        return self._sources.get((fragment, level), make)
