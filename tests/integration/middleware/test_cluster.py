"""Real limits, a real Slurm, and hosts in network namespaces."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import MANY, squares
from limits import child_cgroup, own_cgroup
from nican.base.units import MIB
from places import ROOT

needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2"
)
needs_slurm = pytest.mark.skipif(not shutil.which("slurmctld"), reason="needs Slurm")
needs_cgroups = pytest.mark.skipif(
    not (own_cgroup("memory") and own_cgroup("cpu")), reason="needs writable cgroups v1"
)


def shell(bench, wrapper, script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [wrapper, "bash", "-ec", script],
        cwd=bench.folder,
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=240,
    )
    logs = [path.read_text() for path in bench.folder.rglob("*") if path.suffix in (".log", ".out")]
    assert done.returncode == 0, "\n".join([done.stdout, done.stderr, *logs])
    return lambda name: (bench.folder / name).read_text()


def test_a_monitor_keeps_to_its_affinity_mask(bench):
    bench.manager()
    bench.monitor("n", prefix=("taskset", "-c", min(os.sched_getaffinity(0))))
    assert bench.node("n").cores == 1


@needs_cgroups
def test_a_monitor_in_nested_cgroups_reports_their_limits_and_counts_cache_as_free(bench):
    bench.manager()
    with (
        child_cgroup("memory", limit_in_bytes=300 * MIB) as memory,
        child_cgroup("cpu", cfs_quota_us=50_000) as cpu,
    ):
        fill = [
            "dd",
            "if=/dev/zero",
            f"of={bench.folder}/cache",
            "bs=1M",
            "count=200",
            "conv=fsync",
        ]
        subprocess.run([*memory, *fill], check=True, capture_output=True)
        bench.monitor("n", prefix=(*memory, *cpu))
        node = bench.node("n")
    assert node.cores == 1 and 200 * MIB < node.free_memory_bytes <= 300 * MIB


@needs_cgroups
def test_a_task_killed_for_memory_is_retried_with_more(bench):
    bench.manager()
    with child_cgroup("memory", limit_in_bytes=600 * MIB) as limited:
        run = bench.toy("--ranks", 1, prefix=limited, tasks=3, task_mib=250, hog_mib=900)
        output, errors = run.communicate(timeout=90)
    assert json.loads(output)["value"] == squares(3)
    assert "ran out of memory" in errors and "twice the memory" in errors


def test_a_wall_clock_that_jumps_changes_nothing(bench, monkeypatch):
    (bench.folder / "sitecustomize.py").write_text(
        "import time\nreal = time.time\n"
        "time.time = lambda: real() + (3600 if int(real() * 2) % 2 else -3600)\n"
    )
    monkeypatch.setenv("PYTHONPATH", f"{bench.folder}{os.pathsep}{os.environ['PYTHONPATH']}")
    result = bench.result(bench.toy("--ranks", 2, tasks=30, seconds=0.1))
    assert (result["placement"]["restarts"], len(bench.log("started"))) == (0, 30)
    assert 0 < result["timing"]["wall_s"] < 60


@needs_root
def test_a_hostfile_start_across_two_network_namespaces(bench):
    bench.toml("toy.toml", toy={"tasks": 40, "seconds": 0.1})
    read = shell(
        bench,
        ROOT / "tests/support/two-hosts",
        f"""
        nican run toy.toml --hostfile $HOSTFILE --out out --json > result
        nican doctor --hostfile $HOSTFILE > doctor
        export PBS_O_WORKDIR=. PBS_JOBID=7.server PBS_NODEFILE=$HOSTFILE JOB=toy.toml
        bash {ROOT}/deploy/nican.pbs > pbs
        """,
    )
    assert json.loads(read("result"))["value"] == squares(40)
    assert {line[2] for line in bench.log("started")} == {"10.77.0.1", "10.77.0.2"}
    assert "2 ranks made one world" in read("doctor")
    assert "10.77.0.2" in read("pbs") and str(squares(40)) in read("pbs")
    assert not bench.processes()


@needs_root
def test_another_host_connects_whatever_the_managers_host_is_called_or_says_why_not(bench):
    read = shell(
        bench,
        ROOT / "tests/support/two-hosts",
        """
        hostname known-to-no-one
        nican manager start --detach
        ! $NICAN_REMOTE_SHELL 10.77.0.2 nican status 2> loopback
        nican manager stop
        nican manager start --detach --listen 0.0.0.0
        $NICAN_REMOTE_SHELL 10.77.0.2 nican status > everywhere
        nican manager stop
        """,
    )
    assert "--listen 0.0.0.0" in read("loopback") and "Policy adaptive" in read("everywhere")


@needs_root
@needs_slurm
def test_slurm(bench, shared):
    bench.toml("toy.toml", toy={"tasks": 40, "seconds": 0.1})
    bench.toml("large.toml", toy={"tasks": 1, "shared_mib": 600})
    run = "nican run toy.toml --json --out"
    read = shell(
        bench,
        shared / "cluster/with-slurm",
        f"""
        sbatch -W -N 2 -n 3 --mem=1000 -o batch.out --wrap '{run} out > batch'
        ! salloc -Q -n 1 --mem=500 nican run large.toml 2> small
        srun --mpi=pmi2 -N 2 -n 2 {run} joined > srun
        ! srun -N 2 -n 2 {run} split 2> mismatch
        salloc -Q -N 2 -n 2 nican doctor > doctor
        """,
    )
    batch, joined = json.loads(read("batch")), json.loads(read("srun"))
    assert batch["value"] == joined["value"] == squares(40)
    assert {line[2] for line in bench.log("started")} == {"n1", "n2"}
    assert (batch["placement"]["cores"], joined["placement"]["cores"]) == (3, 2)
    assert "600 MiB" in read("small") and "372 MiB" in read("small")
    assert "--mpi=pmi2" in read("mismatch")
    assert "2 ranks made one world" in read("doctor")
    assert not bench.processes()


@needs_root
@needs_slurm
def test_a_slurm_job_stops_before_its_time_limit_and_resumes_when_requeued(bench, shared):
    bench.toml("toy.toml", toy={"tasks": MANY, "seconds": 1})
    read = shell(
        bench,
        shared / "cluster/with-slurm",
        f"""
        job=$(sbatch --parsable -N 1 -t 1 -o batch.out {ROOT}/deploy/nican.slurm toy.toml --out out)
        until [ "$(squeue -h -j $job -o %r)" = BeginTime ]; do sleep 0.5; done
        touch out/hurry
        sleep 1.5  # A node refuses a job that starts again in the second of its requeue.
        scontrol update JobId=$job StartTime=now
        while [ -n "$(squeue -h -j $job)" ]; do sleep 0.5; done
        """,
    )
    assert "Stopped before the time limit" in read("batch.out")
    assert json.loads(read("out/result.json"))["value"] == squares(MANY)
    assert len(bench.log("started")) == MANY
