"""Choose what a collision's job leaves out, from the surface, the masses and the energies."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from nican_tdwp.coordinates.atoms import exchange_boundary
from nican_tdwp.model.constants import DALTON, EV, KELVIN
from nican_tdwp.model.job import AbsorberSettings, BreakingBondGrid, Initial, Job, ScatteringGrid
from nican_tdwp.model.resolved import Bounds, CollisionJob
from nican_tdwp.numerics import absorbers
from nican_tdwp.numerics.accuracy import Targets
from nican_tdwp.numerics.for_diatoms import PairSurvey, ProjectileChooser
from nican_tdwp.numerics.for_levels import ReactantChooser, by_coordinate
from nican_tdwp.numerics.packet import PACKET_REACH
from nican_tdwp.numerics.products import with_surfaces
from nican_tdwp.numerics.survey import Survey
from nican_tdwp.reactant.modes import Modes

_SLOW_PRODUCTS = 0.08 * EV
_SLOW_RECOIL = 0.04 * EV
_FLUX_TO_ABSORBER = 0.2
_LIVE_PART_OF_ABSORBER = 0.3
_PACKET_TO_ABSORBER = 0.7 * PACKET_REACH
"""In widths of the packet."""


def resolve_collision(
    job: Job, state: Initial, survey: Survey, modes: Modes, targets: Targets
) -> CollisionJob:
    """The job for one initial state, with every number stated that the run needs."""
    chooser = _CollisionChooser(job, state, survey, modes, targets)
    if job.products == "states":
        job = with_surfaces(job, state, survey.reactant, chooser.total)
        chooser = _CollisionChooser(job, state, survey, modes, targets)
    return job.changed_to(CollisionJob, chooser.keys())


def even_in_momentum_ev(low: float, high: float, count: int) -> tuple[float, ...]:
    """Energies between two that are given in hartree."""
    roots = np.linspace(low**0.5, high**0.5, count)
    return tuple(float(f"{energy_ev:.4g}") for energy_ev in roots**2 / EV)


def _tidy(value: float) -> float:
    return float(f"{value:.3g}")


class _CollisionChooser(ReactantChooser):
    """Each number is a property: the one that the job states, or else one built on the others."""

    def __init__(
        self, job: Job, state: Initial, survey: Survey, modes: Modes, targets: Targets
    ) -> None:
        super().__init__(job, state, survey.reactant, modes, targets)
        self.survey = survey
        self.stated_R = job.grid.R or ScatteringGrid()
        self.stated_R3 = job.grid.R3 or BreakingBondGrid()
        self.energies_ev = job.energies_ev or self._rate_energies_ev()
        self.slowest = EV * min(self.energies_ev)
        self.fastest = EV * max(self.energies_ev)
        self.total = self.fastest + self.vibration + self.rotation + self.quantum / 2
        """The highest total energy, less the zero-point energy that the spectators keep."""
        self.projectile = None
        if isinstance(survey, PairSurvey):
            self.projectile = ProjectileChooser(job, state, survey, targets)
            self.total += self.projectile.excitation
            self.targets = replace(self.targets, L_margin=self.projectile.margins.j1_share)
        self.ceiling = self.total + self._lightness * targets.headroom
        """The most energy that the bases describe."""

    def keys(self) -> dict[str, Any]:
        job = self.job
        return {
            **self.state_and_masses(),
            "energies_ev": self.energies_ev,
            "potential_cap_ev": job.potential_cap_ev or max(5.0, _tidy(self.ceiling / EV + 3)),
            **self._spectator_keys(),
            "flux.R3_bohr": self.flux_R3,
            "grid.R3.range_bohr": self.R3_bounds,
            "grid.R3.asymptotic_points": self.asymptotic_points,
            "grid.R3.points": self.R3_points,
            "absorber.R3": self._absorber("R3", job.absorber.R3, self.R3_absorber_start),
            "packet.energy_ev": self.packet_energy_ev,
            "packet.width_bohr": self.packet_width,
            "packet.centre_bohr": self.packet_centre,
            "grid.R.range_bohr": self.R_bounds,
            "grid.R.points": self.R_points,
            "grid.R.interaction_points": self.interaction_points,
            "absorber.R": self._absorber("R", job.absorber.R, self.R_absorber_start),
            "grid.L_max": self.L_max,
            "grid.k_max": self.k_max,
            "grid.K_max": self.K_max,
            "propagation.step_au": self.step,
            **(
                self.projectile.keys(self.ceiling, self.R3_absorber_start)
                if self.projectile
                else {}
            ),
        }

    # Energies

    @cached_property
    def _lightness(self) -> float:
        """Headroom is for the tails of vibrations. With muonium their quanta exceed H2's."""
        pairs = combinations(self.system.masses[:3], 2)
        return math.sqrt(max(1, *(DALTON / 2 * (1 / a + 1 / b) for a, b in pairs)))

    def _margin_if_light(self, role: str) -> float:
        """An atom lighter than H goes far past its turning points. This factor is empirical."""
        if self.targets.is_first_edition:
            return 1.0
        return max(1.0, DALTON / self.system.masses[self.system.roles.index(role)]) ** 0.125

    def _rate_energies_ev(self) -> tuple[float, ...]:
        """Evenly spaced in momentum, over the band that the temperatures weigh."""
        thermal = KELVIN * np.array(self.job.temperatures_k)
        barrier = max(0.0, self.survey.barrier() - self.vibration)
        low = 0.3 * thermal.min() + 0.1 * barrier
        high = barrier + 11 * thermal.max()
        return even_in_momentum_ev(low, high, self.targets.rate_energies)

    @cached_property
    def _most_kinetic_energy(self) -> float:
        """The most that the collision has anywhere."""
        depth = -self.survey.lowest_energy(self.R3_bounds[1])
        return max(self.total + depth, 2 * self.quantum)

    def _wavenumber(self, name: str, energy: float) -> float:
        return math.sqrt(2 * self.system.mass(name) * energy)

    # Absorbers

    def _bands(self, name: str) -> absorbers.Bands:
        """The waves that the absorber in R or in R3 must take."""

        def band(slow: float, fast: float, allowed: float) -> absorbers.Band:
            wavenumbers = self._wavenumber(name, slow), self._wavenumber(name, fast)
            return absorbers.Band(*wavenumbers, allowed)

        of_products = self.targets.product_reflection
        if name == "R3":
            fastest = max(self.total - self.survey.products_energy, 2 * _SLOW_PRODUCTS)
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
        stated = self.job.grid.of(name).bounds
        if stated is None:
            return math.inf
        low, high = stated
        return high - min(self._absorber_length(name), most_of_range * (high - low))

    def _absorber(self, name: str, stated: AbsorberSettings, start: float) -> dict[str, float]:
        end = self.R_bounds[1] if name == "R" else self.R3_bounds[1]
        length = max(end - start, 0.1)
        power = stated.power or absorbers.POWER
        strength = stated.strength or _tidy(
            absorbers.best_strength(length, self._bands(name), self.system.mass(name), power)
        )
        return stated.model_dump() | {"start_bohr": start, "strength": strength, "power": power}

    # The spectators

    def _spectator_keys(self) -> dict[str, Any]:
        keys: dict[str, Any] = {}
        for name in (*self.system.spectators, *self.system.angles):
            coordinate = self.system.coordinates[name]
            extra = by_coordinate(self.targets.extra_points, coordinate)
            least = 1
            if self.system.angles == (name,):
                least = self.targets.least_lone_angle_points
                extra = self.targets.extra_lone_angle_points
            keys |= self.axis_keys(coordinate, self.vibration, extra, least=least)
        return keys

    # The bond that breaks

    @cached_property
    def R3_absorber_start(self) -> float:
        """Beyond the reactant's vibration, and where the products have parted."""
        if self.job.absorber.R3.start_bohr is not None:
            return self.job.absorber.R3.start_bohr
        if self.job.flux.R3_bohr is not None:
            return self.job.flux.R3_bohr + _FLUX_TO_ABSORBER
        passes_bumps = bool(self.system.angles) and not self.targets.is_first_edition
        flux = self.survey.products_parted(self.targets.exit_slope, self.total, passes_bumps)
        R3 = self.survey.R3[self.survey.bond + 5 > self.survey.R3]
        vibrating = R3[self.reactant.along_with_walls("R3", R3) < self.total]
        flux = max(flux, float(vibrating.max(initial=0)) + 0.6 * self._margin_if_light("Y") ** 2)
        if self.job.flux.products != "all":
            further = flux + np.arange(0, 5, 0.1)
            flux = float(next((at for at in further if exchange_boundary(self.system, at)), flux))
        return round(min(flux + _FLUX_TO_ABSORBER, self._latest_absorber_start("R3", 0.3)), 2)

    @cached_property
    def flux_R3(self) -> float:
        if self.job.flux.R3_bohr is not None:
            return self.job.flux.R3_bohr
        return round(self.R3_absorber_start - _FLUX_TO_ABSORBER, 2)

    @cached_property
    def R3_bounds(self) -> Bounds:
        if self.stated_R3.range_bohr:
            return self.stated_R3.range_bohr
        wall = self.range("R3", self.fastest + self.vibration)[0]
        return wall, round(self.R3_absorber_start + self._absorber_length("R3"), 2)

    @cached_property
    def asymptotic_points(self) -> int:
        if self.stated_R3.asymptotic_points:
            return self.stated_R3.asymptotic_points
        wanted = self.states_below("R3", self.R3_bounds, self.ceiling) + 1
        return min(wanted, self.stated_R3.points or wanted)

    @cached_property
    def R3_points(self) -> int:
        """Enough states of the cut to hold the products' momentum above its plateau."""
        if self.stated_R3.points:
            return self.stated_R3.points
        R3 = self.survey.R3[self.R3_bounds[1] >= self.survey.R3]
        kinetic = self.ceiling - self.survey.relaxed.min(axis=0)[: len(R3)]
        reached = (kinetic > 0) & (self.survey.bond < R3)
        needed = (self.reactant.along_with_walls("R3", R3) + kinetic)[reached].max(
            initial=self.ceiling
        )
        points = self.states_below("R3", self.R3_bounds, needed)
        margin = self.targets.R3_margin * self._margin_if_light("Y")
        return max(self.asymptotic_points, math.ceil(margin * points))

    # The packet

    @cached_property
    def packet_energy_ev(self) -> float:
        """Halfway through the band, in momentum."""
        low = self._wavenumber("R", self.slowest)
        high = self._wavenumber("R", self.fastest)
        middle = (low + high) ** 2 / (8 * self.system.mass("R"))
        return self.job.packet.energy_ev or _tidy(middle / EV)

    @cached_property
    def _packet_wavenumber(self) -> float:
        return self._wavenumber("R", EV * self.packet_energy_ev)

    @cached_property
    def packet_width(self) -> float:
        """Narrow enough to cover the band, yet with little in it that is too slow to leave."""
        k0 = self._packet_wavenumber
        above = self._wavenumber("R", self.fastest) - k0
        below = k0 - self._wavenumber("R", self.slowest)
        width = min(1.9 / max(above, below, 1e-3), PACKET_REACH / k0)
        return self.job.packet.width_bohr or _tidy(width)

    @cached_property
    def packet_centre(self) -> float:
        if self.job.packet.centre_bohr is not None:
            return self.job.packet.centre_bohr
        width = self.packet_width
        felt = self.survey.reactants_parted(self.targets.tail * self.slowest)
        free = max(felt + width, self._interaction_end + PACKET_REACH * width)
        absorber = self.job.absorber.R.start_bohr or self._latest_absorber_start("R", 0.25)
        return round(min(free, absorber - _PACKET_TO_ABSORBER * width), 2)

    # The distance between the reactants

    @cached_property
    def R_absorber_start(self) -> float:
        if self.job.absorber.R.start_bohr is not None:
            return self.job.absorber.R.start_bohr
        return round(self.packet_centre + _PACKET_TO_ABSORBER * self.packet_width, 2)

    @cached_property
    def _R_headroom(self) -> float:
        return self._lightness * self.targets.R_headroom

    @cached_property
    def R_bounds(self) -> Bounds:
        if self.stated_R.range_bohr:
            return self.stated_R.range_bohr
        wall = self.survey.least_R(self.total + self._R_headroom, self.R3_bounds[1]) - 0.5
        end = self.R_absorber_start + self._absorber_length("R")
        return round(max(0.0, wall), 2), round(end, 2)

    @cached_property
    def R_points(self) -> int:
        """One for each half wave of the highest momentum."""
        if self.stated_R.points:
            return self.stated_R.points
        anywhere = self._wavenumber("R", self._most_kinetic_energy + self._R_headroom)
        in_packet = self._packet_wavenumber + 3 / self.packet_width
        anywhere *= self._margin_if_light("X")
        inner, outer = self.R_bounds
        return math.ceil((outer - inner) * max(anywhere, in_packet) / math.pi)

    @cached_property
    def _interaction_end(self) -> float:
        """Its end is a wall to the products, which must get through their absorber before it."""
        turning = min(self.range("R3", self.total)[1], self.flux_R3)
        end = self.survey.interaction_end(self.ceiling, (turning, self.R3_bounds[1])) + 0.3
        if self.targets.follows_products_past_scan:
            end += self.survey.drift_past_scan(self.ceiling, self.R3_bounds[1])
        return end

    @cached_property
    def interaction_points(self) -> int:
        if self.stated_R.interaction_points:
            return self.stated_R.interaction_points
        inner, outer = self.R_bounds
        wanted = math.ceil((self._interaction_end - inner) * (self.R_points + 1) / (outer - inner))
        return min(max(wanted, 1), self.R_points)

    # Angular momenta and the time step

    @property
    def L_max(self) -> int:
        if self.job.grid.L_max is not None:
            return self.job.grid.L_max
        depth = 1.0
        if not self.targets.is_first_edition:  # A light Y gets far into its long absorber.
            depth = _LIVE_PART_OF_ABSORBER * (self.R3_bounds[1] - self.R3_absorber_start)
        reached = self.survey.highest_L(self.ceiling, self.R3_absorber_start + depth)
        reached *= self.targets.L_margin * self._margin_if_light("Y")
        return max(self.state.L + 4, math.ceil(reached))

    @property
    def k_max(self) -> int:
        if self.job.grid.k_max is not None:
            return self.job.grid.k_max
        if not self.system.angles:
            return 0
        return self.state.L + self.targets.extra_k[len(self.system.masses)]

    @property
    def K_max(self) -> int | None:
        if self.job.grid.K_max is not None:
            return self.job.grid.K_max
        if self.job.sums_over_J or self.state.J:
            return self.state.couplings[0] + self.targets.extra_K
        return None

    @property
    def step(self) -> float:
        if self.job.propagation.step_au:
            return self.job.propagation.step_au
        phase = self.targets.phase_per_step / self._margin_if_light("X") ** 2
        stiffest = max(self.quantum, self.survey.product_quantum)
        for_vibration = self.targets.vibration_per_step / stiffest
        return _tidy(min(phase / self._most_kinetic_energy, for_vibration))
