"""The many-body sums: from the tasks' results to total energies, pair energies and charges.

With E'(I) a monomer's internal energy, and e(X) the excess of an n-mer over its monomers:

    FMO1 = sum_I E'(I)
    FMO2 = FMO1 + sum_IJ e(IJ)
    FMO3 = FMO2 + sum_IJK [e(IJK) - e(IJ) - e(IK) - e(JK)]
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gemmi
import numpy as np

from nican_fmo.expansion.corrections import counterpoise
from nican_fmo.expansion.neighbours import Members
from nican_fmo.expansion.nmers import Structure
from nican_fmo.expansion.records import Monomer, Row, Terms
from nican_fmo.model.arrays import Floats, Integers, Mask
from nican_fmo.model.levels import MP2_SCALES, SCS
from nican_fmo.model.results import Pairs, Result

DEBYE_PER_AU = 2.541746473


@dataclass(frozen=True, eq=False)
class Findings:
    """All that a run's tasks returned."""

    monomers: Sequence[Monomer]
    nmers: Mapping[Members, Terms]
    far: Mapping[int, Row]
    screening: Mapping[int, Row]
    """Empty in vacuum."""
    environment_energy: float
    """What the terms of the environment add by themselves."""
    in_vacuum: Mapping[Members, Row]
    """The subjects of the counterpoise correction."""


def assemble(structure: Structure, found: Findings) -> Result:
    system = structure.system
    pairs = _pairs(structure, found)
    within = np.zeros(structure.count)  # What MP2 or D3 adds to each fragment.
    if system.job.dispersion:
        from nican_fmo.expansion.corrections import dispersion

        halves = dispersion.by_fragments(structure)
        within[:] = halves.diagonal()
        pairs = replace(pairs, dispersion=2 * halves[tuple(pairs.fragments.T)])
    spins = _spins_squared(found)
    if system.ligand_pairs_only:
        unknown = (np.full(size, np.nan) for size in (structure.count, len(system.numbers), 3))
        monomer_energies, charges, dipole = unknown
        return Result(system, {}, monomer_energies, pairs, charges, dipole, spin_squared=spins)

    nmers = found.nmers
    internal = np.array([monomer.energy for monomer in found.monomers])
    pair_rhf = pairs.electrostatic + pairs.exchange + pairs.ct_mix
    triple_rhf = _three_body(
        structure.neighbours.trimers,
        lambda trimer: nmers[trimer].rhf,
        lambda side: pair_rhf[_place(structure, *side)],
    )
    level: str = system.job.open_shell if spins else "rhf"
    if system.has_functional:
        level = "dft"
    totals = {level: _by_order(internal, pair_rhf, triple_rhf)}
    if system.job.dispersion:
        totals[f"{level}_d3"] = totals[level] + _by_order(within, pairs.dispersion, [])
    if system.has_mp2:
        within[:] = [nmers[index,].correlation for index in range(structure.count)]
        excess = partial(_mp2_excess, structure, nmers)
        correlated = filter(structure.neighbours.correlated, structure.neighbours.trimers)
        triple_mp2 = _three_body(correlated, excess, excess)
        name = "scs_mp2" if MP2_SCALES[system.method] == SCS else "mp2"
        totals[name] = totals[level] + _by_order(within, pairs.dispersion, triple_mp2)
    energies = {
        f"fmo{n + 1}_{method}": float(by_order[n])
        for method, by_order in totals.items()
        for n in range(system.order)
    }
    if system.job.counterpoise:
        highest = [*energies][-1]
        energies[f"{highest}_cp"] = energies[highest] + math.fsum(pairs.counterpoise)

    changes = _density_changes(structure, nmers)
    charges, dipole = _properties(structure, found.monomers, changes)
    result = Result(system, energies, internal + within, pairs, charges, dipole, spin_squared=spins)
    if not system.job.solvent:
        return result
    responses = math.fsum(count * terms.solvent for terms, count in changes)
    own = np.array([found.screening[k].energies[k] / 2 for k in range(structure.count)])
    return replace(result, solvation=found.environment_energy + responses, monomer_solvation=own)


def _spins_squared(found: Findings) -> dict[Members, float]:
    """Return <S^2> of each open shell, the monomers first."""
    monomers: dict[Members, float] = {(k,): m.spin_squared for k, m in enumerate(found.monomers)}
    every = monomers | {members: terms.spin_squared for members, terms in found.nmers.items()}
    return {members: value for members, value in every.items() if value}


def _by_order(*terms: Iterable[float]) -> Floats:
    """Return the totals of FMO1, FMO2 and FMO3, given the terms that each order adds."""
    return np.cumsum([math.fsum(each) for each in terms])


def _three_body(
    trimers: Iterable[Members],
    of_trimer: Callable[[Members], float],
    of_side: Callable[[Members], float],
) -> list[float]:
    """Return e(IJK) - e(IJ) - e(IK) - e(JK) for each trimer."""
    return [
        of_trimer(trimer) - sum(map(of_side, itertools.combinations(trimer, 2)))
        for trimer in trimers
    ]


def _mp2_excess(structure: Structure, nmers: Mapping[Members, Terms], members: Members) -> float:
    """Return an n-mer's correlation energy less its monomers', or zero if it got no MP2."""
    if members not in nmers or not structure.neighbours.correlated(members):
        return 0.0
    return nmers[members].correlation - sum(nmers[member,].correlation for member in members)


def _density_changes(
    structure: Structure, nmers: Mapping[Members, Terms]
) -> list[tuple[Terms, int]]:
    """Return each dimer and trimer, with how often its dD counts in the whole density."""
    neighbours = structure.neighbours
    counts = Counter(neighbours.dimers + neighbours.trimers)
    for trimer in neighbours.trimers:
        counts.subtract(side for side in itertools.combinations(trimer, 2) if side in nmers)
    return [(nmers[members], count) for members, count in counts.items()]


def _place(structure: Structure, one: Any, other: Any) -> Any:
    """Return the place of each pair one < other, in the order of `numpy.triu_indices`."""
    return one * (2 * structure.count - one - 3) // 2 + other - 1


def _listed_pairs(structure: Structure) -> tuple[Integers, Integers]:
    system = structure.system
    if not system.ligand_pairs_only:
        first, second = np.triu_indices(structure.count if system.order > 1 else 0, 1)
        return first, second
    rest = np.setdiff1d(np.arange(structure.count), system.ligand)
    crossing = np.array(np.meshgrid(system.ligand, rest)).reshape(2, -1)
    first, second = np.unique(np.sort(crossing, axis=0), axis=1)
    return first, second


def _pairs(structure: Structure, found: Findings) -> Pairs:
    neighbours = structure.neighbours
    first, second = _listed_pairs(structure)
    ligand_only = structure.system.ligand_pairs_only
    listed = _place(structure, first, second) if ligand_only else np.empty(0)

    def find(fragment: int, partners: Integers) -> tuple[Integers, Mask]:
        """Return the places of this fragment's listed pairs, and which partners those are with."""
        places = _place(structure, np.minimum(fragment, partners), np.maximum(fragment, partners))
        if not ligand_only:
            wanted = partners != fragment
            return places[wanted], wanted
        wanted = ~np.isin(partners, structure.system.ligand)
        return np.searchsorted(listed, places[wanted]), wanted

    electrostatic, exchange, ct_mix, dispersion, transfer, solvent = np.zeros((6, len(first)))
    for fragment, row in found.far.items():
        places, wanted = find(fragment, neighbours.far_partners(fragment))
        electrostatic[places] = row.energies[wanted]
    for fragment, row in found.screening.items():
        places, wanted = find(fragment, np.arange(structure.count))
        # With all pairs, each is in two rows, which agree but for the solver's residual.
        solvent[places] += row.energies[wanted] if ligand_only else row.energies[wanted] / 2
    corrected = set(counterpoise.corrected_pairs(structure))
    corrections = np.zeros(len(first))
    for members in neighbours.dimers:
        terms = found.nmers[members]
        at = _place(structure, *members)
        if ligand_only:
            at = np.searchsorted(listed, at)
        electrostatic[at] = terms.electrostatic
        exchange[at] = terms.exchange
        ct_mix[at] = terms.rhf - terms.electrostatic - terms.exchange
        dispersion[at] = _mp2_excess(structure, found.nmers, members)
        transfer[at] = terms.transfer
        solvent[at] += terms.solvent
        if members in corrected:
            corrections[at] = counterpoise.correction(structure, members, found.in_vacuum)
    return Pairs(
        fragments=np.column_stack([first, second]),
        separation=neighbours.separation[first, second],
        electrostatic=electrostatic,
        exchange=exchange,
        ct_mix=ct_mix,
        dispersion=dispersion,
        charge_transfer=transfer,
        solvent=solvent,
        counterpoise=corrections,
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
