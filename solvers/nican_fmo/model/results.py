"""What an FMO run finds. Energies are in hartree, and fragments count from 0."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from nican_fmo.model.arrays import Floats, Integers
from nican_fmo.model.system import System

KCAL_PER_HARTREE = 627.5095


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pair energies and their decomposition (PIEDA), with one entry per pair in each array."""

    fragments: Integers
    """Shape (pairs, 2), in the order of `numpy.triu_indices(fragments, 1)`. Empty in FMO1.
    With `pairs = "ligand"`, only those between the ligand and the rest are here."""
    separation: Floats
    """The least distance, in units of the two atoms' van der Waals radii."""
    electrostatic: Floats
    exchange: Floats
    """Zero beyond RESDIM, as are the arrays below."""
    ct_mix: Floats
    """The SCF's pair energy, less `electrostatic` and `exchange`."""
    dispersion: Floats
    """The MP2 pair term, or D3's at any distance, or else zero."""
    charge_transfer: Floats
    """The electrons that the second fragment gains."""
    solvent: Floats
    """The solvent's screening at any distance, or zero in vacuum."""
    counterpoise: Floats
    """The correction for basis set superposition, or zero."""

    @property
    def total(self) -> Floats:
        in_vacuum = self.electrostatic + self.exchange + self.ct_mix + self.dispersion
        return in_vacuum + self.solvent + self.counterpoise

    def crossing(self, ligand: Sequence[int]) -> "Pairs":
        """Return the pairs between these fragments and the others."""
        inside = np.isin(self.fragments, ligand)
        chosen = inside[:, 0] != inside[:, 1]
        return Pairs(*(getattr(self, each.name)[chosen] for each in fields(self)))


class Binding(NamedTuple):
    """The parts of G(complex) - G(host) - G(ligand), which `sum` adds up."""

    interaction: float
    """The pair energies between the host and the ligand."""
    polarisation: float
    """The change in the fragments' internal energies."""
    desolvation: float
    """The change in the fragments' own terms with the solvent."""
    other_pairs: float
    """The change in the pair energies within the host, and within the ligand."""


@dataclass(frozen=True, eq=False)
class Step:
    """A structure that an optimisation tried."""

    positions_angstrom: Floats
    energy: float
    gradient: Floats
    largest_gradient: float
    """Of its components on the free atoms."""


@dataclass(frozen=True, eq=False)
class Result:
    """With `pairs = "ligand"`, there are no totals, and the arrays outside `pairs` hold NaN."""

    system: System
    energies: dict[str, float]
    """Totals, by keys such as `fmo1_rhf` and `fmo2_dft_d3`. They leave out the solvent's terms."""
    monomer_energies: Floats
    """Each fragment's internal energy, with its own correlation energy or D3 term."""
    pairs: Pairs
    mulliken_charges: Floats
    """Each atom's net charge at the job's order, with a detached atom's copy added to it."""
    dipole_debye: Floats
    """About the centre of mass."""
    solvation: float | None = None
    """All the solvent's terms, at the densities in the solvent."""
    monomer_solvation: Floats | None = None
    """Each fragment's own part of that. The rest is in the pairs and the trimers."""
    binding: Binding | None = None
    spin_squared: dict[tuple[int, ...], float] = field(default_factory=dict)
    """<S^2> of each monomer, dimer and trimer that is an open shell, by its fragments."""
    gradient: Floats | None = None
    """Of the energy in hartree/bohr, with a row for each atom. The forces are its negative."""
    steps: Sequence[Step] = ()
    """Those of an optimisation. `system` then has the relaxed positions."""

    @property
    def energy(self) -> float | None:
        """The total at the highest level, with every term that the job asked for."""
        if not self.energies:
            return None
        return [*self.energies.values()][-1] + (self.solvation or 0.0)
