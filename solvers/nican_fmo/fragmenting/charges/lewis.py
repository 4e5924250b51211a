"""Place double and triple bonds in a conjugated group, to learn which charges it can have.

The search is a dynamic programme that takes the atoms in turn. It remembers only the charge so far
and the pi bonds promised to later atoms, so it is quick if bonded atoms come close together.
"""

import heapq
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from nican_fmo.fragmenting.charges.valence import State

_KEPT = 2000
"""Partial structures kept at each step. Only sheets much wider than a fullerene have more."""
_BITS = 4
"""For each later atom, in the integer that counts the pi bonds promised to them."""
_LOWEST_BITS = (1 << _BITS) - 1

Options = tuple[tuple[State, float], ...]
"""An atom's states, each with its cost."""
PiBond = tuple[int, int, float]
"""The places of two atoms, the earlier first, and the cost of each pi bond between them."""


class LewisStructure(NamedTuple):
    states: tuple[State, ...]
    multiple_bonds: tuple[tuple[int, int], ...]
    """The places of the atoms in each double or triple bond."""
    cost: float


class _Move(NamedTuple):
    """A state for one atom, with the pi bonds that it promises to later atoms."""

    state: State
    promises: int
    multiple_bonds: tuple[tuple[int, int], ...]
    cost: float


@lru_cache(maxsize=1024)
def cheapest(options: tuple[Options, ...], bonds: tuple[PiBond, ...]) -> dict[int, LewisStructure]:
    """The cheapest structure for each charge that the group can have."""
    later: list[list[PiBond]] = [[] for _ in options]
    for bond in bonds:
        later[bond[0]].append(bond)
    # A key is the promises and the charge. A value is the cost, and the moves as a linked list.
    partial: dict[tuple[int, int], tuple[float, Any]] = {(0, 0): (0.0, None)}
    for place in range(len(options)):
        moves = _moves(options, place, later[place])
        grown: dict[tuple[int, int], tuple[float, Any]] = {}
        for (promised, charge), (cost, chosen) in partial.items():
            for move in moves.get(promised & _LOWEST_BITS, ()):
                key = ((promised + move.promises) >> _BITS, charge + move.state.charge)
                if key not in grown or cost + move.cost < grown[key][0]:
                    grown[key] = (cost + move.cost, (move, chosen))
        partial = grown
        if len(grown) > _KEPT:
            # A structure that promises nothing can always be finished.
            finishable = [item for item in grown.items() if not item[0][0]]
            best = heapq.nsmallest(_KEPT, grown.items(), lambda item: item[1][0])
            partial = dict(best + finishable)
    return {charge: _structure(*found) for (_, charge), found in partial.items()}


def _moves(options: Sequence[Options], place: int, bonds: list[PiBond]) -> dict[int, list[_Move]]:
    """An atom's moves, by the number of pi bonds that it has received from earlier atoms."""
    counts = [range(1 + max(state.pi_bonds for state, _ in options[end])) for _, end, _ in bonds]
    moves: dict[int, list[_Move]] = {}
    for made in product(*counts):
        promises = 0
        bond_cost = 0.0
        for count, (_, end, cost) in zip(made, bonds, strict=True):
            promises += count << _BITS * (end - place)
            bond_cost += count * cost
        multiple = tuple(bond[:2] for count, bond in zip(made, bonds, strict=True) if count)
        for state, cost in options[place]:
            received = state.pi_bonds - sum(made)
            if received >= 0:
                move = _Move(state, promises, multiple, cost + bond_cost)
                moves.setdefault(received, []).append(move)
    return moves


def _structure(cost: float, chosen: Any) -> LewisStructure:
    moves = []
    while chosen:
        move, chosen = chosen
        moves.append(move)
    moves.reverse()
    multiple_bonds = tuple(bond for move in moves for bond in move.multiple_bonds)
    return LewisStructure(tuple(move.state for move in moves), multiple_bonds, cost)
