"""Copies between the host and a card, for arrays of NumPy or CuPy."""

from typing import Any

import numpy as np


def on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


def assign(target: Any, source: Any) -> None:
    """`target[...] = source`, wherever each of them lies."""
    if isinstance(target, np.ndarray):
        target[...] = on_host(source)
    else:
        import cupy

        target[...] = cupy.asarray(source)
