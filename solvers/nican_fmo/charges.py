"""Give each atom a formal charge, from the hydrogens present and from valence."""

from collections.abc import Sequence
from dataclasses import dataclass

import gemmi

from nican.errors import InputError
from nican_fmo.bonds import Bonds, connected, overlap_error
from nican_fmo.elements import ION_CHARGES, IS_METAL, SYMBOLS, C, H, N, O
from nican_fmo.geometry import Geometry
from nican_fmo.lewis import Structure, structures
from nican_fmo.valence import RARE, State, Valences

_CLOSE = 3.5
"""Without `charge`, the user is told of a structure that costs only this much more."""
_PROTONATION_STATES = {"HID", "HIE", "HIP", "HSD", "HSE", "HSP", "CYX", "CYM", "ASH", "GLH", "LYN"}
_LISTED_ATOMS = 4


@dataclass(frozen=True)
class Reading:
    """What the structure says of its own charges."""

    states: dict[int, State]
    """Of every atom but the metals of unknown charge."""
    open_metals: list[int]
    groups: list[dict[int, Structure]]
    """Each conjugated group's structures, by charge."""

    @property
    def charge(self) -> int:
        return sum(state.charge for state in self.states.values())


def read_charges(geometry: Geometry, bonds: Bonds, stated: dict[int, int]) -> Reading:
    """Find the likeliest closed-shell structure. `stated` has the charges that the user fixed."""
    valences = Valences.of(geometry, bonds)
    options: dict[int, list[State]] = {}
    open_metals = []
    for atom, number in enumerate(valences.numbers):
        if IS_METAL[number]:
            charge = stated.get(atom, geometry.metal_charges.get(atom, ION_CHARGES.get(number)))
            if charge is None:
                open_metals.append(atom)
            else:
                options[atom] = [State(0, charge)]
        elif atom in stated:
            fitting = {s.pi_bonds for s in valences.states(atom) if s.charge == stated[atom]} or {0}
            options[atom] = [
                State(pi, stated[atom], RARE * (pi not in fitting)) for pi in {0} | fitting
            ]
        elif valences.is_overcrowded(atom):
            partners = bonds.neighbours[atom]
            heavy = [other for other in partners if valences.numbers[other] != H] or partners
            raise overlap_error(geometry, atom, max(heavy, key=lambda p: valences.length(atom, p)))
        else:
            options[atom] = valences.states(atom)

    unsaturated = {atom for atom, states in options.items() if len(states) > 1}
    links = {a: [b for b in bonds.neighbours[a] if b in unsaturated] for a in sorted(unsaturated)}
    groups = [structures(group, options, valences) for group in connected(links)]
    chosen = {atom: states[0] for atom, states in options.items()}
    for group in groups:
        chosen |= _best(group).states
    anions = [atom for atom, state in chosen.items() if state.charge < 0 and atom not in stated]
    for anion in anions if geometry.residues else ():
        for atom in _bare_atoms(anion, geometry, bonds):
            chosen[atom] = chosen[atom]._replace(missing=-chosen[anion].charge, doubtful=True)
    return Reading(chosen, open_metals, groups)


def settle_charges(
    reading: Reading, total: int | None, geometry: Geometry, bonds: Bonds
) -> list[int]:
    """Each atom's charge, agreeing with the job's `total`, which also vouches for unusual ions."""
    if total is not None and not reading.open_metals:
        reading = _nearest_with(total, reading)
    confirmed = reading.charge == total and not reading.open_metals
    doubtful = [
        atom
        for atom, state in reading.states.items()
        if state.doubtful and not (confirmed and (state.missing < 2 or atom in bonds.metals))
    ]
    if doubtful:
        raise unusual_valence_error(doubtful, reading, geometry, bonds)
    charges = [0] * len(geometry.numbers)
    for atom, state in reading.states.items():
        charges[atom] = state.charge
    if reading.open_metals:
        each = _metal_charge(reading, total, geometry)
        for atom in reading.open_metals:
            charges[atom] = each
    return charges


def close_calls(reading: Reading, geometry: Geometry) -> list[str]:
    """Name the conjugated groups whose bond lengths fit two charges about as well."""
    calls = []
    for group in reading.groups:
        best = _best(group)
        charge = best.charge
        rivals = [q for q in group if q != charge and group[q].cost < best.cost + _CLOSE]
        if rivals:
            calls.append(
                f"The conjugated group around {geometry.label(min(best.states))} is taken to have "
                f"charge {charge}, but its bonds also fit {rivals[0]}. State `charge` to choose."
            )
    return calls[:_LISTED_ATOMS]


def unusual_valence_error(
    atoms: Sequence[int], reading: Reading, geometry: Geometry, bonds: Bonds
) -> InputError:
    lacking = [atom for atom in atoms if reading.states[atom].missing]
    shown = lacking or atoms
    sites = "; ".join(
        f"{geometry.label(atom)} is bonded to {len(bonds.neighbours[atom])}"
        for atom in shown[:_LISTED_ATOMS]
    )
    if len(shown) > _LISTED_ATOMS:
        sites += f"; and {len(shown) - _LISTED_ATOMS:,} more atoms are alike"
    if H not in geometry.numbers and lacking:
        fix = (
            "The structure has no hydrogens at all. Add them, with PDBFixer or Reduce for example."
        )
    elif 2 * sum(geometry.numbers[list(atoms)] == H) > sum(geometry.numbers == H):
        fix = 'Most hydrogens have no partner. If the file is in bohr, set `units = "bohr"`.'
    elif lacking:
        fix = "Add the hydrogens, and cap any broken chain."
    else:
        fix = "Check the structure there."
    return InputError(
        f"{'Missing hydrogens' if lacking else 'Unusual valence'}: {sites}. {fix} If an ion is "
        "meant, state the total `charge`, or the atom's own in `atom_charges`. A radical, with "
        "its odd number of electrons, cannot be computed."
    )


def _best(group: dict[int, Structure]) -> Structure:
    return group[min(group, key=lambda charge: (round(group[charge].cost, 6), abs(charge)))]


def _nearest_with(total: int, reading: Reading) -> Reading:
    """Move to `total` by the groups that have a plausible second structure, if they all agree."""
    gap = total - reading.charge
    step = 2 if gap > 0 else -2
    changes = []
    for group in reading.groups if gap else ():
        best = _best(group)
        other = group.get(best.charge + step)
        if other and other.cost < best.cost + RARE and other.doubts <= best.doubts:
            changes.append(other)
    if len(changes) * step != gap:
        return reading
    changed = {atom: state for other in changes for atom, state in other.states.items()}
    return Reading(reading.states | changed, reading.open_metals, reading.groups)


def _bare_atoms(anion: int, geometry: Geometry, bonds: Bonds) -> list[int]:
    """The atoms at an anion that always have a hydrogen, in water, proteins and nucleic acids."""
    residue, numbers, partners = geometry.residues[anion], geometry.numbers, bonds.neighbours
    if anion in bonds.metals and partners[anion]:
        return []
    if residue.is_water:
        return [anion]
    known = gemmi.find_tabulated_residue(residue.name.upper())
    if not (known and known.is_standard()) and residue.name.upper() not in _PROTONATION_STATES:
        return []
    carbons = [p for p in partners[anion] if numbers[p] == C and numbers[anion] == O]
    if numbers[anion] == N or any(len(partners[carbon]) == 4 for carbon in carbons):
        return [anion]
    # An amide that lacks its hydrogen shows the charge on its oxygen.
    amides = [p for carbon in carbons for p in partners[carbon] if numbers[p] == N]
    return [atom for atom in amides if len(partners[atom]) < 3 and atom not in bonds.metals]


def _metal_charge(reading: Reading, total: int | None, geometry: Geometry) -> int:
    """What the job's total leaves for each of the metals that have several common ions."""
    metals = reading.open_metals
    kinds = sorted({SYMBOLS[geometry.numbers[atom]] for atom in metals})
    listed = ", ".join(geometry.label(atom) for atom in metals[:_LISTED_ATOMS])
    example = f"`atom_charges = {{ {kinds[0]} = 2 }}`"
    if total is None or len(kinds) > 1:
        raise InputError(
            f"The structure does not show the charge of {listed}. The other atoms have "
            f"{reading.charge} in all. State "
            f"{'the total `charge`, or ' if len(kinds) == 1 else ''}each metal's, as in {example}."
        )
    each, rest = divmod(total - reading.charge, len(metals))
    if rest or not 0 <= each <= 8:
        raise InputError(
            f"A `charge` of {total} leaves {total - reading.charge} for {listed}, as the other "
            f"atoms have {reading.charge}. Correct it, or state each metal's, as in {example}."
        )
    return each
