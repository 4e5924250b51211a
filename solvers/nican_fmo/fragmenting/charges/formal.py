"""Give each atom a formal charge, from the hydrogens present and from valence."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from nican.errors import InputError
from nican_fmo.fragmenting.bonds import Bonds, connected, overlap_error
from nican_fmo.fragmenting.charges.lewis import Group
from nican_fmo.fragmenting.charges.resonance import Candidate, candidates
from nican_fmo.fragmenting.charges.valence import RARE, State, Valences
from nican_fmo.model.elements import ION_CHARGES, IS_METAL, C, H, N, O, atomic_number
from nican_fmo.model.geometry import Geometry
from nican_fmo.model.limits import MAX_FRAGMENT_ATOMS
from nican_fmo.model.ranges import some

_CLOSE = 2.0
"""The difference in cost below which the structure does not decide between two charges."""
_REFUTED = 10.0
"""The difference in cost that not even the job's total charge can overcome."""


@dataclass(frozen=True, eq=False)
class Choice:
    """The charges that a conjugated group can have, and the one that it is given."""

    candidates: dict[int, Candidate]
    charge: int

    @property
    def states(self) -> dict[int, State]:
        return self.candidates[self.charge].structure.states

    @property
    def first_atom(self) -> int:
        return min(self.states)

    def extra_cost(self, step: int) -> float:
        """Of a charge that is higher by `step`."""
        other = self.candidates.get(self.charge + step)
        return other.cost - self.candidates[self.charge].cost if other else np.inf

    @property
    def close_steps(self) -> list[int]:
        steps = (charge - self.charge for charge in sorted(self.candidates))
        return [step for step in steps if step and self.extra_cost(step) < self._margin(step)]

    def _margin(self, step: int) -> float:
        """A crude geometry can make one atom of a neutral molecule look doubtful."""
        is_neutral = self.charge + step == 0
        return _REFUTED if is_neutral and self.candidates[0].structure.doubts == 1 else _CLOSE


@dataclass(frozen=True)
class Reading:
    """What a structure, or a part of it, says of its own charges."""

    geometry: Geometry
    bonds: Bonds
    states: dict[int, State]
    """Of every atom but the open metals."""
    open_metals: list[int]
    """Those whose charge is unknown."""
    choices: list[Choice]

    @cached_property
    def charge(self) -> int:
        return sum(state.charge for state in self.states.values())

    def without(self, atoms: Collection[int]) -> "Reading":
        """The rest, once whole fragments are taken away."""
        return replace(
            self,
            states={atom: state for atom, state in self.states.items() if atom not in atoms},
            open_metals=[atom for atom in self.open_metals if atom not in atoms],
            choices=[choice for choice in self.choices if choice.first_atom not in atoms],
        )

    def with_total(self, total: int) -> "Reading":
        """Change the groups that it costs least to change. If too few can, change none."""
        needed, odd = divmod(abs(total - self.charge), 2)
        step = 2 if total > self.charge else -2
        movable = [choice for choice in self.choices if choice.extra_cost(step) < _REFUTED]
        if any(state.doubtful for state in self.states.values()):
            # A sound molecule must not pay for hydrogens that are missing elsewhere.
            movable = [each for each in movable if each.candidates[each.charge].structure.doubts]
        if odd or not 0 < needed <= len(movable):
            return self
        movable.sort(key=lambda choice: choice.extra_cost(step))
        moved = {each: replace(each, charge=each.charge + step) for each in movable[:needed]}
        changed = {atom: state for each in moved.values() for atom, state in each.states.items()}
        choices = [moved.get(choice, choice) for choice in self.choices]
        return replace(self, states=self.states | changed, choices=choices)

    def rivals(self, total_is_fixed: bool) -> list[tuple[Choice, int]]:
        """The groups that might as well have another charge, each with the step to it."""
        if not total_is_fixed:
            return [(choice, step) for choice in self.choices for step in choice.close_steps[:1]]
        # One group's gain must be another's loss, and one of the two cheapest of each is free.
        gains, losses = (
            sorted(self.choices, key=lambda choice: choice.extra_cost(step))[:2] for step in (2, -2)
        )
        for gain, loss in product(gains, losses):
            if gain is not loss and gain.extra_cost(2) + loss.extra_cost(-2) < _CLOSE:
                return [(gain, 2), (loss, -2)]
        return []


def read_charges(geometry: Geometry, bonds: Bonds, atom_charges: dict[str, int]) -> Reading:
    """Find the likeliest closed-shell structure that has the job's `atom_charges`."""
    valences = Valences.of(geometry, bonds)
    stated = _by_atom(atom_charges, geometry)
    paired_metals = {atom for pair in bonds.metal_pairs for atom in pair}
    options: dict[int, list[State]] = {}
    open_metals = []
    for atom, number in enumerate(valences.numbers):
        if IS_METAL[number]:
            usual = None if atom in paired_metals else ION_CHARGES.get(number)
            charge = stated.get(atom, geometry.stated.atom_charges.get(atom, usual))
            if charge is None:
                open_metals.append(atom)
            else:
                options[atom] = [State(0, charge)]
        elif atom in stated:
            options[atom] = _states_with(stated[atom], valences.states(atom))
        elif valences.is_overcrowded(atom):
            partners = bonds.neighbours[atom]
            heavy = [other for other in partners if valences.numbers[other] != H] or partners
            raise overlap_error(geometry, atom, max(heavy, key=lambda p: valences.length(atom, p)))
        else:
            options[atom] = valences.states(atom)

    unsaturated = {atom for atom, states in options.items() if len(states) > 1}
    links = {a: [b for b in bonds.neighbours[a] if b in unsaturated] for a in sorted(unsaturated)}
    choices = [_choose(atoms, options, valences, geometry) for atoms in connected(links)]
    chosen = {atom: states[0] for atom, states in options.items()}
    for choice in choices:
        chosen |= choice.states
    anions = [atom for atom, state in chosen.items() if state.charge < 0 and atom not in stated]
    for anion in anions if geometry.residues else ():
        for atom in _bare_atoms(anion, geometry, bonds):
            chosen[atom] = chosen[atom]._replace(missing=-chosen[anion].charge, doubtful=True)
    return Reading(geometry, bonds, chosen, open_metals, choices)


def unusual_valence_error(atoms: Sequence[int], reading: Reading) -> InputError:
    geometry, partners = reading.geometry, reading.bonds.neighbours
    lacking = [atom for atom in atoms if reading.states[atom].missing]
    sites = [f"{geometry.label(a)} is bonded to {len(partners[a])}" for a in lacking or atoms]
    is_hydrogen = geometry.numbers == H
    if lacking and not is_hydrogen.any():
        fix = "The structure has no hydrogens at all. Add them, as PDBFixer or Reduce can."
    elif 2 * is_hydrogen[list(atoms)].sum() > is_hydrogen.sum() > 1:
        fix = 'Most hydrogens have no partner. If the file is in bohr, set `units = "bohr"`.'
    elif lacking:
        fix = "Add the hydrogens, and cap any broken chain."
    else:
        fix = "Check the structure there."
    return InputError(
        f"{'Missing hydrogens' if lacking else 'Unusual valence'}: {some(sites, 4, '; ')}. {fix} "
        "If an ion is meant, state the total `charge`, or the atom's own in `atom_charges`. A "
        "radical, with its odd number of electrons, cannot be computed."
    )


def _by_atom(atom_charges: dict[str, int], geometry: Geometry) -> dict[int, int]:
    by_element: dict[int, int] = {}
    by_atom: dict[int, int] = {}
    for key, charge in atom_charges.items():
        if key.isdecimal():
            by_atom[geometry.find(int(key), "atom_charges")] = charge
            continue
        atoms = np.flatnonzero(geometry.numbers == atomic_number(key)).tolist()
        if not atoms:
            raise InputError(
                f"`atom_charges` names '{key}', which is neither an atom's number nor the symbol "
                "of an element in the geometry."
            )
        by_element |= dict.fromkeys(atoms, charge)
    return by_element | by_atom


def _states_with(charge: int, states: list[State]) -> list[State]:
    """An atom's states once the user vouches for its charge. One has no pi bonds, as ever."""
    fitting = {state.pi_bonds for state in states if state.charge == charge} or {0}
    return [State(pi, charge, RARE * (pi not in fitting)) for pi in sorted({0} | fitting)]


def _choose(
    atoms: list[int], options: dict[int, list[State]], valences: Valences, geometry: Geometry
) -> Choice:
    if len(atoms) > MAX_FRAGMENT_ATOMS:
        raise InputError(
            f"The conjugated group around {geometry.label(atoms[0])} has {len(atoms):,} atoms, "
            f"over the limit of {MAX_FRAGMENT_ATOMS:,} for a fragment. It cannot be cut, so use a "
            "smaller model."
        )
    found = candidates(Group(atoms, options, valences), valences)
    fewest_doubts = min(candidate.structure.doubts for candidate in found.values())
    sound = [charge for charge in found if found[charge].structure.doubts == fewest_doubts]
    if geometry.residues and all(r.is_standard for r in {geometry.residues[a] for a in atoms}):
        # These have one oxidation state, however a snapshot of their vibrations stretches them.
        charge = min(sound, key=lambda charge: (abs(charge), found[charge].cost))
        return Choice({charge: found[charge]}, charge)
    return Choice(found, min(sound, key=lambda charge: found[charge].cost))


def _bare_atoms(anion: int, geometry: Geometry, bonds: Bonds) -> list[int]:
    """The atoms at an anion that always have a hydrogen, in water, proteins and nucleic acids."""
    residue, numbers, partners = geometry.residues[anion], geometry.numbers, bonds.neighbours
    if anion in bonds.metals and partners[anion]:
        return []
    if residue.is_water:
        return [anion]
    if not residue.is_standard:
        return []
    carbons = [p for p in partners[anion] if numbers[p] == C and numbers[anion] == O]
    if numbers[anion] == N or any(len(partners[carbon]) == 4 for carbon in carbons):
        return [anion]
    # An amide that lacks its hydrogen shows the charge on its oxygen.
    amides = [p for carbon in carbons for p in partners[carbon] if numbers[p] == N]
    return [atom for atom in amides if len(partners[atom]) < 3 and atom not in bonds.metals]
