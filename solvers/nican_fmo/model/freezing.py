"""Which atoms an optimisation may move."""

import numpy as np

from nican_fmo.model.arrays import Mask
from nican_fmo.model.system import System


def free_atoms(system: System) -> Mask:
    free = np.ones(len(system.numbers), dtype=bool)
    reach = system.job.optimise.within_angstrom
    if reach is not None:
        from scipy.spatial import KDTree

        positions = system.positions_angstrom
        ligand = KDTree(positions[np.isin(system.fragment_of, system.ligand)])
        free = ligand.query(positions)[0] <= reach
    free[list(system.frozen_atoms)] = False
    return free
