"""The levels that a job asks for: a labelled list, or the one that a collision starts from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from nican.errors import InputError
from nican_tdwp.coordinates.dvr import Axis
from nican_tdwp.coordinates.system import System
from nican_tdwp.model.constants import CM1, EV, Array
from nican_tdwp.model.job import MAX_LEVELS, Job, range_key
from nican_tdwp.reactant.labels import harmonic_place, label_levels, matches
from nican_tdwp.reactant.levels import Levels, bound_levels
from nican_tdwp.reactant.modes import Modes
from nican_tdwp.reactant.molecule import Reactant

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True, eq=False)
class Level:
    index: int
    label: str
    energy: float
    reflection: int
    state: Array
    name: int | str
    """What picks it on another basis too: its label, unless a lower level shares that."""


def _points_key(job: Job, name: str, asymptotic: bool = True) -> str:
    low = f"grid.{name}.asymptotic_points"
    return low if asymptotic and job.value(low) else f"grid.{name}.points"


def axis_of(job: Job, reactant: Reactant, name: str, asymptotic: bool = False) -> Axis:
    size = job.value(_points_key(job, name, asymptotic))
    most = max(size, job.value(f"grid.{name}.points") or 0)
    return reactant.cut(name, job.value(range_key(name)), most).axis(size)


def basis_size(job: Job, reactant: Reactant) -> int:
    rotors = 2 * _k_max(job) + 1 if reactant.system.angles else 1
    return rotors * prod(job.value(_points_key(job, name)) for name in reactant.system.internal)


def levels_needed(job: Job, reactant: Reactant, modes: Modes) -> int:
    """For a label, more than the harmonic count: overtones come down past it."""
    state = job.initial[0]
    if job.compute == "levels":
        return job.value("levels")
    count = harmonic_place(reactant, modes, state.level, state.L)[1]
    if isinstance(state.level, int):
        return count
    return min(count + count // 3 + 2, basis_size(job, reactant), MAX_LEVELS)


def _k_max(job: Job) -> int:
    L = job.initial[0].L
    return L if job.grid.k_max is None else min(L, job.grid.k_max)


def _solve(job: Job, reactant: Reactant, count: int, progress: Progress) -> Levels:
    system, potential = reactant.system, reactant.potential
    axes = {name: axis_of(job, reactant, name, True) for name in (*system.angles, *system.radii)}
    if job.potential_cap_ev:
        potential = replace(potential, cap=job.potential_cap_ev * EV)
    L = job.initial[0].L
    return bound_levels(
        potential, axes, L, _k_max(job), count, lambda n: progress("levels", n, count)
    )


def _check_bound(reactant: Reactant, levels: Levels, index: int) -> None:
    """Above a diatom's dissociation, a basis has states of its box, which are not levels."""
    if reactant.system.angles:
        return
    bound = np.count_nonzero(levels.energies <= reactant.dissociation)
    if index >= bound:
        raise InputError(
            f"On this grid the reactant has no bound level v = {index} with j = {levels.L}: only "
            f"{bound} lie below its dissociation. Ask for a lower v or j."
        )


def initial_level(job: Job, reactant: Reactant, modes: Modes, progress: Progress) -> Level:
    wanted = job.initial[0].level
    levels = _solve(job, reactant, levels_needed(job, reactant, modes), progress)
    labels = [label.text for label in label_levels(reactant, modes, levels)]
    if isinstance(wanted, str):
        found = [n for n, label in enumerate(labels) if matches(wanted, label)]
        if not found:
            raise InputError(
                f'This basis has no level "{wanted}". Its highest are {"; ".join(labels[-8:])}. '
                "Give it more points, or give the level's index."
            )
        wanted = found[0]
    _check_bound(reactant, levels, wanted)
    energy, reflection = float(levels.energies[wanted]), int(levels.reflections[wanted])
    name = labels[wanted] if 0 < wanted == labels.index(labels[wanted]) else wanted
    return Level(wanted, labels[wanted], energy, reflection, levels.state(wanted), name)


def level_energies_cm1(job: Job, reactant: Reactant, progress: Progress) -> Array:
    return _solve(job, reactant, job.value("levels"), progress).energies / CM1


def wider_ranges(job: Job, system: System) -> dict[str, Any]:
    """The keys of the reactant's ranges, each a little further into its walls."""
    wider = {}
    for name in system.internal:
        key, most = range_key(name), 3.14 if name in system.angles else 1000
        low, high = job.value(key)
        high = max(high, min(1.1 * high, most))
        wider[key] = (-high if name == "gamma" else 0.9 * low, high)
    return wider


def _nearby_basis(job: Job, reactant: Reactant) -> Job:
    """One with a point less in every coordinate, or with more where there are none to spare."""
    smaller = {}
    for name in reactant.system.internal:
        key, fewer = _points_key(job, name), 2 if name == "gamma" else 1
        points = job.value(key)
        smaller[key] = points - fewer if points > fewer else points + fewer
    other = job.changed(smaller)
    if basis_size(other, reactant) < job.value("levels"):
        other = job.changed({key: job.value(key) + 2 for key in smaller})
    if not reactant.system.angles:  # A diatom has points to spare, so its range is what limits.
        other = other.changed(wider_ranges(job, reactant.system))
    return other


def level_list(job: Job, reactant: Reactant, modes: Modes, progress: Progress) -> dict[str, Any]:
    """The levels, each with its shift on a nearby basis as its error."""
    count = job.value("levels")
    levels = _solve(job, reactant, count, progress)
    _check_bound(reactant, levels, count - 1)
    labels = label_levels(reactant, modes, levels)
    other = _nearby_basis(job, reactant)
    energies_cm1 = levels.energies / CM1
    shifts_cm1 = level_energies_cm1(other, reactant, progress) - energies_cm1
    return {
        "L": levels.L,
        "levels_cm1": energies_cm1.tolist(),
        "level_error_cm1": np.abs(shifts_cm1).tolist(),
        "labels": [label.text for label in labels],
        "label_weights": [round(label.weight, 3) for label in labels],
        "parities": (levels.reflections * (-1) ** levels.L).tolist(),
        "elements": basis_size(job, reactant),
    }
