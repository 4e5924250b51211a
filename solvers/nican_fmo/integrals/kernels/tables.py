"""The layout of the tables that the kernels read. Planning reads it too, so it needs no Numba."""

from typing import NamedTuple

from nican_fmo.model.arrays import Floats, Integers

LANES = 8
"""How many integrals a kernel computes side by side."""
BOYS_COLUMNS = 8
"""Seven Taylor coefficients and exp(-T): one cache line, and good to 1e-13."""
BOYS_ROWS_PER_UNIT = 8
NEGLIGIBLE_GAUSSIAN = 1e-12
NEGLIGIBLE_INTEGRAL = 1e-10
"""Gaussians and two-electron integrals with smaller Schwarz bounds than these are left out."""

# A Gaussian: x, y, z, its inverse exponent and its Schwarz bound. GAUSSIAN is the row's length.
INVERSE_EXPONENT = 3
BOUND = 4
GAUSSIAN = 5
# A Gaussian's layout: the highest degree of its derivatives, and where their weights start.
HIGHEST, OFFSET = range(2)
# A shell: its run of primitives, its highest angular momentum, and its first function.
FIRST, COUNT, MOMENTUM, FUNCTION = range(4)
# A pair of shells: FIRST and COUNT for its Gaussians, each shell's first function, its class.
ROW, COLUMN, CLASS, PAIR = range(2, 6)
# A class's shape: FIRST and COUNT for its run of recipes, the functions in each shell, the sum of
# their highest angular momenta, and its first entry in `Classes.starts`.
HEIGHT, WIDTH, DEGREE, START = range(2, 6)
# A recipe: the term that it adds to, its two functions, and its factor's place for each axis.
TERM, LEFT, RIGHT, X, Y, Z = range(6)


class Hermite(NamedTuple):
    counts: Integers
    """How many derivatives have at most each degree."""
    steps: Integers
    """For each derivative: an axis, and the derivatives one and two lower on it."""
    orders: Floats
    """The factor of the second term in each step."""
    sums: Integers
    """The number of the derivative that two derivatives add up to."""
    signs: Floats
    norms: Floats
    """The root of each derivative's repulsion with itself, at exponent 1."""
    boys: Floats
    """By order, the Boys function's Taylor series on a grid."""


class Primitives(NamedTuple):
    exponents: Floats
    weights: Floats
    """Each primitive's coefficient in each function of its shell."""


class Classes(NamedTuple):
    shapes: Integers
    starts: Integers
    """Where each product of two functions starts in `derivatives`, and where the last ends."""
    derivatives: Integers
    """The derivatives that a product can hold. A Gaussian has a coefficient for each such term."""
    recipes: Integers
    factors: Floats
    """One for each recipe, from the functions' angular parts."""
