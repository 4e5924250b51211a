"""Ask for a multiplicity where all electrons could be paired, but ordinarily are not."""

from collections.abc import Sequence

from nican.errors import InputError
from nican_fmo.fragmenting.charges.groups import ChargeGroup
from nican_fmo.fragmenting.charges.skeleton import Skeleton
from nican_fmo.model.elements import D_BLOCK, SYMBOLS, VALENCE_ELECTRONS, C, H, O, P
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.system import Fragment

_SHELLS = (
    (range(21, 30), 18, 10),
    (range(39, 48), 36, 10),
    (range(58, 71), 54, 14),
    (range(72, 80), 68, 10),
    (range(90, 103), 86, 14),
)
"""Metals, the electrons below their d or f shell, and what that shell holds."""
_LONGEST_DIOXYGEN_ANGSTROM = 1.28
_COBALT = 27
_COPPER = 29


def check_stated_spin(multiplicities: dict[int, int], geometry: Geometry) -> None:
    if geometry.stated.unpaired and not multiplicities:
        raise InputError(
            f"{geometry.path or 'The input'} states unpaired electrons, so it is an open shell. "
            "Say which fragments hold them, as in `--set multiplicities.1=2`."
        )


def check_spins(
    fragments: Sequence[Fragment],
    held: Sequence[list[ChargeGroup]],
    multiplicities: dict[int, int],
    skeleton: Skeleton,
) -> None:
    geometry = skeleton.geometry
    if geometry.stated.unpaired == 0:
        return
    for index, fragment in enumerate(fragments):
        if index in multiplicities:
            continue
        named = f"Fragment {index + 1} ({fragment.name}, charge {fragment.charge})"
        if _is_like_dioxygen(fragment, skeleton):
            raise InputError(
                f"{named} is ordinarily a triplet, a radical with two unpaired electrons. Remove "
                f"it, or state its multiplicity: `--set multiplicities.{index + 1}=3`, or 1 for "
                "the excited singlet."
            )
        metal = _high_spin_candidate(fragment, held[index], skeleton)
        if metal is not None:
            raise InputError(
                f"{named} holds {geometry.label(metal)}, whose partly filled shell may have "
                f"unpaired electrons. State its multiplicity, as in `--set "
                f"multiplicities.{index + 1}=1` for low-spin {SYMBOLS[skeleton.numbers[metal]]}."
            )


def _is_like_dioxygen(fragment: Fragment, skeleton: Skeleton) -> bool:
    valences = [VALENCE_ELECTRONS.get(skeleton.numbers[atom]) for atom in fragment.atoms[:3]]
    if valences == [6, 6] and not fragment.charge:
        return True
    # With other molecules in its fragment, it still has no partner but its twin.
    return len(fragment.atoms) > 2 and any(
        skeleton.numbers[atom] == O
        and len(skeleton.partners[atom]) == 1
        and skeleton.terminal(atom, O)
        and not {atom, *skeleton.partners[atom]} & skeleton.bonds.metals.keys()
        and skeleton.length(atom, skeleton.partners[atom][0]) < _LONGEST_DIOXYGEN_ANGSTROM
        for atom in fragment.atoms
    )


def _high_spin_candidate(
    fragment: Fragment, groups: list[ChargeGroup], skeleton: Skeleton
) -> int | None:
    """A metal with a partly filled shell, unless its ligands are known to pair the electrons."""
    metals = [
        (group, core, room)
        for group in groups
        for elements, core, room in _SHELLS
        if skeleton.numbers[group.first_atom] in elements
    ]
    # What the fragment's charge holds beyond its groups' belongs to these metals.
    spare = fragment.charge - sum(group.charge for group in groups)
    for group, core, room in metals:
        atom = group.first_atom
        electrons = skeleton.numbers[atom] - core - group.charge - spare / len(metals)
        if 0 < electrons < room and not _is_low_spin(atom, electrons, skeleton):
            return atom
    return None


def _is_low_spin(metal: int, electrons: float, skeleton: Skeleton) -> bool:
    number = skeleton.numbers[metal]
    touching = [atom for atom, metals in skeleton.bonds.metals.items() if metal in metals]
    donors = [atom for atom in touching if skeleton.is_donor(atom)]
    if electrons not in (6, 8) or not donors or number not in D_BLOCK:
        return False
    # The fields of the later rows, of carbon, phosphines and hydrides, and on Co(III) are strong.
    if number > _COPPER or any(skeleton.numbers[atom] in (C, P, H) for atom in donors):
        return True
    if electrons == 6:
        return number == _COBALT and len(donors) == 6
    return len(donors) == 4 and skeleton.axes(metal, donors) == 2  # Square planar d8.
