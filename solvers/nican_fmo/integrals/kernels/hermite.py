"""Tables for the Hermite Gaussians of McMurchie and Davidson, J. Comput. Phys. 26, 218 (1978).

A product of two primitive functions is a sum of derivatives (t, u, v) of one Gaussian charge by its
centre. The derivatives are numbered by rising degree t + u + v.
"""

import math
from functools import cache
from typing import Any

import numpy as np

from nican_fmo.integrals.kernels.tables import BOYS_COLUMNS, BOYS_ROWS_PER_UNIT, Hermite
from nican_fmo.model.arrays import Floats, aligned


def derivatives(degree: int) -> list[tuple[int, int, int]]:
    return [
        (t, u, n - t - u)
        for n in range(degree + 1)
        for t in range(n, -1, -1)
        for u in range(n - t, -1, -1)
    ]


def odd_factorial(n: int) -> int:
    """(2n - 1)!!"""
    return math.prod(range(1, 2 * n, 2))


@cache
def tables(max_l: int) -> Hermite:
    """For products of functions up to this angular momentum."""
    top = max(4 * max_l, 2)
    every = derivatives(top)
    number = {each: index for index, each in enumerate(every)}
    steps = [(0, 0, 0)]
    orders = [0.0]
    for each in every[1:]:
        order, axis = min((power, axis) for axis, power in enumerate(each) if power)
        lower: Any = [(*each[:axis], order - by, *each[axis + 1 :]) for by in (1, 2)]
        steps.append((axis, number[lower[0]], number.get(lower[1], 0)))
        orders.append(order - 1.0)
    half = derivatives(top // 2)
    self_repulsions = [
        math.sqrt(2 / math.pi) * math.prod(map(odd_factorial, each)) / (2 * sum(each) + 1)
        for each in half
    ]
    return Hermite(
        counts=np.array([math.comb(n + 3, 3) for n in range(top + 1)]),
        steps=np.array(steps),
        orders=np.array(orders),
        sums=np.array([[number[t + a, u + b, v + c] for a, b, c in half] for t, u, v in half]),
        signs=np.array([(-1.0) ** sum(each) for each in half]),
        norms=np.sqrt(self_repulsions),
        boys=_boys_table(top),
    )


def _boys_table(top: int) -> Floats:
    """Series of 2 F_n(T) / sqrt(pi) in the distance below each grid point, counted in rows.

    The last row holds the limit for large T less its powers of T, so that Gaussians too far apart
    to overlap go through the same arithmetic.
    """
    grid = np.arange((32 + 2 * top) * BOYS_ROWS_PER_UNIT + 1) / BOYS_ROWS_PER_UNIT
    terms = BOYS_COLUMNS - 1
    decay = np.exp(-grid) * 2 / math.sqrt(math.pi)
    # The highest order comes from its power series, and the others by the stable way, downwards.
    highest = top + terms
    series = np.cumprod(2 * grid[:, None] / (2 * np.arange(highest + 1, highest + 250) + 1), axis=1)
    values = [decay * (1 + series.sum(axis=1)) / (2 * highest + 1)]
    for n in range(highest, 0, -1):
        values.insert(0, (2 * grid * values[0] + decay) / (2 * n - 1))
    table = aligned((top + 1) * (len(grid) + 1) * BOYS_COLUMNS).reshape(top + 1, -1, BOYS_COLUMNS)
    table[:] = 0
    for n in range(top + 1):
        for k in range(terms):
            table[n, :-1, k] = values[n + k] / (math.factorial(k) * BOYS_ROWS_PER_UNIT**k)
        table[n, :-1, terms] = decay
        table[n, -1, 0] = odd_factorial(n) / 2**n
    return table
