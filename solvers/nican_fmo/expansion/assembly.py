"""The many-body sums: from the tasks' results to total energies, pair energies and charges.

With E'(I) a monomer's internal energy, and e(X) the excess of an n-mer over its monomers:

    FMO1 = sum_I E'(I)
    FMO2 = FMO1 + sum_IJ e(IJ)
    FMO3 = FMO2 + sum_IJK [e(IJK) - e(IJ) - e(IK) - e(JK)]
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import gemmi
import numpy as np

from nican_fmo.expansion.neighbours import Members
from nican_fmo.expansion.nmers import Structure
from nican_fmo.expansion.records import Far, Monomer, Terms
from nican_fmo.model.arrays import Floats, Integers
from nican_fmo.model.results import Pairs, Result

DEBYE_PER_AU = 2.541746473


def assemble(
    structure: Structure,
    monomers: Sequence[Monomer],
    nmers: Mapping[Members, Terms],
    far: Mapping[int, Far],
) -> Result:
    system = structure.system
    neighbours = structure.neighbours
    internal = np.array([monomer.energy for monomer in monomers])
    correlation = np.zeros(structure.count)
    if system.has_mp2:
        correlation[:] = [nmers[index,].correlation for index in range(structure.count)]

    def mp2_excess(members: Members) -> float:
        """Zero for an n-mer that got no MP2."""
        if members not in nmers or not neighbours.correlated(members):
            return 0.0
        return float(nmers[members].correlation - correlation[list(members)].sum())

    pairs = _pairs(structure, nmers, far, mp2_excess)
    pair_rhf = pairs.electrostatic + pairs.exchange + pairs.ct_mix
    triple_rhf = []
    triple_mp2 = []
    counts = Counter(neighbours.dimers + neighbours.trimers)
    for trimer in neighbours.trimers:
        sides = list(itertools.combinations(trimer, 2))
        counts.subtract(side for side in sides if side in nmers)
        triple_rhf.append(nmers[trimer].rhf - sum(pair_rhf[_place(structure, *s)] for s in sides))
        if neighbours.correlated(trimer):
            triple_mp2.append(mp2_excess(trimer) - sum(map(mp2_excess, sides)))

    rhf = np.cumsum([math.fsum(terms) for terms in (internal, pair_rhf, triple_rhf)])
    mp2 = np.cumsum([math.fsum(terms) for terms in (correlation, pairs.dispersion, triple_mp2)])
    totals = {"rhf": rhf, "mp2": rhf + mp2} if system.has_mp2 else {"rhf": rhf}
    energies = {
        f"fmo{n + 1}_{method}": float(by_order[n])
        for method, by_order in totals.items()
        for n in range(system.order)
    }
    changes = [(nmers[members], count) for members, count in counts.items()]
    charges, dipole = _properties(structure, monomers, changes)
    return Result(system, energies, internal + correlation, pairs, charges, dipole)


def _place(structure: Structure, one: int, other: int | Integers) -> int | Integers:
    """Of the pair one < other, in the order of `numpy.triu_indices`."""
    return one * (2 * structure.count - one - 3) // 2 + other - 1


def _pairs(
    structure: Structure,
    nmers: Mapping[Members, Terms],
    far: Mapping[int, Far],
    mp2_excess: Callable[[Members], float],
) -> Pairs:
    neighbours = structure.neighbours
    first, second = np.triu_indices(structure.count if structure.system.order > 1 else 0, 1)
    electrostatic, exchange, ct_mix, dispersion, transfer = np.zeros((5, len(first)))
    for fragment, row in far.items():
        electrostatic[_place(structure, fragment, neighbours.far_partners(fragment))] = row.energies
    for members in neighbours.dimers:
        terms = nmers[members]
        at = _place(structure, *members)
        electrostatic[at] = terms.electrostatic
        exchange[at] = terms.exchange
        ct_mix[at] = terms.rhf - terms.electrostatic - terms.exchange
        dispersion[at] = mp2_excess(members)
        transfer[at] = terms.transfer
    return Pairs(
        fragments=np.column_stack([first, second]),
        separation=neighbours.separation[first, second],
        electrostatic=electrostatic,
        exchange=exchange,
        ct_mix=ct_mix,
        dispersion=dispersion,
        charge_transfer=transfer,
    )


def _properties(
    structure: Structure, monomers: Sequence[Monomer], changes: Sequence[tuple[Terms, int]]
) -> tuple[Floats, Floats]:
    """Mulliken charges and the dipole, given how often each n-mer's change in density counts."""
    system = structure.system
    charges = np.bincount(
        structure.site_atoms, np.concatenate([m.charges for m in monomers])
    ).astype(float)
    moment = np.sum([monomer.moment for monomer in monomers], axis=0)
    for terms, count in changes:
        charges[terms.atoms] += count * terms.charges
        moment += count * terms.moment
    masses = [gemmi.Element(number).weight for number in system.numbers.tolist()]
    centre = np.average(structure.positions, axis=0, weights=masses)
    dipole = structure.nuclear_charges @ structure.positions - moment - system.charge * centre
    return charges, dipole * DEBYE_PER_AU
