"""One ligand's interactions with each other fragment, and the atoms that make them, as JSON."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from nican_fmo.model.ranges import show_ranges
from nican_fmo.model.results import Pairs
from nican_fmo.model.system import System
from nican_fmo.present.terms import among, are_bonded, terms_kcal, terms_of

_CONTACT_ANGSTROM = 4.0
"""A fragment's second residue is listed too if it comes this close."""
_MOST_DRAWN_ATOMS = 300


def ligand_json(system: System, pairs: Pairs) -> dict[str, Any]:
    """The ranking starts with the most attractive partner."""
    pairs = pairs.crossing(system.ligand)
    bonded = are_bonded(system, pairs)
    ligand_first = np.isin(pairs.fragments[:, 0], system.ligand)
    every_partner = np.where(ligand_first, pairs.fragments[:, 1], pairs.fragments[:, 0])
    chosen = np.flatnonzero(~bonded)
    partners = every_partner[chosen]

    count = len(system.fragments)
    terms = terms_of(system)
    sums = np.zeros((count, len(terms)))
    np.add.at(sums, partners, terms_kcal(system, pairs, chosen))
    gained = np.where(ligand_first, -pairs.charge_transfer, pairs.charge_transfer)
    transfers = np.bincount(partners, gained[chosen], count)
    separations = np.full(count, np.inf)
    np.minimum.at(separations, partners, pairs.separation[chosen])

    near_cut = set(partners[among(pairs.fragments[chosen], system.near_cut_pairs, system)].tolist())
    contacts = _Contacts(system)
    ranking = []
    for index in sorted(np.unique(partners).tolist(), key=lambda index: sums[index, 0]):
        ranking.append(
            {
                "fragment": index + 1,
                "name": system.fragments[index].name,
                "near_cut": index in near_cut,
                "separation": float(separations[index]),
                **dict(zip(terms, sums[index].tolist(), strict=True)),
                "charge_transfer": float(transfers[index]),
                **contacts.of(index),
            }
        )
    return {
        "name": ligand_name(system),
        "charge": ligand_charge(system),
        "fragments": [index + 1 for index in system.ligand],
        **dict(zip(terms, sums.sum(axis=0).tolist(), strict=True)),
        "near_cut_pairs": len(near_cut),
        "bonded_to": (np.unique(every_partner[bonded]) + 1).tolist(),
        "ranking": ranking,
        "atoms": contacts.ligand_atoms(),
    }


def ligand_charge(system: System) -> int:
    return sum(system.fragments[index].charge for index in system.ligand)


def ligand_name(system: System) -> str:
    if len(system.ligand) > 2:
        return f"fragments {show_ranges(index + 1 for index in system.ligand)}"
    return " and ".join(system.fragments[index].name for index in system.ligand)


class _Contacts:
    def __init__(self, system: System) -> None:
        self._system = system
        self._geometry = system.geometry
        self._symbols = system.geometry.symbols
        self._ligand = np.flatnonzero(np.isin(system.fragment_of, system.ligand))
        positions = system.positions_angstrom
        self._distances, nearest = KDTree(positions[self._ligand]).query(positions)
        self._nearest = self._ligand[nearest]

    def of(self, fragment: int) -> dict[str, Any]:
        """Return the least distance, and the closest two atoms for each residue that is in touch.

        A protein's fragment holds the C=O of the residue before it, so it has two residues.
        """
        own = self._system.fragments[fragment]
        closest: dict[str, int] = {}
        for atom in sorted(own.atoms, key=lambda atom: self._distances[atom]):
            if closest and self._distances[atom] > _CONTACT_ANGSTROM:
                break
            residue = self._geometry.residues[atom] if self._geometry.has_residues else own.name
            closest.setdefault(str(residue), atom)
        contacts = [
            {
                "residue": residue,
                "atom": self._atom_name(atom),
                "ligand_atom": self._atom_name(self._nearest[atom]),
                "distance_angstrom": float(self._distances[atom]),
                "position_angstrom": self._position(atom),
            }
            for residue, atom in closest.items()
        ]
        return {"distance_angstrom": contacts[0]["distance_angstrom"], "contacts": contacts}

    def ligand_atoms(self) -> list[dict[str, Any]]:
        """Return what the picture of the site needs, or nothing for a ligand too large to draw."""
        if len(self._ligand) > _MOST_DRAWN_ATOMS:
            return []
        return [
            {
                "name": self._atom_name(atom),
                "element": self._symbols[atom],
                "position_angstrom": self._position(atom),
            }
            for atom in self._ligand.tolist()
        ]

    def _atom_name(self, atom: int) -> str:
        if self._geometry.atom_names:
            return self._geometry.atom_names[atom]
        return f"{self._symbols[atom]}{self._geometry.serials[atom]}"

    def _position(self, atom: int) -> list[float]:
        return list(self._geometry.positions_angstrom[atom].round(3).tolist())
