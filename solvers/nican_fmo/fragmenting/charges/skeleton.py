"""A structure's atoms and bonds as plain lists, with the questions that valence asks of them."""

import math
from dataclasses import dataclass
from itertools import combinations

from nican_fmo.fragmenting.bonds import Bonds
from nican_fmo.fragmenting.charges.residues import complete_residues
from nican_fmo.model.elements import SALT_METALS, C, H, O
from nican_fmo.model.geometry import Geometry

_LINEAR_DEGREES = 150


@dataclass(frozen=True)
class Skeleton:
    geometry: Geometry
    bonds: Bonds
    numbers: list[int]
    positions: list[list[float]]
    partners: list[list[int]]
    templates: list[str | None]
    """For each atom of a complete standard residue, that residue's standard name."""

    @classmethod
    def of(cls, geometry: Geometry, bonds: Bonds) -> "Skeleton":
        numbers = geometry.numbers.tolist()
        complete = complete_residues(geometry, bonds)
        templates = [complete.get(residue) for residue in geometry.residues]
        return cls(
            geometry,
            bonds,
            numbers,
            geometry.positions_angstrom.tolist(),
            bonds.neighbours,
            templates or [None] * len(numbers),
        )

    def bonded(self, atom: int, *elements: int) -> list[int]:
        """Its partners of these elements."""
        return [other for other in self.partners[atom] if self.numbers[other] in elements]

    def terminal(self, atom: int, *elements: int) -> list[int]:
        """Those of them that have no other partner."""
        return [other for other in self.bonded(atom, *elements) if len(self.partners[other]) == 1]

    def lone_oxygens(self, atom: int) -> int:
        return len(self.terminal(atom, O))

    def is_ligand_of_metal(self, atom: int) -> bool:
        """Whether it touches a metal that forms complexes, as sodium and calcium hardly do."""
        metals = self.bonds.metals.get(atom, ())
        return any(self.numbers[metal] not in SALT_METALS for metal in metals)

    def is_donor(self, atom: int) -> bool:
        """Whether an atom that touches a metal gives it electrons, and is not just near."""
        degree = len(self.partners[atom])
        if self.numbers[atom] == H:
            return not degree
        if self.numbers[atom] == C:  # Not the middle of a carboxylate, nor a neighbour of a donor.
            donors = [p for p in self.partners[atom] if self.numbers[p] not in (C, H)]
            is_beside = any(other in self.bonds.metals for other in donors)
            return degree < 4 and (degree == 1 or not is_beside)
        return degree < 4

    def five_ring(self, atom: int) -> list[int]:
        """A ring of five that holds the atom, or nothing."""
        for left, right in combinations(self.partners[atom], 2):
            for one in self.partners[left]:
                for other in self.partners[right]:
                    ring = [atom, left, one, other, right]
                    if other in self.partners[one] and len(set(ring)) == 5:
                        return ring
        return []

    def length(self, first: int, second: int) -> float:
        return math.dist(self.positions[first], self.positions[second])

    def angles(self, atom: int, partners: list[int] | None = None) -> list[float]:
        """In degrees, between each two of its partners."""
        angles = []
        for first, second in combinations(partners or self.partners[atom], 2):
            a = self.length(atom, first)
            b = self.length(atom, second)
            cosine = (a**2 + b**2 - self.length(first, second) ** 2) / (2 * a * b)
            angles.append(math.degrees(math.acos(max(-1.0, min(1.0, cosine)))))
        return angles

    def axes(self, atom: int, partners: list[int] | None = None) -> int:
        """The straight lines that it makes with two partners."""
        return sum(angle > _LINEAR_DEGREES for angle in self.angles(atom, partners))
