"""The blocks into which a matrix falls, found from its pattern of zeros."""

from __future__ import annotations

import numpy as np

NEGLIGIBLE = 1e-9
"""An element this small, in a matrix whose largest is about one, is a rounded zero."""


def coupled_groups(matrix: np.ndarray) -> list[np.ndarray]:
    """The sets of entries that a square matrix couples, directly or not.

    SciPy's `connected_components` does the same, but importing it would add 0.1 s to every run.
    """
    coupled = np.abs(matrix) + np.abs(matrix.T) > NEGLIGIBLE
    is_left = np.ones(len(matrix), bool)
    groups = []
    while is_left.any():
        group = [int(is_left.argmax())]
        is_left[group] = False
        for entry in group:  # The list grows meanwhile.
            found = np.flatnonzero(coupled[entry] & is_left)
            is_left[found] = False
            group += found.tolist()
        groups.append(np.sort(group))
    return groups


def eigh_by_groups(
    matrix: np.ndarray, groups: list[np.ndarray] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """As `eigh`, but each group's eigenvectors take that group's own places."""
    values = np.zeros(len(matrix))
    vectors = np.zeros_like(matrix)
    for group in groups or coupled_groups(matrix):
        block = np.ix_(group, group)
        values[group], vectors[block] = np.linalg.eigh(matrix[block])
    return values, vectors


def real_if_close(matrix: np.ndarray) -> np.ndarray:
    real = np.abs(matrix.imag).max() <= NEGLIGIBLE * np.abs(matrix).max()
    return matrix.real if real else matrix
