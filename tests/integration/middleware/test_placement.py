"""Placement changes how the real solvers run, and not what they find."""

import json
from itertools import pairwise

import pytest

from harness import until
from nican.base.units import MIB
from nican.protocol.replies import Ok
from nican.protocol.requests import Drain
from nican.runs import trace
from nican.runs.job_file import open_job
from nican.transport.channel import Channel
from places import EXAMPLES

NO_HEADROOM = {"memory": {"headroom_mib": 0}, "timeouts": {}}


def plan(path, *settings):
    job = open_job(path, settings)
    return job.solver.plan(job.source, True)


def run(bench, path, name, *options):
    return bench.result(bench.start("run", path, "--json", "--out", name, *options), 250)


@pytest.fixture
def split_waters(bench):
    edges = [0, 15, 24, *range(27, 49, 3)]
    fragments = [list(range(a + 1, b + 1)) for a, b in pairwise(edges)]
    job = {"geometry": str(EXAMPLES / "water16.xyz"), "basis": "3-21g", "fragments": fragments}
    path = bench.toml("split.toml", fmo=job)
    planned = plan(path)
    largest = max(planned.summary["tasks"], key=lambda task: task["memory_bytes"].get("in-core", 0))
    energy = run(bench, path, "undisturbed", "--ranks", 1)["energies"]["fmo2_rhf"]
    short_bytes = int(0.8 * largest["memory_bytes"].get("in-core", 0))
    return path, planned.demand.rank_bytes, short_bytes, pytest.approx(energy, abs=1e-8, rel=0)


def span_of(bench, name, task):
    events = trace.read(bench.folder / name / "trace.jsonl")[-1]
    spans = (span for e in events if isinstance(e, trace.PhaseRan) for span in e.spans)
    return next(span for span in spans if span.task.name == task)


def test_a_node_short_of_memory_misses_the_largest_dimer(bench, split_waters):
    path, rank_bytes, short_bytes, energy = split_waters
    bench.manager(policy="dsqf", **NO_HEADROOM)
    bench.monitor("short", "--cores", 2, "--memory-mib", (2 * rank_bytes + short_bytes) // MIB)
    bench.monitor("roomy", "--cores", 1)
    if bench.node("short").cores < 2:
        pytest.skip("needs two cores, so that the short node is the one to ask first")
    result = run(bench, path, "dsqf", "--ranks", 3)
    slots = result["placement"]["slots"]
    assert [slot["node"] for slot in slots] == ["short", "short", "roomy"]
    assert span_of(bench, "dsqf", "dimer 1-2").ranks == (2,)
    assert "dimer 1-2 did not fit the memory of short" in json.dumps(result["placement"])
    assert result["energies"]["fmo2_rhf"] == energy


def test_with_no_other_node_the_largest_dimer_runs_direct(bench, split_waters):
    path, rank_bytes, short_bytes, energy = split_waters
    bench.manager(**NO_HEADROOM)
    bench.monitor("short", "--cores", 1, "--memory-mib", (rank_bytes + short_bytes) // MIB)
    result = run(bench, path, "adaptive")
    span = span_of(bench, "adaptive", "dimer 1-2")
    assert span.task.implementations[span.implementation].name == "direct"
    assert result["energies"]["fmo2_rhf"] == energy


def test_a_smaller_memory_grant_gives_a_smaller_kcol(bench):
    # So many energies that their flux sums, not the set-up, are what takes the memory.
    path, settings = EXAMPLES / "h-nh3.toml", ["propagation.time_au=60", "energies_ev.count=400"]
    demand = plan(path, *settings).demand
    least_mib = (demand.rank_bytes + demand.shared_bytes) / MIB
    results = []
    for name, spare_mib in (("roomy", 1000), ("tight", 0.01)):
        limit = {"*": {"memory_mib": least_mib + spare_mib, "cores": 1}}
        policy = bench.toml(f"{name}.toml", nodes=limit, tuner={"max_trials": 0})
        options = [f"--set={setting}" for setting in settings]
        results.append(run(bench, path, name, *options, "--policy", policy))
    roomy, tight = results
    assert tight["placement"]["kcol"] < roomy["placement"]["kcol"]
    assert "memory allows" in tight["placement"]["adaptations"][-1]["reason"]
    assert tight["probability"] == pytest.approx(roomy["probability"], abs=1e-6)


def test_a_wave_packet_moves_off_a_drained_node_through_its_checkpoint(bench):
    path, small = EXAMPLES / "h-nh3.toml", ["--set=grid.L_max=6", "--set=grid.R1.points=1"]
    expected = run(bench, path, "undisturbed", *small, "--ranks", 1)["probability"]
    bench.manager(tuner={"max_trials": 0, "interval_s": 0.05})
    for name in "ab":
        bench.monitor(name, "--cores", 1)
    moved = bench.start("run", path, *small, "--ranks", 1, "--json", "--out", "moved")
    until(lambda: any(job.label == "time steps" for job in bench.status().jobs), timeout_s=120)
    [first] = [node.name for node in bench.status().nodes if node.promised_cores]
    with Channel(bench.home) as channel:
        channel.request(Drain(node=first), Ok)
    result = bench.result(moved, 250)
    assert result["placement"]["restarts"] == 1
    assert result["placement"]["slots"][0]["node"] != first
    assert result["probability"] == pytest.approx(expected, abs=1e-6)
