"""The atoms of X + YN, X + YNZ or X + YNZ2, their coordinates, and the way to Cartesians.

Positions are triples of arrays that broadcast against each other, so what does not depend on a
coordinate is computed once for all its values. NumPy's ufuncs also accept CuPy arrays.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nican_tdwp.model.constants import Array

Vector = tuple[Any, Any, Any]
Coordinates = Mapping[str, Any]

# By the number of atoms: the spectators, their radii, and the reactant's internal angles.
_SPECTATORS = {3: (), 4: ("Z",), 5: ("Z1", "Z2")}
_RADII = {3: (), 4: ("R2",), 5: ("R1", "R2")}
_ANGLES = {3: (), 4: ("beta",), 5: ("theta", "beta", "gamma")}


@dataclass(frozen=True)
class System:
    """X takes Y from N. Atoms are in the order X, Y, N, then the spectators."""

    elements: tuple[str, ...]
    masses: tuple[float, ...]
    """In electron masses."""

    @property
    def roles(self) -> tuple[str, ...]:
        return ("X", "Y", "N", *_SPECTATORS[len(self.masses)])

    @property
    def spectators(self) -> tuple[str, ...]:
        """The names of the spectators' radii."""
        return _RADII[len(self.masses)]

    @property
    def angles(self) -> tuple[str, ...]:
        return _ANGLES[len(self.masses)]

    @property
    def radii(self) -> tuple[str, ...]:
        return ("R3", *self.spectators)

    @property
    def internal(self) -> tuple[str, ...]:
        """The reactant's coordinates, in the order of a level's axes."""
        return (*self.radii, *self.angles)

    @property
    def equivalent_atoms(self) -> int:
        """How many atoms X could take in the same way as Y."""
        same = [self.is_same_isotope(1, z) for z in range(3, len(self.masses))]
        return 1 + sum(same)

    def is_same_isotope(self, first: int, second: int) -> bool:
        mismatch = abs(self.masses[first] / self.masses[second] - 1)
        return self.elements[first] == self.elements[second] and mismatch < 1e-3

    def mass(self, radius: str) -> float:
        """The mass that moves along R, R3, R1 or R2."""
        x, y, n, *z = self.masses
        if radius == "R":
            return _reduced(x, y + n + sum(z))
        if radius == "R3":
            return _reduced(y, n + sum(z))
        return _reduced(z[0], n) if len(z) == 1 else z[self.spectators.index(radius)]

    def reactant(self, q: Coordinates) -> list[Vector]:
        """Y, N and the spectators about their centre of mass, with R3 along z."""
        core = self._core(q)
        if "gamma" in self.angles:
            core = [_about_z(atom, q["gamma"]) for atom in core]
        if "beta" in self.angles:
            core = [_about_y(atom, q["beta"]) for atom in core]
        behind = q["R3"] * (self.masses[1] / sum(self.masses[1:]))
        return [(0.0, 0.0, q["R3"] - behind), *((x, y, z - behind) for x, y, z in core)]

    def positions(self, q: Coordinates) -> list[Vector]:
        """All atoms in the reactant's frame, from R, beta_Y, alpha and the internal coordinates.

        X is turned by the inverse of the reactant's rotation, so only X depends on those three.
        """
        alpha = q.get("alpha", 0.0)
        across = q["R"] * np.sin(q["beta_Y"])
        x = (-across * np.cos(alpha), across * np.sin(alpha), q["R"] * np.cos(q["beta_Y"]))
        return [x, *self.reactant(q)]

    def _core(self, q: Coordinates) -> list[Vector]:
        """N and the spectators about their own centre of mass, with R2 along z."""
        n, *z = self.masses[2:]
        if not z:
            return [(0.0, 0.0, 0.0)]
        if len(z) == 1:
            return [(0.0, 0.0, q["R2"] * share / (n + z[0])) for share in (-z[0], n)]
        radau: list[Vector] = [
            (q["R1"] * np.sin(q["theta"]), 0.0, q["R1"] * np.cos(q["theta"])),
            (0.0, 0.0, q["R2"]),
        ]
        centre = _centre(radau, z)
        shrink = 1 - ((n + sum(z)) / n) ** 0.5
        atoms: list[Vector] = [(shrink * centre[0], 0.0, shrink * centre[2]), *radau]
        origin = _centre(atoms, [n, *z])
        return [(x - origin[0], 0.0, height - origin[2]) for x, _, height in atoms]

    def coordinates(self, reactant: Array) -> dict[str, float]:
        """The internal coordinates of Y, N and the spectators at these positions."""
        n, *z = self.masses[2:]
        r3 = reactant[0] - np.average(reactant[1:], axis=0, weights=[n, *z])
        q = {"R3": _length(r3)}
        if len(z) == 1:
            r2 = reactant[2] - reactant[1]
            q |= {"R2": _length(r2), "beta": _angle(r2, r3)}
        elif z:
            centre = np.average(reactant[2:], axis=0, weights=z)
            origin = centre + (reactant[1] - centre) * (n / (n + sum(z))) ** 0.5
            r1, r2 = reactant[2:] - origin
            normal = np.cross(r2, r1)
            towards = np.cross(normal, r2) / _length(r2)
            gamma = float(np.arctan2(r3 @ normal, -r3 @ towards))
            q |= {"R1": _length(r1), "R2": _length(r2), "theta": _angle(r1, r2)}
            q |= {"beta": _angle(r2, r3), "gamma": gamma}
        return q


def distance(a: Vector, b: Vector) -> Any:
    return np.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)


def stacked(atoms: Sequence[Vector]) -> Array:
    """Positions as one array on (..., atom, axis)."""
    parts = np.broadcast_arrays(*(part for atom in atoms for part in atom))
    return np.stack(parts, axis=-1, dtype=float).reshape(*parts[0].shape, len(atoms), 3)


def mesh(points: Mapping[str, Array]) -> dict[str, Array]:
    """Give each coordinate its own axis, in order."""
    return dict(zip(points, np.meshgrid(*points.values(), indexing="ij", sparse=True), strict=True))


def _reduced(a: float, b: float) -> float:
    return a * b / (a + b)


def _centre(atoms: Sequence[Vector], masses: Sequence[float]) -> list[Any]:
    weights = [mass / sum(masses) for mass in masses]
    return [sum(w * atom[i] for w, atom in zip(weights, atoms, strict=True)) for i in range(3)]


def _about_z(v: Vector, angle: Any) -> Vector:
    cos, sin = np.cos(angle), np.sin(angle)
    return cos * v[0] - sin * v[1], sin * v[0] + cos * v[1], v[2]


def _about_y(v: Vector, angle: Any) -> Vector:
    cos, sin = np.cos(angle), np.sin(angle)
    return cos * v[0] + sin * v[2], v[1], cos * v[2] - sin * v[0]


def _length(v: Array) -> float:
    return float(np.linalg.norm(v))


def _angle(a: Array, b: Array) -> float:
    return float(np.arctan2(_length(np.cross(a, b)), a @ b))
