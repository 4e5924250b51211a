"""State-to-state results against the time-independent program ABC, and against sum rules."""

import csv

import h5py
import numpy as np
import pytest

import nican_tdwp
from nican_tdwp import driver
from nican_tdwp.present.product_states import states_in
from nican_tdwp.present.show import show_result
from tdwp_jobs import atoms, h3

pytestmark = pytest.mark.slow

# H + HD(v = 0, j = 0) at J = 2 on leps-h3, at 0.4 and 0.6 eV, into v' = 0 and j' from 0. From ABC
# (Skouteris, Castillo and Manolopoulos, Comput. Phys. Commun. 133, 128, 2000), good to 0.0007.
ABC = {
    "XY": [[0.01205, 0.0229], [0.02729, 0.04302], [0.02431, 0.02433], [0.01144, 0.005426]],
    "XN": [[0.01735, 0.02817], [0.04278, 0.06232], [0.04572, 0.0556], [0.02947, 0.0363]],
}
# D + H2(v = 0, j = 1) on leps-h3 at 0.5 eV, every 45°, from ABC's S for J = 0, 1 and 2 alone.
ABC_DIFFERENTIAL = {
    "j1": [0.001024, 0.000067, 0.000291, 0.002832, 0.010703],
    "j4": [0.000352, 0.000165, 0.000206, 0.002107, 0.006746],
}
# D + H2(v = 0, j = 0) at J = 0 into v' = 0 and j' = 0, from ABC with emax = 3.2 and mtr = 300.
ABC_GROUND_STATE = [0.00603, 0.01327, 0.0142, 0.03807]


def test_products_that_outrun_the_survey_meet_no_wall_before_their_absorber_ends():
    """The echo from such a wall would put these up to 0.0006 off."""
    job = h3(atoms=atoms(*"DHH"), products="states", accuracy="high", pilot=False)
    job |= {"energies_ev": [0.26, 0.33, 0.4, 0.75], "flux": {"longest_bond_bohr": {"XY": 2.9}}}
    state = nican_tdwp.run(job).data["products"]["XY"]["v0"]["j0"]
    missed = np.abs(np.subtract(state["probability"], ABC_GROUND_STATE))
    assert np.all(missed < np.minimum(state["probability_error"], 2e-4))


def test_a_product_that_cannot_form_has_no_states():
    job = h3(atoms=atoms("Mu", "H", "H"), energies_ev=[0.2], products="states", accuracy="draft")
    product = nican_tdwp.run(job, pilot=False).data["products"]["XY"]
    assert product["probability"][0] < 1e-6 and not list(states_in(product))


def test_each_states_probability_is_abcs_within_its_stated_error():
    job = h3(atoms=atoms(*"HHD"), initial={"J": 2}, products="states", accuracy="draft")
    products = nican_tdwp.run(job).data["products"]
    assert [products[name]["name"] for name in ABC] == ["H2 + D", "HD + H"]
    for name, rotations in ABC.items():
        product = products[name]
        assert product["states_probability"] == pytest.approx(product["probability"], rel=0.03)
        for j, wanted in enumerate(rotations):
            state = product["v0"][f"j{j}"]
            missed = np.abs(np.subtract(state["probability"], wanted))
            assert np.all(missed < np.minimum(state["probability_error"], 0.004)), (name, j)
        closed = [keys for *_, keys in states_in(product) if keys["energy_ev"] > 0.7]
        assert closed and all(keys["probability"][0] == 0 for keys in closed)


def test_angles_add_up_to_each_states_cross_section_and_are_free_to_change(tmp_path, monkeypatch):
    cosines, weights = np.polynomial.legendre.leggauss(6)
    job = h3(compute="cross_section", products="states", accuracy="draft", J_max=2)
    job |= {"atoms": atoms(*"DHH"), "initial": {"L": 1}, "energies_ev": [0.5], "pilot": False}
    angles = np.degrees(np.arccos(cosines))
    result = nican_tdwp.run(job, angles_deg=angles, out=tmp_path).data
    product = result["products"]["XY"]
    assert product["states_cross_section_bohr2"] == pytest.approx(
        product["cross_section_bohr2"], rel=0.03
    )
    for *_, keys in states_in(product):
        integral = 2 * np.pi * np.array(keys["differential_bohr2_per_sr"]) @ weights
        assert integral == pytest.approx(keys["cross_section_bohr2"], rel=1e-4)

    monkeypatch.delattr(driver, "propagate")
    again = nican_tdwp.run(job, angles_deg=[0, 45, 90, 135, 180], out=tmp_path).data
    for state, wanted in ABC_DIFFERENTIAL.items():
        (found,) = again["products"]["XY"]["v0"][state]["differential_bohr2_per_sr"]
        assert found == pytest.approx(wanted, rel=0.07)
    backward = again["products"]["XY"]["differential_bohr2_per_sr"][0][-1]

    assert {"product-states.png", "differential.png"} < set(again["files"])
    assert any("differential" in getattr(view, "title", "") for view in show_result(again)[:4])
    with (tmp_path / "differential.csv").open() as file:
        assert float(list(csv.DictReader(file))[4]["differential_bohr2_per_sr"]) == backward
    with (tmp_path / "product-states.csv").open() as file:
        first = next(csv.DictReader(file))
    with h5py.File(tmp_path / "result.h5") as file:
        stored = file["state_1/products/XY/v0/j0/cross_section_bohr2"]
        assert (stored[0], stored.attrs["units"]) == (float(first["cross_section_bohr2"]), "bohr^2")
