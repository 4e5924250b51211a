"""What a monitor learns of ranks and of its node."""

import mmap
import os
import signal
import subprocess
import sys
import time

import pytest

from nican.base.processes import held_bytes, identity
from nican.base.units import MIB
from nican_monitors.probes import kills, speed
from nican_monitors.probes.processes import observe


def test_a_later_process_with_a_ranks_id_is_not_the_rank():
    earlier = identity() - 2**22  # The same id, started one tick before.
    assert [rank.state for rank in observe([identity(), earlier])] == ["running", "gone"]


def test_a_shared_window_and_a_forked_child_count_once(tmp_path):
    code = f"""
import mmap, os, time
window = mmap.mmap(-1, {64 * MIB})
private = b"x" * {32 * MIB}
os.fork()
window[:: mmap.PAGESIZE] = b"x" * {64 * MIB // mmap.PAGESIZE}
os.write(1, b"%d\\n" % os.getpid())
time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-S", "-c", code], stdout=subprocess.PIPE) as parent:
        pids = [int(parent.stdout.readline()) for _ in range(2)]
        held = held_bytes(pids)
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
    assert 96 * MIB <= sum(held.values()) < 110 * MIB


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Rank 7 is in the group "job". Returns a function that has the kernel kill in a group."""
    counts = {"job": 0, "other": 5}
    (tmp_path / "7").mkdir()
    (tmp_path / "7/cgroup").write_text("0::/job\n")
    (tmp_path / "7/mountinfo").write_text(f"1 2 0:3 / {tmp_path} rw - cgroup2 cgroup2 rw\n")
    (tmp_path / "job").mkdir()
    monkeypatch.setattr(kills, "oom_kills_on_node", lambda: sum(counts.values()))

    def kill_in(group, count=1):
        counts[group] += count
        (tmp_path / "job/memory.events.local").write_text(f"oom 9\noom_kill {counts['job']}\n")

    kill_in("job", 0)
    return kill_in


def test_only_kills_in_a_ranks_group_count(node, tmp_path):
    counter = kills.OomKills(tmp_path)
    assert counter.count([7]) == 5
    node("other")
    assert counter.count([]) == 5  # The rank died just then, of something else.
    node("other")
    assert counter.count([7]) == 5
    node("job")
    assert counter.count([]) == 6


def test_a_kill_counts_when_slurm_has_removed_the_group(node, tmp_path):
    counter = kills.OomKills(tmp_path)
    counter.count([7])
    node("job")
    (tmp_path / "job/memory.events.local").unlink()
    assert counter.count([]) == 6


@pytest.mark.parametrize(("slowdown", "expected"), [(1, 1), (4, 0.25)])
def test_speed_follows_the_cores_time_and_not_its_interruptions(monkeypatch, slowdown, expected):
    reference_s = (speed._REFERENCE_PRODUCT_S * speed._REFERENCE_LOOP_S) ** 0.5
    # Two readings for each trial. Nine trials in ten are held up.
    trials = ([0, slowdown * reference_s * (1 + number % 10)] for number in range(10**4))
    readings = (reading for trial in trials for reading in trial)
    monkeypatch.setattr(time, "thread_time", lambda: next(readings))
    monkeypatch.setattr(speed, "limit_threads", lambda _: None)
    assert speed.measure_speed() == pytest.approx(expected)
