"""The closed-shell states that an atom's partners allow it.

An atom with v valence electrons, d partners and p pi bonds has an octet at the charge
v - 8 + d + p. Sulfates, phosphates and their kin are written with charges in place of double
bonds, so that nearly every atom has one. Outside the standard residues an atom's shape can forbid a
pi bond, which is how two neighbours that have each lost a hydrogen are told from a double bond.
"""

from typing import NamedTuple

from nican_fmo.fragmenting.charges.ions import is_ordinary_anion, is_ordinary_cation
from nican_fmo.fragmenting.charges.skeleton import Skeleton
from nican_fmo.model.elements import (
    COVALENT_RADII_ANGSTROM,
    NEON,
    VALENCE_ELECTRONS,
    B,
    C,
    H,
    N,
    O,
    P,
    S,
)

_PLANAR_DEGREES = 344
"""The sum of three bond angles: 328 in a tetrahedron, 348 in a fullerene, 360 in a plane."""
_AROMATIC_SHORTENING_ANGSTROM = 0.02
_TRIPLE_SHORTENING_ANGSTROM = 0.19


class BondLengths(NamedTuple):
    """Between conjugated atoms, in ångström."""

    single: float
    double: float
    longest_double: float


_LENGTHS = {
    (C, C): BondLengths(1.47, 1.335, 1.515),
    (C, N): BondLengths(1.40, 1.28, 1.45),
    (C, O): BondLengths(1.35, 1.21, 1.39),
    (N, N): BondLengths(1.39, 1.25, 1.43),
    (N, O): BondLengths(1.36, 1.18, 1.36),
    (O, O): BondLengths(1.46, 1.20, 1.38),
    (O, P): BondLengths(1.52, 1.42, 1.60),
    (C, S): BondLengths(1.76, 1.63, 1.79),
    (O, S): BondLengths(1.52, 1.40, 1.58),
    (S, S): BondLengths(2.06, 1.85, 2.00),
}
_CARBONYL = BondLengths(1.32, 1.21, 1.33)
"""An enolate's single bond is shorter than an enol's."""


class State(NamedTuple):
    pi_bonds: int
    charge: int
    doubtful: bool = False
    """Whether it more often means a faulty structure or a radical."""

    @property
    def missing(self) -> int:
        """The hydrogens or other partners that the atom lacks, if this state is not meant."""
        return -self.charge if self.doubtful and self.charge < 0 else 0


NEUTRAL = (State(0, 0),)


def states_of(skeleton: Skeleton, atom: int) -> tuple[State, ...]:
    """A nonmetal's states. There is always one without pi bonds, however doubtful."""
    number = skeleton.numbers[atom]
    degree = len(skeleton.partners[atom])
    if number == H:
        if degree:
            return NEUTRAL
        if atom in skeleton.bonds.metals:
            return (State(0, -1),)
        return State(0, 1, doubtful=True), State(0, -1, doubtful=True)
    if number == C and degree == 4:
        return NEUTRAL
    if number == B:
        return _boron_states(skeleton, atom)
    valence = VALENCE_ELECTRONS[number]
    charge = valence - 8 + degree
    if number > NEON and (degree > 4 or (charge > 0 and skeleton.axes(atom))):
        return (State(0, _hypervalent_charge(skeleton, atom)),)
    most = _most_pi_bonds(skeleton, atom)
    states = [
        State(pi, charge + pi, _is_doubtful(skeleton, atom, pi, charge + pi, most))
        for pi in range(most + 1)
    ]
    if valence == 4 and degree == 3 and most:
        states.append(State(0, 1, doubtful=True))
    return tuple(states)


def usual_lengths(skeleton: Skeleton, first: int, second: int) -> BondLengths:
    low, high = sorted((skeleton.numbers[first], skeleton.numbers[second]))
    is_terminal = 1 in (len(skeleton.partners[first]), len(skeleton.partners[second]))
    if (low, high) == (C, O) and is_terminal:
        return _CARBONYL
    if (low, high) in _LENGTHS:
        return _LENGTHS[low, high]
    radii = float(COVALENT_RADII_ANGSTROM[low] + COVALENT_RADII_ANGSTROM[high])
    return BondLengths(radii - 0.02, radii - 0.18, radii)


def may_be_double(skeleton: Skeleton, first: int, second: int) -> bool:
    for centre, other in ((first, second), (second, first)):
        # A carboxylate or a nitro group keeps its double bond, and so takes up no stray charge.
        is_trigonal = len(skeleton.partners[centre]) == 3 and skeleton.numbers[centre] in (C, N)
        if is_trigonal and skeleton.lone_oxygens(centre) > 1 and skeleton.numbers[other] != O:
            return False
    if skeleton.templates[first] and skeleton.templates[second]:
        return True
    return skeleton.length(first, second) < usual_lengths(skeleton, first, second).longest_double


def _is_doubtful(skeleton: Skeleton, atom: int, pi_bonds: int, charge: int, most: int) -> bool:
    if _needs_every_pi_bond(skeleton, atom, most):
        return pi_bonds < most
    if charge == -1:
        return not is_ordinary_anion(skeleton, atom, pi_bonds)
    if charge > 0:
        return not is_ordinary_cation(skeleton, atom, pi_bonds)
    if skeleton.numbers[atom] == N and len(skeleton.partners[atom]) == 3:
        # Its lone oxygen is a nitroxide's, or a hydroxylamine's that lacks the hydrogen.
        return any(not skeleton.is_ligand_of_metal(end) for end in skeleton.terminal(atom, O))
    if skeleton.numbers[atom] == O and pi_bonds == 1:
        return _is_nitroxide_nitrogen(skeleton, skeleton.partners[atom][0])
    return charge < -1


def _is_nitroxide_nitrogen(skeleton: Skeleton, atom: int) -> bool:
    is_nitrogen = skeleton.numbers[atom] == N
    return is_nitrogen and len(skeleton.partners[atom]) == 3 and skeleton.lone_oxygens(atom) == 1


def _most_pi_bonds(skeleton: Skeleton, atom: int) -> int:
    number = skeleton.numbers[atom]
    valence = VALENCE_ELECTRONS[number]
    degree = len(skeleton.partners[atom])
    heavy = [other for other in skeleton.partners[atom] if skeleton.numbers[other] != H]
    if valence > 6 or degree > 3 or (not heavy and valence > 4):
        return 0
    if skeleton.templates[atom]:
        return 1 if number in (C, N) or (number == O and degree == 1) else 0
    if degree == 3:
        # Programs often add hydrogens well out of the plane, so a short bond counts too.
        has_hydrogen = len(heavy) < 3 and number in (C, N)
        if has_hydrogen and _shortening(skeleton, atom) > _AROMATIC_SHORTENING_ANGSTROM:
            return 1
        return 1 if number != O and sum(skeleton.angles(atom)) > _PLANAR_DEGREES else 0
    if degree == 2:
        return 2 if number != O and skeleton.axes(atom) else 1
    if not heavy:
        return 0
    return 2 if _shortening(skeleton, atom) > _TRIPLE_SHORTENING_ANGSTROM else 1


def _shortening(skeleton: Skeleton, atom: int) -> float:
    """The most by which a bond to a heavy atom falls short of the sum of covalent radii."""
    radii = COVALENT_RADII_ANGSTROM
    numbers = skeleton.numbers
    gaps = [
        radii[numbers[atom]] + radii[numbers[other]] - skeleton.length(atom, other)
        for other in skeleton.partners[atom]
        if numbers[other] != H
    ]
    return float(max(gaps, default=0))


def _needs_every_pi_bond(skeleton: Skeleton, atom: int, most: int) -> bool:
    """As the centre of a nitro group, ozone or flat SO3 does, or an azide's middle."""
    number = skeleton.numbers[atom]
    partners = skeleton.partners[atom]
    if not most or VALENCE_ELECTRONS[number] < 5:
        return False
    if len(partners) == 2 and most == 2:
        return number == N and len(skeleton.bonded(atom, N, O)) == 2
    is_nitrite = number == N and len(partners) == 2
    return skeleton.lone_oxygens(atom) > 1 and not is_nitrite


def _boron_states(skeleton: Skeleton, atom: int) -> tuple[State, ...]:
    degree = len(skeleton.partners[atom])
    charge = 3 - degree
    if charge < 0:
        in_cage = degree > 4 or bool(skeleton.bonded(atom, B))
        return (State(0, charge, doubtful=in_cage),)
    if charge == 0:
        return NEUTRAL
    return State(0, charge, doubtful=True), State(charge, 0)


def _hypervalent_charge(skeleton: Skeleton, atom: int) -> int:
    """For PF6-, SF4, I3- and the like, whose straight lines of three atoms share a pair."""
    degree = len(skeleton.partners[atom])
    spare = VALENCE_ELECTRONS[skeleton.numbers[atom]] - degree
    if degree > 4:
        return spare - 2 if spare > 1 else spare
    return spare - 2 * (4 - degree + skeleton.axes(atom))
