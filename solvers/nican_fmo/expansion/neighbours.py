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
        self._system = system
        self._limits = system.approximations
        self._site_atoms = site_atoms
        self._site_starts = site_starts
        self._count = len(system.fragments)

    @cached_property
    def separation(self) -> Floats:
        """Between fragments: the least distance of two sites, over the sum of their radii.

        Its time grows as the square of the atoms, so a plan makes do with `_near`.
        """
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

    @cached_property
    def _near(self) -> list[tuple[Integers, Floats]]:
        """For each fragment, those within every finite limit of it, and their separations."""
        from scipy.spatial import KDTree
        from scipy.spatial.distance import cdist

        limits = self._limits
        reach = max(limits.resdim, limits.resppc, limits.rcorsd)
        if self._system.order > 2:
            reach = max(reach, *limits.ritrim)
        positions = self._system.positions_angstrom[self._site_atoms]
        radii = RADII_ANGSTROM[self._system.numbers[self._site_atoms]]
        owners = np.arange(self._count).repeat(np.diff(self._site_starts))
        tree = KDTree(positions)
        largest = radii.max()
        rows = []
        for first, end in itertools.pairwise(self._site_starts.tolist()):
            own = positions[first:end]
            centre = own.mean(axis=0)
            extent = np.linalg.norm(own - centre, axis=1) + reach * (radii[first:end] + largest)
            sites = np.array(tree.query_ball_point(centre, extent.max() + 1e-6, return_sorted=True))
            squares = cdist(own, positions[sites], "sqeuclidean")
            squares /= np.add.outer(radii[first:end], radii[sites]) ** 2
            fragments, starts = np.unique(owners[sites], return_index=True)
            least = np.sqrt(np.minimum.reduceat(squares.min(axis=0), starts).round(12))
            rows.append((fragments[least <= reach], least[least <= reach]))
        return rows

    def near(self, fragment: int, limit: float) -> Integers:
        """The fragments within one of the job's limits of this one, with itself, in order."""
        if not limit:
            return np.arange(self._count)
        fragments, separations = self._near[fragment]
        return fragments[separations <= limit]

    def _separations(self, fragment: int, others: Integers) -> Floats:
        """Those beyond every finite limit come back as infinite."""
        fragments, separations = self._near[fragment]
        places = fragments.searchsorted(others).clip(max=len(fragments) - 1)
        return np.where(fragments[places] == others, separations[places], np.inf)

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
            (one, other)
            for one in range(self._count)
            for other in self.near(one, self._limits.resdim).tolist()
            if one < other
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
        is_near = np.zeros(self._count, dtype=bool)
        is_near[self.near(fragment, self._limits.resdim)] = True
        return is_near

    @cached_property
    def trimers(self) -> list[Members]:
        if self._system.order < 3:
            return []
        every = itertools.chain.from_iterable(map(self._trimers_about, range(self._count)))
        return sorted(_limited(every, "trimers", "ritrim"))

    def _trimers_about(self, centre: int) -> Iterator[Members]:
        """Those whose longest side lies opposite this fragment. A tie goes to the lower one."""
        first, second, third, _ = self._limits.ritrim
        near = self.near(centre, third)
        near = near[near != centre]
        # Without a limit, the sides of a trimer must be told apart however long they are.
        measure = self._separations if third else lambda one, others: self.separation[one, others]
        sides = measure(centre, near)
        for place, one in enumerate(near.tolist()):
            others = near[place + 1 :]
            to_one = sides[place]
            to_others = sides[place + 1 :]
            across = measure(one, others)
            keep = (across > to_one) | ((across == to_one) & (centre < others))
            keep &= (across > to_others) | ((across == to_others) & (centre < one))
            shorter = np.minimum(to_one, to_others)
            longer = np.maximum(to_one, to_others)
            keep &= within(shorter, first) | (longer <= second)
            yield from (tuple(sorted((centre, one, k))) for k in others[keep].tolist())

    def correlated(self, members: Members) -> bool:
        """Whether an n-mer gets MP2. A dimer needs its side within reach, and a trimer two."""
        if not self._system.has_mp2:
            return False
        limit = self._limits.rcorsd if len(members) == 2 else self._limits.ritrim[3]
        pairs = itertools.combinations(members, 2)
        short_sides = sum(other in self.near(one, limit) for one, other in pairs)
        return short_sides >= len(members) - 1

    def far_partners(self, fragment: int) -> Integers:
        """The later fragments whose pair with this one is electrostatic.

        For a ligand's pairs alone, the earlier fragments count too.
        """
        if self._system.ligand_pairs_only:
            return np.flatnonzero(~self._has_scf_with(fragment))
        far = ~self._has_scf_with(fragment)[fragment + 1 :]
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
