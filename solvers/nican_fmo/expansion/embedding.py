"""The field that the other fragments exert on an n-mer, and the Coulomb energy between two."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nican_fmo.expansion.cache import BoundedCache
from nican_fmo.expansion.neighbours import Members, within
from nican_fmo.expansion.nmers import Nmer, Structure
from nican_fmo.integrals.multipoles import from_afar
from nican_fmo.integrals.products import (
    Charge,
    Products,
    add_potential,
    interaction,
    nuclear_repulsion,
    share,
)
from nican_fmo.model.arrays import Floats, Integers

THRESHOLD = 1e-11
"""Pairs of Gaussians with a smaller Schwarz bound are left out."""

EXACT, POPULATIONS, POINTS, ABSENT = range(4)
"""The levels at which a fragment can be felt."""


class Field:
    """The monomers' densities and net Mulliken charges, as sources."""

    def __init__(
        self,
        structure: Structure,
        densities: Sequence[Floats],
        site_charges: Floats,
        products: Callable[[int], Products],
        room_bytes: int,
        threshold: float,
    ) -> None:
        self._structure, self._densities, self._threshold = structure, densities, threshold
        self._site_charges, self._products = site_charges, products
        self._site_positions = structure.positions[structure.site_atoms]
        self._sources = BoundedCache[Charge](room_bytes)

    def potential(
        self, nmer: Nmer, products: Products, comm: Any, known: Sequence[Floats] = ()
    ) -> Floats:
        """This rank's share of the field's matrix.

        `known` may hold the matrices of the members alone. An unbonded n-mer then starts its
        diagonal blocks from them, and corrects for the fragments that it feels differently.
        """
        members, potential = nmer.members, products.blank()
        absent, together = np.full(self._structure.count, ABSENT), self._levels(members, members)
        if not known or nmer.bonded:
            self._add(potential, share(products.order, comm), members, together, absent)
            return products.matrix(potential)

        owners = np.empty_like(nmer.atoms)
        for member, places in zip(members, nmer.places, strict=True):
            owners[nmer.function_atoms[places]] = member
        sides = np.sort(owners[products.gaussian_atoms[products.order]], axis=1)
        blockwise = self._structure.system.approximations.modesp == 1
        for block in itertools.combinations_with_replacement(members, 2):
            chosen = products.order[(sides == block).all(axis=1)]
            new = self._levels(block, members) if blockwise else together
            old = self._levels(block, block) if block[0] == block[1] else absent
            self._add(potential, share(chosen, comm), block, new, old)
        matrix = products.matrix(potential)
        if comm.rank == 0:
            for places, own in zip(nmer.places, known, strict=True):
                matrix[np.ix_(places, places)] += own
        return matrix

    def electrostatic(self, one: int, other: int, comm: Any) -> float:
        """This rank's share of the Coulomb energy between two fragments, for one < other."""
        structure = self._structure

        def between(first: Charge, second: Charge) -> float:
            return interaction(structure.basis, first, second, self._threshold, comm)

        if (one, other) not in structure.system.bonded_pairs:
            afar = bool(structure.neighbours.separation[one, other] > structure.reach)
            return between(self._source(one, EXACT, afar), self._source(other, EXACT, afar))
        # A detached atom and its copy lie on one spot, so the nuclei are taken apart.
        nuclear = nuclear_repulsion(*self._nuclei(one), *self._nuclei(other))
        return (
            between(self._electrons(one, EXACT), self._source(other, EXACT, afar=False))
            + between(Charge.nuclei(*self._nuclei(one)), self._electrons(other, EXACT))
            + (nuclear if comm.rank == 0 else 0.0)
        )

    def _levels(self, feeling: Members, left_out: Members) -> Integers:
        separation = self._structure.neighbours.separation_from(feeling)
        limits = self._structure.system.approximations
        levels = np.where(within(separation, limits.respap), EXACT, POPULATIONS)
        levels[~within(separation, limits.resppc)] = POINTS
        levels[list(left_out)] = ABSENT
        return levels

    def _add(
        self, potential: Charge, chosen: Integers, on: Members, new: Integers, old: Integers
    ) -> None:
        """Add the field at its new levels, less that at the old, to the chosen Gaussians."""
        structure = self._structure
        afar = structure.neighbours.separation_from(on) > structure.reach
        for levels, sign in ((new, 1.0), (old, -1.0)):
            for fragment in np.flatnonzero((new != old) & (levels < POINTS)).tolist():
                source = self._source(fragment, int(levels[fragment]), bool(afar[fragment]))
                add_potential(structure.basis, potential, chosen, source, sign, self._threshold)
        signs = (new == POINTS).astype(float) - (old == POINTS)
        self._add_points(potential, chosen, signs[structure.site_fragments] * self._site_charges)

    def _add_points(self, potential: Charge, chosen: Integers, site_charges: Floats) -> None:
        if len(sites := np.flatnonzero(site_charges)):
            points = Charge.nuclei(self._site_positions[sites], site_charges[sites])
            add_potential(self._structure.basis, potential, chosen, points, 1.0, self._threshold)

    def _source(self, fragment: int, level: int, afar: bool) -> Charge:
        def make() -> Charge:
            electrons, nuclei = self._electrons(fragment, level), self._nuclei(fragment)
            if afar:
                return from_afar(self._products(fragment), electrons, *nuclei)
            return Charge.nuclei(*nuclei) + electrons

        return self._sources.get((fragment, level, afar), make)

    def _electrons(self, fragment: int, level: int) -> Charge:
        products, density = self._products(fragment), self._densities[fragment]
        if level == POPULATIONS:
            density = np.diag((density * products.overlap).sum(axis=1))
        return products.electrons(density)

    def _nuclei(self, fragment: int) -> tuple[Floats, Floats]:
        monomer = self._structure.monomers[fragment]
        return self._structure.positions[monomer.atoms], monomer.charges
