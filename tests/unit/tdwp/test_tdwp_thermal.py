"""A thermal rate's populations, its choice of levels and its sum."""

import csv

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nican_tdwp
from nican.errors import InputError
from nican_tdwp import driver
from nican_tdwp.model.constants import CM1, KELVIN
from nican_tdwp.present.show import show_result
from nican_tdwp.scattering.thermal import ThermalSum
from tdwp_jobs import atoms, h3, study

TEMPERATURES = np.array([300.0, 1000.0])


def thermal(*elements, **keys):
    job = h3(compute="thermal_rate", temperatures_k=list(TEMPERATURES), energies_ev=None)
    return job | {"atoms": atoms(*elements)} | keys


@pytest.fixture(scope="module")
def hydrogen():
    return study(thermal(*"DHH")).populations


@pytest.mark.parametrize(
    ("diatom", "keys", "odd"),
    [
        ("HH", {}, 3 / 4),
        ("DD", {}, 1 / 3),
        ("HD", {}, 1 / 2),
        ("HH", {"spin_weights": {"even": 1, "odd": 0}}, 0),
    ],
)
def test_hot_molecules_have_odd_j_in_the_share_of_their_spin_weights(diatom, keys, odd):
    levels = study(thermal("H", *diatom, **keys)).populations
    assert levels.shares.sum(axis=0) == pytest.approx(1)
    assert levels.shares[levels.j % 2 == 1, 1].sum() == pytest.approx(odd, abs=1e-3)


def test_the_populations_levels_are_those_that_collide(hydrogen):
    listed = nican_tdwp.run(h3(compute="levels", levels=2, initial={"L": 3})).levels_cm1
    assert hydrogen.energies[hydrogen.j == 3][:2] / CM1 == pytest.approx(listed, abs=0.1)


@settings(max_examples=40)
@given(rotation=st.floats(-0.3, 0.8), vibration=st.floats(0, 0.9), bend=st.floats(-0.01, 0.01))
def test_the_rounds_end_with_the_true_rate_within_the_share_left_out(
    hydrogen, rotation, vibration, bend
):
    """Made-up rates, in which some share of each kind of energy helps over a barrier."""
    in_kT = np.outer(hydrogen.energies, 1 / (KELVIN * TEMPERATURES))
    of_vibration = in_kT[hydrogen.j == 0][hydrogen.v] - in_kT[0]
    of_rotation = in_kT - in_kT[0] - of_vibration
    helped = rotation * of_rotation + vibration * of_vibration + bend * hydrogen.j[:, None] ** 1.5
    true = 1e-10 * np.exp(np.minimum(helped - 4000 / TEMPERATURES, 0))
    computed, wanted = [], hydrogen.commonest("normal")
    while wanted:
        computed += wanted
        rates = {level: true[level] for level in computed}
        total = ThermalSum(hydrogen, TEMPERATURES, rates, np.full(2, 5e-10))
        wanted = total.next_levels(0.03)
    terms = hydrogen.shares * total.estimates()
    left_out = np.delete(terms, computed, axis=0).sum(axis=0)
    assert np.all(left_out <= 0.03 * terms.sum(axis=0))
    assert np.all(np.abs(terms.sum(axis=0) - (hydrogen.shares * true).sum(axis=0)) <= left_out)
    assert len(set(computed)) == len(computed) < 60


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (thermal(*"HHOH"), "is for three atoms"),
        (thermal(*"DHH", initial={"L": 1}), "chooses its own initial states"),
        (thermal(*"DHH", temperatures_k=None), "needs temperatures"),
        (thermal(*"DHH", spin_weights={"even": 0, "odd": 0}), "cannot both be 0"),
        (thermal(*"DHH", compute="rate", spin_weights={"even": 1, "odd": 0}), "needs compute"),
        (thermal("H", "Mu", "Mu"), "spin weights of Mu2"),
        (thermal(*"DHH", temperatures_k=[20_000]), "Lower the highest temperature"),
    ],
)
def test_what_has_no_thermal_rate_here_is_refused(job, words):
    with pytest.raises(InputError, match=words):
        assert not study(job).resolved


@pytest.mark.slow
def test_a_thermal_rate_is_its_levels_mean_and_resumes(tmp_path, monkeypatch):
    job = thermal("Mu", "H", "H", temperatures_k=[400, 450], accuracy="draft", pilot=False, J_max=0)
    result = nican_tdwp.run(job, out=tmp_path)
    data = result.data
    assert "v=1 j=0" in [state["initial"]["label"] for state in data["states"]]
    computed = sum(each.rate_cm3_per_s * each.data["population"] for each in result.states)
    left_out = np.array(data["share_left_out"])
    assert computed == pytest.approx(result.rate_cm3_per_s * (1 - left_out), rel=1e-9, abs=0)
    assert np.all((left_out > 0) & (left_out < 0.08) & (result.error > left_out * computed))
    assert data["products"]["XN"]["rate_cm3_per_s"] == pytest.approx(
        result.rate_cm3_per_s / 2, rel=1e-9, abs=0
    )

    assert "thermal rate constants of both products" in show_result(data)[0].title
    assert result.figures()["thermal-rate"].axes[0].get_yscale() == "log"
    with (tmp_path / "thermal-rate.csv").open() as file:
        assert [float(row["share_left_out"]) for row in csv.DictReader(file)] == list(left_out)
    with h5py.File(tmp_path / "result.h5") as file:
        assert list(file["thermal/rate_cm3_per_s"]) == data["rate_cm3_per_s"]
    monkeypatch.delattr(driver, "propagate")
    assert nican_tdwp.run(job, out=tmp_path).data["rate_cm3_per_s"] == data["rate_cm3_per_s"]
