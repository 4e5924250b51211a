"""Choose among the alternate locations of a crystal structure."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from nican.errors import InputError
from nican_fmo.model.geometry import Residue
from nican_fmo.model.graphs import components

NO_ALTLOC = "\0"
_EXCLUSIVE_ANGSTROM = 2.3
"""Heavy atoms with different labels that come this near cannot both be there."""
_EXCLUSIVE_HYDROGEN_ANGSTROM = 1.4

Site = tuple[Residue, Any]
"""A residue and one of gemmi's atoms."""
Place = tuple[str, str]
"""A chain and a number, without the name, as a place may hold different residues in turn."""


def labels_of(sites: list[Site]) -> list[str]:
    return sorted({atom.altloc for _, atom in sites} - {NO_ALTLOC})


def one_location(
    path: Path, sites: list[Site], wanted: str | None
) -> tuple[list[Site], str | None, list[str]]:
    """The atoms that are kept, their label if they all have the same, and a note."""
    known = labels_of(sites)
    if wanted is not None and wanted not in known:
        if wanted.swapcase() not in known:
            has = f"has {', '.join(known)}" if known else "has no alternate locations"
            raise InputError(f"`altloc` is '{wanted}', but {path} {has}.")
        wanted = wanted.swapcase()
    if not known:
        return sites, None, []
    located = [(residue, atom) for residue, atom in sites if atom.altloc != NO_ALTLOC]
    occupancies: dict[Place, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for residue, atom in located:
        occupancies[_place(residue)][atom.altloc].append(atom.occ)
    chosen = dict.fromkeys(occupancies, wanted) if wanted else _most_occupied(located, occupancies)

    def is_kept(residue: Residue, atom: Any) -> bool:
        if atom.altloc == NO_ALTLOC or atom.altloc == chosen[_place(residue)]:
            return True
        # A water with only another label belongs to that other arrangement of its neighbours.
        here = occupancies[_place(residue)]
        is_first = chosen[_place(residue)] not in here and atom.altloc == min(here)
        return is_first and not residue.is_water

    used = sorted(set(chosen.values()))
    lacking = sum(chosen[place] not in here for place, here in occupancies.items())
    residues = "1 residue" if len(chosen) == 1 else f"{len(chosen)} residues"
    note = f"{path.name} has alternate locations {', '.join(known)} in {residues}: "
    note += f"using {' or '.join(used)}{'' if wanted else ', the most occupied'}."
    if lacking:
        note += f" Of the {lacking} without it, waters are left out and others take their first."
    kept = [site for site in sites if is_kept(*site)]
    return kept, used[0] if len(used) == 1 else None, [f"{note} Set `altloc` for another."]


def _place(residue: Residue) -> Place:
    return residue.chain, residue.number


def _most_occupied(
    located: list[Site], occupancies: dict[Place, dict[str, list[float]]]
) -> dict[Place, str]:
    """Residues whose locations exclude each other choose together. A tie goes to the first."""
    from scipy.spatial import KDTree

    places = list(occupancies)
    index_of = {place: index for index, place in enumerate(places)}
    positions = np.array([atom.pos.tolist() for _, atom in located])
    links = []
    for a, b in KDTree(positions).query_pairs(_EXCLUSIVE_ANGSTROM):
        (one_residue, one), (other_residue, other) = located[a], located[b]
        has_hydrogen = one.is_hydrogen() or other.is_hydrogen()
        is_near = not has_hydrogen or one.pos.dist(other.pos) < _EXCLUSIVE_HYDROGEN_ANGSTROM
        if is_near and one.altloc != other.altloc:
            links.append((index_of[_place(one_residue)], index_of[_place(other_residue)]))
    chosen: dict[Place, str] = {}
    for part in components(len(places), links):
        totals: dict[str, float] = defaultdict(float)
        for index in part:
            for label, values in occupancies[places[index]].items():
                totals[label] += fmean(values)
        best = max(sorted(totals), key=lambda label: round(totals[label], 3))
        chosen |= {places[index]: best for index in part}
    return chosen
