"""The charged atoms that need no confirming.

They are those of groups that are ordinarily ions in water, and the pairs of opposite charges with
which a neutral group such as nitro or sulfonyl is written. Any other charge is more often a lost
hydrogen or a radical, and is asked for.
"""

from nican_fmo.fragmenting.charges.skeleton import Skeleton
from nican_fmo.model.elements import NEON, VALENCE_ELECTRONS, C, H, N, O, P, S

# Valence electrons.
_CARBON_GROUP = 4
_CHALCOGEN = 6
_HALOGEN = 7

_IODINE = 53


def is_ordinary_anion(skeleton: Skeleton, atom: int, pi_bonds: int) -> bool:
    """Of an atom that has a charge of -1 with so many pi bonds."""
    if skeleton.is_ligand_of_metal(atom):
        # In a protein, a water or an alcohol on zinc is as likely to have just lost its hydrogen.
        may_have_lost_one = skeleton.numbers[atom] in (N, O) and skeleton.geometry.has_residues
        if not may_have_lost_one or _is_imidazole(skeleton, atom):
            return True
    return is_anion_in_water(skeleton, atom, pi_bonds)


def is_anion_in_water(skeleton: Skeleton, atom: int, pi_bonds: int) -> bool:
    """The same, with no help from a metal."""
    number = skeleton.numbers[atom]
    partners = skeleton.partners[atom]
    valence = VALENCE_ELECTRONS[number]
    if valence == _HALOGEN:
        return True
    if not partners:
        return False
    if any(_balances(skeleton, centre) for centre in partners):
        return True
    if valence == _CHALCOGEN:
        return _is_acidic_side_chain(skeleton, atom) or _is_on_oxyacid(skeleton, partners[0])
    if valence == _CARBON_GROUP:  # Carbon monoxide and isocyanides, but not cyanide.
        other = partners[0]
        is_isocyanide = skeleton.numbers[other] == N and len(skeleton.partners[other]) == 2
        return pi_bonds == 2 and (skeleton.numbers[other] == O or is_isocyanide)
    if number != N:
        return False
    if len(partners) == 1:  # The end of an azide, or of a diazo group.
        return skeleton.numbers[partners[0]] == N and bool(skeleton.axes(partners[0]))
    return _is_tetrazolide(skeleton, atom) or _is_acyl_sulfonamide(skeleton, atom)


def is_ordinary_cation(skeleton: Skeleton, atom: int, pi_bonds: int) -> bool:
    """Of an atom whose octet gives it a positive charge with so many pi bonds."""
    number = skeleton.numbers[atom]
    partners = skeleton.partners[atom]
    if number == N:
        is_amide = any(skeleton.lone_oxygens(p) for p in skeleton.bonded(atom, C, S))
        return pi_bonds != 1 or not is_amide or bool(skeleton.lone_oxygens(atom))
    if number == O:
        is_hydronium = len(skeleton.bonded(atom, H)) == 3
        is_carbon_monoxide = len(partners) == 1 and len(skeleton.partners[partners[0]]) == 1
        is_carbon_monoxide = is_carbon_monoxide and skeleton.numbers[partners[0]] == C
        return is_hydronium or is_carbon_monoxide or skeleton.lone_oxygens(atom) == 2
    if VALENCE_ELECTRONS[number] == _HALOGEN:  # Perchlorate and iodonium.
        return number == _IODINE or bool(skeleton.lone_oxygens(atom))
    # Sulfonium and phosphonium, and the centres of oxyacids.
    return not pi_bonds or skeleton.lone_oxygens(atom) > 1


def _balances(skeleton: Skeleton, centre: int) -> bool:
    """Whether a heavy centre's charge pays for all its bare partners, as in an ylide."""
    number = skeleton.numbers[centre]
    if number <= NEON:
        return False
    partners = skeleton.partners[centre]
    charge = VALENCE_ELECTRONS[number] - 8 + len(partners)
    bare = [
        other
        for other in partners
        if skeleton.numbers[other] != H
        and len(skeleton.partners[other]) < 8 - VALENCE_ELECTRONS[skeleton.numbers[other]]
        and (skeleton.numbers[other] != C or not _is_unsaturated(skeleton, other))
    ]
    return 0 < len(bare) <= charge


def _is_unsaturated(skeleton: Skeleton, carbon: int) -> bool:
    others = skeleton.bonded(carbon, C, N)
    return any(
        len(skeleton.partners[p]) < 8 - VALENCE_ELECTRONS[skeleton.numbers[p]] for p in others
    )


def _is_imidazole(skeleton: Skeleton, atom: int) -> bool:
    return skeleton.templates[atom] == "HIS" and bool(skeleton.five_ring(atom))


def _is_acidic_side_chain(skeleton: Skeleton, atom: int) -> bool:
    """A cysteine's or a tyrosine's hydrogens decide its charge."""
    template = skeleton.templates[atom]
    if template == "CYS":
        return skeleton.numbers[atom] == S
    [carbon] = skeleton.partners[atom]
    in_ring = [other for other in skeleton.bonded(carbon, C) if len(skeleton.partners[other]) == 3]
    return template == "TYR" and len(in_ring) == 2


def _is_on_oxyacid(skeleton: Skeleton, centre: int) -> bool:
    """Carboxylate, phosphate, sulfate, nitrate and their kin, with nitro groups and N-oxides."""
    number = skeleton.numbers[centre]
    degree = len(skeleton.partners[centre])
    ends = len(skeleton.terminal(centre, O, S))
    if number == C:
        is_cyanate = degree == 2 and bool(skeleton.terminal(centre, N))
        return is_cyanate or (degree == 3 and ends > 1)
    if number == N:  # With two oxygens alone it may be nitrite or the radical NO2.
        return degree > 2 or (degree == 2 and bool(skeleton.axes(centre)))
    if number == P:  # With three partners it has lost the oxygen of the residue before it.
        return degree > 3
    if VALENCE_ELECTRONS[number] == _CHALCOGEN and degree == 2:
        return ends == 2  # Ozone and sulfur dioxide.
    return number > NEON and degree > 2


def _is_tetrazolide(skeleton: Skeleton, atom: int) -> bool:
    nitrogens = [other for other in skeleton.five_ring(atom) if skeleton.numbers[other] == N]
    return len(nitrogens) > 3 and all(len(skeleton.partners[other]) == 2 for other in nitrogens)


def _is_acyl_sulfonamide(skeleton: Skeleton, atom: int) -> bool:
    """A nitrogen between a sulfonyl group and a carbonyl or a second sulfonyl group."""
    sulfonyls = [p for p in skeleton.bonded(atom, S) if skeleton.lone_oxygens(p) == 2]
    carbonyls = [p for p in skeleton.bonded(atom, C) if skeleton.lone_oxygens(p)]
    return bool(sulfonyls) and len(sulfonyls) + len(carbonyls) == 2
