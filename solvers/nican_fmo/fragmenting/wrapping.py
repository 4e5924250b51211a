"""Bring back the molecules that a periodic box has wrapped."""

from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np

from nican.errors import InputError
from nican_fmo.fragmenting.bonds import BOND_SLACK_ANGSTROM
from nican_fmo.fragmenting.covalent import LINKS
from nican_fmo.model.arrays import Floats, Integers
from nican_fmo.model.elements import COVALENT_RADII_ANGSTROM, IS_METAL, H, S
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.graphs import components

_CONTACT_ANGSTROM = 4.0
_MOST_ATOMS_PER_CUBIC_ANGSTROM = 0.2
"""Twice as many as in water or a protein."""
_STRAY_CLASHES = 20
_OVERLAP_ANGSTROM = 1.0
"""An image that would come this near shows that the box is not this structure's."""


def unwrapped(geometry: Geometry, wanted: bool | None) -> Geometry:
    """Make each molecule whole, and then put it beside the largest. `wanted` is the job's key."""
    stated = geometry.stated
    if stated.is_periodic and wanted is None:
        raise InputError(
            f"{geometry.path or 'The input'} is periodic, and FMO here is not. Set `unwrap = true` "
            "to compute the molecules of one box as a cluster, or false to take the atoms as they "
            "lie."
        )
    cell = stated.cell_angstrom
    if cell is None or wanted is False:
        return geometry
    # A file that was built from a crystal's often keeps a cell that no longer holds it.
    if 0 < abs(np.linalg.det(cell)) < len(geometry.numbers) / _MOST_ATOMS_PER_CUBIC_ANGSTROM:
        return geometry
    across = _bonds_across(geometry, cell)
    if geometry.has_residues and _images_overlap(geometry, *across):
        return geometry
    shifts, molecules = _shifts_that_join(geometry, *across)
    if stated.is_simulation_box:
        positions = geometry.positions_angstrom + shifts @ cell
        shifts += _shifts_that_gather(geometry, positions, molecules, cell)
    moved = np.count_nonzero(shifts.any(axis=1))
    if not moved:
        return geometry
    note = (
        f"Moved {moved:,} atoms across the periodic box, to make molecules whole and bring them "
        "beside the largest. Set `unwrap = false` to leave them."
    )
    positions = geometry.positions_angstrom + shifts @ cell
    return replace(geometry, positions_angstrom=positions, notes=(*geometry.notes, note))


def _steps(cell: Floats) -> Integers:
    """To the box itself, first, and to the boxes around it."""
    ranges = [(0, -1, 1) if edge.any() else (0,) for edge in cell]
    return np.array(list(product(*ranges)))


def _bonds_across(geometry: Geometry, cell: Floats) -> tuple[Integers, Integers, Integers]:
    """Each bond's two atoms, and the box edges to add to the second to bring it to the first."""
    from scipy.spatial import KDTree

    atoms = np.flatnonzero(~IS_METAL[geometry.numbers])
    radii = COVALENT_RADII_ANGSTROM[geometry.numbers]
    reach = 2 * radii[atoms].max(initial=0) + BOND_SLACK_ANGSTROM
    inverse = np.linalg.pinv(cell)
    fractions = geometry.positions_angstrom[atoms] @ inverse
    boxes = np.floor(fractions).astype(np.int64)
    inside = geometry.positions_angstrom[atoms] - boxes @ cell
    margins = reach * np.linalg.norm(inverse, axis=0)
    tree = KDTree(inside)
    found = []
    for step in _steps(cell):
        beside = np.flatnonzero((abs(fractions - boxes + step - 0.5) <= 0.5 + margins).all(axis=1))
        images = KDTree(inside[beside] + step @ cell)
        near = tree.sparse_distance_matrix(images, reach, output_type="ndarray")
        one = near["i"]
        other = beside[near["j"]]
        a = atoms[one]
        b = atoms[other]
        keep = (a < b) & (near["v"] < radii[a] + radii[b] + BOND_SLACK_ANGSTROM)
        keep &= (geometry.numbers[a] != H) | (geometry.numbers[b] != H) | (near["v"] < 0.8)
        found.append((a[keep], b[keep], (boxes[one] - boxes[other] + step)[keep]))
    first, second, shifts = (np.concatenate(part) for part in zip(*found, strict=True))
    return first, second, shifts


def _images_overlap(geometry: Geometry, first: Integers, second: Integers, steps: Integers) -> bool:
    """Whether most of what look like bonds across the box are clashes."""
    crossing = np.flatnonzero(steps.any(axis=1)).tolist()
    bonds = sum(_belong(geometry, first[bond], second[bond]) for bond in crossing)
    return len(crossing) - bonds > max(bonds, _STRAY_CLASHES)


def _shifts_that_join(
    geometry: Geometry, first: Integers, second: Integers, steps: Integers
) -> tuple[Integers, list[list[int]]]:
    """The box edges to add to each atom to make its molecule whole, and the molecules."""
    count = len(geometry.numbers)
    is_direct = ~steps.any(axis=1)
    links = list(zip(first[is_direct].tolist(), second[is_direct].tolist(), strict=True))
    pieces = components(count, links)
    piece_of = {atom: index for index, piece in enumerate(pieces) for atom in piece}
    joints = defaultdict(list)
    for bond in np.flatnonzero(~is_direct):
        a = int(first[bond])
        b = int(second[bond])
        if not geometry.has_residues or (piece_of[a] != piece_of[b] and _belong(geometry, a, b)):
            joints[piece_of[a]].append((piece_of[b], steps[bond], a))
            joints[piece_of[b]].append((piece_of[a], -steps[bond], b))
            links.append((a, b))

    # The largest piece of each molecule stays where it is.
    placed: dict[int, Integers] = {}
    for start in sorted(joints, key=lambda piece: (-len(pieces[piece]), piece)):
        waiting = [] if start in placed else [start]
        placed.setdefault(start, np.zeros(3, dtype=np.int64))
        while waiting:
            piece = waiting.pop()
            for other, step, atom in joints[piece]:
                if other not in placed:
                    placed[other] = placed[piece] + step
                    waiting.append(other)
                elif (placed[other] != placed[piece] + step).any():
                    raise InputError(
                        f"The molecule of {geometry.label(atom)} is bonded to its own periodic "
                        "image, so it has no end. Cut a cluster out of it, and cap the cut bonds."
                    )
    shifts = np.zeros((count, 3), dtype=np.int64)
    for piece, shift in placed.items():
        shifts[pieces[piece]] = shift
    return shifts, components(count, links)


def _belong(geometry: Geometry, a: int, b: int) -> bool:
    """Whether two atoms that touch across the box are of one molecule, and do not just clash."""
    if geometry.residue_of[a] == geometry.residue_of[b]:
        return True
    elements = {int(geometry.numbers[a]), int(geometry.numbers[b])}
    are_in_turn = abs(geometry.residue_of[a] - geometry.residue_of[b]) == 1
    return elements in LINKS and (are_in_turn or elements == {S})


def _shifts_that_gather(
    geometry: Geometry, positions: Floats, molecules: list[list[int]], cell: Floats
) -> Integers:
    """The box edges to add to each atom, if the box has parted the solute from what touches it."""
    from scipy.spatial import KDTree

    shifts = np.zeros((len(positions), 3), dtype=np.int64)
    solutes = [atoms for atoms in molecules if len(atoms) > 3]
    if not solutes:
        return shifts
    # Solutes that touch as they lie move together, so that no contact is broken.
    solute_atoms = np.concatenate(solutes)
    solute_of = np.arange(len(solutes)).repeat([len(atoms) for atoms in solutes])
    touching = KDTree(positions[solute_atoms]).query_pairs(_CONTACT_ANGSTROM, output_type="ndarray")
    ends = solute_of[touching]
    clusters = [
        [atom for solute in part for atom in solutes[solute]]
        for part in components(len(solutes), ends[ends[:, 0] != ends[:, 1]].tolist())
    ]
    host = max(clusters, key=len)
    bodies = [atoms for atoms in clusters if atoms is not host]
    bodies += [atoms for atoms in molecules if len(atoms) <= 3]
    if not bodies:
        return shifts

    tree = KDTree(positions[host])
    atoms = np.concatenate(bodies)
    sizes = np.array([len(body) for body in bodies])
    starts = sizes.cumsum() - sizes
    centres = np.add.reduceat(positions[atoms], starts) / sizes[:, None]
    middle = positions[host].mean(axis=0)
    nearest_box = np.rint((middle - centres) @ np.linalg.pinv(cell)).astype(np.int64)

    def gaps(boxes: Integers) -> Floats:
        """Each body's least distance from the host, if it is in reach of a contact."""
        moved = positions[atoms] + (boxes @ cell).repeat(sizes, axis=0)
        distances, _ = tree.query(moved, distance_upper_bound=2 * _CONTACT_ANGSTROM)
        return np.asarray(np.minimum.reduceat(distances, starts))

    as_given = gaps(np.zeros_like(nearest_box))
    candidates = nearest_box + _steps(cell)[:, None]
    table = np.array([gaps(boxes) for boxes in candidates])
    least = table.min(axis=0)
    is_parted = (least < _CONTACT_ANGSTROM) & np.isinf(as_given)
    if not is_parted.any() or least.min() < min(_OVERLAP_ANGSTROM, as_given.min()):
        return shifts
    # Out of reach of the host, a body takes the image nearest to the host's middle.
    from_middle = np.linalg.norm(centres + candidates @ cell - middle, axis=2)
    best = np.where(np.isinf(least), from_middle.argmin(axis=0), table.argmin(axis=0))
    shifts[atoms] = candidates[best, np.arange(len(bodies))].repeat(sizes, axis=0)
    return shifts
