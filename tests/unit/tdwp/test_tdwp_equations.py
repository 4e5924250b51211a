"""Coordinates, bases, packets and sums, each against an identity or a closed form."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nican_tdwp.coordinates import kinetic
from nican_tdwp.coordinates.dvr import SineCut, SineGrid
from nican_tdwp.coordinates.legendre import LegendreCut
from nican_tdwp.coordinates.vectors import stacked
from nican_tdwp.model.constants import CM3_PER_S, EV, KELVIN
from nican_tdwp.model.job import Electronic
from nican_tdwp.numerics import absorbers
from nican_tdwp.numerics.packet import Gaussian, incoming, orbital_waves, outgoing_wave
from nican_tdwp.numerics.pilot import pilot_error
from nican_tdwp.reactant.molecule import inverse_metric
from nican_tdwp.scattering import rates, sums
from nican_tdwp.scattering.interpolation import interpolated, interpolation_errors
from tdwp_geometries import geometries
from tdwp_jobs import hydrogens

quick = settings(max_examples=30, deadline=None, derandomize=True)


@quick
@given(geometries())
def test_coordinates_come_back_from_cartesians_in_any_frame(geometry):
    system, q = geometry
    positions = stacked(system.reactant(q))
    assert np.average(positions, axis=0, weights=system.masses[1:]) == pytest.approx(0, abs=1e-9)
    turn = np.array([[0, 0.6, 0.8], [0, -0.8, 0.6], [1, 0, 0]])
    assert system.measure(positions @ turn + 3) == pytest.approx(q, abs=1e-9)


@quick
@given(geometries())
def test_the_radii_are_orthogonal_and_have_their_masses(geometry):
    system, q = geometry
    count = len(system.radii)
    masses = np.array([system.mass(name) for name in system.radii])
    scaled = inverse_metric(system, q)[:count] * masses[:, None]
    assert scaled == pytest.approx(np.eye(count, len(q)), abs=1e-6)


def test_a_harmonic_cut_gives_the_gauss_hermite_points():
    axis = SineCut((-8, 8), 1, lambda x: x**2 / 2).axis(7)
    assert axis.energies == pytest.approx(np.arange(7) + 0.5)
    assert axis.points == pytest.approx(np.polynomial.hermite.hermgauss(7)[0], abs=1e-9)


def test_gamma_stays_symmetric_when_its_wells_cannot_tunnel():
    axis = SineCut((-3, 3), 1e5, lambda x: (x**2 - 2) ** 2, mirrored=True).axis(5)
    assert axis.points == pytest.approx(-axis.points[::-1], abs=1e-10)


@pytest.mark.parametrize("L", [0, 1, 4])
def test_squared_momenta_are_hermitian_and_positive(L):
    polar = SineCut((0.5, 3), 50, lambda x: (x - 1.9) ** 2).axis(3)
    gamma = SineCut((-2, 2), 50, lambda x: (x**2 - 1) ** 2, mirrored=True).axis(4)
    squares = kinetic.squared_momenta(
        hydrogens([1] * 5), {"theta": polar, "beta": polar, "gamma": gamma}, L, 2
    )
    for terms in squares.values():
        matrix = kinetic.dense(terms, (2 * min(L, 2) + 1, 3, 3, 4))
        assert matrix == pytest.approx(matrix.conj().T, abs=1e-10)
        assert np.linalg.eigvalsh(matrix)[0] > 0


@quick
@given(st.integers(0, 30), st.integers(0, 8))
def test_the_two_parities_hold_every_orbital_momentum_once(J, L):
    top = min(J, L)
    found = [l for K in (0, 1) if top >= K for l in orbital_waves(J, L, range(K, top + 1))[0]]
    assert sorted(found) == pytest.approx(range(abs(J - L), J + L + 1), abs=1e-6)


def test_the_outgoing_wave_has_its_closed_form():
    x = np.linspace(0.5, 60, 20)
    assert outgoing_wave(2, x) == pytest.approx(np.exp(1j * x) * (1 + 3j / x - 3 / x**2))
    assert np.isfinite(outgoing_wave(400, x) ** 2).all()


def test_each_orbital_wave_of_a_packet_gets_the_same_amplitude():
    grid, energies = SineGrid(0, 18, 90), np.linspace(0.1, 1, 60) * EV
    ls, mixtures = orbital_waves(6, 2, range(3))
    packet = incoming(Gaussian(11, 0.55, 6), grid, 1225, energies, ls, mixtures * mixtures[1])
    phases = np.outer(np.sqrt(2 * 1225 * energies), grid.points)
    parts = (mixtures.T @ packet.coefficients) / mixtures[1][:, None]
    first, *others = (outgoing_wave(l, phases) @ p for l, p in zip(ls, parts, strict=True))
    for amplitude in others:
        assert amplitude == pytest.approx(first, rel=1e-3)


def test_a_weak_absorber_damps_as_the_semiclassical_formula_says():
    k = np.array([20.0])
    expected = np.exp(-2 * 0.01 * 4 / 3 * 1000 / k)
    assert absorbers.reflection(4, 0.01, 2, k, 1000) == pytest.approx(expected, rel=0.01)


def test_a_chosen_absorber_meets_its_target_in_each_band():
    bands = (absorbers.Band(1, 3, 3e-2), absorbers.Band(3, 12, 1e-3))
    length = absorbers.shortest(bands, 1225)
    strength = absorbers.best_strength(length, bands, 1225, absorbers.POWER)
    for slowest, fastest, allowed in bands:
        k = np.linspace(slowest, fastest, 50)
        echoes = absorbers.reflection(length, strength, absorbers.POWER, k, 1225)
        assert echoes.max() < 1.5 * allowed


def test_the_rate_of_hard_spheres_is_their_area_times_the_mean_speed():
    energies = np.linspace(0.08, 1, 40) ** 2 * EV
    rate, error = rates.rate_constants(energies, np.full(40, 5.0), np.zeros(40), 1200, [300, 900])
    expected = 5 * np.sqrt(8 * KELVIN * np.array([300, 900]) / (np.pi * 1200)) * CM3_PER_S
    assert rate == pytest.approx(expected, rel=1e-3, abs=0)
    assert (error < 0.05 * rate).all()


def test_a_temperature_beyond_the_energies_gets_no_rate():
    energies = np.linspace(0.01, 0.2, 20) * EV
    rate, _ = rates.rate_constants(energies, np.ones(20), np.zeros(20), 1200, [300, 5000])
    assert np.isfinite(rate).tolist() == [True, False]


def test_the_electronic_factor_of_fluorine():
    levels = [{"degeneracy": 4}, {"degeneracy": 2, "energy_cm1": 404}]
    factor = rates.electronic_factor(Electronic(degeneracy=2, reactants=levels), [300])
    assert factor == pytest.approx(2 / (4 + 2 * np.exp(-404 * 1.438777 / 300)))


def test_the_sum_over_J_waits_for_every_energy():
    opacity = np.exp(-(np.outer(np.arange(60), [0.5, 0.1]) ** 2))
    last = sums.last_needed_J(range(60), opacity, 0 * opacity, 1e-3)
    assert sums.last_needed_J(range(last), opacity[:last], 0 * opacity[:last], 1e-3) is None
    whole, _ = sums.cross_section(opacity, 0 * opacity, np.ones(2), 1, 0)
    part, error = sums.cross_section(opacity[: last + 1], 0 * opacity[: last + 1], np.ones(2), 1, 0)
    assert 0 < whole[1] - part[1] <= error[1] < 2e-3 * whole[1]


@quick
@given(st.floats(15, 40), st.floats(2, 6), st.integers(2, 6))
def test_interpolation_in_J_is_within_its_stated_error(edge, softness, step):
    J = np.arange(0, 60 + 1)
    exact = 0.6 / (1 + np.exp((J * (J + 1) - edge**2) / (2 * edge * softness)))[:, None]
    known = list(range(0, 61, step))
    found = interpolated(known, exact[known], range(61))
    assert found[known] == pytest.approx(exact[known], abs=1e-12)
    assert abs((2 * J + 1) @ (found - exact)) < (2 * J + 1) @ interpolation_errors(
        known, exact[known]
    )


def test_a_pilot_that_agrees_by_chance_at_one_energy_still_gives_it_an_error():
    energies_ev = np.array([0.2, 0.5, 0.55, 0.6])
    error = pilot_error(energies_ev, np.array([1e-6, 0.3, 0.3, 0.3]), np.array([0, 2e-3, 0, -2e-3]))
    assert error[2] > 2e-3
    assert error[0] < 1e-7


def test_a_free_rotor_in_legendre_functions_has_its_exact_levels_for_every_k():
    axis = LegendreCut((0, np.pi), 1, np.zeros_like).axis(8)
    squares = kinetic.squared_momenta(hydrogens([1] * 4), {"beta": axis}, 2, 2)
    blocks = kinetic.dense(squares["R2"], (5, 8)).reshape(5, 8, 5, 8)
    for k in range(3):
        j = np.arange(k, k + 8)
        assert np.linalg.eigvalsh(blocks[2 + k, :, 2 + k]) == pytest.approx(j * (j + 1), abs=1e-6)
