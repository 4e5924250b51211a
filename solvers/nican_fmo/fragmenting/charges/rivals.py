"""Notice when a conjugated group may have two more or two fewer electrons than valence suggests.

A quinone has the atoms and bonds of its dianion, and of a hydroquinone that lacks two hydrogens.
Valence takes them all for the quinone. This check never changes that charge: it only decides
whether to ask. Each reading has a strain, in ångström:

    strain = sum over double bonds of (length - halfway between a single and a double bond)
             + an allowance for each charged atom - an allowance for each aromatic ring
"""

from nican_fmo.fragmenting.charges.lewis import LewisStructure, cheapest
from nican_fmo.fragmenting.charges.skeleton import Skeleton
from nican_fmo.fragmenting.charges.valence import State, usual_lengths
from nican_fmo.model.elements import C, N

# The allowances, in ångström. They were set so that drug-like ligands are seldom asked about, while
# quinones' dianions, viologens and ligands that lack two hydrogens always are.
_AROMATIC_RING = 0.1
_ORDINARY_ANION = -0.02
_OXYGEN_ANION = 0.0
_NITROGEN_ANION = 0.05
_ORDINARY_CATION = 0.06
_CARBON_ION = 0.08
_CARBON_ION_IN_RING_OF_EIGHT = 0.04
"""Cyclooctatetraene is the one hydrocarbon that is often met as a dianion."""
_RULED_OUT = 1.0


def rival_charges(
    skeleton: Skeleton,
    atoms: list[int],
    options: dict[int, tuple[State, ...]],
    bonds: list[tuple[int, int]],
    likeliest: LewisStructure,
) -> tuple[int, ...]:
    """The charges two away that have less strain. `bonds` joins places in `atoms`."""
    excesses = []
    for a, b in bonds:
        usual = usual_lengths(skeleton, atoms[a], atoms[b])
        halfway = (usual.single + usual.double) / 2
        excesses.append((a, b, skeleton.length(atoms[a], atoms[b]) - halfway))
    rings = _small_rings(skeleton, atoms)
    in_eight = {atoms[place] for ring in rings if len(ring) == 8 for place in ring}
    allowances = tuple(
        tuple((each, _allowance(skeleton, atom, each, atom in in_eight)) for each in options[atom])
        for atom in atoms
    )
    readings = cheapest(allowances, tuple(excesses))
    numbers = [skeleton.numbers[atom] for atom in atoms]

    def strain(reading: LewisStructure) -> float:
        return reading.cost - _AROMATIC_RING * _aromatic_rings(reading, rings, numbers)

    # The search knows no rings, so the likeliest states may have less strain than what it finds.
    kept = tuple(
        tuple(option for option in own if option[0] == state)
        for own, state in zip(allowances, likeliest.states, strict=True)
    )
    [(charge, same_states)] = cheapest(kept, tuple(excesses)).items()
    least = min(strain(readings[charge]), strain(same_states))
    others = (other for other in (charge - 2, charge + 2) if other in readings)
    return tuple(other for other in others if strain(readings[other]) < least)


def _allowance(skeleton: Skeleton, atom: int, state: State, is_in_ring_of_eight: bool) -> float:
    if not state.charge:
        return _RULED_OUT if state.doubtful else 0.0
    if skeleton.templates[atom]:
        return _RULED_OUT
    if skeleton.numbers[atom] == C:
        return _CARBON_ION_IN_RING_OF_EIGHT if is_in_ring_of_eight else _CARBON_ION
    if state.charge > 0:
        return _RULED_OUT if state.doubtful else _ORDINARY_CATION
    if not state.doubtful and not skeleton.is_ligand_of_metal(atom):
        return _ORDINARY_ANION
    return _NITROGEN_ANION if skeleton.numbers[atom] == N else _OXYGEN_ANION


def _small_rings(skeleton: Skeleton, atoms: list[int]) -> list[set[int]]:
    """The group's rings of up to eight, as places in `atoms`."""
    place = {atom: index for index, atom in enumerate(atoms)}
    partners = [[place[p] for p in skeleton.partners[atom] if p in place] for atom in atoms]
    rings = []
    paths = [[start] for start in range(len(atoms))]
    while paths:
        path = paths.pop()
        # Each ring is found once: from its lowest atom, and towards the lower neighbour.
        if len(path) > 2 and path[0] in partners[path[-1]]:
            if path[1] < path[-1]:
                rings.append(set(path))
        elif len(path) < 8:
            onward = [p for p in partners[path[-1]] if p > path[0] and p not in path]
            paths += [[*path, p] for p in onward if set(partners[p]).isdisjoint(path[1:-1])]
    return rings


def _aromatic_rings(reading: LewisStructure, rings: list[set[int]], numbers: list[int]) -> int:
    """Those with 4n + 2 pi electrons. A carbonyl adds none, and a C=C that leaves it spoils one."""
    electrons = [0 if state.charge > 0 else 2 for state in reading.states]
    spoilt = set()
    for a, b in reading.multiple_bonds:
        if any(ring.issuperset((a, b)) for ring in rings):
            electrons[a] = electrons[b] = 1
        else:
            electrons[a] = electrons[b] = 0
            if numbers[a] == numbers[b] == C:
                spoilt |= {a, b}
    whole = [ring for ring in rings if ring.isdisjoint(spoilt)]
    return sum(sum(electrons[atom] for atom in ring) % 4 == 2 for ring in whole)
