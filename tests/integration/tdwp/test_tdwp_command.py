"""Wave packet jobs through the command line: their files, their tasks and their resumption."""

import csv
import json
import subprocess
import sys
import tomllib

import h5py
import numpy as np
import pytest

import nican_tdwp
from harness import NICAN
from nican_tdwp.engine.sizes import IDLE_RANK_BYTES
from places import EXAMPLES
from tdwp_jobs import needs_chempotpy

JOBS = [
    path for path in sorted(EXAMPLES.glob("*.toml")) if "tdwp" in tomllib.loads(path.read_text())
]


def run(nican, job, *options):
    done = nican("run", job, "--json", "--out", "out", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_small_job_peaks_below_its_plan(nican, tmp_path, monkeypatch):
    """Its arrays are tiny, and it needs the most in a first run, which compiles the kernels."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "kernels"))
    job = [EXAMPLES / "h-h2.toml", "--json", "--ranks", "1", "--threads", "1"]
    peak_of = (
        "import resource, subprocess, sys; subprocess.check_output(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", peak_of, *NICAN, "run", *job]
    peak_bytes = 1024 * int(subprocess.check_output(command, cwd=tmp_path, timeout=280))
    planned_bytes = json.loads(nican("plan", *job).stdout)["memory_bytes"]
    assert peak_bytes < IDLE_RANK_BYTES < planned_bytes < 2 * peak_bytes


def test_a_plan_states_one_memory_where_the_level_needs_more_than_the_packet(nican):
    """The level's arrays are freed before the packet's are made, so the two do not add."""
    job = [EXAMPLES / "h-nh3.toml", "--json", "--ranks", "1"]
    plan = json.loads(nican("plan", *job).stdout)
    own = plan["accuracies"][plan["job"]["accuracy"]]["memory_bytes"]
    assert own > IDLE_RANK_BYTES + 1.5 * sum(plan["array_bytes"].values())
    assert plan["memory_bytes"] == own


def test_the_files_and_the_api_hold_the_commands_numbers(nican, tmp_path):
    result = run(nican, EXAMPLES / "h-h2.toml", "--set", "accuracy=draft")
    out = tmp_path / "out"
    with (out / "probability.csv").open() as file:
        assert [float(row["probability"]) for row in csv.DictReader(file)] == result["probability"]
    with h5py.File(out / "result.h5") as file:
        assert file.attrs["format"] == 1
        assert file["state_1/probability"][:].tolist() == result["probability"]
        assert file["state_1/collision_energy_ev"].attrs["units"] == "eV"
        density = file["state_1/density"]
        start = np.trapezoid(density["along_R_per_bohr"][0], density["R_bohr"][:])
        assert start == pytest.approx(1, abs=0.01)
    for name in ("probability.png", "density.png"):
        assert (out / name).read_bytes().startswith(b"\x89PNG")
    again = nican_tdwp.run(result["job"])
    assert again.probability == pytest.approx(result["probability"], abs=1e-5)


def test_a_cross_section_resumes_from_its_finished_tasks(nican, tmp_path):
    job = tmp_path / "job.toml"
    text = (EXAMPLES / "h-h2.toml").read_text().replace('"probability"', '"cross_section"')
    job.write_text(
        text.replace("J = 0\n", "").replace("# convergence = true", 'accuracy = "draft"')
    )
    first = run(nican, job, "--ranks", "2", "--set", "J_max=2")
    stored = {path: path.stat().st_mtime_ns for path in (tmp_path / "out/tasks").iterdir()}
    assert first["propagations"] == 3
    assert len(stored) == 3 + 2  # The pilot has two J.
    damaged = next(iter(stored))
    damaged.write_text('{"format": 1, "rec')
    longer = run(nican, job, "--ranks", "1", "--set", "J_max=3")
    assert [path for path, time in stored.items() if path.stat().st_mtime_ns != time] == [damaged]
    assert np.allclose(longer["probability_by_J"][:3], first["probability_by_J"], atol=1e-5)
    assert longer["cross_section_bohr2"][-1] > first["cross_section_bohr2"][-1]


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(p, marks=[needs_chempotpy] * ('= "chempotpy' in p.read_text()), id=p.stem)
        for p in JOBS
    ],
)
def test_each_example_can_be_planned(path):
    assert json.loads(json.dumps(nican_tdwp.plan(path)))["elements"] > 1000


def test_the_result_gives_the_block_width_that_was_used():
    settings = {"accuracy": "draft", "pilot": False, "parallel": {"kcol": 13}}
    assert nican_tdwp.run(EXAMPLES / "h-h2.toml", **settings).data["engine"]["kcol"] == 16
