"""Atoms in space, with the numbers and names that the user's file gave them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Geometry:
    numbers: NDArray[np.int64]
    """Atomic numbers."""
    positions_angstrom: NDArray[np.float64]
    serials: tuple[int, ...]
    path: Path | None = None
