"""The ways in which a reactant's atoms are arranged, each with its coordinates and kinetic energy.

The reactant is Y and a core: N with the spectators. R3 runs from the core's centre of mass to Y,
and is the z axis of the reactant's frame. A new kind of reaction is a new `Arrangement`,
listed in `reactions.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from nican_tdwp.coordinates import radau
from nican_tdwp.coordinates.coordinate import Coordinate, CoordinateKind
from nican_tdwp.coordinates.dvr import Axis
from nican_tdwp.coordinates.vectors import (
    CoordinateValues,
    Vector,
    angle_between,
    length,
    turned_about_y,
    turned_about_z,
)
from nican_tdwp.model.constants import Array

SignedProduct = tuple[int, Mapping[str, str]]
"""A sign, and a factor for each coordinate that it acts on.

Under "L" stands a body-fixed component of the reactant's angular momentum: "x", "y" or "z". Under
an angle stands a function of it, its momentum "p", or a function times its momentum.
"""
Component = Sequence[SignedProduct]
"""One Cartesian component of a vector's angular momentum, as a sum."""
Term = tuple[Array | None, ...]
"""One matrix for k and one for each internal angle. None is the identity."""


def reduced_mass(a: float, b: float) -> float:
    return a * b / (a + b)


def keys_to_freeze(coordinates: Sequence[Coordinate]) -> dict[str, str]:
    """The `frozen_keys` by which all of these but the breaking bond can be held."""
    return {f"{each.name}_{each.unit}": each.name for each in coordinates if each.name != "R3"}


def radau_momenta(arms: Mapping[str, tuple[str, str]]) -> dict[str, Sequence[Component]]:
    """The angular momenta of R3 and of the Radau vectors, where β is the angle from R3 to R2.

    `arms` gives each further vector i its polar angles (θi, γi) about R2.

    l_i = (pθi, pγi / sin θi)
    l2  = (-Lz / sin β + Σ [(cot β + cot θi cos γi) pγi + sin γi pθi],
           pβ + Σ [-cos γi pθi + cot θi sin γi pγi])
    l3  = (Lx + cot β Lz - Σ pγi / sin β, Ly - pβ)
    """
    l3_x: list[SignedProduct] = [(1, {"L": "x"}), (1, {"L": "z", "beta": "cot"})]
    l3_y: list[SignedProduct] = [(1, {"L": "y"}), (-1, {"beta": "p"})]
    l2_x: list[SignedProduct] = [(-1, {"L": "z", "beta": "csc"})]
    l2_y: list[SignedProduct] = [(1, {"beta": "p"})]
    momenta: dict[str, Sequence[Component]] = {"R2": [l2_x, l2_y]}
    for radius, (theta, gamma) in arms.items():
        momenta[radius] = [[(1, {theta: "p"})], [(1, {theta: "csc", gamma: "p"})]]
        l2_x += [
            (1, {"beta": "cot", gamma: "p"}),
            (1, {theta: "cot", gamma: "cos p"}),
            (1, {theta: "p", gamma: "sin"}),
        ]
        l2_y += [(-1, {theta: "p", gamma: "cos"}), (1, {theta: "cot", gamma: "sin p"})]
        l3_x += [(-1, {"beta": "csc", gamma: "p"})]
    return {"R3": [l3_x, l3_y], **dict(sorted(momenta.items()))}


class Arrangement(ABC):
    reaction: ClassVar[str]
    """As messages and the manual write it."""
    model: ClassVar[str] = "full"
    """The job's `model` that asks for it."""
    frozen_keys: ClassVar[Mapping[str, str]] = {}
    """The name of the coordinate that each key of a job's `frozen` table holds."""
    roles: ClassVar[tuple[str, ...]]
    """The atoms' names in [tdwp.atoms], in the order of their masses and positions."""
    coordinates: ClassVar[tuple[Coordinate, ...]]
    """The reactant's own: R3, the spectators' radii, and then the angles."""
    angular_momenta: ClassVar[Mapping[str, Sequence[Component]]]
    """That of each of the reactant's vectors, by the name of its radius."""
    at_rest: ClassVar[Mapping[str, float]] = {}
    """The coordinates that symmetry fixes at the reactant's minimum."""

    @abstractmethod
    def spectator_masses(self, core_masses: Sequence[float]) -> dict[str, float]:
        """The mass that moves along each spectator's radius."""

    @abstractmethod
    def core_positions(self, core_masses: Sequence[float], q: CoordinateValues) -> list[Vector]:
        """N and the spectators about their centre of mass, with R3 along z."""

    @abstractmethod
    def core_coordinates(
        self, core_masses: Sequence[float], core: Array, r3: Array
    ) -> dict[str, float]:
        """The inverse of `core_positions`, in any frame, given the vector R3 in that frame."""

    def own_squares(self, axes: Mapping[str, Axis], L: int, k_max: int) -> dict[str, list[Term]]:
        """The squared angular momenta that `angular_momenta` cannot express, by name."""
        return {}

    def inverse_moments(self, core_masses: Sequence[float], q: CoordinateValues) -> dict[str, Any]:
        """1 / I for each of those that is not a vector's, so that its energy is l² / (2 I)."""
        return {}

    def spectator_coupling(
        self, core_masses: Sequence[float], axes: Mapping[str, Axis]
    ) -> Array | None:
        """The kinetic energy on the spectators' joint points that their own axes leave out."""
        return None


class NoSpectator(Arrangement):
    """X + YN. The bond's angular momentum is the diatom's: l3 = L."""

    reaction = "X + YN"
    roles: ClassVar[tuple[str, ...]] = ("X", "Y", "N")
    coordinates: ClassVar[tuple[Coordinate, ...]] = (Coordinate("R3", CoordinateKind.RADIUS),)
    angular_momenta: ClassVar = {"R3": [[(1, {"L": "x"})], [(1, {"L": "y"})]]}

    def spectator_masses(self, core_masses: Sequence[float]) -> dict[str, float]:
        return {}

    def core_positions(self, core_masses: Sequence[float], q: CoordinateValues) -> list[Vector]:
        return [(0.0, 0.0, 0.0)]

    def core_coordinates(
        self, core_masses: Sequence[float], core: Array, r3: Array
    ) -> dict[str, float]:
        return {}


class OneSpectator(Arrangement):
    """X + YNZ in Jacobi coordinates. R2 is the bond from N to Z, at the angle β to R3.

    l2 = (-Lz / sin β, pβ)
    l3 = (Lx + cot β Lz, Ly - pβ)
    """

    reaction = "X + YNZ"
    roles = ("X", "Y", "N", "Z")
    coordinates = (
        Coordinate("R3", CoordinateKind.RADIUS),
        Coordinate("R2", CoordinateKind.RADIUS),
        Coordinate("beta", CoordinateKind.POLAR, basis="legendre"),
    )
    frozen_keys: ClassVar = keys_to_freeze(coordinates)
    angular_momenta: ClassVar = {
        "R3": [
            [(1, {"L": "x"}), (1, {"L": "z", "beta": "cot"})],
            [(1, {"L": "y"}), (-1, {"beta": "p"})],
        ],
        "R2": [[(-1, {"L": "z", "beta": "csc"})], [(1, {"beta": "p"})]],
    }

    def spectator_masses(self, core_masses: Sequence[float]) -> dict[str, float]:
        n, z = core_masses
        return {"R2": reduced_mass(z, n)}

    def core_positions(self, core_masses: Sequence[float], q: CoordinateValues) -> list[Vector]:
        n, z = core_masses
        along_z = [(0.0, 0.0, q["R2"] * share / (n + z)) for share in (-z, n)]
        return [turned_about_y(atom, q["beta"]) for atom in along_z]

    def core_coordinates(
        self, core_masses: Sequence[float], core: Array, r3: Array
    ) -> dict[str, float]:
        r2 = core[1] - core[0]
        return {"R2": length(r2), "beta": angle_between(r2, r3)}


class TwoSpectators(Arrangement):
    """X + YNZ2. R1 and R2 are Radau vectors at the angle θ, and (β, γ) turn NZ2 against R3."""

    reaction = "X + YNZ2"
    roles = ("X", "Y", "N", "Z1", "Z2")
    coordinates = (
        Coordinate("R3", CoordinateKind.RADIUS),
        Coordinate("R1", CoordinateKind.RADIUS),
        Coordinate("R2", CoordinateKind.RADIUS),
        Coordinate("theta", CoordinateKind.POLAR),
        Coordinate("beta", CoordinateKind.POLAR),
        Coordinate("gamma", CoordinateKind.AZIMUTH),
    )
    frozen_keys: ClassVar = keys_to_freeze(coordinates)
    angular_momenta: ClassVar = radau_momenta({"R1": ("theta", "gamma")})

    def spectator_masses(self, core_masses: Sequence[float]) -> dict[str, float]:
        return {"R1": core_masses[1], "R2": core_masses[2]}

    def core_positions(self, core_masses: Sequence[float], q: CoordinateValues) -> list[Vector]:
        vectors = [radau.tilted(q["R1"], q["theta"]), (0.0, 0.0, q["R2"])]
        centred = radau.atoms(core_masses, vectors)
        return [turned_about_y(turned_about_z(atom, q["gamma"]), q["beta"]) for atom in centred]

    def core_coordinates(
        self, core_masses: Sequence[float], core: Array, r3: Array
    ) -> dict[str, float]:
        r1, r2 = radau.vectors(core_masses, core)
        return {
            "R1": length(r1),
            "R2": length(r2),
            "theta": angle_between(r1, r2),
            "beta": angle_between(r2, r3),
            "gamma": radau.azimuth(r1, r2, r3),
        }
