"""Give each fragment its charge, from what the job states and what the structure shows.

A group in doubt is settled by its fragment's stated charge or multiplicity, by the total charge, or
by counter-ions, if these leave one reading. Otherwise it is asked for.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nican.errors import InputError
from nican_fmo.fragmenting.charges.groups import ChargeGroup, Doubt
from nican_fmo.fragmenting.charges.questions import ask, ask_for_metals
from nican_fmo.fragmenting.charges.residues import TEMPLATES
from nican_fmo.fragmenting.charges.skeleton import Skeleton
from nican_fmo.fragmenting.charges.spins import check_spins, check_stated_spin
from nican_fmo.fragmenting.names import by_fragment
from nican_fmo.model.elements import IS_METAL, SYMBOLS, C, H, S
from nican_fmo.model.job import FmoJob
from nican_fmo.model.ranges import some
from nican_fmo.model.system import Cut, Fragment

_HIGHEST_METAL_CHARGE = 8
_RING = 6
_MOST_OPEN_FRAGMENTS = 50
"""With more in doubt, a total charge only confirms that each has its likeliest reading."""


def charge_fragments(
    fragments: Sequence[Fragment],
    cuts: Sequence[Cut],
    groups: Sequence[ChargeGroup],
    skeleton: Skeleton,
    job: FmoJob,
) -> tuple[list[Fragment], list[str]]:
    """Return the fragments with their charges, and notes on those that the structure disputes."""
    geometry = skeleton.geometry
    owner = {atom: index for index, each in enumerate(fragments) for atom in each.atoms}
    held: list[list[ChargeGroup]] = [[] for _ in fragments]
    for group in groups:
        held[owner[group.first_atom]].append(group)
    evident = [None if _in_doubt(own) else _likeliest(own) for own in held]

    stated = dict(enumerate(job.charges or ()))
    stated |= by_fragment("fragment_charges", job.fragment_charges, fragments, geometry)
    multiplicities = by_fragment("multiplicities", job.multiplicities, fragments, geometry)
    check_stated_spin(multiplicities, geometry)
    total = geometry.stated.charge if job.charge is None else job.charge
    if len(fragments) == 1 and total is not None and not stated and multiplicities:
        stated = {0: total}
    for index, charge in stated.items():
        if index not in multiplicities:
            _check_hydrogens(held[index], charge, skeleton, fragments, index)

    charges = {index: charge for index, charge in enumerate(evident) if charge is not None}
    as_radicals = {}
    for index, multiplicity in multiplicities.items():
        protons = _nuclear_charge(fragments[index], cuts, skeleton)
        likely = _radical_charge(held[index], protons, multiplicity, skeleton)
        if index not in charges and likely is not None:
            as_radicals[index] = likely
    guessed = charges | as_radicals | stated
    if total is None or (len(guessed) == len(fragments) and sum(guessed.values()) == total):
        charges |= as_radicals
    charges |= stated
    unsettled = {index: own for index, own in enumerate(held) if index not in charges}
    if unsettled:
        left = None if total is None else total - sum(charges.values())
        if left is not None and len(unsettled) == 1 and unsettled.keys() <= multiplicities.keys():
            charges |= dict.fromkeys(unsettled, left)
        else:
            charges |= _settle(unsettled, left, charges, fragments, skeleton)
    elif len(fragments) == 1 and not stated and _is_oxidation_state(total, held[0], skeleton):
        charges[0] = total or 0

    charged = [
        replace(
            fragment,
            charge=charges[index],
            multiplicity=multiplicities.get(index, 1),
            is_unusual=charges[index] != evident[index]
            or _is_unusual(fragment, held[index], skeleton),
        )
        for index, fragment in enumerate(fragments)
    ]
    _check_total(charged, total, job, skeleton)
    check_spins(charged, held, multiplicities, skeleton)
    _check_electrons(charged, cuts, evident, skeleton)
    disputed = [
        f"fragment {index + 1} ({fragment.name}) has {fragment.charge} for {likely}"
        for index, (fragment, likely) in enumerate(zip(charged, evident, strict=True))
        if likely not in (None, fragment.charge) and index not in multiplicities
    ]
    note = f"The stated charges differ from what the bonds suggest: {some(disputed)}."
    return charged, [note] if disputed else []


def _in_doubt(groups: Sequence[ChargeGroup]) -> list[ChargeGroup]:
    return [group for group in groups if group.doubt]


def _likeliest(groups: Sequence[ChargeGroup]) -> int:
    return sum(group.charge for group in groups)


def _possible(groups: Sequence[ChargeGroup]) -> set[int]:
    """The charges of a fragment that holds these groups, over all their readings."""
    sums = {0}
    for group in groups:
        sums = {so_far + charge for so_far in sums for charge in group.charges}
    return sums


def _settle(
    unsettled: dict[int, list[ChargeGroup]],
    left: int | None,
    settled: dict[int, int],
    fragments: Sequence[Fragment],
    skeleton: Skeleton,
) -> dict[int, int]:
    """The charges of the fragments in doubt, which must add up to `left` if that is known."""
    doubts = {index: _in_doubt(own) for index, own in unsettled.items()}
    every = [group for own in doubts.values() for group in own]
    metals = [group.first_atom for group in every if group.doubt is Doubt.METAL]
    likeliest = {index: _likeliest(own) for index, own in unsettled.items()}
    if metals:
        # An oxide or a dithiolene shares its metal's fragment, so only their sum matters.
        others = {
            index: [group for group in own if not _is_on_metal(group, skeleton)]
            for index, own in doubts.items()
        }
        if any(others.values()):
            raise ask(others, unsettled, fragments, skeleton, total_would_help=False)
        return _share_among_metals(doubts, likeliest, left, settled, skeleton)
    if all(_can_be_confirmed(group, skeleton) for group in every):
        if left is None and _has_counter_ions(every, likeliest, settled, fragments, skeleton):
            return likeliest
        # Several bare atoms can add up to any total: water in bohr would pass as O2- and 2 H+.
        bare = [group for group in every if _is_bare_atom(group, skeleton)]
        # Nor may a sound molecule change its oxidation state to pay for another's lost hydrogens.
        is_mixed = len(doubts) > 1 and len({group.doubt for group in every}) > 1
        if left is not None and len(bare) < 2 and not is_mixed:
            found = _only_sum(unsettled, left)
            if found:
                return found
    raise ask(doubts, unsettled, fragments, skeleton, total_would_help=left is None)


def _is_on_metal(group: ChargeGroup, skeleton: Skeleton) -> bool:
    if group.doubt in (Doubt.METAL, Doubt.LENGTHS):
        atoms = list(group.states)
        return group.doubt is Doubt.METAL or any(map(skeleton.is_ligand_of_metal, atoms))
    on_metal = all(map(skeleton.is_ligand_of_metal, group.doubtful_atoms))
    return group.doubt is Doubt.VALENCE and on_metal and _can_be_confirmed(group, skeleton)


def _is_bare_atom(group: ChargeGroup, skeleton: Skeleton) -> bool:
    atom = group.first_atom
    return not skeleton.partners[atom] and atom not in skeleton.bonds.metals


def _can_be_confirmed(group: ChargeGroup, skeleton: Skeleton) -> bool:
    """No total charge excuses a bare CH2, a water without hydrogens, or a file's own mistake."""
    residues = skeleton.geometry.residues
    for atom in group.doubtful_atoms:
        is_water = bool(residues) and residues[atom].is_water
        is_in_molecule = bool(skeleton.partners[atom]) and atom not in skeleton.bonds.metals
        if group.states[atom].missing > 1 and (is_water or is_in_molecule):
            return False
    return group.doubt is not Doubt.CONTRADICTED


def _only_sum(unsettled: dict[int, list[ChargeGroup]], wanted: int) -> dict[int, int] | None:
    """Each fragment's charge, if just one choice of readings adds up to `wanted`."""
    if len(unsettled) > _MOST_OPEN_FRAGMENTS:
        likeliest = {index: _likeliest(own) for index, own in unsettled.items()}
        return likeliest if sum(likeliest.values()) == wanted else None
    # Each sum so far maps to its one choice, or to None if it has several.
    choices: dict[int, dict[int, int] | None] = {0: {}}
    for index, own in unsettled.items():
        grown: dict[int, dict[int, int] | None] = {}
        for so_far, chosen in choices.items():
            for charge in _possible(own):
                if chosen is None or so_far + charge in grown:
                    grown[so_far + charge] = None
                else:
                    grown[so_far + charge] = chosen | {index: charge}
        choices = grown
    found = choices.get(wanted)
    if found is None:
        return None
    for index, own in unsettled.items():
        # Two atoms that have each lost a hydrogen would pass as a cation and an anion.
        doubted = [group for group in own if group.doubt is Doubt.VALENCE]
        if len(doubted) > 1 and found[index] != _likeliest(own):
            return None
    return found


def _has_counter_ions(
    doubts: list[ChargeGroup],
    likeliest: dict[int, int],
    settled: dict[int, int],
    fragments: Sequence[Fragment],
    skeleton: Skeleton,
) -> bool:
    """Whether the fragments in doubt are the anions of a neutral salt, as in NaOH.

    A protein's charges are no evidence, since they may balance a lost hydrogen by chance.
    """
    if sum(likeliest.values()) + sum(settled.values()) or any(skeleton.templates):
        return False
    if any(charge < 0 for charge in settled.values()):
        return False
    for group in doubts:
        if group.doubt is not Doubt.VALENCE or group.charge >= 0 or _is_bare_atom(group, skeleton):
            return False
    # An ammonium of the same molecule is no counter-ion, but a lithium on its carbanion is.
    return all(
        charge < 0 or IS_METAL[skeleton.geometry.numbers[list(fragments[index].atoms)]].any()
        for index, charge in likeliest.items()
    )


def _share_among_metals(
    doubts: dict[int, list[ChargeGroup]],
    likeliest: dict[int, int],
    left: int | None,
    settled: dict[int, int],
    skeleton: Skeleton,
) -> dict[int, int]:
    """What the total leaves for the metals that have several common ions."""
    metals = {
        index: [group.first_atom for group in own if group.doubt is Doubt.METAL]
        for index, own in doubts.items()
    }
    atoms = [atom for own in metals.values() for atom in own]
    kinds = sorted({SYMBOLS[skeleton.numbers[atom]] for atom in atoms})
    others = sum(likeliest.values()) + sum(settled.values())
    total_would_help = len(metals) == 1 or len(kinds) == 1
    if left is None or not total_would_help:
        raise ask_for_metals(atoms, others, None, total_would_help, skeleton)
    spare = left - sum(likeliest.values())
    each, rest = divmod(spare, len(atoms))
    if (rest and len(metals) > 1) or not 0 <= each <= _HIGHEST_METAL_CHARGE:
        raise ask_for_metals(atoms, others, spare, total_would_help, skeleton)
    return {index: likeliest[index] + each * len(own) + rest for index, own in metals.items()}


def _radical_charge(
    groups: Sequence[ChargeGroup], protons: int, multiplicity: int, skeleton: Skeleton
) -> int | None:
    """A fragment's charge if its doubtful groups are neutral, where that fits its multiplicity."""
    if any(group.doubt in (Doubt.METAL, Doubt.CONTRADICTED) for group in groups):
        return None
    # Beside an ordinary ion in the same group, the radical's own charge is unclear.
    for group in _in_doubt(groups):
        near = {
            other for atom in group.doubtful_atoms for other in (atom, *skeleton.partners[atom])
        }
        beside = sum(state.charge for atom, state in group.states.items() if atom not in near)
        if beside or group.doubt is Doubt.LENGTHS:
            return None
    charge = sum(group.charge for group in groups if not group.doubt)
    return charge if multiplicity > 1 and (protons - charge + multiplicity) % 2 else None


def _is_oxidation_state(total: int | None, groups: list[ChargeGroup], skeleton: Skeleton) -> bool:
    """Whether a lone molecule's stated charge can mean that its pi system has gained a pair."""
    is_conjugated = any(
        number == C and len(partners) < 4
        for number, partners in zip(skeleton.numbers, skeleton.partners, strict=True)
    )
    is_stated_by_atom = bool(skeleton.geometry.stated.atom_charges)
    if total is None or not is_conjugated or is_stated_by_atom or any(skeleton.templates):
        return False
    return abs(total - _likeliest(groups)) == 2 and not any(group.charge for group in groups)


def _check_hydrogens(
    groups: list[ChargeGroup],
    charge: int,
    skeleton: Skeleton,
    fragments: Sequence[Fragment],
    index: int,
) -> None:
    """A stated charge vouches for unusual ions, but only for as many as it can pay for."""
    lacking = [
        abs(group.states[atom].charge)
        for group in groups
        for atom in group.doubtful_atoms
        if atom not in skeleton.bonds.metals
    ]
    # A single one is left to the count of electrons, whose message says more.
    if charge == _likeliest(groups) or sum(lacking) <= 1:
        return
    if charge not in _possible(groups) or sum(lacking) > abs(charge):
        doubts = {index: _in_doubt(groups)}
        raise ask(doubts, {index: groups}, fragments, skeleton, total_would_help=False)


def _is_unusual(fragment: Fragment, groups: list[ChargeGroup], skeleton: Skeleton) -> bool:
    """Whether it has a rare ion, or a side chain with another charge than in neutral water."""
    if any(group.is_unusual for group in groups):
        return True
    # Its hydrogens tell its own residues from the one whose carbonyl it holds.
    names = {skeleton.templates[atom] for atom in fragment.atoms if skeleton.numbers[atom] == H}
    usual = {TEMPLATES[name].side_chain_charge for name in names if name} - {0}
    signs = {np.sign(group.charge) for group in groups}
    if not usual <= signs:
        return True
    return any(
        state.charge < 0
        and (skeleton.numbers[atom] == S or len(group.states) > _RING)
        and skeleton.templates[atom] in ("CYS", "TYR")
        and not skeleton.is_ligand_of_metal(atom)
        for group in groups
        for atom, state in group.states.items()
    )


def _check_total(
    fragments: list[Fragment], wanted: int | None, job: FmoJob, skeleton: Skeleton
) -> None:
    total = sum(fragment.charge for fragment in fragments)
    if wanted is None or wanted == total:
        return
    said = f"`charge` is {wanted}"
    fix = "correct `charge`"
    if job.charge is None:
        said = f"{skeleton.geometry.path or 'The input'} states a charge of {wanted}"
        fix = "set `charge` to overrule it"
    if job.charges:
        raise InputError(f"{said}, but `charges` add up to {total}. Correct one.")
    ions = [
        f"{f.charge:+} on fragment {n} ({f.name})" for n, f in enumerate(fragments, 1) if f.charge
    ]
    odd = (sum(skeleton.numbers) - wanted) % 2
    raise InputError(
        f"{said}, but the hydrogens present and the valences give {total}: "
        f"{some(ions) if ions else 'every fragment is neutral'}. "
        f"{f'A charge of {wanted} also leaves an odd number of electrons. ' if odd else ''}"
        f"Look for missing or extra hydrogens, {fix}, or state a fragment's own in "
        "`fragment_charges`."
    )


def _nuclear_charge(fragment: Fragment, cuts: Sequence[Cut], skeleton: Skeleton) -> int:
    return int(_nuclear_charges(cuts, skeleton)[list(fragment.atoms)].sum())


def _nuclear_charges(cuts: Sequence[Cut], skeleton: Skeleton) -> np.ndarray:
    """Each cut moves one proton from its detached atom's fragment to the other."""
    nuclear = skeleton.geometry.numbers.copy()
    np.add.at(nuclear, [cut.attached for cut in cuts], 1)
    np.add.at(nuclear, [cut.detached for cut in cuts], -1)
    return nuclear


def _check_electrons(
    fragments: list[Fragment], cuts: Sequence[Cut], evident: list[int | None], skeleton: Skeleton
) -> None:
    nuclear = _nuclear_charges(cuts, skeleton)
    for index, (fragment, likely) in enumerate(zip(fragments, evident, strict=True)):
        electrons = int(nuclear[list(fragment.atoms)].sum()) - fragment.charge
        paired = electrons - (fragment.multiplicity - 1)
        if paired >= 0 and paired % 2 == 0:
            continue
        named = f"Fragment {index + 1} ({fragment.name}, charge {fragment.charge})"
        if fragment.multiplicity > 1:
            raise InputError(
                f"{named} has {electrons} electrons, which cannot have a multiplicity of "
                f"{fragment.multiplicity}. Correct `multiplicities`, or `fragment_charges`."
            )
        fix = "Check its charge and its hydrogens. A radical needs an entry in `multiplicities`."
        if likely not in (None, fragment.charge):
            fix = f"Its bonds suggest a charge of {likely}. {fix}"
        raise InputError(
            f"{named} has {'a negative' if electrons < 0 else 'an odd'} number of electrons, "
            f"{electrons}. {fix}"
        )
