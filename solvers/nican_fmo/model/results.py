"""What an FMO run finds. Energies are in hartree, and fragments count from 0."""

from dataclasses import dataclass

from nican_fmo.model.arrays import Floats, Integers
from nican_fmo.model.system import System

KCAL_PER_HARTREE = 627.5095


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pair energies and their decomposition (PIEDA), with one entry per pair in each array."""

    fragments: Integers
    """Shape (pairs, 2), in the order of `numpy.triu_indices(fragments, 1)`. Empty in FMO1."""
    separation: Floats
    """The least distance, in units of the two atoms' van der Waals radii."""
    electrostatic: Floats
    exchange: Floats
    """Zero beyond RESDIM, as are the arrays below."""
    ct_mix: Floats
    """The RHF pair energy, less `electrostatic` and `exchange`."""
    dispersion: Floats
    """The MP2 pair term, or zero in RHF."""
    charge_transfer: Floats
    """The electrons that the second fragment gains."""

    @property
    def total(self) -> Floats:
        return self.electrostatic + self.exchange + self.ct_mix + self.dispersion


@dataclass(frozen=True, eq=False)
class Result:
    system: System
    energies: dict[str, float]
    """Totals, by keys from `fmo1_rhf` to `fmo3_mp2`."""
    monomer_energies: Floats
    """Each fragment's internal energy, with its correlation energy in MP2."""
    pairs: Pairs
    mulliken_charges: Floats
    """Each atom's net charge at the job's order, with a detached atom's copy added to it."""
    dipole_debye: Floats
    """About the centre of mass."""
