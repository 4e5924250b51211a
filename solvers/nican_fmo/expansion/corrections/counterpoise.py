"""Boys and Bernardi's correction for basis set superposition, Mol. Phys. 19, 553 (1970).

A pair IJ that has an SCF and no bond gains, with all four fragments solved in vacuum,

    sum_(X = I, J) [E_X(its own functions) - E_X(the functions of IJ)]

A subject (X,) stands for the first energy, and (X, Y) for the second, where Y's atoms are ghosts.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nican_fmo.expansion.neighbours import Members
from nican_fmo.expansion.nmers import Nmer, Structure
from nican_fmo.expansion.records import Row


def corrected_pairs(structure: Structure) -> list[Members]:
    system = structure.system
    if not system.job.counterpoise:
        return []
    pairs = [pair for pair in structure.neighbours.dimers if pair not in system.bonded_pairs]
    if system.job.counterpoise == "ligand":
        return [(i, j) for i, j in pairs if (i in system.ligand) != (j in system.ligand)]
    return pairs


def subjects(structure: Structure) -> list[Members]:
    with_ghosts: list[Members] = []
    for first, second in corrected_pairs(structure):
        with_ghosts += [(first, second), (second, first)]
    return [*sorted({subject[:1] for subject in with_ghosts}), *with_ghosts]


def with_ghosts(structure: Structure, subject: Members) -> Nmer:
    """Return the first fragment with the functions of all. Ghosts have no charge or projector."""
    real = structure.monomers[subject[0]]
    whole = structure.nmer(subject)
    charges = np.zeros(len(whole.atoms))
    charges[: len(real.atoms)] = real.charges
    return replace(
        real,
        atoms=whole.atoms,
        charges=charges,
        shells=whole.shells,
        function_atoms=whole.function_atoms,
        places=whole.places[:1],
    )


def correction(structure: Structure, pair: Members, found: Mapping[Members, Row]) -> float:
    """Each row holds an SCF and a correlation energy, which counts only if the pair has one."""
    first, second = pair
    lowering = found[first,].energies - found[first, second].energies
    lowering = lowering + found[second,].energies - found[second, first].energies
    return float(lowering.sum() if structure.neighbours.correlated(pair) else lowering[0])
