"""Conversions to atomic units (CODATA 2018), and the array types of this package."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]

EV = 1 / 27.211386245988
CM1 = 1 / 219474.6313632
KCAL_MOL = 1 / 627.5094740631
KJ_MOL = 1 / 2625.4996394799
KELVIN = 3.1668115634556e-6
ANGSTROM = 1 / 0.529177210903
DALTON = 1822.888486209
CM3_PER_S = 6.126159e-9
"""One bohr³ per atomic unit of time, in cm³/s."""
