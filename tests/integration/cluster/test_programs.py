"""An executor's workers and a job's commands on two nodes."""

import pytest

from sites import (
    TWO_HOSTS,
    USE_OPEN_MPI,
    needs_open_mpi,
    needs_root,
    needs_slurm,
    run_on_slurm,
    run_script,
)

pytestmark = needs_root

CALLS = """
import os, socket, sys, time
from nican_clients import Executor, Task
def where(_):
    time.sleep(0.2)
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()
with Executor(hostfile=sys.argv[1] or None) as executor:
    print(len(set(executor.map(where, range(8)))))
    print(type(executor.submit(os._exit, 1).exception()).__name__)
    task = Task(name="wide", size=100, parallel_fraction=1)
    print(executor.submit_task(task, lambda group: group.comm.allreduce(1)).result())
"""


@needs_slurm
def test_in_a_slurm_job(bench, shared):
    (bench.folder / "calls.py").write_text(CALLS)
    (bench.folder / "nodes.py").write_text("""
import os, time
from mpi4py import MPI
nodes = MPI.COMM_WORLD.gather(os.environ["SLURMD_NODENAME"])
time.sleep(1)
if nodes:
    print(*nodes)
""")
    job = {"command": "mpiexec -n {ranks} python nodes.py", "cores": 2, "stdout": "{}.txt"}
    bench.toml("job.toml", commands={**job, "values": ["a", "b"]})
    script = """
        salloc -Q -N 2 -n 2 python calls.py '' > calls
        salloc -Q -N 2 -n 4 nican run job.toml
    """
    left = run_on_slurm(bench, shared, script, SLURM_SUITE="trixie")
    assert left.text("calls").split() == ["2", "WorkerDied", "2"]
    assert {left.text("a.txt"), left.text("b.txt")} == {"n1 n1\n", "n2 n2\n"}


@pytest.mark.parametrize(
    "choose", ["", pytest.param(USE_OPEN_MPI, marks=needs_open_mpi)], ids=["MPICH", "Open MPI"]
)
def test_an_executor_on_a_list_of_hosts(bench, choose):
    (bench.folder / "calls.py").write_text(CALLS)
    (bench.folder / "hosts").write_text("10.77.0.1 slots=1\n10.77.0.2 slots=1\n")
    left = run_script(bench, TWO_HOSTS, f"{choose}\npython calls.py hosts > calls")
    assert left.text("calls").split() == ["2", "WorkerDied", "2"]
