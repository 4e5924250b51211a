"""Place double and triple bonds in a conjugated group, to learn which charges it can have.

The search is a dynamic programme over the atoms in breadth-first order.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from operator import mul
from typing import Any, NamedTuple

from nican_fmo.fragmenting.charges.valence import State, Valences

_KEPT = 2000
"""Partial structures kept at each step. Only sheets much wider than a fullerene have more."""
_DOUBT_PRICE = 1000.0
"""No bond lengths make a doubtful state preferable to a structure without one."""
_BITS = 4
_LOWEST_BITS = (1 << _BITS) - 1


@dataclass(frozen=True)
class LewisStructure:
    states: dict[int, State]
    pi_bonds: list[int]
    """In each of the group's bonds."""

    @property
    def doubts(self) -> int:
        return sum(state.doubtful for state in self.states.values())


class _Move(NamedTuple):
    """A state for one atom, and the pi bonds that it makes to later atoms."""

    state: State
    pi_bonds: tuple[int, ...]
    promises: int
    """The same, with `_BITS` bits for each place after this atom's."""


class Group:
    """Connected atoms that each have a choice of states."""

    def __init__(self, atoms: list[int], states: dict[int, list[State]], valences: Valences):
        self.atoms = atoms
        self.pi_electrons = [_pi_electrons(states[atom]) for atom in atoms]
        self.bonds: list[tuple[int, int]] = []
        """Those that are short enough for a pi bond."""
        self._steps: list[tuple[slice, dict[int, list[_Move]]]] = []
        """For each atom: its bonds to later ones, and its moves by the pi bonds it has received."""
        place = {atom: index for index, atom in enumerate(atoms)}
        for atom in atoms:
            later = [
                other
                for other in valences.bonds.neighbours[atom]
                if place.get(other, -1) > place[atom] and valences.may_be_double(atom, other)
            ]
            shifts = [_BITS * (place[other] - place[atom]) for other in later]
            choices = [range(1 + max(s.pi_bonds for s in states[other])) for other in later]
            moves: dict[int, list[_Move]] = {}
            for made in product(*choices):
                promises = sum(count << shift for count, shift in zip(made, shifts, strict=True))
                for state in states[atom]:
                    if (received := state.pi_bonds - sum(made)) >= 0:
                        moves.setdefault(received, []).append(_Move(state, made, promises))
            self._steps.append((slice(len(self.bonds), len(self.bonds) + len(later)), moves))
            self.bonds += [(atom, other) for other in later]

    def cheapest(self, prices: Sequence[float]) -> dict[int, LewisStructure]:
        """For each charge that the group can have, given the price of a pi bond in each bond."""
        # A key holds the pi bonds promised to the coming atoms, and the charge so far.
        # A value holds the cost, and the moves as a linked list.
        partial: dict[tuple[int, int], tuple[float, Any]] = {(0, 0): (0.0, None)}
        for own_bonds, moves in self._steps:
            priced = {
                received: [(move, _price(move, prices[own_bonds])) for move in some]
                for received, some in moves.items()
            }
            grown: dict[tuple[int, int], tuple[float, Any]] = {}
            for (promised, charge), (cost, chosen) in partial.items():
                for move, price in priced.get(promised & _LOWEST_BITS, ()):
                    key = ((promised + move.promises) >> _BITS, charge + move.state.charge)
                    if key not in grown or cost + price < grown[key][0]:
                        grown[key] = (cost + price, (move, chosen))
            partial = grown
            if len(grown) > _KEPT:
                # A structure that promises nothing can always be finished.
                finishable = [item for item in grown.items() if not item[0][0]]
                best = heapq.nsmallest(_KEPT, grown.items(), lambda item: item[1][0])
                partial = dict(best + finishable)
        return {charge: self._structure(chosen) for (_, charge), (_, chosen) in partial.items()}

    def _structure(self, chosen: Any) -> LewisStructure:
        moves = []
        while chosen:
            move, chosen = chosen
            moves.append(move)
        moves.reverse()
        states = {atom: move.state for atom, move in zip(self.atoms, moves, strict=True)}
        return LewisStructure(states, [count for move in moves for count in move.pi_bonds])


def _pi_electrons(states: list[State]) -> int:
    """What the neutral atom has in the p orbital that stands on the group's plane."""
    is_linear = max(state.pi_bonds for state in states) == 2
    with_lone_pair = min(state.charge for state in states)
    return min(2, max(0, 2 + with_lone_pair + is_linear))


def _price(move: _Move, prices: Sequence[float]) -> float:
    of_state = move.state.cost + _DOUBT_PRICE * move.state.doubtful
    return of_state + sum(map(mul, move.pi_bonds, prices))
