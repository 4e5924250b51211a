"""X + YNZ3 in twelve dimensions: its coordinates, its kinetic energy and its step."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from nican_clients import Session
from nican_tdwp.coordinates import kinetic
from nican_tdwp.coordinates.vectors import stacked
from nican_tdwp.driver import propagate
from nican_tdwp.engine.kernels import arrays
from nican_tdwp.engine.operators.angular import angular_programs, rows_of
from nican_tdwp.engine.operators.columns import Columns
from nican_tdwp.engine.sizes import Shape
from nican_tdwp.reactant.hamiltonian import sum_of_products
from nican_tdwp.reactant.molecule import inverse_metric
from tdwp_chiral import chiral_problem
from tdwp_dense import Dense
from tdwp_geometries import geometries

quick = settings(max_examples=25, deadline=None, derandomize=True)
FUNCTIONS = {
    "": np.ones_like,
    "sin": np.sin,
    "cos": np.cos,
    "cot": lambda x: 1 / np.tan(x),
    "csc": lambda x: 1 / np.sin(x),
}


@quick
@given(geometries(atoms=[6]))
def test_a_mirror_negates_both_twists(geometry):
    system, q = geometry
    mirrored = q | {name: -q[name] for name in system.twists}
    assert system.measure(-stacked(system.reactant(q))) == pytest.approx(mirrored, abs=1e-9)


def quadratic_form(system, q):
    """Of twice the kinetic energy, in the momenta of the coordinates and then Lx, Ly and Lz."""
    places = {name: place for place, name in enumerate([*system.internal, *"xyz"])}
    form = np.zeros((len(places),) * 2)
    for radius, components in system.arrangement.angular_momenta.items():
        form[places[radius], places[radius]] = 1 / system.mass(radius)
        for component in components:
            row = np.zeros(len(places))
            for value, factors in component:
                momentum = factors.get("L")
                for name in set(factors) - {"L"}:
                    value *= FUNCTIONS[factors[name].removesuffix("p").strip()](q[name])
                    momentum = name if factors[name].endswith("p") else momentum
                row[places[momentum]] += value
            form += np.outer(row, row) / (system.mass(radius) * q[radius] ** 2)
    return form


@quick
@given(geometries(atoms=[6]))
def test_the_kinetic_energy_is_that_of_wilsons_G_matrix(geometry):
    system, q = geometry
    wanted = inverse_metric(system, q)
    scale = np.sqrt(np.outer(wanted.diagonal(), wanted.diagonal()))
    assert quadratic_form(system, q)[:9, :9] / scale == pytest.approx(wanted / scale, abs=1e-5)


@quick
@given(geometries(atoms=[6]))
def test_with_rotation_it_is_the_inverse_of_the_atoms_mass_tensor(geometry):
    system, q = geometry

    def moved(name, shift):
        return stacked(system.reactant(q | {name: q[name] + shift}))

    velocities = [(moved(name, 1e-5) - moved(name, -1e-5)) / 2e-5 for name in system.internal]
    velocities += [np.cross(axis, moved("R3", 0)) for axis in np.eye(3)]
    tensor = np.einsum("iax,a,jax->ij", velocities, system.masses[1:], velocities)
    assert quadratic_form(system, q) @ tensor == pytest.approx(np.eye(12), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        {"angles": (2, 2, 2, 1, 3), "L": 1},
        {"angles": (2, 1, 2, 1, 2), "J": 1, "L": 1, "parity": 1},
        {"angles": (1, 2, 2, 2, 1), "J": 2, "L": 1, "K_values": (1,), "splitting": "paper"},
        {"angles": (2, 2, 1), "J": 1, "L": 1, "parity": -1, "frozen": {"gamma": 1.0}},
        {"angles": (2, 1, 2, 2, 1), "frozen": {"theta": 1.9, "gamma3": -1.0, "R2": 1.9}},
    ],
)
def test_the_engine_agrees_with_a_dense_propagation(case):
    problem = chiral_problem(**case)
    outcome = propagate(problem, Session.alone())
    found = outcome.history.density_R[-1], outcome.reactive, outcome.nonreactive
    for ours, dense in zip(found, Dense(problem).propagate(), strict=True):
        assert ours == pytest.approx(dense, abs=3e-4 * np.abs(dense).max())


@pytest.mark.slow
def test_the_factors_of_a_large_basis_sum_to_the_kinetic_energy():
    """Here every kind of term is a factor of its own, which a dense propagation cannot afford."""
    problem = chiral_problem(angles=(4, 3, 4, 3, 3), L=2, L_max=2, k_max=2, R=(2, 2), R3=(2, 2))
    problem = replace(problem, step=1e-4)
    system = problem.system
    shape = Shape.of(problem)
    rows = rows_of(problem, shape, on_card=False)
    columns = Columns(problem, shape)
    level = problem.level[..., 0, :1, :1, :1].reshape(5, 4, 3, 4, 3, 3)

    def on_grid(state):
        wave = rows_of(replace(problem, level=state[..., None]), shape, False).level()
        wave = np.tile(wave.astype(complex), shape.columns)
        arrays.run(rows.to_grid(), wave)
        return wave

    squares = kinetic.squared_momenta(system, problem.axes, 2, 2)
    parts = {name: sum_of_products(terms, level) for name, terms in squares.items()}
    wanted = sum(
        on_grid(part) / (2 * system.mass(name) * columns.coordinates[name] ** 2)
        for name, part in (parts | {"R": 6 * level}).items()
    )
    for program in angular_programs(rows, columns):
        assert len(program) > 20
        wave = on_grid(level)
        arrays.run(program, wave, np.zeros((shape.points, shape.columns)))
        found = (wave - on_grid(level)) * 1j / problem.step
        assert np.linalg.norm(found - wanted) < 1e-5 * np.linalg.norm(wanted)
