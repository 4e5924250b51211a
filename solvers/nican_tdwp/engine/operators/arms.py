"""The axes of a chiral reactant's rows, along which its operators act."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from nican_tdwp.coordinates import kinetic
from nican_tdwp.coordinates.coordinate import CoordinateKind
from nican_tdwp.engine.operators.rows import Rows
from nican_tdwp.engine.problem import Problem

Span = tuple[str, ...]
"""The coordinates that one axis of an operator runs over."""


def arms_of(problem: Problem) -> list[Span]:
    """The polar angle and the twist of each spectator but Z2."""
    system = problem.system
    polar = [name for name in system.names_of(CoordinateKind.POLAR) if name != "beta"]
    return list(zip(polar, system.twists, strict=True))


def twist_waves(problem: Problem) -> dict[str, np.ndarray]:
    """[point, m] for each twist, where m counts the eigenvalues of its momentum."""
    return {
        name: np.linalg.eigh(kinetic.azimuth_momentum(problem.axes[name]))[1]
        for name in problem.system.twists
    }


def index_on(rows: Rows, axes: Sequence[Span]) -> np.ndarray:
    """[(K, n), *axes]: the row numbers. Together the axes span k and all the angles."""
    index = np.concatenate([sector.index for sector in rows.sectors])
    places = {name: 1 + place for place, name in enumerate(("k", *rows.angles))}
    sizes = [math.prod(index.shape[places[name]] for name in span) for span in axes]
    order = [places[name] for span in axes for name in span]
    return index.transpose(0, *order).reshape(-1, *sizes)
