"""Basis functions on a grid's points, against PySCF's."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI

from nican_fmo import loading
from nican_fmo.expansion.nmers import Structure
from nican_fmo.integrals.functionals import Functional
from nican_fmo.integrals.functions import ElementBasis, Shell
from nican_fmo.integrals.libraries import angular_parts, molecule
from nican_fmo.integrals.on_grid import BLOCK, GridFunctions
from nican_fmo.methods.memory import functional_doubles
from places import EXAMPLES

pytestmark = pytest.mark.slow


@st.composite
def elements(draw, cartesian):
    shells = []
    for momenta in draw(
        st.lists(st.sampled_from([(0, 1), *zip(range(7))]), min_size=1, max_size=3)
    ):
        exponents = 10 ** draw(st.floats(-2, 6)) * 3.0 ** np.arange(draw(st.integers(1, 3)))
        coefficients = np.cos(np.add.outer(np.arange(len(exponents)), momenta))
        shells.append(Shell(exponents, momenta, coefficients))
    angular = tuple(angular_parts(l, cartesian) for l in range(7))
    return ElementBasis(tuple(shells), angular, np.empty(0), [])


@settings(max_examples=40)
@given(st.data(), st.booleans(), st.floats(-3, 1.5))
def test_values_and_gradients_are_pyscfs_and_only_negligible_ones_are_left_out(
    data, cartesian, log_distance
):
    basis = {number: data.draw(elements(cartesian)) for number in (1, 8)}
    atoms = basis, [1, 8, 1], np.array([[1.4, 0, 1.1], [0, 0, 0], [-1.4, 0.2, 1.1]])
    points = 10**log_distance * np.random.default_rng(0).uniform(0.2, 1, (BLOCK, 3))
    mole, ours = molecule(*atoms, cartesian)
    wanted = (
        mole.eval_gto(
            "GTOval_cart_deriv1" if cartesian else "GTOval_sph_deriv1", points, cutoff=1e-40
        )
        @ ours
    ).transpose(2, 0, 1)

    functions = GridFunctions(*atoms)
    block = functions.on_block(points, functions.room_for(1)[0])
    np.testing.assert_allclose(
        block.values, wanted[block.present], rtol=1e-9, atol=1e-10 * max(1, abs(wanted).max())
    )
    assert np.delete(wanted[:, 0], block.present, axis=0) == pytest.approx(0, abs=5e-8)


@pytest.mark.parametrize(("basis", "atoms"), [("sto-3g", 3), ("6-31g*", 9)])
def test_a_functional_stays_within_its_planned_memory(basis, atoms):
    structure = Structure(loading.from_file(EXAMPLES / "water3.xyz", basis=basis))
    numbers = structure.system.numbers[:atoms].tolist()
    own = structure.basis.elements, numbers, structure.positions[:atoms]
    size = GridFunctions(*own).size
    density = np.stack([np.eye(size) / 2, np.eye(size) / 3])
    Functional("tpss", 1, *own, False, MPI.COMM_SELF).potential(density)  # It may compile.
    tracemalloc.start()
    Functional("tpss", 3, *own, False, MPI.COMM_SELF).potential(density)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * functional_doubles(size, atoms, 3)
