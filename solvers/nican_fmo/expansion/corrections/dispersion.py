"""D3(BJ): Grimme, Ehrlich and Goerigk, J. Comput. Chem. 32, 1456 (2011).

    E = -sum_(A<B) sum_(n=6,8) s_n C_n^AB / (r_AB^n + (a_1 R_AB + a_2)^n)

It is computed once, on the real atoms of the whole system, so that the atoms at a cut keep their
true coordination numbers, and a far pair has its term too.
"""

import numpy as np
from dftd3.interface import DispersionModel
from scipy.sparse import csr_array

from nican_fmo.expansion.nmers import Structure
from nican_fmo.model.arrays import Floats
from nican_fmo.model.levels import d3_damping


def by_fragments(structure: Structure) -> Floats:
    """Return each fragment's own energy on the diagonal, and half of each pair's on either side."""
    system = structure.system
    model = DispersionModel(system.numbers, structure.positions)
    by_atoms = model.get_pairwise_dispersion(d3_damping(system.method))["additive pairwise energy"]
    atoms = np.arange(len(system.numbers))
    holds = csr_array((np.ones(len(atoms)), (system.fragment_of, atoms)))
    return np.asarray(holds @ (holds @ by_atoms).T)


def gradient(structure: Structure) -> Floats:
    system = structure.system
    model = DispersionModel(system.numbers, structure.positions)
    return np.asarray(model.get_dispersion(d3_damping(system.method), grad=True)["gradient"])
