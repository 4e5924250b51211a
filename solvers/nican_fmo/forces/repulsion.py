"""The gradient of the electrons' repulsion within one n-mer.

Over the functions and their slopes together, with a density that has no part in the slopes, the
usual G = J - K / 2 holds the derivatives that are needed in its block between the two.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nican_fmo.integrals.kernels import digestion, repulsion
from nican_fmo.integrals.kernels.tables import CLASS, COLUMN, COUNT, LANES, ROW
from nican_fmo.integrals.products import Products
from nican_fmo.integrals.slopes import Slopes
from nican_fmo.methods.memory import SLOPES_BATCH, slopes_column_doubles
from nican_fmo.model.arrays import Floats, Integers, aligned

_THRESHOLD = 1e-10


def repulsion_gradient(slopes: Slopes, density: Floats, other: Floats | None, comm: Any) -> Floats:
    """Return this rank's share of the gradient of Tr(A G[D]), where A is `other` or else D / 2."""
    matrices = [each for each in (density, other) if each is not None]
    found = _mean_fields(slopes.with_plain_products(), slopes.count, matrices, comm)
    parts = [slopes.contract(g, 2 * each) for g, each in zip(found, matrices[::-1], strict=True)]
    return np.sum(parts, axis=0)


def _mean_fields(
    products: Products, slopes: int, densities: Sequence[Floats], comm: Any
) -> list[Floats]:
    """The first so many functions are slopes. Only their block with the others is right.

    The kernels let a tile meet the pairs before it, so each is put behind a batch of plain pairs.
    """
    basis = products.basis
    shapes = basis.classes.shapes
    classes = products.pairs[:, CLASS]
    is_plain = products.pairs[:, [ROW, COLUMN]].min(axis=1) >= slopes
    plain = np.flatnonzero(is_plain)
    batches = _runs(plain, basis.products[classes[plain]].cumsum() // SLOPES_BATCH)
    sloped = np.flatnonzero(~is_plain)
    tiles = [
        run[first : first + LANES]
        for run in _runs(sloped, classes[sloped])
        for first in range(0, len(run), LANES)
    ]
    padded = [np.pad(density, (slopes, 0)) for density in densities]
    halves = [np.zeros_like(each) for each in padded]
    scratch = np.empty(basis.scratch_size(classes, products.pairs[:, COUNT], products.size))
    widest = int(basis.products[classes].max())
    column = aligned(slopes_column_doubles(widest))
    for tile in tiles[comm.rank :: comm.size]:
        for batch in batches:
            chosen = np.concatenate([batch, tile])
            pairs = products.pairs[chosen]
            bounds = products.bounds[chosen]
            span = np.array([[len(batch), len(chosen)]])
            repulsion.fill(
                *(basis.hermite, basis.classes, pairs, bounds),
                *(products.gaussians, products.offsets, products.coefficients),
                *(span, True, _THRESHOLD, scratch, column),
            )
            for density, half in zip(padded, halves, strict=True):
                digestion.digest(
                    *(shapes, pairs, bounds, span, _THRESHOLD, _THRESHOLD),
                    *(column, density, 1.0, -0.5, scratch, half),
                )
    return [half + half.T for half in halves]


def _runs(items: Integers, labels: Integers) -> list[Integers]:
    """Split the items wherever their label changes."""
    return np.split(items, np.flatnonzero(np.diff(labels)) + 1)
