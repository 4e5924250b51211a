"""Choose what a collision's job leaves out, from the surface, the masses and the energies."""

from __future__ import annotations

import math
from functools import cached_property
from itertools import combinations

import numpy as np

from nican_tdwp.coordinates.atoms import exchange_boundary
from nican_tdwp.model.constants import DALTON, EV, KELVIN
from nican_tdwp.model.job import Initial, Job
from nican_tdwp.numerics import absorbers
from nican_tdwp.numerics.for_levels import Bounds, Choice
from nican_tdwp.numerics.packet import PACKET_REACH
from nican_tdwp.numerics.survey import Survey
from nican_tdwp.reactant.modes import Modes

_SLOW_PRODUCTS = 0.08 * EV
_SLOW_RECOIL = 0.04 * EV
_FLUX_TO_ABSORBER = 0.2
_PACKET_TO_ABSORBER = 0.7 * PACKET_REACH
"""In widths of the packet."""


def resolve_collision(job: Job, state: Initial, survey: Survey, modes: Modes) -> Job:
    """The job for one initial state, with every number stated that the run needs."""
    choice = _CollisionChoice(job, state, survey, modes)
    choice.spectators()
    choice.breaking_bond()
    choice.scattering_coordinate()
    choice.angular_momenta()
    choice.step()
    return choice.resolved()


def _tidy(value: float) -> float:
    return float(f"{value:.3g}")


class _CollisionChoice(Choice):
    def __init__(self, job: Job, state: Initial, survey: Survey, modes: Modes) -> None:
        super().__init__(job, state, survey.reactant, modes)
        self.survey = survey
        energies = EV * np.array(self.pick("energies_ev", self._rate_energies))
        self.slowest, self.fastest = float(energies.min()), float(energies.max())
        # The spectators keep their zero-point energy, so it counts for nothing here.
        self.total = self.fastest + self.vibration + self.rotation + self.quantum / 2
        self.ceiling = self.total + self._lightness * self.targets.headroom
        """The most energy that the bases describe."""
        self.take("potential_cap_ev", max(5.0, _tidy(self.ceiling / EV + 3)))

    @cached_property
    def _lightness(self) -> float:
        """Headroom is for the tails of vibrations. With muonium their quanta exceed H2's."""
        pairs = combinations(self.system.masses[:3], 2)
        return math.sqrt(max(1, *(DALTON / 2 * (1 / a + 1 / b) for a, b in pairs)))

    def _rate_energies(self) -> list[float]:
        """Evenly spaced in momentum, over the band that the temperatures weigh."""
        thermal = KELVIN * np.array(self.job.temperatures_k)
        barrier = max(0.0, self.survey.barrier() - self.vibration)
        low, high = 0.3 * thermal.min() + 0.1 * barrier, barrier + 11 * thermal.max()
        roots = np.linspace(low**0.5, high**0.5, self.targets.rate_energies)
        return [float(f"{energy_ev:.4g}") for energy_ev in roots**2 / EV]

    @cached_property
    def _span(self) -> float:
        """The most kinetic energy that the collision has anywhere."""
        depth = -self.survey.lowest(self.chosen["grid.R3.range_bohr"][1])
        return max(self.total + depth, 2 * self.quantum)

    def _wavenumber(self, name: str, energy: float) -> float:
        return math.sqrt(2 * self.system.mass(name) * energy)

    def _bands(self, name: str) -> absorbers.Bands:
        """What an absorber must take."""

        def band(slow: float, fast: float, allowed: float) -> absorbers.Band:
            wavenumbers = self._wavenumber(name, slow), self._wavenumber(name, fast)
            return absorbers.Band(*wavenumbers, allowed)

        of_products = self.targets.product_reflection
        if name == "R3":
            fastest = max(self.total - self.survey.products, 2 * _SLOW_PRODUCTS)
            return (band(_SLOW_PRODUCTS, fastest, of_products),)
        elastic = band(self.slowest, self.total, self.targets.reflection)
        if self.slowest <= _SLOW_RECOIL:
            return (elastic,)
        # X leaves slowly when it has excited the reactant. Sent back, it would react readily.
        return band(_SLOW_RECOIL, self.slowest, 3 * of_products), elastic

    def _absorber_length(self, name: str) -> float:
        return absorbers.shortest(self._bands(name), self.system.mass(name))

    def _latest_absorber_start(self, name: str, most_of_range: float) -> float:
        """What a stated range leaves room for."""
        stated = self.job.value(f"grid.{name}.range_bohr")
        if stated is None:
            return math.inf
        low, high = stated
        return high - min(self._absorber_length(name), most_of_range * (high - low))

    def _absorber_shape(self, name: str) -> None:
        start = self.chosen[f"absorber.{name}.start_bohr"]
        length = max(self.chosen[f"grid.{name}.range_bohr"][1] - start, 0.1)
        power, mass = self.take(f"absorber.{name}.power", absorbers.POWER), self.system.mass(name)
        self.pick(
            f"absorber.{name}.strength",
            lambda: _tidy(absorbers.best_strength(length, self._bands(name), mass, power)),
        )

    def spectators(self) -> None:
        extra = self.targets.extra_points
        for name in (*self.system.spectators, *self.system.angles):
            # With one spectator, beta alone describes the product's free rotation.
            times = 2 if self.system.angles == (name,) else 1
            self.axis(name, self.vibration, times * extra.get(name, extra["radius"]))

    def breaking_bond(self) -> None:
        def wanted_bounds() -> Bounds:
            wall = self.range("R3", self.fastest + self.vibration)[0]
            return wall, round(start + self._absorber_length("R3"), 2)

        def asymptotic_points() -> int:
            opened = self.states_below("R3", bounds, self.ceiling)
            return min(opened + 1, self.job.value("grid.R3.points") or opened + 1)

        start = self.pick("absorber.R3.start_bohr", self._products_absorber_start)
        self.take("flux.R3_bohr", round(start - _FLUX_TO_ABSORBER, 2))
        bounds = self.pick("grid.R3.range_bohr", wanted_bounds)
        self._absorber_shape("R3")
        low = self.pick("grid.R3.asymptotic_points", asymptotic_points)
        self.pick("grid.R3.points", lambda: max(low, self._R3_points(bounds)))

    def _products_absorber_start(self) -> float:
        """Beyond the reactant's vibration, and where the products have parted."""
        if self.job.flux.R3_bohr is not None:
            return self.job.flux.R3_bohr + _FLUX_TO_ABSORBER
        flux = self.survey.exit(self.targets.exit_slope, self.total)
        R3 = self.survey.R3[self.survey.bond + 5 > self.survey.R3]
        vibrating = R3[self.reactant.explored("R3", R3) < self.total]
        flux = max(flux, float(vibrating.max(initial=0)) + 0.6)
        if self.job.flux.products != "all":
            further = flux + np.arange(0, 5, 0.1)
            flux = float(next((at for at in further if exchange_boundary(self.system, at)), flux))
        return round(min(flux + _FLUX_TO_ABSORBER, self._latest_absorber_start("R3", 0.3)), 2)

    def _R3_points(self, bounds: Bounds) -> int:
        """Enough states of the cut to hold the products' momentum above its plateau."""
        R3 = self.survey.R3[bounds[1] >= self.survey.R3]
        kinetic = self.ceiling - self.survey.floor.min(axis=0)[: len(R3)]
        reached = (kinetic > 0) & (self.survey.bond < R3)
        needed = (self.reactant.explored("R3", R3) + kinetic)[reached]
        return self.states_below("R3", bounds, needed.max(initial=self.ceiling))

    def scattering_coordinate(self) -> None:
        headroom = self._lightness * self.targets.R_headroom
        k0, width = self._packet_shape()
        centre = self.pick("packet.centre_bohr", lambda: self._packet_centre(width))
        start = self.take("absorber.R.start_bohr", round(centre + _PACKET_TO_ABSORBER * width, 2))

        def bounds() -> Bounds:
            R3_end = self.chosen["grid.R3.range_bohr"][1]
            wall = self.survey.closest(self.total + headroom, R3_end) - 0.5
            return round(max(0.0, wall), 2), round(start + self._absorber_length("R"), 2)

        def points() -> int:
            highest = max(self._wavenumber("R", self._span + headroom), k0 + 3 / width)
            return math.ceil((outer - inner) * highest / math.pi)

        def interaction_points() -> int:
            wanted = math.ceil((self._interaction_end - inner) * (count + 1) / (outer - inner))
            return min(max(wanted, 1), count)

        inner, outer = self.pick("grid.R.range_bohr", bounds)
        self._absorber_shape("R")
        count = self.pick("grid.R.points", points)
        self.pick("grid.R.interaction_points", interaction_points)

    def _packet_shape(self) -> tuple[float, float]:
        """Its wavenumber and width: broad enough for the band, with little too slow to leave."""
        low, high = self._wavenumber("R", self.slowest), self._wavenumber("R", self.fastest)
        middle = (low + high) ** 2 / (8 * self.system.mass("R"))
        k0 = self._wavenumber("R", EV * self.take("packet.energy_ev", _tidy(middle / EV)))
        width = min(1.9 / max(high - k0, k0 - low, 1e-3), PACKET_REACH / k0)
        return k0, self.take("packet.width_bohr", _tidy(width))

    def _packet_centre(self, width: float) -> float:
        felt = self.survey.entrance(self.targets.tail * self.slowest)
        free = max(felt + width, self._interaction_end + PACKET_REACH * width)
        absorber = self.job.absorber.R.start_bohr or self._latest_absorber_start("R", 0.25)
        return round(min(free, absorber - _PACKET_TO_ABSORBER * width), 2)

    @cached_property
    def _interaction_end(self) -> float:
        turning = min(self.range("R3", self.total)[1], self.chosen["flux.R3_bohr"])
        stretched = (turning, self.chosen["grid.R3.range_bohr"][1])
        return self.survey.interaction_end(self.ceiling, stretched) + 0.3

    def angular_momenta(self) -> None:
        L, reach = self.state.L, self.chosen["absorber.R3.start_bohr"] + 1
        self.pick(
            "grid.L_max", lambda: max(L + 4, math.ceil(self.survey.highest_L(self.ceiling, reach)))
        )
        atoms = len(self.system.masses)
        self.take("grid.k_max", 0 if atoms == 3 else L + self.targets.extra_k[atoms])
        if self.job.sums_over_J or self.state.J:
            self.take("grid.K_max", L + self.targets.extra_K)

    def step(self) -> None:
        self.pick("propagation.step_au", lambda: _tidy(self.targets.phase_per_step / self._span))
