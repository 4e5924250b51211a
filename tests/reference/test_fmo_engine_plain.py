"""Every term beside a plain implementation on PySCF, where no outside value is at hand."""

import runpy

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import nican_fmo
from places import ROOT

Plain = runpy.run_path(ROOT / "benchmarks" / "fmo" / "plain_pyscf.py")["Plain"]

# Propane cut twice, a fluoride by one end, and a water and a lithium ion beyond the other.
CHAIN = """
C 0 0.59 0; H 0 1.25 0.88; H 0 1.25 -0.88
C 1.27 -0.26 0; H 2.17 0.37 0; H 1.32 -0.91 0.88; H 1.32 -0.91 -0.88
C -1.27 -0.26 0; H -2.17 0.37 0; H -1.32 -0.91 0.88; H -1.32 -0.91 -0.88
F -4.3 -0.9 0.3
O 4.7 -0.6 0.2; H 5.0 0.2 0.65; H 4.9 -0.45 -0.73
Li 5.9 -2.1 0.8
"""
TETRAHEDRON = [[0, 0, 3], [2.83, 0, -1], [-1.41, 2.45, -1], [-1.41, -2.45, -1]]
HYBRIDS = [[-0.1, 0.54, *(0.284 * np.array(way))] for way in TETRAHEDRON] + [[1, -0.02, 0, 0, 0]]


@pytest.mark.parametrize(
    "limits",
    [
        {"respap": 1.0, "resppc": 1.8, "resdim": 2.2, "rcorsd": 1.5, "ritrim": [0.5, 1.0, 2, 1.2]},
        {"resppc": 1.2, "rcorsd": 1.5, "modesp": 0, "ritrim": [0.001, -1, 1.25, 1.25]},
    ],
    ids=["by blocks", "uniform"],
)
def test_cuts_and_ions_at_third_order(limits):
    atoms = np.array(CHAIN.replace(";", " ").split()).reshape(-1, 4)
    result = nican_fmo.run(
        atoms[:, 0].tolist(),
        atoms[:, 1:].astype(float),
        basis="sto-3g",
        method="mp2",
        order=3,
        fragments=["1-3", "4-7", "8-11", "12", "13-15", "16"],
        charges=[0, 0, 0, -1, 0, 1],
        cut_bonds=[(1, 4), (8, 1)],
        hybrids=np.array(HYBRIDS).tolist(),
        approximations=limits,
    )
    plain, pairs = Plain(result.system), result.pairs
    assert set(np.digitize(pairs.separation, [0.1, 1.0, 1.5, 2.2, 3])) == set(range(6))
    with threadpool_limits(1):
        assert result.energies == pytest.approx(plain.energies(), abs=2e-7)
    ours = (
        pairs.electrostatic,
        pairs.exchange,
        pairs.ct_mix,
        pairs.dispersion,
        pairs.charge_transfer,
    )
    np.testing.assert_allclose(np.transpose(ours), [*plain.pairs.values()], rtol=0, atol=2e-6)
