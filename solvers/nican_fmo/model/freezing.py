"""Which atoms an optimisation may not move."""

from dataclasses import replace

import numpy as np

from nican_fmo.model.system import System


def with_far_atoms_frozen(system: System) -> System:
    """Add those beyond `optimise.within_angstrom` of the ligand to the frozen atoms."""
    reach = system.job.optimise.within_angstrom
    if reach is None:
        return system
    from scipy.spatial import KDTree

    positions = system.positions_angstrom
    ligand = KDTree(positions[np.isin(system.fragment_of, system.ligand)])
    far = np.flatnonzero(ligand.query(positions)[0] > reach).tolist()
    return replace(system, frozen_atoms=tuple(sorted({*system.frozen_atoms, *far})))
