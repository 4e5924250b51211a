"""The core orbitals, which MP2 leaves uncorrelated."""

import numpy as np

from nican_fmo.model.arrays import Floats, Integers

_FROZEN = {1: 0, 3: 1, 11: 5, 19: 9, 31: 14, 37: 18, 49: 23, 55: 27, 72: 34, 81: 39, 87: 43}
"""From each of these atomic numbers on, an atom has this many."""
_MOST_MIXED = 0.05
"""The part of a core orbital that may lie above the lowest orbitals, if those are the core."""


def count(numbers: Integers, replaced_electrons: Integers) -> Integers:
    """Each atom's core orbitals, less those that a core potential replaces."""
    whole = np.array([*_FROZEN.values()])[np.digitize(numbers, [*_FROZEN]) - 1]
    return np.maximum(0, whole - replaced_electrons // 2)


def remove(
    energies: Floats, orbitals: Floats, occupied: int, cores: Floats
) -> tuple[Floats, Floats]:
    """Return the orbital energies and canonical orbitals without the core.

    `cores` holds S c for each core orbital c of the members, as columns.

    As a rule the lowest are the core. But potassium's 3p lies above a neighbour's oxygen 2s, and
    an n-mer that froze other orbitals than its members would be off by tens of kcal/mol.
    """
    frozen = cores.shape[1]
    overlaps = orbitals[:, :occupied].T @ cores
    if np.linalg.svdvals(overlaps[frozen:]).max(initial=0) ** 2 < _MOST_MIXED:
        return energies[frozen:], orbitals[:, frozen:]
    valence = np.linalg.svd(overlaps).U[:, frozen:]
    valence_energies, rotation = np.linalg.eigh(valence.T * energies[:occupied] @ valence)
    return (
        np.append(valence_energies, energies[occupied:]),
        np.hstack([orbitals[:, :occupied] @ valence @ rotation, orbitals[:, occupied:]]),
    )
