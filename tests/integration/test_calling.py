"""The two solvers' Python APIs have one shape."""

import inspect
import itertools
import json
import signal
import subprocess
import sys

import pytest
from mpi4py import MPI

import nican_fmo
import nican_tdwp
from harness import MPIEXEC
from nican.errors import InputError
from nican.protocol.work import Slot
from nican_clients import Group, Session
from places import EXAMPLES

WATER = EXAMPLES / "water3.xyz"
TWO_STATES = {
    "surface": "leps-h3",
    "atoms": {name: {"element": "H"} for name in "XYN"},
    "energies_ev": [0.5, 0.6],
    "accuracy": "draft",
    "initial": [{"level": 0}, {"level": 1}],
}


@pytest.mark.parametrize(("solver", "job"), [(nican_fmo, WATER), (nican_tdwp, TWO_STATES)])
def test_each_has_a_plan_and_checks_comm_and_threads(solver, job):
    assert {"out", "comm", "threads"} <= inspect.signature(solver.run).parameters.keys()
    assert solver.plan(job)["tasks"]
    with pytest.raises(InputError, match="threads is 0"):
        solver.run(job, threads=0)
    with pytest.raises(InputError, match="comm is 2"):
        solver.run(job, comm=2)


def test_ranks_get_one_processs_numbers_and_can_catch_an_error_together(tmp_path):
    program = f"""
import json
from mpi4py import MPI
import nican_fmo, nican_tdwp
from nican.errors import NicanError
shared = {{"comm": MPI.COMM_WORLD, "threads": 1}}
job = {TWO_STATES!r}
try:
    nican_fmo.run({str(WATER)!r}, basis="sto-3g", scf={{"max_sweeps": 1}}, **shared)
except NicanError as error:
    failure = str(error)
energies = nican_fmo.run({str(WATER)!r}, basis="sto-3g", out="fmo", **shared).energies
both = nican_tdwp.run(job, out="tdwp", **shared).states[1].probability.tolist()
one = nican_tdwp.run(job, initial={{"level": 1}}, **shared).probability.tolist()
if MPI.COMM_WORLD.rank == 1:
    print(json.dumps([failure, energies, both, one]))
"""
    command = [MPIEXEC, "-n", "2", sys.executable, "-c", program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    failure, energies, both, one = json.loads(done.stdout)
    assert "max_sweeps" in failure
    assert energies == pytest.approx(nican_fmo.run(WATER, basis="sto-3g").energies, abs=1e-9)
    alone = nican_tdwp.run(TWO_STATES, initial={"level": 1}).probability
    assert both == pytest.approx(alone, abs=1e-5)
    assert one == pytest.approx(alone, abs=1e-5)


def test_what_cannot_be_written_is_logged_and_the_result_is_kept(tmp_path, caplog):
    (tmp_path / "tasks").symlink_to("gone")  # Unlike a permission, this stops root too.
    (tmp_path / "probability.csv").mkdir()
    result = nican_tdwp.run(TWO_STATES, out=tmp_path)
    assert result.states[1].probability[0] > 0
    assert f"Cannot write to {tmp_path / 'tasks'}" in caplog.text
    assert "tables and plots could not be written" in caplog.text


def test_a_changed_digit_in_a_stored_propagation_is_named_and_computed_again(tmp_path, caplog):
    first = nican_tdwp.run(TWO_STATES, out=tmp_path)
    for path in (tmp_path / "tasks").glob("*.json"):
        path.write_text(path.read_text().replace('"probability": [0.', '"probability": [1.'))
    again = nican_tdwp.run(TWO_STATES, out=tmp_path)
    assert again.probability == pytest.approx(first.probability, abs=1e-6)
    assert f"{path} is damaged" in caplog.text


def test_an_interrupt_stores_the_wave_packet_and_the_next_call_goes_on(tmp_path, caplog):
    job = TWO_STATES | {"propagation": {"time_au": 3000}}
    steps = itertools.count()

    def interrupt_at_step_50(group, *_):
        if next(steps) == 50:
            signal.raise_signal(signal.SIGINT)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Group, "progress", interrupt_at_step_50)
        nican_tdwp.run(job, out=tmp_path)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    resumed = nican_tdwp.run(job, out=tmp_path)
    assert "going on from step" in caplog.text
    for state, whole in zip(resumed.states, nican_tdwp.run(job).states, strict=True):
        assert state.probability == pytest.approx(whole.probability, abs=1e-6)


def test_each_of_several_propagations_gets_the_slot_with_the_gpu(monkeypatch):
    from nican_tdwp import api, driver
    from nican_tdwp.compute import compute

    given = []

    def choose_kernels(device, slot, really=driver.choose_kernels):
        given.append((slot.gpu, slot.threads))
        return really("cpu", slot)

    monkeypatch.setattr(driver, "choose_kernels", choose_kernels)
    slot = Slot(node="a", host="a", threads=2, gpu=1)
    compute(api._study(TWO_STATES, {}), Session(MPI.COMM_SELF, [slot], None, None))
    assert len(given) >= 2 and set(given) == {(1, 2)}
