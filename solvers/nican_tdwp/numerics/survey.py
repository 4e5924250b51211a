"""A coarse scan of the surface with the spectators frozen, which shows where a collision can go.

The grids are then made to cover what the total energy can reach there, and little more.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from nican_tdwp.coordinates.arrangements import reduced_mass
from nican_tdwp.coordinates.vectors import CoordinateValues, mesh
from nican_tdwp.model.constants import Array
from nican_tdwp.reactant.molecule import Reactant

_FURTHEST_START = 30.0
_NUDGE = 0.05
_ASKEW = 1e-3
"""Three atoms exactly in line break the triangle inequality by rounding, and some fits stop."""


class Survey:
    def __init__(self, reactant: Reactant) -> None:
        self.reactant = reactant
        self.bond = reactant.minimum["R3"]
        self.R3 = np.arange(0.6 * self.bond, self.bond + 10, 0.2)
        self.R = np.arange(0.15, self.bond + 12, 0.3)
        self._orientations = {
            "beta_Y": np.linspace(_ASKEW, np.pi - _ASKEW, 10 if reactant.system.angles else 19),
            "alpha": np.linspace(0, np.pi, 3 if reactant.system.angles else 1),
        }

    def _energy(self, q: CoordinateValues) -> Array:
        return self.reactant.potential.with_walls({**self.reactant.held_minimum, **q})

    @cached_property
    def relaxed(self) -> Array:
        """The lowest energy over orientations, on (R, R3)."""
        coarse = self._energy(mesh({"R": self.R, "R3": self.R3, **self._orientations})).min(
            axis=(2, 3)
        )
        # The products' valley is narrower than this grid, so its bottom is entered by hand.
        for energy, R in self._valleys:
            nearest = (np.abs(self.R[:, None] - R).argmin(axis=0), np.arange(len(self.R3)))
            coarse[nearest] = np.minimum(coarse[nearest], energy)
        return coarse

    @property
    def _ends(self) -> list[tuple[float, float]]:
        """For each atom that X can take, its beta_Y, and its distance from the centre over R3."""
        masses = self.reactant.system.masses
        share = masses[1] / sum(masses[1:])
        ends = [(_ASKEW, 1 - share), (np.pi - _ASKEW, share)]
        return ends[: 1 if self.reactant.system.angles else 2]

    @cached_property
    def _valleys(self) -> list[tuple[Array, Array]]:
        """For each atom that X can take, the lowest energy in line with it, and R there, by R3."""
        valleys = []
        for angle, lever in self._ends:
            R = lever * self.R3[:, None] + np.arange(0.8, 8, 0.04)
            energy = self._energy({"R": R, "R3": self.R3[:, None], "beta_Y": angle})
            best = (np.arange(len(self.R3)), energy.argmin(axis=1))
            valleys.append((energy[best], R[best]))
        return valleys

    def products_parted(self, slope: float, energy: float, passes_bumps: bool) -> float:
        """The R3 beyond which the products that this energy reaches interact by under `slope`.

        With `passes_bumps`, a later hill of under half the barrier's height does not count. What it
        turns back cannot climb the barrier as easily as it can cross the hill on a second try.
        """
        furthest = self.bond + 1.5
        for profile, _ in self._valleys:
            if np.isfinite(profile[-1]) and profile[-1] < energy:
                height = profile - profile[-1]
                unsettled = (np.abs(height) > slope) & (self.bond + 6 > self.R3)
                if passes_bumps:
                    unsettled &= ~self._later_bumps(height, slope)
                furthest = self.R3[unsettled].max(initial=furthest - 0.1) + 0.1
        return float(furthest)

    def _later_bumps(self, height: Array, slope: float) -> Array:
        """The points past the barrier's foot that lie above the products, but far below its top."""
        top = np.where(np.isfinite(height) & (self.bond < self.R3), height, -np.inf).argmax()
        is_at_foot = (self.R3[top] < self.R3) & (height < slope)
        is_past_foot = np.logical_or.accumulate(is_at_foot)
        return is_past_foot & (height > 0) & (height < height[top] / 2)

    @property
    def products_energy(self) -> float:
        """The lowest products' energy, whether X takes Y or its place."""
        return float(self.relaxed[:, -1].min())

    @cached_property
    def product_quantum(self) -> float:
        """That of the new bond X-Y, from the curvature across its valley. 0 if it has none."""
        R = self._valleys[0][1][-1] + _NUDGE * np.array([-1, 0, 1])
        inner, bottom, outer = self._energy({"R": R, "R3": self.R3[-1], "beta_Y": _ASKEW})
        if not np.isfinite([inner, bottom, outer]).all() or bottom > min(inner, outer):
            return 0.0
        curvature = (inner - 2 * bottom + outer) / _NUDGE**2
        return float(np.sqrt(curvature / reduced_mass(*self.reactant.system.masses[:2])))

    def barrier(self) -> float:
        """The highest of the lowest energies at each R3 on the way to the products."""
        profile = self.relaxed.min(axis=0)[self.bond <= self.R3]
        return float(profile[np.isfinite(profile)].max(initial=0))

    def lowest_energy(self, R3_end: float) -> float:
        return float(self.relaxed[:, R3_end >= self.R3].min(initial=0))

    def least_R(self, energy: float, R3_end: float) -> float:
        """The least R that this energy reaches."""
        reached = (self.relaxed[:, R3_end >= self.R3] < energy).any(axis=1)
        return float(self.R[reached.argmax()])

    def interaction_end(self, energy: float, R3_span: tuple[float, float]) -> float:
        """The greatest R at which this energy reaches a bond stretched into this span."""
        stretched = (R3_span[0] <= self.R3) & (R3_span[1] >= self.R3)
        reached = (self.relaxed[:, stretched] < energy).any(axis=1)
        return float(self.R[reached].max(initial=self.bond + 3))

    def drift_past_scan(self, energy: float, R3_end: float) -> float:
        """How much further out in R the products go while R3 grows from the scan's end to this."""
        levers = [
            lever
            for (_, lever), (profile, _) in zip(self._ends, self._valleys, strict=True)
            if profile[-1] < energy
        ]
        return max(levers, default=0) * max(0, R3_end - float(self.R3[-1]))

    def reactants_parted(self, interaction: float) -> float:
        """The R beyond which the reactants interact by less than this."""
        R = np.arange(3, _FURTHEST_START, 0.25)
        felt = np.abs(self._energy(mesh({"R": R, **self._orientations}))).max(axis=(1, 2))
        return float(R[felt > interaction].max(initial=3))

    def highest_L(self, energy: float, R3_end: float) -> float:
        """The largest L for which L² (1/(2m R²) + 1/(2m3 R3²)) + V is within this energy."""
        system = self.reactant.system
        R = self.R[:, None]
        R3 = self.R3[R3_end >= self.R3]
        per_square = 0.5 / (system.mass("R") * R**2) + 0.5 / (system.mass("R3") * R3**2)
        return float(np.sqrt(((energy - self.relaxed[:, : len(R3)]) / per_square).max(initial=0)))

    def highest_J(self, energy: float) -> float:
        """The largest J at which this energy, less J² / (2m R²), can still break the bond."""
        spare = 2 * self.reactant.system.mass("R") * self.R[:, None] ** 2 * (energy - self.relaxed)
        stretched = (self.bond + 0.3 <= self.R3) & (self.bond + 3 >= self.R3)
        near = self.bond + 3 > self.R
        return float(np.sqrt(spare[near][:, stretched].max(axis=0, initial=0).min()))
