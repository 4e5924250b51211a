"""Real ranks give attempts up and start again, and each task still counts once."""

import json
import os

import pytest

from harness import squares, until
from nican.runs import trace
from places import EXAMPLES

NO_HEADROOM = {"memory": {"headroom_mib": 0}, "timeouts": {"sample_s": 0.2}}


def spans(folder):
    events = trace.read(folder / "trace.jsonl")[-1]
    return [span for e in events if isinstance(e, trace.PhaseRan) for span in e.spans]


def four_nodes(bench):
    bench.manager(**NO_HEADROOM)
    for name in "abcd":
        bench.monitor(name, "--cores", 1)


def test_a_straggler_ends_on_the_ranks_that_fell_idle(bench):
    four_nodes(bench)
    result = bench.result(bench.toy(tasks=4, size=1, work_s=[1, 1, 1, 12]))
    assert result["value"] == squares(4)
    attempts = [span for span in spans(bench.out) if span.task.name == "3" and span.end_s > 0.5]
    [counted] = [span for span in attempts if not span.gave_up]
    assert len(attempts) > 1 and len(counted.ranks) >= 3


def test_a_straggler_that_never_checks_runs_on_and_once(bench):
    four_nodes(bench)
    result = bench.result(bench.toy(tasks=4, size=1, work_s=[1, 1, 1, 4], checks=False))
    assert result["value"] == squares(4)
    assert len(bench.log("started")) == sum(len(s.ranks) for s in spans(bench.out)[4:])
    assert [span.task.name for span in spans(bench.out) if span.end_s > 0.2].count("3") == 1
    assert not any(span.gave_up for span in spans(bench.out))


def test_lean_tasks_start_again_when_memory_comes_back(bench):
    bench.manager(**NO_HEADROOM)
    bench.monitor("a", "--cores", 1, "--memory-mib", 1500)
    bench.monitor("b", "--cores", 1, "--memory-mib", 1500)
    limit = {**NO_HEADROOM, "nodes": {"*": {"memory_mib": 300}}}
    bench.toml("policy.toml", **limit)
    assert bench.start("manager", "reload").wait() == 0
    job = bench.toy(tasks=2, size=3, work_s=[3, 3], task_mib=800)
    until(lambda: bench.log("started"))
    bench.toml("policy.toml", **NO_HEADROOM)
    assert bench.start("manager", "reload").wait() == 0
    assert bench.result(job)["value"] == squares(2)
    ways = {
        (s.implementation, s.gave_up) for s in spans(bench.out) if len(s.task.implementations) > 1
    }
    assert ways == {(1, True), (0, False)}


@pytest.fixture
def fickle(bench, tmp_path, monkeypatch):
    """Options for a run on two ranks that gives up each task's first attempt."""
    package = tmp_path / "installed" / "fickle-1.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: fickle\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[nican.policies]\nfickle = toy_solver:Fickle\n")
    monkeypatch.setenv("PYTHONPATH", f"{package.parent}{os.pathsep}{os.environ['PYTHONPATH']}")
    return ["--policy", "fickle", "--ranks", 2, "--json", "--out", "out"]


def test_fmo_gives_up_between_scf_iterations_and_finds_the_same_energy(bench, fickle):
    halves = [list(range(1, 25)), list(range(25, 49))]
    job = {"geometry": str(EXAMPLES / "water16.xyz"), "basis": "6-31g", "fragments": halves}
    path = bench.toml("halves.toml", fmo=job)
    plain = bench.result(bench.start("run", path, "--json", "--ranks", 1), 250)
    result = bench.result(bench.start("run", path, *fickle), 250)
    assert any(span.gave_up and len(span.ranks) == 2 for span in spans(bench.out))
    assert result["energies"] == pytest.approx(plain["energies"], abs=1e-8, rel=0)


def test_tdwp_gives_up_between_steps_and_goes_on_from_there(bench, fickle):
    path = bench.folder / "sum.toml"
    text = (EXAMPLES / "h-h2.toml").read_text().replace('"probability"', '"cross_section"')
    path.write_text(text.replace("J = 0\n", "").replace("# convergence = true", "J_max = 1"))
    plain = bench.result(bench.start("run", path, "--json", "--ranks", 1), 250)
    process = bench.start("run", path, *fickle)
    output, errors = process.communicate(timeout=250)
    assert process.returncode == 0 and "going on from step" in errors, errors
    assert any(span.gave_up for span in spans(bench.out))
    expected = pytest.approx(plain["cross_section_bohr2"], abs=1e-6)
    assert json.loads(output)["cross_section_bohr2"] == expected
