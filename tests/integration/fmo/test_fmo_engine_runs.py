import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import nican_fmo
from places import EXAMPLES

ETHANE_WATER_HYDROGEN = """13

C 0 0 0.765
H 1.02 0 1.16
H -0.51 0.883 1.16
H -0.51 -0.883 1.16
C 0 0 -0.765
H -1.02 0 -1.16
H 0.51 0.883 -1.16
H 0.51 -0.883 -1.16
O 3.4 0.2 0
H 3.9 0.95 0.3
H 4.05 -0.45 -0.25
H -6 0 0
H -6.74 0 0
"""

SODIUM = """sodium
  test              3D

  1  0  0  0  0  0  0  0  0  0999 V2000
    2.6000    0.4000    2.3000 Na  0  3
M  END
"""

# Every task goes to all the ranks together, in the implementation that the command line names.
ONE_GROUP = """
import json, sys
from mpi4py import MPI
from nican_clients import Group, Session
import nican_fmo

def together(self, tasks, work, label, store):
    chosen = lambda task: task.implementations[int(sys.argv[2])].name
    groups = (Group(self, range(self.comm.size), self.comm, chosen(task)) for task in tasks)
    return self.comm.bcast([work(task, group) for task, group in zip(tasks, groups)])

Session.map = together
keys = json.loads(sys.argv[3])
if "ligands" in keys:
    [entry] = nican_fmo.run_series(sys.argv[1], comm=MPI.COMM_WORLD, **keys).entries
    found = entry.pairs.total.tolist()
else:
    result = nican_fmo.run(sys.argv[1], comm=MPI.COMM_WORLD, **keys)
    found = [*result.energies.values(), *result.pairs.exchange, result.energy]
if MPI.COMM_WORLD.rank == 1:
    print(json.dumps(found))
"""

KILLED_AT_TASK_70 = """
import itertools, os, signal, sys
import nican_fmo
from nican_fmo.resources.store import Store

def put(*arguments, really=Store.put, stored=itertools.count()):
    if next(stored) == 70:
        os.kill(os.getpid(), signal.SIGKILL)
    really(*arguments)

Store.put = put
nican_fmo.run(sys.argv[1], basis="6-31g", out=sys.argv[2])
"""


@pytest.mark.parametrize(
    ("implementation", "more", "tolerance"),
    [
        (0, {}, 1e-8),
        (-1, {}, 1e-8),
        (0, {"method": "ri-mp2", "solvent": "water"}, 2e-7),
        (
            0,
            {
                "method": "cam-b3lyp",
                "basis": "sto-3g",
                "grid_level": 1,
                "dispersion": "d3bj",
                "counterpoise": True,
                "order": 2,
            },
            1e-7,
        ),
        (-1, {"multiplicities": {"4": 3}, "order": 2}, 1e-8),
        (0, {"multiplicities": {"4": 3}, "order": 2, "method": "ri-scs-mp2"}, 2e-7),
    ],
    ids=[
        "in-core",
        "direct",
        "fitted, in water",
        "DFT-D3 with counterpoise",
        "UMP2",
        "fitted UMP2",
    ],
)
def test_group_of_three_gets_the_energy_of_one_rank(implementation, more, tolerance, tmp_path):
    """With a cut, a far pair, and a hydrogen molecule that has less work than there are ranks."""
    job = tmp_path / "job.xyz"
    job.write_text(ETHANE_WATER_HYDROGEN)
    keys = {"basis": "3-21g", "method": "mp2", "order": 3, "cut_bonds": [[1, 5]], **more}
    alone = nican_fmo.run(job, **keys)
    wanted = [*alone.energies.values(), *alone.pairs.exchange, alone.energy]
    assert on_three_ranks(job, implementation, keys) == pytest.approx(wanted, abs=tolerance)


def test_group_of_three_shares_one_ligand(tmp_path):
    """Its sweeps are dealt out to the ranks, and its two dimers are run by all together."""
    job = tmp_path / "job.xyz"
    job.write_text(ETHANE_WATER_HYDROGEN)
    poses = tmp_path / "sodium.sdf"
    poses.write_text(SODIUM)
    keys = {"basis": "sto-3g", "method": "ri-mp2", "solvent": "water", "ligands": str(poses)}
    [alone] = nican_fmo.run_series(job, **keys).entries
    assert on_three_ranks(job, 0, keys) == pytest.approx(alone.pairs.total, abs=1e-6)


def on_three_ranks(job, implementation, keys):
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", "3"]
    done = subprocess.run(
        [*launcher, sys.executable, "-c", ONE_GROUP, job, str(implementation), json.dumps(keys)],
        env={**os.environ, "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_killed_run_resumes_on_other_ranks_to_the_same_energy(nican, tmp_path):
    job, out = EXAMPLES / "water16.xyz", tmp_path / "out"
    command = [sys.executable, "-c", KILLED_AT_TASK_70, job, out]
    first = subprocess.run(command, stdin=subprocess.DEVNULL, timeout=200)
    assert first.returncode == -signal.SIGKILL

    second = nican("run", job, "--out", out, "--json", "--set", "basis=6-31g", "--ranks", "2")
    assert second.returncode == 0, second.stderr
    resumed = json.loads(second.stdout)
    assert resumed["counts"]["resumed"] == 70
    assert resumed["counts"]["computed"] > 0
    whole = nican_fmo.run(job, basis="6-31g")
    assert resumed["energies"] == pytest.approx(whole.energies, abs=1e-9)

    stored = set(out.glob("tasks/*"))
    assert nican_fmo.run(job, basis="6-31g", out=out).energies == resumed["energies"]
    assert set(out.glob("tasks/*")) == stored
