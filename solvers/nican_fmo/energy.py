"""The many-body sums: from the tasks' results to total energies, pair energies and charges."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import gemmi
import numpy as np

from nican_fmo.hermite import Floats, Integers
from nican_fmo.nmers import Members, Structure
from nican_fmo.results import Pairs, Result

DEBYE_PER_AU = 2.541746473


@dataclass(frozen=True, eq=False)
class Monomer:
    """A fragment after one sweep."""

    energy: float
    """Without its energy in the field."""
    orbitals: Floats
    """The occupied ones, as columns."""
    potential: Floats
    """The field's matrix."""
    charges: Floats
    """Its sites' net Mulliken charges."""
    moment: Floats
    """The sum of its electrons' positions."""

    @cached_property
    def density(self) -> Floats:
        return 2 * self.orbitals @ self.orbitals.T


@dataclass(frozen=True, eq=False)
class Terms:
    """How an n-mer differs from the sum of its monomers, and its whole correlation energy."""

    rhf: float
    correlation: float
    electrostatic: float
    exchange: float
    transfer: float
    atoms: Integers
    charges: Floats
    moment: Floats


@dataclass(frozen=True, eq=False)
class Far:
    """A fragment's electrostatic energy with each of its `far_partners`."""

    energies: Floats


def assemble(
    structure: Structure,
    monomers: Sequence[Monomer],
    nmers: Mapping[Members, Terms],
    far: Mapping[int, Far],
) -> Result:
    system = structure.system
    internal = np.array([monomer.energy for monomer in monomers])
    correlation = np.zeros(structure.count)
    if system.method == "mp2":
        correlation[:] = [nmers[index,].correlation for index in range(structure.count)]

    def beyond_monomers(members: Members) -> float:
        if not structure.correlated(members):
            return 0.0
        return float(nmers[members].correlation - correlation[list(members)].sum())

    first, second = np.triu_indices(structure.count if system.order > 1 else 0, 1)
    electrostatic, exchange, rhf, dispersion, transfer = np.zeros((5, len(first)))

    def place(one: int, other: int | Integers) -> int | Integers:
        return one * (2 * structure.count - one - 3) // 2 + other - 1

    for fragment, row in far.items():
        at = place(fragment, structure.far_partners(fragment))
        electrostatic[at] = rhf[at] = row.energies
    for members in structure.dimers:
        terms, at = nmers[members], place(*members)
        electrostatic[at], exchange[at], rhf[at] = terms.electrostatic, terms.exchange, terms.rhf
        dispersion[at], transfer[at] = beyond_monomers(members), terms.transfer

    sides = Counter[Members](
        pair for trimer in structure.trimers for pair in itertools.combinations(trimer, 2)
    )
    rhf3 = [nmers[trimer].rhf for trimer in structure.trimers]
    rhf3 += [-count * float(rhf[place(*pair)]) for pair, count in sides.items()]
    mp23 = [
        beyond_monomers(trimer)
        - sum(dispersion[place(*p)] for p in itertools.combinations(trimer, 2))
        for trimer in structure.trimers
        if structure.correlated(trimer)
    ]
    energies: dict[str, float] = {}
    totals = np.cumsum([math.fsum(each) for each in (internal, rhf, rhf3)])
    for method in dict.fromkeys(["rhf", system.method]):
        energies |= {f"fmo{n + 1}_{method}": float(totals[n]) for n in range(system.order)}
        totals += np.cumsum([math.fsum(each) for each in (correlation, dispersion, mp23)])

    counts = {pair: 1 - sides[pair] for pair in structure.dimers}
    counts |= dict.fromkeys(structure.trimers, 1)
    return Result(
        system,
        energies,
        internal + correlation,
        Pairs(
            fragments=np.column_stack([first, second]),
            separation=structure.separation[first, second],
            electrostatic=electrostatic,
            exchange=exchange,
            ct_mix=rhf - electrostatic - exchange,
            dispersion=dispersion,
            charge_transfer=transfer,
        ),
        *_properties(structure, monomers, [(nmers[key], count) for key, count in counts.items()]),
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
