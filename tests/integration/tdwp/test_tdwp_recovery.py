"""A wave packet job that is stopped or killed goes on, on other ranks, to the same result."""

import os
import signal
from contextlib import suppress

import h5py
import pytest

from harness import until
from nican_tdwp.engine.sizes import has_gpu_libraries

ATOMS = {role: {"element": "H"} for role in "XYN"}
JOB = {"compute": "probability", "surface": "leps-h3", "atoms": ATOMS, "device": "cpu"}
JOB |= {"energies_ev": [0.4, 0.6, 0.8], "accuracy": "draft", "initial": {"J": 4}}
STEP_AU = 10


def start(bench, out, *options, **changes):
    job = bench.toml("job.toml", tdwp=JOB | changes)
    return bench.start("run", job, "--json", "--out", bench.folder / out, *options)


def stored_steps(path):
    with suppress(OSError), h5py.File(path, locking=False) as file:
        return file.attrs["steps"]
    return 0


def test_a_job_killed_and_stopped_resumes_on_other_ranks(bench):
    # The first two runs cannot reach their end, however late this test gets to stop them.
    endless = {"propagation": {"step_au": STEP_AU, "time_au": STEP_AU * 10**5}}
    path = bench.out / "checkpoint.h5"

    # It is nearly always writing a checkpoint, so that is where the kill finds it.
    often = {"checkpoint_every_s": 1e-6, "exchange": "one-sided"}
    process = start(bench, "out", "--ranks", 2, parallel=often, **endless)
    until(lambda: stored_steps(path) > 10, timeout_s=120)
    bench.close()
    process.communicate()
    until(lambda: not bench.processes())
    killed_at = stored_steps(path)

    process = start(bench, "out", "--ranks", 1, parallel=often, **endless)
    until(lambda: stored_steps(path) > killed_at, timeout_s=120)
    os.kill(process.pid, signal.SIGTERM)
    process.communicate(timeout=60)
    assert process.returncode != 0
    stopped_at = int(stored_steps(path))
    assert killed_at < stopped_at

    timed = {"propagation": {"step_au": STEP_AU, "time_au": STEP_AU * (stopped_at + 300)}}
    whole = bench.result(start(bench, "whole", "--ranks", 1, **timed))
    resumed = bench.result(start(bench, "out", "--ranks", 2, **timed))
    assert resumed["probability"] == pytest.approx(whole["probability"], abs=1e-6)
    assert max(whole["probability"]) > 0.1
    assert not list(bench.out.glob(".checkpoint*"))


@pytest.mark.skipif(has_gpu_libraries(required=False), reason="the gpu extra is installed")
def test_asking_for_a_gpu_without_the_extra_says_what_to_install(bench):
    process = start(bench, "out", device="gpu")
    errors = process.communicate(timeout=60)[1]
    assert process.returncode == 2
    assert "pip install" in errors and "cupy" in errors
