import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import nican_fmo

EXAMPLES = Path(__file__).parents[2] / "examples"

# Every task goes to all the ranks together, in the implementation that the command line names.
ONE_GROUP = """
import json, sys
from types import SimpleNamespace
from mpi4py import MPI
from nican_clients import Session
import nican_fmo

def together(self, tasks, work, label):
    chosen = lambda task: task.implementations[int(sys.argv[2])].name
    groups = (SimpleNamespace(comm=self.comm, implementation=chosen(task)) for task in tasks)
    return self.comm.bcast([work(task, group) for task, group in zip(tasks, groups)])

Session.map = together
result = nican_fmo.run(sys.argv[1], comm=MPI.COMM_WORLD, **json.loads(sys.argv[3]))
if MPI.COMM_WORLD.rank == 1:
    print(json.dumps(result.energies))
"""


@pytest.mark.parametrize("implementation", [0, -1], ids=["in-core", "direct"])
def test_group_of_three_gets_the_energy_of_one_rank(implementation):
    job = EXAMPLES / "water3.xyz"
    keys = {"method": "mp2", "order": 3, "approximations": {"resdim": 0.72}}
    alone = nican_fmo.run(job, **keys)
    command = [
        Path(sys.executable).with_name("mpiexec"),
        "-n",
        "3",
        sys.executable,
        "-c",
        ONE_GROUP,
    ]
    done = subprocess.run(
        [*command, job, str(implementation), json.dumps(keys)],
        env={**os.environ, "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == pytest.approx(alone.energies, abs=2e-9)


def test_killed_run_resumes_on_other_ranks_to_the_same_energy(nican, tmp_path):
    job, out = EXAMPLES / "water16.xyz", tmp_path / "out"
    arguments = ["run", job, "--out", out, "--json", "--set", "basis=6-31g"]
    command = [sys.executable, "-m", "nican", *map(str, arguments), "--ranks", "1"]
    first = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    while not any(b"sweep 4:" in path.read_bytes() for path in out.glob("tasks/*")):
        assert first.poll() is None
        time.sleep(0.01)
    family = [first, *first.children(recursive=True)]
    for process in family:
        process.send_signal(signal.SIGKILL)
    psutil.wait_procs(family, timeout=5)

    second = nican(*arguments, "--ranks", "2")
    assert second.returncode == 0, second.stderr
    resumed = json.loads(second.stdout)
    assert resumed["counts"]["resumed"] > 48
    assert resumed["counts"]["computed"] > 0
    whole = nican_fmo.run(job, basis="6-31g")
    assert resumed["energies"] == pytest.approx(whole.energies, abs=1e-9)

    stored = set(out.glob("tasks/*"))
    assert nican_fmo.run(job, basis="6-31g", out=out).energies == resumed["energies"]
    assert set(out.glob("tasks/*")) == stored
