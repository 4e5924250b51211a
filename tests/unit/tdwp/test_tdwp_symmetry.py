"""Equivalent atoms, and the levels that their exchange turns into each other."""

import numpy as np
import pytest

from nican_tdwp.reactant.spectrum import initial_level, partners_of
from nican_tdwp.reactant.symmetry import equivalent_atoms
from tdwp_jobs import atoms, cosine, h3, length, morse, python_surface, study, water


def ammonia(p):
    bonds = [p[:, n] - p[:, 2] for n in (1, 3, 4)]
    bends = sum((cosine(bonds[n], bonds[n - 1]) + 0.29) ** 2 for n in range(3))
    return sum(morse(length(bond), bond=1.91) for bond in bonds) + 0.08 * bends


def lopsided(p):
    """Two H on O, but bound unlike each other."""
    first, second = (p[:, n] - p[:, 2] for n in (1, 3))
    bend = 0.085 * (cosine(first, second) + 0.25) ** 2
    return morse(length(first)) + morse(length(second), bond=2.1) + bend


def partners(surface, elements, initial, compute="cross_section", **grid):
    table = h3(surface=python_surface(surface), atoms=atoms(*elements), initial=initial)
    found = study(table | {"compute": compute, "accuracy": "draft", "grid": grid})
    given = found.resolved[0], found.reactant, found.modes, lambda *_: None
    level = initial_level(*given)
    return level, partners_of(level, *given)


@pytest.mark.parametrize(
    ("surface", "elements", "count"),
    [(water, "HHOH", 2), (water, "HHOD", 1), (lopsided, "HHOH", 1), (ammonia, "HHNHH", 3)],
)
def test_only_atoms_that_symmetry_exchanges_are_equivalent(surface, elements, count):
    found = study(h3(surface=python_surface(surface), atoms=atoms(*elements)))
    assert equivalent_atoms(found.reactant) == count


@pytest.mark.parametrize("index", range(5))
def test_each_rotating_level_of_water_is_its_own_image(index):
    """Ka and Kc mix under any wrong turn of the frame."""
    grid = {"R2": {"points": 4}, "beta": {"points": 8}}
    _, found = partners(water, "HHOH", {"level": index, "L": 2}, **grid)
    assert found.levels == ()
    assert found.asymmetry < 0.01


def test_a_stretch_that_the_basis_puts_in_one_bond_has_the_other_as_its_partner():
    def local(p):
        """Bonds at right angles on a heavy atom hardly couple."""
        first, second = (p[:, n] - p[:, 2] for n in (1, 3))
        return morse(length(first)) + morse(length(second)) + 0.085 * cosine(first, second) ** 2

    level, tilted = partners(local, "HHOH", {"level": "(0,0,1)"}, R2={"points": 2})
    assert [abs(partner.index - level.index) for partner in tilted.levels] == [1]
    _, slight = partners(water, "HHOH", {"level": "(0,0,1)"}, R2={"points": 2})
    assert 0.05 < slight.asymmetry < 0.3
    ample = {"R2": {"points": 8}, "R3": {"asymptotic_points": 8}, "beta": {"points": 14}}
    _, true = partners(water, "HHOH", {"level": "(0,0,1)"}, **ample)
    assert true.levels == ()
    assert true.asymmetry < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("initial", [{"level": "(0,0,0,1)+"}, {"level": "(0,0,0,0)+ L=1 K=1"}])
def test_a_degenerate_level_has_one_partner_of_its_own_name(initial):
    sizes = {"theta": 4, "beta": 5, "gamma": 10, "R1": 1, "R2": 1}
    grid = {name: {"points": points} for name, points in sizes.items()}
    level, found = partners(ammonia, "HHNHH", initial, **grid)
    assert [partner.label for partner in found.levels] == [level.label]
    assert np.vdot(level.state, found.levels[0].state) == pytest.approx(0, abs=1e-3)
    by_index = {"level": level.index, "L": int("L=1" in level.label)}
    assert partners(ammonia, "HHNHH", by_index, "probability", **grid)[1].levels == ()
