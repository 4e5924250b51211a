"""Give each fragment its charge, from what the job states and what the structure shows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nican.errors import InputError
from nican_fmo.fragmenting.charges.formal import Choice, Reading, unusual_valence_error
from nican_fmo.fragmenting.names import find_fragments
from nican_fmo.model.elements import SYMBOLS
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.job import FmoJob
from nican_fmo.model.ranges import some
from nican_fmo.model.system import Cut, Fragment

_HIGHEST_METAL_CHARGE = 8


def charge_fragments(
    fragments: Sequence[Fragment], cuts: Sequence[Cut], reading: Reading, job: FmoJob
) -> tuple[list[Fragment], list[str]]:
    """Return the fragments with their charges, and notes on those that the structure disputes."""
    stated = _stated_charges(fragments, job, reading.geometry)
    _check_hydrogens(fragments, stated, reading)

    rest = reading.without({atom for index in stated for atom in fragments[index].atoms})
    total = None if job.charge is None else job.charge - sum(stated.values())
    by_atom = _settle(rest, total, fragments)
    found = [sum(by_atom.get(atom, 0) for atom in each.atoms) for each in fragments]
    charged = [replace(each, charge=stated.get(n, found[n])) for n, each in enumerate(fragments)]
    evident = _evident_charges(fragments, reading)
    _check_total(charged, job, reading.geometry)
    _check_electrons(charged, cuts, evident, reading.geometry)
    disputed = [
        f"fragment {index + 1} ({fragment.name}) has {fragment.charge} for {likely}"
        for index, (fragment, likely) in enumerate(zip(charged, evident, strict=True))
        if likely not in (None, fragment.charge)
    ]
    note = f"The stated charges differ from what the bonds suggest: {some(disputed)}."
    return charged, [note] if disputed else []


def _stated_charges(
    fragments: Sequence[Fragment], job: FmoJob, geometry: Geometry
) -> dict[int, int]:
    stated = dict(enumerate(job.charges or ()))
    named = find_fragments("fragment_charges", list(job.fragment_charges), fragments, geometry)
    entries = zip(named, job.fragment_charges.values(), strict=True)
    # The narrower name wins, as in { SQA = -2, SQA-7 = 0 }.
    for indices, charge in sorted(entries, key=lambda entry: -len(entry[0])):
        stated |= dict.fromkeys(indices, charge)
    return stated


def _settle(reading: Reading, total: int | None, fragments: Sequence[Fragment]) -> dict[int, int]:
    """Each atom's charge. The `total` settles close calls or else the metals, if it is known."""
    owners = {atom: index for index, each in enumerate(fragments) for atom in each.atoms}
    metals = reading.open_metals
    if total is not None and not metals:
        reading = reading.with_total(total)
    is_confirmed = reading.charge == total and not metals
    doubtful = [atom for atom, state in reading.states.items() if state.doubtful]
    bare = [
        a for a in doubtful if not reading.bonds.neighbours[a] and a not in reading.bonds.metals
    ]
    # Several bare atoms can add up to any total: water in bohr would pass as O2- and two protons.
    if total is not None and len(bare) < 2:
        doubtful = [atom for atom in doubtful if not _is_vouched_for(atom, reading, is_confirmed)]
    if doubtful:
        raise unusual_valence_error(doubtful, reading)

    charges = {atom: state.charge for atom, state in reading.states.items()}
    hosts = {owners[atom] for atom in metals}
    if metals:
        charges |= _metal_charges(reading, total, in_one_fragment=len(hosts) == 1)
    if len(hosts) == 1:  # The total fixes that fragment's charge, however its atoms share it.
        reading = reading.without(set(fragments[min(hosts)].atoms))
    # A total that the structure contradicts has a message of its own.
    if total is None or metals or is_confirmed:
        rivals = reading.rivals(total_is_fixed=is_confirmed)
        # Under a fixed total, two groups of one fragment may trade electrons with no effect.
        if len({owners[choice.first_atom] for choice, _ in rivals}) > int(is_confirmed):
            raise _undecided_error(rivals, owners, fragments, charges, total is None and not metals)
    return charges


def _is_vouched_for(atom: int, reading: Reading, is_confirmed: bool) -> bool:
    """Whether a stated total makes a doubtful atom an ion. It does not excuse a bare CH2."""
    geometry, bonds = reading.geometry, reading.bonds
    is_water = bool(geometry.residues) and geometry.residues[atom].is_water
    is_single_atom = not bonds.neighbours[atom] and not is_water
    if reading.open_metals:
        return is_single_atom and atom in bonds.metals
    return is_confirmed and (
        reading.states[atom].missing < 2 or is_single_atom or atom in bonds.metals
    )


def _undecided_error(
    rivals: list[tuple[Choice, int]],
    owners: dict[int, int],
    fragments: Sequence[Fragment],
    charges: dict[int, int],
    total_would_help: bool,
) -> InputError:
    options = {}
    for choice, step in rivals:
        index = owners[choice.first_atom]
        if index not in options:
            charge = sum(charges[atom] for atom in fragments[index].atoms)
            options[index] = charge, charge + step
    listed = [
        f"fragment {index + 1} ({fragments[index].name}) fits both {one} and {other}"
        for index, (one, other) in options.items()
    ]
    index, (example, _) = next(iter(options.items()))
    return InputError(
        f"The geometry does not decide a charge: {some(listed, 4)}. State it by the fragment's "
        f"number or name, as in `--set fragment_charges.{index + 1}={example}`"
        f"{', or state the total `charge`' if total_would_help else ''}. A radical, whose charge "
        "lies between the two, cannot be computed."
    )


def _metal_charges(reading: Reading, total: int | None, in_one_fragment: bool) -> dict[int, int]:
    """What the job's total leaves for the metals that have several common ions."""
    geometry, metals = reading.geometry, reading.open_metals
    kinds = sorted({SYMBOLS[geometry.numbers[atom]] for atom in metals})
    listed = some([geometry.label(atom) for atom in metals], 4)
    fix = (
        f"each metal's, as in `atom_charges = {{ {kinds[0]} = 2 }}`, or its fragment's in "
        "`fragment_charges`"
    )
    total_would_help = in_one_fragment or len(kinds) == 1
    if total is None or not total_would_help:
        raise InputError(
            f"The structure does not show the charge of {listed}. The other atoms have "
            f"{reading.charge} in all. State {'the total `charge`, or ' * total_would_help}{fix}."
        )
    each, rest = divmod(total - reading.charge, len(metals))
    if (rest and not in_one_fragment) or not 0 <= each <= _HIGHEST_METAL_CHARGE:
        raise InputError(
            f"`charge` leaves {total - reading.charge} for {listed}, as the other atoms have "
            f"{reading.charge}. Correct it, or state {fix}."
        )
    return dict.fromkeys(metals, each) | {metals[0]: each + rest}


def _check_hydrogens(
    fragments: Sequence[Fragment], stated: dict[int, int], reading: Reading
) -> None:
    """Stated charges vouch for unusual ions, but only for as many as they can pay for."""
    lacking: list[int] = []
    for index, charge in sorted(stated.items()):
        states = {a: reading.states[a] for a in fragments[index].atoms if a in reading.states}
        missing = {
            atom: state.missing
            for atom, state in states.items()
            if state.missing and atom not in reading.bonds.metals
        }
        # A single one is left to the count of electrons, whose message says more.
        if sum(missing.values()) > max(1, abs(charge)) or (
            2 in missing.values() and charge != sum(state.charge for state in states.values())
        ):
            lacking += missing
    if lacking:
        raise unusual_valence_error(lacking, reading)


def _evident_charges(fragments: Sequence[Fragment], reading: Reading) -> list[int | None]:
    """What the structure alone says of each fragment, where it leaves no doubt."""
    sure = {atom: state.charge for atom, state in reading.states.items() if not state.doubtful}
    for choice, _ in reading.rivals(total_is_fixed=False):
        sure.pop(choice.first_atom, None)
    return [
        sum(sure[atom] for atom in each.atoms) if sure.keys() >= set(each.atoms) else None
        for each in fragments
    ]


def _check_total(fragments: list[Fragment], job: FmoJob, geometry: Geometry) -> None:
    total = sum(fragment.charge for fragment in fragments)
    if job.charge in (None, total):
        return
    if job.charges:
        raise InputError(f"`charge` is {job.charge}, but `charges` add up to {total}. Correct one.")
    ions = [
        f"{f.charge:+} on fragment {n} ({f.name})" for n, f in enumerate(fragments, 1) if f.charge
    ]
    odd = (int(geometry.numbers.sum()) - (job.charge or 0)) % 2
    raise InputError(
        f"`charge` is {job.charge}, but the hydrogens present and the valences give {total}: "
        f"{some(ions) if ions else 'every fragment is neutral'}. "
        f"{f'A charge of {job.charge} also leaves an odd number of electrons. ' if odd else ''}"
        "Look for missing or extra hydrogens, correct `charge`, or state a fragment's own in "
        "`fragment_charges`."
    )


def _check_electrons(
    fragments: list[Fragment], cuts: Sequence[Cut], evident: list[int | None], geometry: Geometry
) -> None:
    nuclear = geometry.numbers.copy()
    np.add.at(nuclear, [cut.attached for cut in cuts], 1)
    np.add.at(nuclear, [cut.detached for cut in cuts], -1)
    for index, (fragment, likely) in enumerate(zip(fragments, evident, strict=True)):
        electrons = int(nuclear[list(fragment.atoms)].sum()) - fragment.charge
        if electrons >= 0 and electrons % 2 == 0:
            continue
        fix = "Check its charge and its hydrogens; only closed shells can be computed."
        if likely not in (None, fragment.charge):
            fix = f"Its bonds suggest a charge of {likely}. {fix}"
        raise InputError(
            f"Fragment {index + 1} ({fragment.name}, charge {fragment.charge}) has "
            f"{'a negative' if electrons < 0 else 'an odd'} number of electrons, {electrons}. {fix}"
        )
