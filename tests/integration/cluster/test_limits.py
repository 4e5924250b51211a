"""Real limits on a node: affinity masks, control groups and the kernel's killer."""

import json
import os
import signal
import subprocess
import sys

import pytest

from harness import LONG, squares, until
from limits import child_cgroup, own_cgroup
from nican.base.units import MIB
from sites import patch_python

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


def test_a_monitor_reports_the_speed_that_it_measured(bench, monkeypatch):
    # This clock runs fifty times too fast, as if the core were that much slower.
    code = "import time\nreal = time.thread_time\ntime.thread_time = lambda: 50 * real()\n"
    bench.manager()
    bench.monitor("usual", "--cores", 1)
    patch_python(bench, monkeypatch, code)
    bench.monitor("slow", "--cores", 1)
    assert 10 < bench.node("usual").speed / bench.node("slow").speed < 250


@needs_cgroups
def test_a_strangers_kill_at_the_moment_of_a_crash_is_not_blamed_on_memory(bench):
    bench.manager()
    run = bench.toy("--ranks", 1, **LONG)
    until(lambda: len(bench.log("started")) > 8)
    with child_cgroup("memory", limit_in_bytes=30 * MIB) as limited:
        stranger = subprocess.run([*limited, sys.executable, "-S", "-c", "b'x' * 10**8"])
        os.kill(int(bench.log("started")[0][1]), signal.SIGKILL)
    bench.hurry()
    _, errors = run.communicate(timeout=90)
    assert (stranger.returncode, run.returncode) == (-signal.SIGKILL, 0)
    assert "a rank died" in errors and "out of memory" not in errors


@needs_cgroups
def test_a_task_killed_for_memory_is_retried_with_more(bench):
    bench.manager()
    with child_cgroup("memory", limit_in_bytes=600 * MIB) as limited:
        run = bench.toy("--ranks", 1, prefix=limited, tasks=3, task_mib=250, hog_mib=900)
        output, errors = run.communicate(timeout=90)
    assert json.loads(output)["value"] == squares(3)
    assert "ran out of memory" in errors and "twice the memory" in errors


def test_a_wall_clock_that_jumps_changes_nothing(bench, monkeypatch):
    jumping = "time.time = lambda: real() + (3600 if int(real() * 2) % 2 else -3600)"
    patch_python(bench, monkeypatch, f"import time\nreal = time.time\n{jumping}\n")
    result = bench.result(bench.toy("--ranks", 2, tasks=30, seconds=0.1))
    assert (result["placement"]["restarts"], len(bench.log("started"))) == (0, 30)
    assert 0 < result["timing"]["wall_s"] < 60
