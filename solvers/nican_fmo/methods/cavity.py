"""The surface between a solute and its solvent, as Gaussian charges on a sphere about each atom.

This is SWIG: Lange and Herbert, J. Chem. Phys. 133, 244111 (2010). A point fades smoothly as it
enters another sphere. PySCF builds the same surface, but in time as the square of the atoms.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pyscf.data import radii as tables
from pyscf.dft.LebedevGrid import MakeAngularGrid
from pyscf.solvent.pcm import XI
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from nican_fmo.model.arrays import Floats, Integers
from nican_fmo.model.geometry import ANGSTROM_PER_BOHR

POINTS_PER_SPHERE = 302
_BONDI_SCALE = 1.2
_BURIED = 1e-6
"""Points that have faded to less than this are dropped."""


@dataclass(frozen=True, eq=False)
class Cavity:
    points: Floats
    """In bohr."""
    zetas: Floats
    """A point's charge is spread as exp(-zeta^2 r^2)."""
    switching: Floats
    """F, which is 1 for a point in the open and 0 for one inside another sphere."""
    atoms: Integers
    """The atom on whose sphere each point lies."""


def lebedev(count: int) -> tuple[Floats, Floats]:
    """Return so many directions, and their weights, which add up to one."""
    grid = MakeAngularGrid(count)
    return grid[:, :3], grid[:, 3]


def radii_bohr(numbers: Integers, stated_angstrom: Mapping[int, float]) -> Floats:
    """Return 1.2 times Bondi's radii, but for the elements whose radius is stated."""
    angstrom = _BONDI_SCALE * tables.BOHR * tables.VDW[np.minimum(numbers, len(tables.VDW) - 1)]
    for number, radius in stated_angstrom.items():
        angstrom[numbers == number] = radius
    return np.asarray(angstrom / ANGSTROM_PER_BOHR)


def make_cavity(positions: Floats, radii: Floats) -> Cavity:
    """F is the product of h((r - inner) / width) over the other spheres, at distances r.

    The step h(x) = 10 x^3 - 15 x^4 + 6 x^5 rises from 0 to 1 as x does.
    """
    directions, weights = lebedev(POINTS_PER_SPHERE)
    ratio = np.sqrt(POINTS_PER_SPHERE / 14)
    widths = radii / ratio
    inner = radii - widths * (0.5 + ratio - np.sqrt(ratio**2 - 1 / 28))
    unit_zetas = XI[POINTS_PER_SPHERE] / np.sqrt(4 * np.pi * weights)
    tree = KDTree(positions)
    reach = (inner + widths).max()
    parts = []
    for atom, (centre, radius) in enumerate(zip(positions, radii, strict=True)):
        others = [other for other in tree.query_ball_point(centre, radius + reach) if other != atom]
        points = centre + radius * directions
        x = np.clip((cdist(points, positions[others]) - inner[others]) / widths[others], 0, 1)
        switching = np.prod(x**3 * (10 - 15 * x + 6 * x**2), axis=1)
        kept = np.flatnonzero(switching >= _BURIED)
        parts.append(
            (points[kept], unit_zetas[kept] / radius, switching[kept], np.full_like(kept, atom))
        )
    return Cavity(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))
