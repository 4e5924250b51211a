"""The potential between blocks of point charges, in single precision."""

from functools import partial
from typing import Any

import numpy as np

from nican.base.compiling import kernel
from nican_fmo.model.arrays import Floats, Integers

BLOCK = 128
"""The points in a block. With their number known, the inner loop compiles to whole vectors."""


@partial(kernel, fastmath=True)
def add_block_potentials(
    centres: Floats,
    offsets: Any,
    charges: Any,
    pairs: Integers,
    closest: float,
    scratch: Any,
    potentials: Floats,
) -> None:
    """For each pair of blocks, add to each one the other's sum_j q_j / max(r_ij, closest).

    `offsets` are from a block's centre, by [block][axis][point], and `scratch` holds one block.
    """
    least = np.float32(closest * closest)
    for pair in range(len(pairs)):
        one = pairs[pair, 0]
        other = pairs[pair, 1]
        for j in range(BLOCK):
            scratch[j] = 0
        for i in range(BLOCK):
            x = np.float32(centres[one, 0] - centres[other, 0]) + offsets[one, 0, i]
            y = np.float32(centres[one, 1] - centres[other, 1]) + offsets[one, 1, i]
            z = np.float32(centres[one, 2] - centres[other, 2]) + offsets[one, 2, i]
            charge = charges[one, i]
            potential = np.float32(0)
            for j in range(BLOCK):
                dx = x - offsets[other, 0, j]
                dy = y - offsets[other, 1, j]
                dz = z - offsets[other, 2, j]
                inverse = np.float32(1) / np.sqrt(max(dx * dx + dy * dy + dz * dz, least))
                potential += charges[other, j] * inverse
                scratch[j] += charge * inverse
            potentials[one, i] += potential
        if one != other:
            for j in range(BLOCK):
                potentials[other, j] += scratch[j]
