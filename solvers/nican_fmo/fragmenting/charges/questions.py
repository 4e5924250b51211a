"""Ask for what a structure does not show: name the group, its readings and the key to set."""

from collections.abc import Sequence

from nican.base.units import count_of
from nican.errors import InputError
from nican_fmo.fragmenting.charges.groups import ChargeGroup, Doubt
from nican_fmo.fragmenting.charges.skeleton import Skeleton
from nican_fmo.model.elements import SYMBOLS, C, H, O
from nican_fmo.model.ranges import some
from nican_fmo.model.system import Fragment

_MOST_LIKELY_IONS = 3
_ORDER = (Doubt.VALENCE, Doubt.LOST_PARTNER, Doubt.CONTRADICTED, Doubt.LENGTHS)
"""A lost hydrogen is the likeliest cause of the other doubts, so it is named first."""


def ask(
    doubts: dict[int, list[ChargeGroup]],
    held: dict[int, list[ChargeGroup]],
    fragments: Sequence[Fragment],
    skeleton: Skeleton,
    total_would_help: bool,
) -> InputError:
    """`doubts` has the groups to ask about, and `held` all groups, both by fragment."""
    every = [(index, group) for index, own in doubts.items() for group in own]
    kind = next(kind for kind in _ORDER if any(group.doubt is kind for _, group in every))
    asked = [(index, group) for index, group in every if group.doubt is kind]
    index, group = asked[0]
    label = skeleton.geometry.label
    fragment = f"fragment {index + 1} ({fragments[index].name})"
    charge = sum(each.charge for each in held[index])
    or_total = ", or state the total `charge`" if total_would_help else ""
    as_ion = f"`--set fragment_charges.{index + 1}={charge}`{or_total}"
    as_radical = f"`--set multiplicities.{index + 1}=2`"

    if kind is Doubt.LOST_PARTNER:
        sulfurs = [label(each.first_atom) for _, each in asked]
        return InputError(
            f"A disulfide has lost its partner: the name CYX or an SSBOND record puts "
            f"{some(sulfurs, 4)} in one, but no sulfur is bonded there. Restore the partner, or "
            f"add a hydrogen to make a cysteine. If a thiolate is meant, use {as_ion}."
        )
    if kind is Doubt.CONTRADICTED:
        in_file = skeleton.geometry.stated.atom_charges
        marked = [f"{in_file[a]:+} on {label(a)}" for a in sorted(group.states) if a in in_file]
        more = f" Other groups that disagree so: {len(asked) - 1:,}." if len(asked) > 1 else ""
        return InputError(
            f"The file states a charge of {some(marked, 4)}, but the hydrogens and partners "
            f"present give that group {group.charge}.{more} Add or remove a hydrogen there, or "
            f"correct the file. To overrule the file, use `--set fragment_charges.{index + 1}="
            f"{charge}`."
        )
    if kind is Doubt.LENGTHS:
        other = charge + group.alternatives[0] - group.charge
        as_ion = f"`--set fragment_charges.{index + 1}={other}`{or_total}"
        others = [f"fragment {each + 1}" for each in dict(asked) if each != index]
        more = f" The same goes for {some(others, 4)}." if others else ""
        return InputError(
            f"The structure does not decide a charge: {fragment} fits both {charge} and {other}, "
            f"by the valences and by the bond lengths around {label(group.first_atom)}.{more} It "
            f"may be either, have lost two hydrogens, or be the radical between them. Add the "
            f"hydrogens, or state the charge as in {as_ion}. A radical also needs {as_radical}."
        )

    atoms = sorted(atom for _, each in asked for atom in each.doubtful_atoms)
    sites = [
        f"{label(atom)} is bonded to {count_of(len(skeleton.partners[atom]), 'atom')}"
        for atom in atoms
    ]
    message = f"{some(sites, 4, '; ')}. {_likeliest_fix(atoms, skeleton, asked)}"
    lacking = [each.states[atom].missing for _, each in asked for atom in each.doubtful_atoms]
    if sum(lacking) > _MOST_LIKELY_IONS and max(lacking) > 1:
        return InputError(
            f"Missing hydrogens: {message} If an ion is meant, state each atom's charge in "
            "`atom_charges`, and for a radical or a carbene its fragment's `multiplicities`."
        )
    return InputError(
        f"{'Missing hydrogens' if any(lacking) else 'Unusual valence'}: {message} If an ion is "
        f"meant, state the charge of {fragment}, as in {as_ion}. If it is a radical, with an "
        f"unpaired electron, use {as_radical}."
    )


def _likeliest_fix(
    atoms: list[int], skeleton: Skeleton, asked: list[tuple[int, ChargeGroup]]
) -> str:
    hydrogens = skeleton.numbers.count(H)
    loose = sum(skeleton.numbers[atom] == H for atom in atoms)
    if not hydrogens and skeleton.numbers.count(C) > 1:
        return "The structure has no hydrogens at all. Add them, as PDBFixer or Reduce can."
    if 2 * loose > hydrogens > 1:
        return 'Most hydrogens have no partner. If the file is in bohr, set `units = "bohr"`.'
    for atom in atoms:
        is_acyl = skeleton.numbers[atom] == C and skeleton.terminal(atom, O)
        if is_acyl and skeleton.templates[atom]:
            return "The chain is broken there. Cap it, or add the terminal oxygen."
    if all(group.charge > 0 for _, group in asked):
        return "Look for an extra hydrogen or a clash."
    return "Add the hydrogens that are missing."


def ask_for_metals(
    metals: list[int], others: int, spare: int | None, total_would_help: bool, skeleton: Skeleton
) -> InputError:
    """`others` is the charge of all other atoms, and `spare` what a stated total leaves."""
    listed = some([skeleton.geometry.label(atom) for atom in metals], 4)
    symbol = SYMBOLS[skeleton.numbers[metals[0]]]
    fix = (
        f"each metal's, as in `atom_charges = {{ {symbol} = 2 }}`, or its fragment's in "
        "`fragment_charges`"
    )
    if spare is not None:
        return InputError(
            f"`charge` leaves {spare} for {listed}, as the other atoms have {others}. "
            f"Correct it, or state {fix}."
        )
    if total_would_help:
        fix = f"the total `charge`, or {fix}"
    return InputError(
        f"The structure does not show the charge of {listed}. The other atoms have {others} in "
        f"all. State {fix}."
    )
