"""How far apart the fragments are, and so which n-mers get an SCF and which get MP2."""

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from nican.errors import InputError
from nican_fmo.model.arrays import Floats, Integers, Mask
from nican_fmo.model.system import System

MAX_NMERS = 1_000_000

RADII_ANGSTROM = np.full(119, 2.5)
"""By atomic number: those that GAMESS and OpenFMO scale distances by, which are not Bondi's."""
RADII_ANGSTROM[1:11] = 1.20, 1.20, 1.37, 1.45, 1.45, 1.50, 1.50, 1.40, 1.35, 1.30
RADII_ANGSTROM[11:18] = 1.57, 1.36, 1.24, 1.17, 1.80, 1.75, 1.70
RADII_ANGSTROM[35] = 2.30

Members = tuple[int, ...]
"""An n-mer's fragments, in rising order."""


def within(separation: Floats, limit: float) -> Mask:
    """A limit of zero is no limit."""
    return separation <= (limit or np.inf)


class Neighbours:
    def __init__(self, system: System, site_atoms: Integers, site_starts: Integers) -> None:
        """`site_atoms` lists the fragments' atoms and copies, and `site_starts` divides it."""
        self._system, self._limits = system, system.approximations
        self._site_atoms, self._site_starts = site_atoms, site_starts
        self._count = len(system.fragments)

    @cached_property
    def separation(self) -> Floats:
        """Between fragments: the least distance of two sites, over the sum of their radii."""
        positions = self._system.positions_angstrom[self._site_atoms].T.copy()
        radii = RADII_ANGSTROM[self._system.numbers[self._site_atoms]]
        distinct, kinds = np.unique(radii, return_inverse=True)
        scales = (distinct[:, None] + radii) ** -2.0
        table = np.empty((self._count, self._count))
        for index, (first, end) in enumerate(itertools.pairwise(self._site_starts)):
            squares = _squared_distances(positions[:, first:], end - first)
            squares *= scales[kinds[first:end], first:]
            least = np.minimum.reduceat(squares.min(axis=0), self._site_starts[index:-1] - first)
            # Rounding restores the ties, and the zero of a shared atom.
            table[index, index:] = table[index:, index] = np.sqrt(abs(least).round(12))
        return table

    def separation_from(self, members: Members) -> Floats:
        """Each fragment's from an n-mer."""
        return self.separation[list(members)].min(axis=0)

    def phases(self) -> dict[str, list[Members]]:
        """The n-mers to solve once the monomers' field has settled."""
        needed: Iterable[int] = range(self._count)
        if self._system.ligand_pairs_only:
            needed = sorted({k for dimer in self.dimers if self.correlated(dimer) for k in dimer})
        monomers: list[Members] = [(k,) for k in needed if self.correlated((k,))]
        return {"monomers": monomers, "dimers": self.dimers, "trimers": self.trimers}

    @cached_property
    def dimers(self) -> list[Members]:
        if self._system.order < 2:
            return []
        if self._system.ligand_pairs_only:
            return self._ligand_dimers()
        every = (
            (one, one + 1 + after)
            for one, row in enumerate(self.separation)
            for after in np.flatnonzero(within(row[one + 1 :], self._limits.resdim)).tolist()
        )
        return _limited(every, "dimers", "resdim")

    def _ligand_dimers(self) -> list[Members]:
        ligand = self._system.ligand
        return sorted(
            (min(own, other), max(own, other))
            for own in ligand
            for other in np.flatnonzero(self._has_scf_with(own)).tolist()
            if other not in ligand
        )

    def _has_scf_with(self, fragment: int) -> Mask:
        return within(self.separation_from((fragment,)), self._limits.resdim)

    @cached_property
    def trimers(self) -> list[Members]:
        if self._system.order < 3:
            return []
        every = itertools.chain.from_iterable(map(self._trimers_about, range(self._count)))
        return sorted(_limited(every, "trimers", "ritrim"))

    def _trimers_about(self, centre: int) -> Iterator[Members]:
        """Those whose longest side lies opposite this fragment. A tie goes to the lower one."""
        first, second, third, _ = self._limits.ritrim
        to = self.separation[centre]
        near = np.flatnonzero(within(to, third))
        near = near[near != centre]
        for place, one in enumerate(near.tolist()):
            others = near[place + 1 :]
            across = self.separation[one, others]
            keep = (across > to[one]) | ((across == to[one]) & (centre < others))
            keep &= (across > to[others]) | ((across == to[others]) & (centre < one))
            shorter, longer = np.minimum(to[one], to[others]), np.maximum(to[one], to[others])
            keep &= within(shorter, first) | (longer <= second)
            yield from (tuple(sorted((centre, one, k))) for k in others[keep].tolist())

    def correlated(self, members: Members) -> bool:
        if not self._system.has_mp2:
            return False
        match sorted(self.separation[pair] for pair in itertools.combinations(members, 2)):
            case [side]:
                return bool(within(side, self._limits.rcorsd))
            case [_, middle, _]:
                return bool(within(middle, self._limits.ritrim[3]))
        return True

    def far_partners(self, fragment: int) -> Integers:
        """The later fragments whose pair with this one is electrostatic.

        For a ligand's pairs alone, the earlier fragments count too.
        """
        if self._system.ligand_pairs_only:
            return np.flatnonzero(~self._has_scf_with(fragment))
        far = ~within(self.separation[fragment, fragment + 1 :], self._limits.resdim)
        return np.flatnonzero(far) + fragment + 1

    def far_rows(self) -> list[int]:
        """The fragments that have such partners."""
        if self._system.order < 2:
            return []
        rows = self._system.ligand if self._system.ligand_pairs_only else range(self._count)
        return [index for index in rows if len(self.far_partners(index))]


def _squared_distances(positions: Floats, count: int) -> Floats:
    """From the first few of these columns to all, as one matrix product about a near origin."""
    terms = np.ones((5, positions.shape[1]))
    local = np.subtract(positions, positions[:, :1], out=terms[:3])
    terms[3] = np.einsum("xk,xk->k", local, local)
    return np.vstack([-2 * local[:, :count], terms[4, :count], terms[3, :count]]).T @ terms


def _limited(nmers: Iterator[Members], plural: str, key: str) -> list[Members]:
    listed = list(itertools.islice(nmers, MAX_NMERS + 1))
    if len(listed) > MAX_NMERS:
        raise InputError(
            f"This job has more than {MAX_NMERS:,} {plural} to solve, which is the limit. "
            f"Set a shorter approximations.{key}."
        )
    return listed
