"""The Jacobi coordinates of a product of three atoms, in terms of the reactants'.

For XY + N, the new bond r' runs from Y to X, and R' from the centre of mass of XY to N. γ' is the
angle between them. For XN + Y, Y and N change roles. With R3 running from N to Y,

    r' = R - b R3,    R' = -a r' + s R3,

where a = m(X) / m(new molecule), b R3 is the place of X's new partner, and s = -1 for XY and +1
for XN. In the reactants' frame R lies along z, and R3 at the polar angle βY on the side x > 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nican_tdwp.coordinates.arrangements import reduced_mass
from nican_tdwp.coordinates.system import ReactionSystem
from nican_tdwp.model.constants import Array
from nican_tdwp.model.job import Product


class ProductGeometry(NamedTuple):
    bond: Array
    """r'"""
    cos_angle: Array
    """cos γ'"""
    tilt: Array
    """The signed angle Δ, for which R' lies along (sin Δ, 0, cos Δ)."""
    side: Array
    """The sign of r' along (cos Δ, 0, -sin Δ)."""
    slope: Array
    """The change of R' with R3, at fixed R and βY."""


@dataclass(frozen=True)
class ProductFrame:
    system: ReactionSystem
    product: Product

    @property
    def _masses(self) -> tuple[float, float, float]:
        """Of X, its new partner, and the atom that leaves."""
        x, y, n = self.system.masses
        return (x, y, n) if self.product == "XY" else (x, n, y)

    @property
    def bond_mass(self) -> float:
        x, partner, _ = self._masses
        return reduced_mass(x, partner)

    @property
    def separation_mass(self) -> float:
        x, partner, leaving = self._masses
        return reduced_mass(x + partner, leaving)

    @property
    def _a(self) -> float:
        x, partner, _ = self._masses
        return x / (x + partner)

    @property
    def _s(self) -> int:
        return -1 if self.product == "XY" else 1

    @property
    def _b(self) -> float:
        _, partner, leaving = self._masses
        return -self._s * leaving / (partner + leaving)

    @property
    def _c(self) -> float:
        """R' = -a R + c R3"""
        return self._a * self._b + self._s

    def R3_at(self, separation: float, R: Array, cos_beta: Array) -> Array:
        """The R3 at which R' has this length, or NaN if there is none."""
        along = self._s * self._a * R * cos_beta
        with np.errstate(invalid="ignore"):
            root = np.sqrt(separation**2 - (self._a * R) ** 2 + along**2)
        return (along + root) / abs(self._c)

    def geometry(self, R: Array, R3: Array, cos_beta: Array) -> ProductGeometry:
        sin_beta = np.sqrt(1 - cos_beta**2)
        bond_x = -self._b * R3 * sin_beta
        bond_z = R - self._b * R3 * cos_beta
        tilt = np.arctan2(self._c * R3 * sin_beta, self._c * R3 * cos_beta - self._a * R)
        bond = np.hypot(bond_x, bond_z)
        return ProductGeometry(
            bond=bond,
            cos_angle=(bond_x * np.sin(tilt) + bond_z * np.cos(tilt)) / bond,
            tilt=tilt,
            side=np.where(bond_x * np.cos(tilt) < bond_z * np.sin(tilt), -1, 1),
            slope=self._c * (sin_beta * np.sin(tilt) + cos_beta * np.cos(tilt)),
        )

    def in_reactants(
        self, separation: Array | float, bond: Array | float, angle: Array | float
    ) -> dict[str, Array]:
        """R, R3 and beta_Y at R', r' and γ'. Vectors in the plane are complex numbers here."""
        new_bond = bond * np.exp(1j * np.asarray(angle))
        R3 = self._s * (separation + self._a * new_bond)
        R = new_bond + self._b * R3
        return {"R": np.abs(R), "R3": np.abs(R3), "beta_Y": np.abs(np.angle(R3 * R.conj()))}
