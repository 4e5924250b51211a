"""The numerics of the isolated reactant, which levels and collisions both need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from nican.errors import InputError
from nican_tdwp.model.constants import DALTON
from nican_tdwp.model.job import Initial, Job, range_key
from nican_tdwp.numerics.accuracy import TARGETS
from nican_tdwp.reactant.labels import harmonic_place
from nican_tdwp.reactant.modes import Modes
from nican_tdwp.reactant.molecule import Reactant

Bounds = tuple[float, float]
Value = TypeVar("Value")

DEFAULT_LEVELS = 10
_LONGEST_STRETCH = 6
_DECAY = 9.0
"""A range ends where the highest wanted state has fallen by e to this power."""
_MOST_STATES = 1000


class Choice:
    """Collects a job's numbers. Each may build on those before it, stated or chosen."""

    def __init__(self, job: Job, state: Initial, reactant: Reactant, modes: Modes) -> None:
        self.job, self.state, self.reactant, self.modes = job, state, reactant, modes
        self.system, self.targets = reactant.system, TARGETS[job.accuracy]
        self.chosen: dict[str, Any] = {}
        roles = [role for role, atom in job.atoms if atom]
        for role, mass in zip(roles, self.system.masses, strict=True):
            self.take(f"atoms.{role}.mass_u", round(mass / DALTON, 10))
        level = self.take("levels", DEFAULT_LEVELS) - 1 if job.compute == "levels" else state.level
        self.quantum = float(modes.frequencies.max())
        """Of the stiffest vibration."""
        self.rotation = modes.rotation_constants[0] * state.L * (state.L + 1)
        self.vibration = harmonic_place(reactant, modes, level, state.L)[0]
        """Above the ground state, for the highest level that the job needs."""
        if not self.system.angles:
            self.vibration = self._diatomic_vibration(round(self.vibration / self.quantum))

    def resolved(self) -> Job:
        return self.job.changed({**self.chosen, "initial": self.state})

    def pick(self, key: str, choose: Callable[[], Value]) -> Value:
        """The stated value, or else what `choose` returns."""
        stated = self.job.value(key)
        self.chosen[key] = choose() if stated is None else stated
        return self.chosen[key]

    def take(self, key: str, default: Value) -> Value:
        return self.pick(key, lambda: default)

    def _diatomic_vibration(self, v: int) -> float:
        cut = self.reactant.cut("R3", self.range("R3", self.vibration), v + 1)
        if cut.energies[v] > self.reactant.dissociation:
            raise InputError(
                f"The reactant has no bound level v = {v} within {_LONGEST_STRETCH} bohr of its "
                "bond length. Ask for a lower one."
            )
        return float(cut.energies[v] - cut.energies[0])

    def axis(self, name: str, excitation: float, extra: int, key: str = "points") -> None:
        """A coordinate's range, and the points that this excitation fills plus some."""
        bounds = self.pick(range_key(name), lambda: self.range(name, excitation + self.quantum))

        def points() -> int:
            count = self.states_below(name, bounds, 1.2 * excitation + 0.1 * self.quantum) + extra
            return count + count % 2 if name == "gamma" else count

        self.pick(f"grid.{name}.{key}", points)

    def states_below(self, name: str, bounds: Bounds, excitation: float) -> int:
        count = 1
        while True:  # A cut describes half as many states as it has functions.
            energies = self.reactant.cut(name, bounds, min(count, _MOST_STATES)).energies
            count = int(np.count_nonzero(energies <= energies[0] + excitation))
            if count <= len(energies) // 2 or len(energies) >= 2 * _MOST_STATES:
                return count

    def range(self, name: str, excitation: float) -> Bounds:
        """Far enough into the walls on each side for states up to this energy."""
        middle, mass = self.reactant.reference[name], self.reactant.mass(name)

        def end_towards(limit: float) -> float:
            x, spacing = np.linspace(middle, limit, 120, retstep=True)
            height = (self.reactant.explored(name, x) - excitation - self.quantum).clip(min=0)
            decay = np.cumsum(np.sqrt(2 * mass * height)) * abs(spacing)
            return round(float(x[min(int(np.searchsorted(decay, _DECAY)), len(x) - 1)]), 2)

        if name not in self.system.angles:
            return end_towards(0.3 * middle), end_towards(middle + _LONGEST_STRETCH)
        high = end_towards(3.14)
        return (-high if name == "gamma" else end_towards(0.05)), high


def resolve_levels(job: Job, state: Initial, reactant: Reactant, modes: Modes) -> Job:
    """A job of levels with one angular momentum, with every number stated that the run needs."""
    choice = Choice(job, state, reactant, modes)
    excitation = choice.vibration + choice.rotation  # Spinning stretches the bonds.
    extra = choice.targets.extra_level_points
    generosity = {3: 6, 4: 2, 5: 1}[len(reactant.system.masses)]  # Few atoms can afford more.
    for name in reactant.system.internal:
        is_R3 = name == "R3" and job.value("grid.R3.points") is None
        key = "asymptotic_points" if is_R3 else "points"
        choice.axis(name, excitation, generosity * extra.get(name, extra["radius"]), key)
    return choice.resolved()
