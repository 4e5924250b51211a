"""A fragment as it looks from beyond the reach of its Gaussians: a few multipoles.

There a Gaussian's exponent does not matter, and its potential is a smooth function of its centre.
The Gaussians of two atoms all lie on the line between them, so interpolation along that line
replaces them by multipoles at fixed nodes. The Gaussians of one atom add up without error.
"""

import numpy as np

from nican_fmo.integrals.kernels.tables import HIGHEST, OFFSET
from nican_fmo.integrals.products import Charge, Products
from nican_fmo.model.arrays import Floats, starts_of

_NODES = (1 - np.cos(np.linspace(0, np.pi, 8))) / 2
"""Chebyshev's, from one atom at 0 to the other at 1."""
_LAGRANGE = np.linalg.inv(np.vander(_NODES))
"""Each node's polynomial, as a column."""


def from_afar(products: Products, electrons: Charge, positions: Floats, nuclear: Floats) -> Charge:
    """The electrons, which are over these products, with the nuclei at these positions."""
    first, second = np.sort(products.gaussian_atoms, axis=1).T
    on_line = first != second
    lines, line_of = np.unique((first * len(positions) + second)[on_line], return_inverse=True)
    starts, ends = positions[np.array(np.divmod(lines, len(positions)))]
    inner = starts[:, None] + _NODES[1:-1, None] * (ends - starts)[:, None]
    sites = np.vstack([positions, inner.reshape(-1, 3)])

    # Each Gaussian's site for each node. A Gaussian on one atom has that atom throughout.
    site_of = np.column_stack([first] * (len(_NODES) - 1) + [second])
    inner_sites = np.arange(len(positions), len(sites)).reshape(inner.shape[:2])
    site_of[on_line, 1:-1] = inner_sites[line_of]
    along = np.zeros(len(first))
    along[on_line] = np.linalg.norm(electrons.gaussians[on_line, :3] - starts[line_of], axis=1)
    along[on_line] /= np.linalg.norm(ends - starts, axis=1)[line_of]
    shares = np.vander(along, len(_NODES)) @ _LAGRANGE

    # A site holds as many derivatives as the richest Gaussian that gives it a share.
    counts = products.basis.hermite.counts
    degrees = np.zeros(len(sites), dtype=np.int64)
    np.maximum.at(degrees, site_of, electrons.layout[:, HIGHEST, None])
    offsets = starts_of(counts[degrees])
    weights = np.zeros(counts[degrees].sum())
    weights[offsets[: len(nuclear)]] = -nuclear
    gaussian_of = np.arange(len(first)).repeat(counts[electrons.layout[:, HIGHEST]])
    derivative = np.arange(len(gaussian_of)) - electrons.layout[gaussian_of, OFFSET]
    for site, share in zip(site_of.T, shares.T, strict=True):
        places = offsets[site[gaussian_of]] + derivative
        weights += np.bincount(places, share[gaussian_of] * electrons.weights, len(weights))
    return Charge.points(sites, np.column_stack([degrees, offsets]), weights)
