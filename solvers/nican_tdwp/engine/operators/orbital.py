"""The orbital motion of an atom about the reactant, whatever the reactant's rows are."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from nican_tdwp.engine.operators.columns import Columns
from nican_tdwp.engine.operators.factors import Factor
from nican_tdwp.engine.operators.rows import Rows
from nican_tdwp.engine.operators.stages import Blocks, Stage


def empty_factor(rows: Rows, columns: Columns, *radii: str) -> Factor:
    """A factor with the weights 1 / (2 I) of these radii, to which their l² are yet to be added."""
    system = rows.problem.system
    weights = [system.inverse_moment(name, columns.coordinates) / 2 for name in radii]
    return Factor(np.array(weights), rows.count)


def with_orbital(rows: Rows, columns: Columns, departing: Factor, time: float) -> list[list[Stage]]:
    """The stages of the exponentials of l² of R and of `departing`, as one factor or two."""
    orbital = _orbital(rows, columns)
    # Both conserve L, and the first depends on nothing else that the second changes.
    if orbital.is_diagonal:
        return [departing.by_phase(time, orbital)]
    if rows.problem.system.angles:
        return [orbital.by_phase(time), departing.by_phase(time)]
    return [orbital.by_phase(time, departing)]


def _orbital(rows: Rows, columns: Columns) -> Factor:
    """l² of R. Coriolis coupling joins the K that have the same L, k and m."""
    factor = empty_factor(rows, columns, "R")
    J = rows.problem.J
    for L in np.unique(np.concatenate([sector.L.ravel() for sector in rows.sectors])):
        found = [(sector, *sector.at(L)) for sector in rows.sectors]
        index = np.concatenate([sector.index[n, pair] for sector, n, pair in found])
        K = np.concatenate([np.full(len(n), sector.K) for sector, n, _ in found])
        pairs = np.hstack([sector.fold[:, pair] for sector, _, pair in found])
        ladder = (J * (J + 1.0) - K * (K + 1)) * (L * (L + 1) - K * (K + 1))
        if not rows.shape.chiral:
            ladder[K == 0] *= 2  # In the parity basis, K = 1 stands for -1 too.
        up = -np.sqrt(ladder) * (pairs.T @ pairs) * np.equal.outer(K, K + 1)
        matrix = up + up.T + np.diag(J * (J + 1) + L * (L + 1) - 2.0 * K**2)
        factor.blocks += _equal_ones_joined(Blocks.of_sparse(index, 0, matrix))
    return factor


def _equal_ones_joined(blocks: list[Blocks]) -> list[Blocks]:
    alike = defaultdict(list)
    for block in blocks:
        alike[block.matrices.tobytes()].append(block)
    return [
        Blocks(np.concatenate([block.source for block in same]), same[0].matrices)
        for same in alike.values()
    ]
