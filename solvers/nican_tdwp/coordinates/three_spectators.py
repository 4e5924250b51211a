"""X + YNZ3 in all twelve dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from nican_tdwp.coordinates import radau
from nican_tdwp.coordinates.arrangements import Arrangement, keys_to_freeze, radau_momenta
from nican_tdwp.coordinates.coordinate import Coordinate, CoordinateKind
from nican_tdwp.coordinates.vectors import (
    CoordinateValues,
    Vector,
    angle_between,
    length,
    turned_about_y,
    turned_about_z,
)
from nican_tdwp.model.constants import Array


class ThreeSpectators(Arrangement):
    """R1, R2 and R4 are the Radau vectors to Z1, Z2 and Z3, and β is the angle from R3 to R2.

    Z1 lies at the polar angles (θ, γ) about R2, and Z3 at (θ3, γ3).
    Labelled methane has (γ, γ3) near (60°, -60°), and cannot reach its mirror image.
    """

    reaction = "X + YNZ3"
    roles = ("X", "Y", "N", "Z1", "Z2", "Z3")
    coordinates = (
        Coordinate("R3", CoordinateKind.RADIUS),
        Coordinate("R1", CoordinateKind.RADIUS),
        Coordinate("R2", CoordinateKind.RADIUS),
        Coordinate("R4", CoordinateKind.RADIUS),
        Coordinate("beta", CoordinateKind.POLAR),
        Coordinate("theta", CoordinateKind.POLAR),
        Coordinate("gamma", CoordinateKind.TWIST),
        Coordinate("theta3", CoordinateKind.POLAR),
        Coordinate("gamma3", CoordinateKind.TWIST),
    )
    frozen_keys: ClassVar = keys_to_freeze(coordinates)
    angular_momenta: ClassVar = radau_momenta(
        {"R1": ("theta", "gamma"), "R4": ("theta3", "gamma3")}
    )

    def spectator_masses(self, core_masses: Sequence[float]) -> dict[str, float]:
        return dict(zip(("R1", "R2", "R4"), core_masses[1:], strict=True))

    def core_positions(self, core_masses: Sequence[float], q: CoordinateValues) -> list[Vector]:
        vectors: list[Vector] = [
            turned_about_z(radau.tilted(q["R1"], q["theta"]), q["gamma"]),
            (0.0, 0.0, q["R2"]),
            turned_about_z(radau.tilted(q["R4"], q["theta3"]), q["gamma3"]),
        ]
        return [turned_about_y(atom, q["beta"]) for atom in radau.atoms(core_masses, vectors)]

    def core_coordinates(
        self, core_masses: Sequence[float], core: Array, r3: Array
    ) -> dict[str, float]:
        r1, r2, r4 = radau.vectors(core_masses, core)
        return {
            "R1": length(r1),
            "R2": length(r2),
            "R4": length(r4),
            "beta": angle_between(r2, r3),
            "theta": angle_between(r1, r2),
            "gamma": radau.azimuth(r1, r2, r3),
            "theta3": angle_between(r4, r2),
            "gamma3": radau.azimuth(r4, r2, r3),
        }
