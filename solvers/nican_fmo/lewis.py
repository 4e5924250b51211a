"""Place double and triple bonds in a conjugated group, to learn which charges it can have.

Bond lengths decide between structures that the graph alone allows, such as a quinone and its
dianion. The search is a dynamic programme over the atoms in breadth-first order.
"""

import heapq
from dataclasses import dataclass
from itertools import product
from typing import Any

from nican_fmo.elements import COVALENT_RADII_ANGSTROM, C, N, O
from nican_fmo.valence import State, Valences

_DOUBLE_BOND_RADII_ANGSTROM = {C: 0.67, N: 0.63, O: 0.56}
_COST_PER_ANGSTROM = 20.0
_MOST_STRAIN = 3.5
"""Reached at 1.515 Å between carbons. Such a bond is single, whatever the angles say."""
_MULTIPLE_CHARGE_COST = 1.5
"""So that bond lengths must speak clearly before a neutral ligand is read as a double ion."""
_KEPT = 2000
"""Partial structures kept at each step. Only sheets much wider than a fullerene have more."""


@dataclass(frozen=True)
class Structure:
    charge: int
    cost: float
    states: dict[int, State]

    @property
    def doubts(self) -> int:
        return sum(state.doubtful for state in self.states.values())


def structures(
    group: list[int], states: dict[int, list[State]], valences: Valences
) -> dict[int, Structure]:
    """The cheapest structure for each total charge that the atoms of `group` can have."""
    place = {atom: index for index, atom in enumerate(group)}
    # A key holds the pi bonds promised to the coming atoms, four bits each, and the charge so far.
    # A value holds the cost, and the states chosen as a linked list.
    partial: dict[tuple[int, int], tuple[float, Any]] = {(0, 0): (0.0, None)}
    for atom in group:
        moves = _moves(atom, place, states, valences)
        grown: dict[tuple[int, int], tuple[float, Any]] = {}
        for (promised, charge), (cost, chosen) in partial.items():
            for state, promises, price in moves.get(promised & 15, ()):
                key = ((promised + promises) >> 4, charge + state.charge)
                if key not in grown or cost + price < grown[key][0]:
                    grown[key] = (cost + price, (state, chosen))
        partial = grown
        if len(grown) > _KEPT:
            # A structure that promises nothing can always be finished.
            finishable = [item for item in grown.items() if not item[0][0]]
            partial = dict(heapq.nsmallest(_KEPT, grown.items(), lambda i: i[1][0]) + finishable)
    found = {}
    for (_, charge), (cost, chosen) in partial.items():
        found[charge] = Structure(charge, cost + _MULTIPLE_CHARGE_COST * (abs(charge) > 1), {})
        for atom in reversed(group):
            found[charge].states[atom], chosen = chosen
    return found


def _moves(
    atom: int, place: dict[int, int], states: dict[int, list[State]], valences: Valences
) -> dict[int, list[tuple[State, int, float]]]:
    """By the pi bonds that `atom` has received: a state, its promises to later atoms, the price."""
    later = [p for p in valences.bonds.neighbours[atom] if place.get(p, -1) > place[atom]]
    strains = [_strain(atom, other, valences) for other in later]
    choices = [
        range(1 + max(state.pi_bonds for state in states[other]) * (strain < _MOST_STRAIN))
        for other, strain in zip(later, strains, strict=True)
    ]
    moves: dict[int, list[tuple[State, int, float]]] = {}
    for orders in product(*choices):
        promises = sum(
            n << 4 * (place[p] - place[atom]) for n, p in zip(orders, later, strict=True)
        )
        price = sum(n * strain for n, strain in zip(orders, strains, strict=True))
        for state in states[atom]:
            if (received := state.pi_bonds - sum(orders)) >= 0:
                moves.setdefault(received, []).append((state, promises, price + state.cost))
    return moves


def _strain(first: int, second: int, valences: Valences) -> float:
    """The cost of a pi bond, by how much longer the bond is than a double bond."""
    double = sum(
        _DOUBLE_BOND_RADII_ANGSTROM.get(number, float(COVALENT_RADII_ANGSTROM[number]) - 0.08)
        for number in (valences.numbers[first], valences.numbers[second])
    )
    return _COST_PER_ANGSTROM * max(0.0, valences.length(first, second) - double)
