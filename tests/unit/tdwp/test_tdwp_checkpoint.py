"""A propagation goes on from its checkpoint to the uninterrupted result, and from no other's."""

import resource
import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nican.base import cache
from nican.errors import InputError, Interrupted, NicanError
from nican_clients import Session
from nican_tdwp.driver import propagate
from nican_tdwp.engine.settings import EngineSettings
from nican_tdwp.engine.storage import checkpoint, grid_potential
from nican_tdwp.engine.storage.fingerprint import fingerprint
from nican_tdwp.scattering.loading import load_problem
from places import STORED
from tdwp_dense import Springs, assert_same_history, stopping_after, toy_problem


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setattr(cache, "FOLDER_BYTES", 0)


def run(problem, path=None, session=None, **options):
    return propagate(problem, session or Session.alone(), EngineSettings(**options), path)


@pytest.mark.parametrize("first", [20, 27])
def test_a_finished_run_can_be_extended(tmp_path, first):
    problem, path = replace(toy_problem(L=1, steps=50), energy_top=0.8), tmp_path / "state.h5"
    short = run(replace(problem, steps=first), path)
    assert_same_history(run(replace(problem, steps=first), path).history, short.history, 0)
    extended, whole = run(problem, path), run(problem)
    np.testing.assert_array_equal(extended.history.times, whole.history.times)
    np.testing.assert_allclose(extended.history.density_R, whole.history.density_R, atol=1e-6)
    np.testing.assert_allclose(extended.reactive, whole.reactive, rtol=1e-4)


def test_a_stopped_run_resumes_to_the_same_bits(tmp_path):
    problem, path = toy_problem(L=1, steps=45), tmp_path / "state.h5"
    with pytest.raises(Interrupted, match="step 23"):
        run(problem, path, stopping_after(23))
    assert_same_history(run(problem, path).history, run(problem).history, 0)


def test_checkpoints_that_do_not_fit_are_refused_and_kept(tmp_path):
    problem, path = toy_problem(atoms=3), tmp_path / "state.h5"
    run(problem, path)
    before = path.read_bytes()
    with pytest.raises(InputError, match="another job"):
        run(toy_problem(atoms=4), path)
    with pytest.raises(InputError, match="already reached 40"):
        run(replace(problem, steps=5), path)
    assert path.read_bytes() == before
    with h5py.File(path, "r+") as file:
        del file.attrs["steps"]
    with pytest.raises(InputError, match="damaged"):
        run(problem, path)
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 99
        file.create_group("history/of a later kind")
    with pytest.raises(InputError, match="newer NICAN"):
        run(problem, path)
    path.write_bytes(before[:3000])
    with pytest.raises(InputError, match="damaged"):
        run(problem, path)


@pytest.mark.parametrize("room", [None, 100, 3000, 25_000])
def test_a_full_disk_never_costs_the_last_checkpoint(tmp_path, monkeypatch, room):
    problem, path = toy_problem(steps=40), tmp_path / "out" / "state.h5"
    run(replace(problem, steps=10), path)
    before, whole = path.read_bytes(), run(problem)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    if room is None:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 0))
    else:  # Writes fail part of the way through, as they do past a quota.
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(NicanError, match=r"(No space left|too large).*step 10 stays"):
            run(problem, path, stopping_after(3))
        unsaved = run(problem, path, checkpoint_every_s=1e-9)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_same_history(unsaved.history, whole.history)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("steps", [20, 23])
def test_a_stopped_run_can_be_ended_where_it_stands(tmp_path, steps):
    problem, path = replace(toy_problem(L=1, steps=45), energy_top=0.8), tmp_path / "state.h5"
    with pytest.raises(Interrupted):
        run(problem, path, stopping_after(steps))
    short = replace(problem, steps=steps)
    assert_same_history(run(short, path).history, run(short).history, 0)


def test_a_run_keeps_the_rate_of_flux_samples_that_it_began_with(tmp_path):
    problem, path = replace(toy_problem(steps=30), energy_top=0.8), tmp_path / "state.h5"
    with pytest.raises(Interrupted):
        run(problem, path, stopping_after(7))
    assert_same_history(run(replace(problem, energy_top=9), path).history, run(problem).history, 0)


def test_a_refusal_names_what_differs(tmp_path):
    problem, path = toy_problem(L=1, steps=2), tmp_path / "state.h5"
    run(problem, path)
    edited = Springs(problem.system, False)
    edited.surface.identity = "a hash of other code"
    changes = {
        "surface": {"potential": edited},
        "potential": {"potential": Springs(problem.system, False, strength=0.03001)},
        "splitting": {"splitting": "paper"},
        "time step": {"step": 2.001},
        "collision energies": {"energies": np.array([0.005, 0.0201])},
        "R grid": {"interaction_points": 5},
        "angular momenta": {"parity": -1},
        "flux surfaces": {"flux_R3": 2.21},
        "R absorber start time": {"R_absorber": replace(problem.R_absorber, from_time=0)},
        "R3 absorber strength": {"R3_absorber": replace(problem.R3_absorber, strength=0.0021)},
        "theta grid": {"axes": toy_problem(angles=(3, 2, 2)).axes},
        "level": {"level": problem.level.conj()},
        "packet": {"packet": problem.packet.conj()},
    }
    for name, change in changes.items():
        with pytest.raises(InputError, match=rf"another job: they differ in the {name}\."):
            run(replace(problem, **change), path)


def test_last_digits_phases_and_later_entries_refuse_no_checkpoint(tmp_path, monkeypatch):
    problem, path = toy_problem(L=1, steps=10), tmp_path / "state.h5"
    run(replace(problem, steps=5), path)
    later = {"an_entry_of_a_later_release": np.ones(1)}
    monkeypatch.setattr(checkpoint, "fingerprint", lambda new: fingerprint(new) | later)
    elsewhere = replace(
        problem,
        potential=Springs(problem.system, False, strength=0.03 + 1e-10),
        level=-problem.level,
        level_energy=problem.level_energy + 1e-11,
        packet=1j * problem.packet,
    )
    assert_same_history(run(elsewhere, path).history, run(problem).history)


def test_a_version_1_checkpoint_resumes_to_the_uninterrupted_result(tmp_path):
    """The sample is its job stopped at step 47 of 90. Never remake it: users have such files."""
    problem = load_problem(STORED / "tdwp-checkpoint-1.toml")
    paths, session, notes = [tmp_path / "old.h5", tmp_path / "new.h5"], Session.alone(), []
    shutil.copy(STORED / "tdwp-checkpoint-1.h5", paths[0])
    session.note = notes.append
    resumed, whole = run(problem, paths[0], session), run(problem, paths[1])
    assert "going on from step 47" in notes
    assert_same_history(resumed.history, whole.history, 1e-3)
    with h5py.File(paths[0]) as old, h5py.File(paths[1]) as new:
        ours, wanted = np.abs(old["wave_function"]), np.abs(new["wave_function"])
    np.testing.assert_allclose(ours, wanted, atol=1e-4 * wanted.max())


def test_damage_to_any_array_is_named(tmp_path):
    problem, path = toy_problem(atoms=3, steps=30), tmp_path / "state.h5"
    run(replace(problem, steps=21), path)
    whole, places = path.read_bytes(), {}

    def find(name, item):
        if isinstance(item, h5py.Dataset):
            places[name] = item.id.get_offset() + item.nbytes // 2

    with h5py.File(path) as file:
        file.visititems(find)
    assert {"wave_function", "flux_sums", "history/reactive", "problem/level"} < places.keys()
    for name, place in places.items():
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(InputError, match=f"damaged: its part '{name}'"):
            run(problem, path)


@pytest.mark.slow
def test_no_lost_bytes_change_a_result(tmp_path):
    problem, path = toy_problem(atoms=3, steps=24), tmp_path / "state.h5"
    run(replace(problem, steps=21), path)
    whole = path.read_bytes()
    wanted = run(problem, path).history

    @settings(max_examples=100)
    @example(start=whole.index(b"GCOL") + 16, length=64, byte=b"\0")  # HDF5's heap of text.
    @given(
        start=st.sampled_from(range(len(whole))),
        length=st.sampled_from([1, 64, 4096]),
        byte=st.sampled_from([b"\0", b"\xff"]),
    )
    def check(start, length, byte):
        path.write_bytes(whole[:start] + length * byte + whole[start + length :])
        try:
            found = run(problem, path).history
        except InputError as error:
            assert "damaged" in str(error)
        else:
            assert_same_history(found, wanted, 0)

    check()


def test_a_stop_is_heard_while_the_potential_is_computed(tmp_path, monkeypatch):
    problem, path = toy_problem(steps=30), tmp_path / "state.h5"
    run(replace(problem, steps=10), path)
    before = path.read_bytes()
    monkeypatch.setattr(grid_potential, "_POINTS_A_CALL", 1)
    monkeypatch.setattr(grid_potential, "_REPORT_EVERY_S", 0)
    with pytest.raises(Interrupted, match="computing the potential"):
        run(problem, path, stopping_after(2))
    assert path.read_bytes() == before
