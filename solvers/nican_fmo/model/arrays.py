"""The kinds of array that the engine passes around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def aligned(count: int) -> Floats:
    """Uninitialised doubles that start on a cache line."""
    spare = np.empty(count + 7)
    start = -spare.__array_interface__["data"][0] % 64 // 8
    return spare[start : start + count]


def starts_of(lengths: Integers) -> Integers:
    """Where each run starts, if runs of these lengths are laid end to end."""
    return lengths.cumsum() - lengths
