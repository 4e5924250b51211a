"""Positions as triples of arrays that broadcast against each other.

What does not depend on a coordinate is then computed once for all its values. NumPy's ufuncs also
accept CuPy arrays, so the same code runs on a GPU.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nican_tdwp.model.constants import Array

Vector = tuple[Any, Any, Any]
CoordinateValues = Mapping[str, Any]
"""A number or an array for each coordinate, by its name. It is written q."""


def distance(a: Vector, b: Vector) -> Any:
    return np.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)


def stacked(atoms: Sequence[Vector]) -> Array:
    """Positions as one array on (..., atom, axis)."""
    parts = np.broadcast_arrays(*(part for atom in atoms for part in atom))
    return np.stack(parts, axis=-1, dtype=float).reshape(*parts[0].shape, len(atoms), 3)


def mesh(points: Mapping[str, Array]) -> dict[str, Array]:
    """Give each coordinate its own axis, in order."""
    return dict(zip(points, np.meshgrid(*points.values(), indexing="ij", sparse=True), strict=True))


def centre_of_mass(atoms: Sequence[Vector], masses: Sequence[float]) -> list[Any]:
    weights = [mass / sum(masses) for mass in masses]
    return [sum(w * atom[i] for w, atom in zip(weights, atoms, strict=True)) for i in range(3)]


def turned_about_z(v: Vector, angle: Any) -> Vector:
    cos = np.cos(angle)
    sin = np.sin(angle)
    return cos * v[0] - sin * v[1], sin * v[0] + cos * v[1], v[2]


def turned_about_y(v: Vector, angle: Any) -> Vector:
    cos = np.cos(angle)
    sin = np.sin(angle)
    return cos * v[0] + sin * v[2], v[1], cos * v[2] - sin * v[0]


def length(v: Array) -> float:
    return float(np.linalg.norm(v))


def angle_between(a: Array, b: Array) -> float:
    return float(np.arctan2(length(np.cross(a, b)), a @ b))
