import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI

from nican.base import cache
from nican_clients import Session
from nican_tdwp.driver import propagate
from nican_tdwp.engine import sizes
from nican_tdwp.engine.kernels import arrays
from nican_tdwp.engine.kernels.cpu.backend import CpuKernels
from nican_tdwp.engine.observers import flux
from nican_tdwp.engine.operators.angular import angular_programs, rows_of
from nican_tdwp.engine.operators.columns import Columns
from nican_tdwp.engine.problem import Absorber
from nican_tdwp.engine.propagator import Propagator
from tdwp_dense import Dense, Springs, assert_same_history, toy_problem

FACTORED = {
    "L": 1,
    "L_max": 1,
    "angles": (4, 4, 6),
    "R": (3, 2),
    "R3": (2, 1),
    "spectators": (1, 1),
}


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture
def caching_everything(monkeypatch):
    monkeypatch.setattr(cache, "_WORTH_KEEPING_S", 0)
    monkeypatch.setattr(cache, "_DISK_BYTES_PER_SECOND", np.inf)


def run(problem):
    return propagate(problem, Session.alone())


def assert_matches_dense(problem, tolerance=3e-5):
    outcome = run(problem)
    found = outcome.history.density_R[-1], outcome.reactive, outcome.nonreactive
    # The reactive flux is sampled half a step of R early. These tiny grids have their surface
    # among the functions that can leave the interaction region meanwhile.
    whole = problem.interaction_points == problem.R.size
    tolerances = tolerance, tolerance if whole else 1e-2, tolerance
    for ours, dense, allowed in zip(found, Dense(problem).propagate(), tolerances, strict=True):
        np.testing.assert_allclose(ours, dense, atol=allowed * np.abs(dense).max())


@pytest.mark.parametrize(
    "case",
    [
        {"atoms": 3},
        {"atoms": 3, "R": (25, 22), "L": 1},
        {"atoms": 3, "R": (6, 6), "J": 2, "L": 2},
        {"atoms": 3, "R3": (3, 3), "J": 2, "L": 2, "parity": -1},
        {"atoms": 3, "J": 2, "L": 1, "symmetric": True, "L_max": 4},
        {"atoms": 3, "J": 3, "L": 2, "symmetric": True, "parity": -1},
        {"atoms": 3, "J": 4, "L": 2, "K_values": (2,)},
        {"atoms": 4, "L": 1, "parity": -1, "k_max": 2},
        {"atoms": 4, "J": 2, "L": 1, "R": (4, 4)},
        {
            "atoms": 4,
            "L": 2,
            "k_max": 2,
            "R": (4, 4),
            "angles": (3,),
            "legendre": True,
            "step": 1.0,
        },
        {"R": (5, 5)},
        {"L": 1, "parity": -1, "angles": (2, 1, 3)},
        {"L": 1, "splitting": "paper"},
        {"J": 1, "L": 1, "L_max": 2, "angles": (1, 2, 2)},
        {"L_max": 1, "spectators": (4, 4), "R": (3, 2), "R3": (2, 1), "angles": (1, 2, 2)},
        FACTORED,
    ],
    ids=str,
)
def test_the_engine_matches_a_dense_propagation(case):
    assert_matches_dense(toy_problem(**case))


@settings(max_examples=15)
@given(
    atoms=st.integers(4, 5),
    J=st.integers(0, 2),
    parity=st.sampled_from([1, -1]),
    L_max=st.integers(1, 2),
    angles=st.tuples(st.integers(1, 2), st.integers(1, 2), st.integers(2, 3)),
    splitting=st.sampled_from(["unitary", "paper"]),
)
def test_any_small_basis_matches_a_dense_propagation(**case):
    assert_matches_dense(toy_problem(L=1, R=(3, 3), R3=(2, 1), spectators=(1, 1), **case))


@pytest.mark.parametrize(
    "case", [{"J": 1}, {"J": 1, "parity": -1, "splitting": "paper"}, {"angles": (2, 1, 11)}]
)
def test_a_wide_pair_transform_in_two_stages_equals_the_cards_single_one(case):
    small = {"L": 2, "k_max": 3, "angles": (1, 2, 12), "R": (3, 2), "R3": (2, 1)}
    problem = toy_problem(**small | case)
    shape, found = sizes.Shape.of(problem), []
    for on_card, stages in ((True, 2), (False, 3)):
        rows = rows_of(problem, shape, on_card)
        assert len(rows.to_basis()) == stages
        level = rows.level()
        arrays.run(rows.to_grid(), level)
        state = np.repeat(level[:, :1], shape.columns, axis=1).astype(complex)
        potential = np.random.default_rng(0).random((shape.points, shape.columns))
        for program in angular_programs(rows, Columns(problem, shape)):
            arrays.run(program, state, potential)
        found.append(state)
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.slow
def test_the_factors_of_the_angular_step_err_in_second_order():
    errors = []
    for step in (40, 20):
        problem = toy_problem(**FACTORED, step=step, steps=400 // step)
        dense = Dense(problem).propagate()[0]
        errors.append(np.abs(run(problem).history.density_R[-1] - dense).max())
    assert errors[1] < errors[0] / 3


def test_the_default_step_keeps_the_norm_and_the_papers_leaks():
    off = Absorber(0, 1, 0, 1)
    problem = replace(toy_problem(L=1, J=1, step=10, steps=200), R_absorber=off, R3_absorber=off)
    history = run(problem).history
    np.testing.assert_allclose(history.norm, 1, atol=1e-4)
    np.testing.assert_allclose(history.density_R3.sum(axis=1), history.norm)
    assert run(replace(problem, splitting="paper")).history.norm[-1] < 0.999


@pytest.mark.parametrize("steps", [60, 61, 62])
def test_rare_flux_samples_give_the_sums_of_every_step(steps):
    problem = toy_problem(atoms=3, step=1.0, steps=steps)
    every, rare = (run(replace(problem, energy_top=top)) for top in (1e3, 1.5))
    assert [each.details["flux_sampled_every_steps"] for each in (every, rare)] == [1, 3]
    # What remains is at the start: this packet, unlike a real one, begins on the surface.
    np.testing.assert_allclose(rare.reactive, every.reactive, rtol=0.05)


@pytest.mark.parametrize("atoms", [3, 4])
def test_exchange_is_the_reactive_flux_where_X_takes_Ys_place(atoms, monkeypatch):
    def history(where):
        monkeypatch.setattr(flux, "takes_Ys_place", lambda _, R, R3, cos: where(R + 0 * cos, cos))
        return run(toy_problem(atoms=atoms, J=1, L=1)).history

    behind = history(lambda R, cos: (cos < 0) & (R < 2.4))
    others = history(lambda R, cos: (cos >= 0) | (R >= 2.4))
    assert np.all(behind.exchange[-1] != 0) and np.all(others.exchange[-1] != 0)
    np.testing.assert_allclose(behind.exchange + others.exchange, behind.reactive, rtol=1e-4)
    assert not history(lambda R, cos: R < 0).exchange.any()


def test_the_run_ends_when_the_problem_says_so():
    problem = replace(toy_problem(atoms=3, steps=900), finished=lambda h: h.norm[-1] < 0.95)
    outcome = run(problem)
    assert outcome.died_away
    assert outcome.history.norm[-1] < 0.95 <= outcome.history.norm[-2]


@pytest.mark.parametrize("case", [{"J": 1, "L": 1}, {"atoms": 3, "symmetric": True, "L_max": 4}])
def test_the_memory_model_counts_the_arrays_exactly(case):
    packet = Propagator(toy_problem(**case), MPI.COMM_SELF, CpuKernels(1))
    packet.allocate(packet.layout_for([1]), [0])
    held = [packet.state.own.nbytes, packet.potential.nbytes, packet.flux.sums.nbytes]
    assert held == list(sizes.memory(packet.shape).values())
    assert packet.rows.count == packet.shape.rows


def test_sizing_loads_neither_numba_nor_mpi():
    code = "import sys, nican_tdwp.engine.sizes; print({'numba', 'mpi4py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_cached_potential_is_used_but_never_stale(caching_everything, tmp_path, monkeypatch):
    problem, folder = toy_problem(), tmp_path / "nican/tdwp/potentials"
    cold, warm = run(problem), run(problem)
    assert (cold.details["potential_cached"], warm.details["potential_cached"]) == (False, True)
    assert_same_history(warm.history, cold.history, 0)

    same_key = replace(problem, potential=Springs(problem.system, False, strength=0.0301))
    assert not run(same_key).details["potential_cached"]
    assert not run(toy_problem(R=(8, 4))).details["potential_cached"]
    assert not run(problem).details["potential_cached"]
    for file in folder.iterdir():
        with h5py.File(file, "r+") as stored:
            stored["potential"][1, 0, 3] += 0.01  # No spot check looks there.
    assert_same_history(run(problem).history, cold.history, 0)
    for file in folder.iterdir():
        file.write_bytes(file.read_bytes()[:2000])
    assert_same_history(run(problem).history, cold.history, 0)

    monkeypatch.setattr(cache, "FOLDER_BYTES", 20_000)
    run(toy_problem(R=(9, 4)))
    assert len(list(folder.iterdir())) == 1


def test_cached_operators_are_used_but_never_stale(caching_everything, tmp_path, monkeypatch):
    problem = toy_problem(L=1, J=1, steps=2)
    cold, warm = run(problem), run(problem)
    assert (cold.details["operators_cached"], warm.details["operators_cached"]) == (False, True)
    assert_same_history(warm.history, cold.history, 0)

    beta, R3 = problem.axes["beta"], problem.axes["R3"]
    changes = [
        {"step": 2.1},
        {"J": 3},
        {"parity": -1},
        {"splitting": "paper"},
        {"R": replace(problem.R, end=4.6)},
        {"axes": problem.axes | {"R3": replace(R3, points=R3.points + 1e-9)}},
        {"axes": problem.axes | {"beta": replace(beta, coefficients=beta.coefficients[:, ::-1])}},
        {"system": replace(problem.system, masses=(1801.0, *problem.system.masses[1:]))},
    ]
    for change in changes:
        assert not run(replace(problem, **change)).details["operators_cached"], change
    for file in (tmp_path / "nican/tdwp/operators").iterdir():
        file.write_bytes(file.read_bytes()[:2000])
    assert_same_history(run(problem).history, cold.history, 0)
    monkeypatch.setattr("nican_tdwp.engine.storage.operator_cache._SOURCE", "the next release")
    assert not run(problem).details["operators_cached"]
