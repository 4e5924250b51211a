"""Find bonds from distances, in a time proportional to the number of atoms."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from nican.errors import InputError
from nican_fmo.model.arrays import Floats, Integers
from nican_fmo.model.elements import COVALENT_RADII_ANGSTROM, IS_METAL, H
from nican_fmo.model.geometry import Geometry

BOND_SLACK_ANGSTROM = 0.4
"""How much longer a bond may be than the sum of its atoms' covalent radii."""
METAL_SLACK_ANGSTROM = 0.7
_METAL_PAIR_SLACK_ANGSTROM = 0.2
_OVERLAP_FRACTION = 0.55
"""Of that sum. The shortest real bonds, such as U=O, are at two thirds of it."""
_LEAST_ANGSTROM = 0.5
_LEAST_UNBONDED_ANGSTROM = {1: 1.0, 2: 0.8}
"""By the number of hydrogens in the pair."""
_DIAGONAL_ANGSTROM = 1.7
"""Beyond this, two atoms with two common partners span a ring, as in bicyclo[1.1.1]pentane."""
_FORWARD_CELLS = [step for step in product((-1, 0, 1), repeat=3) if step >= (0, 0, 0)]


@dataclass(frozen=True)
class Bonds:
    neighbours: list[list[int]]
    """Each atom's covalent partners. A hydrogen has at most one, and a metal has none."""
    metals: dict[int, list[int]]
    """The metals that a nonmetal touches, if there are any."""
    metal_pairs: list[tuple[int, int]]
    """Metals that are bonded to each other, with no ligand between them."""


def find_bonds(geometry: Geometry, owners: Integers | None = None) -> Bonds:
    """Refuse overlapping atoms, and join the others.

    A proton between two partners goes to the one with its own entry in `owners`, else the nearer.
    """
    numbers = geometry.numbers
    radii = COVALENT_RADII_ANGSTROM[numbers]
    reaches = radii + np.where(IS_METAL[numbers], METAL_SLACK_ANGSTROM, BOND_SLACK_ANGSTROM)
    first, second, length = _contacts(geometry, radii, reaches)
    usual = radii[first] + radii[second]
    overlaps = np.flatnonzero(length < np.maximum(_OVERLAP_FRACTION * usual, _LEAST_ANGSTROM))
    if overlaps.size:
        worst = overlaps[length[overlaps].argmin()]
        raise overlap_error(geometry, first[worst], second[worst], overlaps.size - 1)

    # Hydrogens take their best partner first: a heavy atom, then one in their own fragment.
    rank = length - usual + 2.0 * ((numbers[first] == H) & (numbers[second] == H))
    if owners is not None:
        rank += owners[first] != owners[second]
    order = np.argsort(rank, kind="stable")
    metal, hydrogen = IS_METAL[numbers].tolist(), (numbers == H).tolist()
    neighbours: list[list[int]] = [[] for _ in numbers]
    metals: dict[int, list[int]] = {}
    metal_pairs = []
    for a, b, distance in zip(*(x[order].tolist() for x in (first, second, length)), strict=True):
        if metal[a] and metal[b]:
            if distance < radii[a] + radii[b] + _METAL_PAIR_SLACK_ANGSTROM:
                metal_pairs.append((a, b))
        elif metal[a] or metal[b]:
            ligand, centre = (b, a) if metal[a] else (a, b)
            metals.setdefault(ligand, []).append(centre)
        elif distance > _DIAGONAL_ANGSTROM and len({*neighbours[a]} & {*neighbours[b]}) > 1:
            continue
        elif not any(hydrogen[end] and neighbours[end] for end in (a, b)):
            neighbours[a].append(b)
            neighbours[b].append(a)
        elif distance < _LEAST_UNBONDED_ANGSTROM[hydrogen[a] + hydrogen[b]]:
            raise overlap_error(geometry, a, b)
    for partners in neighbours:
        partners.sort()
    bridged = {pair for centres in metals.values() for pair in permutations(centres, 2)}
    return Bonds(neighbours, metals, [pair for pair in metal_pairs if pair not in bridged])


def overlap_error(geometry: Geometry, first: int, second: int, others: int = 0) -> InputError:
    first, second = sorted((first, second))
    return InputError(
        f"Overlapping atoms: {geometry.label(first)} and {geometry.label(second)} are "
        f"{geometry.distance(first, second):.2f} Å apart"
        f"{f', and {others:,} more pairs are too close' if others else ''}. "
        "Remove or move one, and check that the coordinates are in ångström."
    )


def _contacts(
    geometry: Geometry, radii: Floats, reaches: Floats
) -> tuple[Integers, Integers, Floats]:
    """The pairs that are near enough to be bonded, and their distances."""
    found = []
    for a, b in _pairs_in_nearby_cells(geometry, float(radii.max() + reaches.max())):
        positions = geometry.positions_angstrom
        length = np.linalg.norm(positions[a] - positions[b], axis=1)
        near = length < np.maximum(radii[a] + reaches[b], reaches[a] + radii[b])
        found.append((a[near], b[near], length[near]))
    first, second, length = (np.concatenate(part) for part in zip(*found, strict=True))
    return first, second, length


def _pairs_in_nearby_cells(geometry: Geometry, side: float) -> Iterator[tuple[Integers, Integers]]:
    """A cell list. SciPy's KDTree would take longer to import than most jobs take to load."""
    cells = (geometry.positions_angstrom // side).astype(np.int64)
    cells -= cells.min(axis=0) - 1
    _, rows, columns = cells.max(axis=0) + 2
    strides = np.array([rows * columns, columns, 1])
    order = np.argsort(cells @ strides, kind="stable")
    keys = (cells @ strides)[order]
    for step in _FORWARD_CELLS:
        starts, stops = (keys.searchsorted(keys + strides @ step, s) for s in ("left", "right"))
        if not any(step):
            starts = np.arange(1, len(keys) + 1)
        counts = stops - starts
        # Over five times the density of diamond: stop before the pairs fill the memory.
        if counts.max() > 20 + side**3:
            crowd = order[counts.argmax()]
            distances = np.linalg.norm(
                geometry.positions_angstrom - geometry.positions_angstrom[crowd], axis=1
            )
            raise overlap_error(geometry, *np.argsort(distances, kind="stable")[:2].tolist())
        left = np.repeat(np.arange(len(keys)), counts)
        right = np.arange(len(left)) + np.repeat(starts - (counts.cumsum() - counts), counts)
        yield order[left], order[right]


def connected(neighbours: dict[int, list[int]]) -> list[list[int]]:
    """A graph's connected parts in the order of their first keys, each listed breadth first."""
    seen: set[int] = set()
    parts = []
    for start in neighbours:
        if start in seen:
            continue
        seen.add(start)
        part = [start]
        for atom in part:
            fresh = [other for other in dict.fromkeys(neighbours[atom]) if other not in seen]
            seen.update(fresh)
            part += fresh
        parts.append(part)
    return parts
