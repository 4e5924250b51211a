"""Rate constants under a threshold, and how rates and probabilities are shown."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nican_tdwp.model.constants import CM3_PER_S, EV, KELVIN
from nican_tdwp.present import plots, show
from nican_tdwp.scattering.rates import rate_constants
from places import STORED

MASS = 200
ENERGIES = EV * np.linspace(0.05**0.5, 1.0, 60) ** 2


def sigma(energies, barrier_ev, width_ev):
    """That of a parabolic barrier's transmission."""
    return 1 / (1 + np.exp((barrier_ev - energies / EV) / width_ev)) / (2 * MASS * energies)


def exact(temperature_k, *barrier):
    thermal, fine = KELVIN * temperature_k, EV * np.linspace(1e-6, 3, 100_000)
    integral = np.trapezoid(fine * sigma(fine, *barrier) * np.exp(-fine / thermal), fine)
    return CM3_PER_S * np.sqrt(8 / (np.pi * MASS * thermal**3)) * integral


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    barrier_ev=st.floats(0.5, 0.7),
    width_ev=st.floats(0.008, 0.016),
    is_measured=st.booleans(),
)
def test_noise_under_a_threshold_does_not_reach_the_rate(seed, barrier_ev, width_ev, is_measured):
    noise = 1e-9 / (2 * MASS * ENERGIES)
    noisy = sigma(ENERGIES, barrier_ev, width_ev) + noise * np.random.default_rng(seed).random(60)
    rate, error = rate_constants(
        ENERGIES, noisy, noise, MASS, [300, 500], noise if is_measured else None
    )
    wanted = np.array([exact(temperature, barrier_ev, width_ev) for temperature in (300, 500)])
    np.testing.assert_allclose(rate, wanted, rtol=0.03)
    assert np.all(np.abs(rate - wanted) <= error + 0.01 * wanted)


def test_a_rate_that_tunnels_below_the_noise_gets_no_number():
    noise = np.full(60, 1e-9)
    rate, _ = rate_constants(ENERGIES, sigma(ENERGIES, 0.6, 0.015), noise, MASS, [100, 400], noise)
    assert np.isnan(rate[0]) and rate[1] == pytest.approx(exact(400, 0.6, 0.015), rel=0.01)


def stored(name):
    return json.loads((STORED / f"tdwp-{name}-1" / "result.json").read_text())


@pytest.mark.parametrize(
    ("counted", "words"),
    [("all", "abstraction and exchange together"), ("abstraction", "abstraction alone")],
)
def test_a_rates_heading_says_what_counts(counted, words):
    result = stored("rate")
    result["reactant"]["elements"]["Z"] = "H"
    result["job"]["flux"]["products"] = counted
    for way in ("abstraction", "exchange"):
        result[f"{way}_rate_cm3_per_s"] = result["rate_cm3_per_s"]
    table = [view for view in show.show_result(result) if not isinstance(view, str)][-1]
    assert table.title == f"Rate constants of {words}"
    assert {"Abstraction", "Exchange"} < set(table.columns)


@pytest.mark.parametrize(("lowest", "scales"), [(0.1, ["linear"]), (1e-6, ["linear", "log"])])
def test_a_probability_that_tunnels_gets_a_logarithmic_panel(lowest, scales):
    result = stored("probability")
    values = np.geomspace(lowest, 0.5, len(result["probability"]))
    result |= {"probability": values.tolist(), "probability_error": (values / 10).tolist()}
    assert [axes.get_yscale() for axes in plots.figures(result)["probability"].axes] == scales
