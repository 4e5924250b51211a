"""The closed-shell states that an atom's partners and shape allow it."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from nican_fmo.fragmenting.bonds import Bonds
from nican_fmo.model.elements import (
    COVALENT_RADII_ANGSTROM,
    NEON,
    VALENCE_ELECTRONS,
    B,
    C,
    F,
    H,
    N,
    O,
    P,
    S,
)
from nican_fmo.model.geometry import Geometry

_PLANAR_DEGREES = 344
"""The sum of three bond angles: 328 in a tetrahedron, 348 in a fullerene, 360 in a plane."""
_LINEAR_DEGREES = 150
_AROMATIC, _TRIPLE = 0.02, 0.19
"""The least that such bonds are shortened, in ångström."""

_LENGTHS_ANGSTROM = {
    (C, C): (1.47, 1.335),
    (C, N): (1.40, 1.28),
    (C, O): (1.35, 1.21),
    (N, N): (1.39, 1.25),
    (N, O): (1.36, 1.18),
    (O, O): (1.46, 1.20),
    (O, P): (1.52, 1.42),
    (C, S): (1.76, 1.63),
    (O, S): (1.52, 1.40),
    (S, S): (2.06, 1.85),
}
"""Single and double bonds between conjugated atoms."""
_LONE_OXYGEN_ANGSTROM = 1.32, 1.21
"""On carbon. An enolate's single bond is shorter than an enol's."""
_LONGEST_DOUBLE_ANGSTROM = 0.18
"""Beyond the usual length. Two carbons that have lost a hydrogen each are further apart."""

RARE = 8.0
"""The cost of a state that more often means a faulty structure. An ammonium's charge costs 0."""
_ION_COSTS = {(N, -1): 2.5, (O, -1): 1.75, (N, 1): 0.5, (O, 1): 2.0}
"""They choose where a structure of a given charge puts it."""


class State(NamedTuple):
    pi_bonds: int
    charge: int
    cost: float = 0.0
    missing: int = 0
    """The hydrogens that the atom would lack if this state were not meant."""
    doubtful: bool = False


@dataclass(frozen=True)
class Valences:
    """A structure as plain lists, which are quicker than arrays to read an atom at a time."""

    numbers: list[int]
    positions: list[list[float]]
    bonds: Bonds

    @classmethod
    def of(cls, geometry: Geometry, bonds: Bonds) -> "Valences":
        return cls(geometry.numbers.tolist(), geometry.positions_angstrom.tolist(), bonds)

    def states(self, atom: int) -> list[State]:
        """A nonmetal's states. There is always one without pi bonds, however poor.

        Sulfates, phosphates and their kin are written with charges in place of double bonds,
        so that nearly every atom has an octet.
        """
        number, partners = self.numbers[atom], self.bonds.neighbours[atom]
        if number == H:
            if partners:
                return [State(0, 0)]
            if atom in self.bonds.metals:
                return [State(0, -1)]
            return [State(0, charge, RARE, doubtful=True) for charge in (1, -1)]
        valence, degree = VALENCE_ELECTRONS[number], len(partners)
        if valence == 3:
            return self._boron_states(atom)
        charge = valence - 8 + degree
        if number > NEON and (degree > 4 or (charge > 0 and self._axes(atom))):
            return [State(0, self._hypervalent_charge(atom))]
        most = self._most_pi_bonds(atom)
        states = [self._octet_state(atom, pi, charge + pi, most) for pi in range(most + 1)]
        if valence == 4 and degree == 3 and most:
            states.append(State(0, 1, RARE, missing=1, doubtful=True))
        return states

    def is_overcrowded(self, atom: int) -> bool:
        """Whether it has partners that only a clash can have given it."""
        number, partners = self.numbers[atom], self.bonds.neighbours[atom]
        if number == O and len(partners) == 3:
            return any(self.numbers[other] not in (H, C) for other in partners)
        return len(partners) > {C: 4, N: 4, O: 3, F: 2}.get(number, 12)

    def length(self, first: int, second: int) -> float:
        return math.dist(self.positions[first], self.positions[second])

    def usual_lengths(self, first: int, second: int) -> tuple[float, float]:
        """Of a single and a double bond between these atoms, in ångström."""
        low, high = sorted((self.numbers[first], self.numbers[second]))
        is_terminal = 1 in (len(self.bonds.neighbours[first]), len(self.bonds.neighbours[second]))
        if (low, high) == (C, O) and is_terminal:
            return _LONE_OXYGEN_ANGSTROM
        if (low, high) in _LENGTHS_ANGSTROM:
            return _LENGTHS_ANGSTROM[low, high]
        radii = float(COVALENT_RADII_ANGSTROM[low] + COVALENT_RADII_ANGSTROM[high])
        return radii - 0.02, radii - 0.18

    def may_be_double(self, first: int, second: int) -> bool:
        _, double = self.usual_lengths(first, second)
        return self.length(first, second) < double + _LONGEST_DOUBLE_ANGSTROM

    def _octet_state(self, atom: int, pi: int, charge: int, most: int) -> State:
        """How likely the atom is to have `pi` of the `most` pi bonds that its shape allows."""
        number, partners = self.numbers[atom], self.bonds.neighbours[atom]
        on_metal = atom in self.bonds.metals
        if self._needs_every_pi_bond(atom, most):
            return State(pi, charge, RARE * (most - pi), doubtful=pi < most)
        if charge < -1:
            return State(pi, charge, RARE * -charge, missing=-charge, doubtful=True)
        if charge == -1 and self._is_unlikely_anion(atom, pi):
            if on_metal or self._is_ylide(atom):
                return State(pi, charge, RARE / 2)
            return State(pi, charge, RARE, missing=1, doubtful=True)
        if number == O and pi == 2 and self.numbers[partners[0]] != C:
            return State(pi, charge, RARE, doubtful=True)
        if number == N and len(partners) == 3 and self.lone_oxygens(atom):
            return State(pi, charge, 0.5 * (most - pi))  # A flat one may be an N-oxide's.
        if charge < 0 and on_metal:
            return State(pi, charge)
        # Sulfur and phosphorus carry their oxygens' opposite charges at no cost.
        if charge > 0 and not pi:
            return State(pi, charge)
        return State(pi, charge, _ION_COSTS.get((number, charge), 1.0) * abs(charge))

    def _most_pi_bonds(self, atom: int) -> int:
        number, partners = self.numbers[atom], self.bonds.neighbours[atom]
        valence, degree = VALENCE_ELECTRONS[number], len(partners)
        heavy = [other for other in partners if self.numbers[other] != H]
        if valence > 6 or degree > 3 or (not heavy and valence > 4):
            return 0
        if degree == 3:
            # Programs often add hydrogens well out of the plane, so a short bond counts too.
            short = len(heavy) < 3 and number in (C, N) and self._shortening(atom) > _AROMATIC
            return int(short or (number != O and sum(self._angles(atom)) > _PLANAR_DEGREES))
        if degree == 2:
            return 1 + (number != O and self._axes(atom))
        return 1 + (self._shortening(atom) > _TRIPLE) if heavy else 0

    def _shortening(self, atom: int) -> float:
        """The most by which a bond to a heavy atom falls short of the sum of covalent radii."""
        radii = COVALENT_RADII_ANGSTROM
        gaps = [
            radii[self.numbers[atom]] + radii[self.numbers[other]] - self.length(atom, other)
            for other in self.bonds.neighbours[atom]
            if self.numbers[other] != H
        ]
        return float(max(gaps, default=0))

    def _needs_every_pi_bond(self, atom: int, most: int) -> bool:
        """As the centre of a nitro group, ozone or flat SO3 does, or an azide's middle."""
        number, partners = self.numbers[atom], self.bonds.neighbours[atom]
        if not most or VALENCE_ELECTRONS[number] < 5:
            return False
        if len(partners) == 2 and most == 2:
            return number == N and not any(self.numbers[other] > NEON for other in partners)
        return self.lone_oxygens(atom) > 1

    def lone_oxygens(self, atom: int) -> int:
        partners = self.bonds.neighbours
        return sum(self.numbers[p] == O and len(partners[p]) == 1 for p in partners[atom])

    def _is_unlikely_anion(self, atom: int, pi: int) -> bool:
        number, partners = self.numbers[atom], self.bonds.neighbours[atom]
        if VALENCE_ELECTRONS[number] == 4:
            in_cyanide_or_carbonyl = pi == 2 and self.numbers[partners[0]] != C
            return not in_cyanide_or_carbonyl
        at_end_of_azide = len(partners) == 1 and self._axes(partners[0])
        return number == N and len(partners) == 1 and not at_end_of_azide

    def _is_ylide(self, atom: int) -> bool:
        return any(
            self.numbers[other] > NEON
            and VALENCE_ELECTRONS[self.numbers[other]] + len(self.bonds.neighbours[other]) > 8
            and not any(self.numbers[far] == O for far in self.bonds.neighbours[other])
            for other in self.bonds.neighbours[atom]
        )

    def _boron_states(self, atom: int) -> list[State]:
        partners = self.bonds.neighbours[atom]
        charge = 3 - len(partners)
        if charge < 0:
            in_cage = len(partners) > 4 or any(self.numbers[other] == B for other in partners)
            return [State(0, charge, doubtful=in_cage)]
        if charge == 0:
            return [State(0, 0)]
        return [State(0, charge, RARE, missing=charge, doubtful=True), State(charge, 0)]

    def _hypervalent_charge(self, atom: int) -> int:
        """For PF6-, SF4, I3- and the like, whose straight lines of three atoms share a pair."""
        degree = len(self.bonds.neighbours[atom])
        spare = VALENCE_ELECTRONS[self.numbers[atom]] - degree
        if degree > 4:
            return spare - 2 * (spare > 1)
        return spare - 2 * (4 - degree + self._axes(atom))

    def _axes(self, atom: int) -> int:
        """The straight lines that it makes with two partners."""
        return sum(angle > _LINEAR_DEGREES for angle in self._angles(atom))

    def _angles(self, atom: int) -> list[float]:
        angles = []
        for first, second in combinations(self.bonds.neighbours[atom], 2):
            a, b = self.length(atom, first), self.length(atom, second)
            cosine = (a**2 + b**2 - self.length(first, second) ** 2) / (2 * a * b)
            angles.append(math.degrees(math.acos(max(-1.0, min(1.0, cosine)))))
        return angles
