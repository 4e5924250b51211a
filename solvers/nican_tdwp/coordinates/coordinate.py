"""A coordinate of the reactant: its kind, its sign in a mirror, and the functions that span it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from nican_tdwp.model.job import Basis


class CoordinateKind(Enum):
    RADIUS = "radius"
    """The length of a vector, in bohr."""
    POLAR = "polar angle"
    """The angle between two vectors, from 0 to π. Its volume element is its sine."""
    AZIMUTH = "azimuth"
    """A turn about a vector, from -π to π. It is 0 where the molecule is planar."""
    TWIST = "twist"
    """An azimuth of a molecule that cannot reach its mirror image, so that one well is covered."""
    SPIN = "spin"
    """A symmetric top's turn about its axis. Its stated points reach from 0 to a mirror plane."""
    UMBRELLA = "umbrella angle"
    """That between a top's bonds and its axis. It lies among the columns, like a radius."""


@dataclass(frozen=True)
class Coordinate:
    name: str
    """As in [tdwp.grid]."""
    kind: CoordinateKind
    basis: Basis = "sine"
    """The functions from which its DVR is made, unless a job says otherwise.

    Legendre functions suit the one angle whose straightening depends on k alone.
    """
    has_range: bool = True
    """If not, its functions cover all its values, and a job states only their number."""

    @property
    def mirror_sign(self) -> int:
        """The factor that it takes when the molecule is reflected."""
        return -1 if self.kind is CoordinateKind.AZIMUTH else 1

    @property
    def is_odd(self) -> bool:
        """Whether reflection negates it, so that its grid must be symmetric about 0."""
        return self.mirror_sign == -1

    @property
    def points_at_a_time(self) -> int:
        """A symmetric grid grows and shrinks by a point on each side."""
        return 2 if self.is_odd else 1

    @property
    def unit(self) -> str:
        return "bohr" if self.kind is CoordinateKind.RADIUS else "rad"

    @property
    def range_key(self) -> str:
        return f"grid.{self.name}.range_{self.unit}"
