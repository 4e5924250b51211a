"""The binding energy G(complex) - G(host) - G(ligand), at the complex's geometry.

Each of the three is a whole run with the same fragments, and in a solvent with its own cavity. The
parts are those of Fedorov and Kitaura's subsystem analysis, J. Phys. Chem. A 120, 2218 (2016).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nican_fmo.expansion.nmers import Structure
from nican_fmo.model.arrays import Floats
from nican_fmo.model.results import Binding, Result
from nican_fmo.model.system import System
from nican_fmo.running.calculation import Calculation
from nican_fmo.running.phases import Phases


class EnergySums(NamedTuple):
    """The three sums that make up an FMO2 energy."""

    internal: float
    own_solvation: float
    pairs: float

    @classmethod
    def of(cls, result: Result) -> "EnergySums":
        solvation = 0.0 if result.monomer_solvation is None else result.monomer_solvation.sum()
        return cls(result.monomer_energies.sum(), solvation, result.pairs.total.sum())


def sums_alone(
    system: System, fragments: Sequence[int], hybrid_table: Floats, phases: Phases
) -> EnergySums:
    """Compute some fragments without the others. Call it on every rank of the phases alike."""
    result = Calculation(Structure(system.part(fragments)), hybrid_table, phases).run()
    sums: EnergySums = phases.comm.bcast(result and EnergySums.of(result))
    return sums


def binding_of(complex_: Result, host: EnergySums, ligand: EnergySums) -> Binding:
    change = EnergySums(*(np.array(EnergySums.of(complex_)) - host - ligand).tolist())
    interaction = float(complex_.pairs.crossing(complex_.system.ligand).total.sum())
    return Binding(
        interaction=interaction,
        polarisation=change.internal,
        desolvation=change.own_solvation,
        other_pairs=change.pairs - interaction,
    )
