"""Weigh the charges that a conjugated group can have.

A quinone and its dianion have the same atoms and bonds, so valence cannot tell them apart. Two
things can: how well the best Lewis structure of each charge fits the bond lengths, and how strongly
a Hückel model binds the pair of electrons by which they differ. Costs are in units of log odds.
The constants were fitted to force-field and GFN2-xTB geometries of drugs, cofactors and ions.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nican_fmo.fragmenting.charges.lewis import Group, LewisStructure
from nican_fmo.fragmenting.charges.valence import Valences
from nican_fmo.model.elements import NEON, C, H, N, O

_SCATTER_ANGSTROM = 0.021
_MISFIT_WEIGHT = 0.86
_USUAL_MISFIT = 0.5
"""Of one bond. Past this average the lengths count ever less, as they come from a crude model."""
_ENERGY_WEIGHT = 5.2

_DOUBLE_ION_COST, _FURTHER_CHARGE_COST = 0.7, 1.8
_AMIDE_CATION_COST, _PROTONATED_CATION_COST = 3.8, 1.5
_DOUBT_COST, _HYDROCARBON_DOUBT_COST = 7.0, 0.5
"""A hydrocarbon's ions can only have their charge on carbon, so that says little against them."""

# Hückel's parameters, in units of the coupling between two carbons.
_DEPTHS = {C: (0.0, 0.0), N: (0.4, 0.95), O: (1.45, 2.5)}
"""Of an atom's orbital below carbon's, if the neutral atom puts one electron in it or two."""
_HEAVY_DEPTHS = (1.35, 0.6)
_HEAVY_COUPLING = 0.7
_DEPTH_AT_METAL = 0.5


class Candidate(NamedTuple):
    structure: LewisStructure
    cost: float


def candidates(group: Group, valences: Valences) -> dict[int, Candidate]:
    """By charge."""
    single, double = np.reshape([valences.usual_lengths(*bond) for bond in group.bonds], (-1, 2)).T
    lengths = np.array([valences.length(*bond) for bond in group.bonds])

    def misfits(pi_bonds: ArrayLike) -> NDArray[np.float64]:
        expected = single + (double - single) * np.array(pi_bonds)
        return ((lengths - expected) / _SCATTER_ANGSTROM) ** 2 / 2

    levels = _hueckel_levels(group, valences)
    if len(group.atoms) <= 2 and all(valences.numbers[atom] != C for atom in group.atoms):
        levels[:] = 0  # One length says enough, and puts a nitroxide or superoxide halfway.
    usual_misfit = _USUAL_MISFIT * (len(lengths) + 4)  # As if it had a few ordinary bonds more.
    found = {}
    for charge, structure in group.cheapest((misfits(1) - misfits(0)).tolist()).items():
        misfit = usual_misfit * np.log1p(misfits(structure.pi_bonds).sum() / usual_misfit)
        occupations = (sum(group.pi_electrons) - charge - 2 * np.arange(len(levels))).clip(0, 2)
        cost = _MISFIT_WEIGHT * misfit + _ENERGY_WEIGHT * (occupations @ levels)
        found[charge] = Candidate(structure, float(cost) + _rarity(charge, structure, valences))
    return found


def _rarity(charge: int, structure: LewisStructure, valences: Valences) -> float:
    """The cost of being a kind of ion that is seldom met."""
    numbers, partners = valences.numbers, valences.bonds.neighbours
    is_hydrocarbon = all(
        numbers[near] in (C, H) for atom in structure.states for near in (atom, *partners[atom])
    )
    cost = structure.doubts * (_HYDROCARBON_DOUBT_COST if is_hydrocarbon else _DOUBT_COST)
    if abs(charge) > 1:
        cost += _DOUBLE_ION_COST + _FURTHER_CHARGE_COST * (abs(charge) - 2)
    for atom, state in structure.states.items():
        if numbers[atom] == N and state.charge > 0:
            is_amide = any(numbers[p] == C and valences.lone_oxygens(p) for p in partners[atom])
            cost += _AMIDE_CATION_COST * is_amide
            cost += _PROTONATED_CATION_COST * any(numbers[p] == H for p in partners[atom])
    return cost


def _hueckel_levels(group: Group, valences: Valences) -> NDArray[np.floating]:
    """The orbital energies, from the lowest."""
    place = {atom: index for index, atom in enumerate(group.atoms)}
    matrix = np.zeros((len(place), len(place)))
    for atom, index in place.items():
        number = valences.numbers[atom]
        depth = _DEPTHS.get(number, _HEAVY_DEPTHS)[group.pi_electrons[index] > 1]
        matrix[index, index] = -depth - _DEPTH_AT_METAL * (atom in valences.bonds.metals)
        for other in valences.bonds.neighbours[atom]:
            if other in place:
                is_heavy = max(number, valences.numbers[other]) > NEON
                matrix[index, place[other]] = -(_HEAVY_COUPLING if is_heavy else 1.0)
    return np.linalg.eigvalsh(matrix)
