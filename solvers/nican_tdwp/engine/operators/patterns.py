"""The blocks into which a matrix falls, found from its pattern of zeros."""

from __future__ import annotations

import numpy as np

NEGLIGIBLE = 1e-9
"""An element this small, in a matrix whose largest is about one, is a rounded zero."""


def coupled_groups(matrix: np.ndarray) -> list[np.ndarray]:
    """The sets of entries that a square matrix couples, directly or not."""
    from scipy.sparse.csgraph import connected_components  # Slow to import.

    count, labels = connected_components(np.abs(matrix) + np.abs(matrix.T) > NEGLIGIBLE)
    return [np.flatnonzero(labels == label) for label in range(count)]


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
