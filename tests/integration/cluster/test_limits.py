"""Real limits on a node: affinity masks, control groups and the kernel's killer."""

import json
import os
import subprocess

import pytest

from harness import squares
from limits import child_cgroup, own_cgroup
from nican.base.units import MIB

needs_cgroups = pytest.mark.skipif(
    not (own_cgroup("memory") and own_cgroup("cpu")), reason="needs writable cgroups v1"
)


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
