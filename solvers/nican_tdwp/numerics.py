"""Choose whatever a job leaves out, from the surface, the masses and the energies."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from nican.errors import InputError
from nican_tdwp import absorbers
from nican_tdwp.accuracy import TARGETS
from nican_tdwp.constants import DALTON, EV, KELVIN
from nican_tdwp.job import Initial, Job
from nican_tdwp.labels import harmonic_place
from nican_tdwp.modes import Modes
from nican_tdwp.reactant import Reactant
from nican_tdwp.survey import Survey

Bounds = tuple[float, float]
Value = TypeVar("Value")

DEFAULT_LEVELS = 10
PACKET_REACH = 4.5
"""Widths from its centre, at which a packet's amplitude has fallen to 4e-5."""

_SLOW_PRODUCTS = 0.08 * EV
_LONGEST_STRETCH = 6
_DECAY = 9.0
"""A range ends where the highest wanted state has fallen by e to this power."""


def resolve(job: Job, state: Initial, survey: Survey, modes: Modes) -> Job:
    """The job for one initial state, with every number stated that the run needs."""
    choice = _Choice(job, state, survey, modes)
    if job.compute == "levels":
        choice.for_levels()
    else:
        choice.for_collision()
    return job.changed({**choice.chosen, "initial": state})


def range_key(reactant: Reactant, name: str) -> str:
    return f"grid.{name}.range_{'rad' if name in reactant.system.angles else 'bohr'}"


def _tidy(value: float) -> float:
    return float(f"{value:.3g}")


class _Choice:
    """Each step may build on those before it, whether the job stated them or not."""

    def __init__(self, job: Job, state: Initial, survey: Survey, modes: Modes) -> None:
        self.job, self.state, self.survey, self.modes = job, state, survey, modes
        self.reactant, self.system = survey.reactant, survey.reactant.system
        self.targets = TARGETS[job.accuracy]
        self.chosen: dict[str, Any] = {}
        for role, mass in zip(self._roles(), self.system.masses, strict=True):
            self.pick(f"atoms.{role}.mass_u", lambda mass=mass: round(mass / DALTON, 10))  # type: ignore[misc]
        level = state.level
        if job.compute == "levels":
            level = self.pick("levels", lambda: DEFAULT_LEVELS) - 1
        self.vibration = harmonic_place(self.reactant, modes, level, state.L)[0]
        if not self.system.angles:
            self.vibration = self._diatomic_vibration()

    def _roles(self) -> list[str]:
        return [role for role, atom in self.job.atoms if atom]

    def pick(self, key: str, choose: Callable[[], Value]) -> Value:
        stated = self.job.value(key)
        self.chosen[key] = choose() if stated is None else stated
        return self.chosen[key]

    def _diatomic_vibration(self) -> float:
        v, bond = round(self.vibration / self.modes.frequencies[0]), self.survey.bond
        cut = self.reactant.cut("R3", self._range("R3", self.vibration), v + 1)
        if cut.energies[v] > self.reactant.explored("R3", np.array([bond + 10]))[0]:
            raise InputError(
                f"The reactant has no bound level v = {v} within {_LONGEST_STRETCH} bohr of its "
                "bond length. Ask for a lower one."
            )
        return float(cut.energies[v] - cut.energies[0])

    @property
    def _rotation(self) -> float:
        return self.modes.rotation_constants[0] * self.state.L * (self.state.L + 1)

    def for_levels(self) -> None:
        self.vibration += self._rotation  # Spinning stretches the bonds.
        extra = self.targets.extra_level_points
        small = {3: 6, 4: 2, 5: 1}[len(self.system.masses)]  # Few atoms can afford more.
        for name in self.system.internal:
            more = small * extra.get(name, extra["radius"])
            is_R3 = name == "R3" and self.job.value("grid.R3.points") is None
            self._axis(name, more, "asymptotic_points" if is_R3 else "points")

    def _axis(self, name: str, extra: int, key: str = "points") -> None:
        frequency = self.modes.frequencies.max()
        bounds = self.pick(
            range_key(self.reactant, name), lambda: self._range(name, self.vibration + frequency)
        )

        def points() -> int:
            count = self._states_below(name, bounds, 1.2 * self.vibration + 0.1 * frequency) + extra
            return count + count % 2 if name == "gamma" else count

        self.pick(f"grid.{name}.{key}", points)

    def _states_below(self, name: str, bounds: Bounds, excitation: float) -> int:
        count = 1
        while True:  # A cut describes half as many states as it has functions.
            energies = self.reactant.cut(name, bounds, min(count, 1000)).energies
            count = int(np.count_nonzero(energies <= energies[0] + excitation))
            if count <= len(energies) // 2 or len(energies) >= 2000:
                return count

    def _range(self, name: str, excitation: float) -> Bounds:
        """Far enough into the walls on each side for states up to this energy."""
        middle, is_angle = self.reactant.reference[name], name in self.system.angles
        energy = excitation + self.modes.frequencies.max()
        ends = []
        for limit in (0.05, 3.14) if is_angle else (0.3 * middle, middle + _LONGEST_STRETCH):
            x, spacing = np.linspace(middle, limit, 120, retstep=True)
            height = (self.reactant.explored(name, x) - energy).clip(min=0)
            decay = np.cumsum(np.sqrt(2 * self.reactant.mass(name) * height)) * abs(spacing)
            ends.append(round(float(x[min(int(np.searchsorted(decay, _DECAY)), len(x) - 1)]), 2))
        return (-ends[1], ends[1]) if name == "gamma" else (ends[0], ends[1])

    def for_collision(self) -> None:
        targets, L = self.targets, self.state.L
        energies = EV * np.array(self.pick("energies_ev", self._rate_energies))
        self.slowest, self.fastest = float(energies.min()), float(energies.max())
        # The spectators keep their zero-point energy, so it counts for nothing here.
        zero_point = self.modes.frequencies.max() / 2
        self.total = self.fastest + self.vibration + self._rotation + zero_point
        self.ceiling = self.total + targets.headroom
        self.pick("potential_cap_ev", lambda: max(5.0, _tidy((self.ceiling + 3 * EV) / EV)))
        for name in (*self.system.spectators, *self.system.angles):
            extra = targets.extra_points.get(name, targets.extra_points["radius"])
            # With one spectator, beta alone describes the product's free rotation.
            self._axis(name, extra * (2 if self.system.angles == (name,) else 1))
        self._breaking_bond()
        self._scattering_coordinate()
        reach = self.chosen["absorber.R3.start_bohr"] + 1
        self.pick(
            "grid.L_max", lambda: max(L + 4, math.ceil(self.survey.highest_L(self.ceiling, reach)))
        )
        self.pick("grid.k_max", lambda: L + targets.extra_k if self.system.angles else 0)
        if self.job.sums_over_J or self.state.J:
            self.pick("grid.K_max", lambda: L + targets.extra_K)
        self.pick("propagation.step_au", lambda: _tidy(targets.phase_per_step / self._span))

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
        return max(self.total + depth, 2 * self.modes.frequencies.max())

    def _breaking_bond(self) -> None:
        job, mass = self.job, self.system.mass("R3")

        def band() -> Bounds:
            fastest = max(self.total - self.survey.products, 2 * _SLOW_PRODUCTS)
            return math.sqrt(2 * mass * _SLOW_PRODUCTS), math.sqrt(2 * mass * fastest)

        def length() -> float:
            return absorbers.shortest(*band(), mass, self.targets.product_reflection)

        def absorber_start() -> float:
            if job.flux.R3_bohr is not None:
                return job.flux.R3_bohr + 0.2
            free = self.survey.exit(self.targets.exit_slope, self.total) + 0.2
            R3 = self.survey.R3[self.survey.bond + 5 > self.survey.R3]
            vibrating = R3[self.reactant.explored("R3", R3) < self.total]
            free = max(free, float(vibrating.max(initial=0)) + 0.8)
            if stated := job.value("grid.R3.range_bohr"):
                free = min(free, stated[1] - min(length(), 0.3 * (stated[1] - stated[0])))
            return round(free, 2)

        start = self.pick("absorber.R3.start_bohr", absorber_start)
        self.pick("flux.R3_bohr", lambda: round(start - 0.2, 2))
        bounds = self.pick(
            "grid.R3.range_bohr",
            lambda: (
                self._range("R3", self.fastest + self.vibration)[0],
                round(start + length(), 2),
            ),
        )
        self._absorber("R3", bounds[1] - start, band, mass)

        def asymptotic_points() -> int:
            opened = self._states_below("R3", bounds, self.ceiling)
            return min(opened + 1, job.value("grid.R3.points") or opened + 1)

        low = self.pick("grid.R3.asymptotic_points", asymptotic_points)
        self.pick("grid.R3.points", lambda: max(low, self._R3_points(bounds)))

    def _R3_points(self, bounds: Bounds) -> int:
        """Enough states of the cut to hold the products' momentum above its plateau."""
        R3 = self.survey.R3[bounds[1] >= self.survey.R3]
        kinetic = self.ceiling - self.survey.floor.min(axis=0)[: len(R3)]
        needed = (self.reactant.explored("R3", R3) + kinetic)[
            (kinetic > 0) & (self.survey.bond < R3)
        ]
        return self._states_below("R3", bounds, needed.max(initial=self.ceiling))

    def _absorber(self, name: str, length: float, band: Callable[[], Bounds], mass: float) -> None:
        power = self.pick(f"absorber.{name}.power", lambda: absorbers.POWER)
        self.pick(
            f"absorber.{name}.strength",
            lambda: _tidy(absorbers.best_strength(max(length, 0.1), *band(), mass, power)),
        )

    def _scattering_coordinate(self) -> None:
        job, survey, mass = self.job, self.survey, self.system.mass("R")
        low, high = (math.sqrt(2 * mass * energy) for energy in (self.slowest, self.fastest))
        R3_end = self.chosen["grid.R3.range_bohr"][1]
        middle = self.pick("packet.energy_ev", lambda: _tidy((low + high) ** 2 / (8 * mass * EV)))
        k0 = math.sqrt(2 * mass * middle * EV)
        # Wide enough in momentum for the band, but with little that is too slow ever to leave.
        width = self.pick(
            "packet.width_bohr", lambda: _tidy(min(1.9 / max(high - k0, k0 - low, 1e-3), 4.5 / k0))
        )
        reach = PACKET_REACH * width
        band = (low, math.sqrt(2 * mass * self.total))

        def interaction_end() -> float:
            turning = self._range("R3", self.total)[1]
            span = (min(turning, self.chosen["flux.R3_bohr"]), R3_end)
            return survey.interaction_end(self.ceiling, span) + 0.3

        def length() -> float:
            return absorbers.shortest(*band, mass, self.targets.reflection)

        def centre() -> float:
            felt = survey.entrance(self.targets.tail * self.slowest)
            free, start = max(felt + width, interaction_end() + reach), job.absorber.R.start_bohr
            if start is None and (stated := job.value("grid.R.range_bohr")):
                start = stated[1] - min(length(), 0.25 * (stated[1] - stated[0]))
            return round(free if start is None else min(free, start - 0.7 * reach), 2)

        def bounds() -> Bounds:
            wall = survey.closest(self.total + self.targets.R_headroom, R3_end) - 0.5
            return round(max(0.0, wall), 2), round(start + length(), 2)

        position = self.pick("packet.centre_bohr", centre)
        start = self.pick("absorber.R.start_bohr", lambda: round(position + 0.7 * reach, 2))
        inner, outer = self.pick("grid.R.range_bohr", bounds)
        self._absorber("R", outer - start, lambda: band, mass)

        def points() -> int:
            momentum = max(
                math.sqrt(2 * mass * (self._span + self.targets.R_headroom)), k0 + 3 / width
            )
            return math.ceil((outer - inner) * momentum / math.pi)

        count = self.pick("grid.R.points", points)
        per_bohr = (count + 1) / (outer - inner)
        self.pick(
            "grid.R.interaction_points",
            lambda: int(np.clip(math.ceil((interaction_end() - inner) * per_bohr), 1, count)),
        )
