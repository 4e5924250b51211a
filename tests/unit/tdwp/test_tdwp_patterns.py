"""The blocks of a matrix are the connected parts of its pattern."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from nican_tdwp.engine.operators.patterns import NEGLIGIBLE, coupled_groups


@pytest.mark.parametrize("seed", range(20))
def test_the_groups_and_their_order_are_those_of_scipy(seed):
    random = np.random.default_rng(seed)
    size = random.integers(1, 60)
    pattern = random.random((size, size)) < random.uniform(0, 2) / size
    count, labels = connected_components(pattern, directed=False)
    groups = coupled_groups(np.where(pattern, 1j, NEGLIGIBLE / 10))
    expected = [np.flatnonzero(labels == label).tolist() for label in range(count)]
    assert [group.tolist() for group in groups] == expected
