"""The levels that a job asks for: a labelled list, or the one that a collision starts from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from nican.errors import InputError
from nican_tdwp.coordinates.coordinate import CoordinateKind
from nican_tdwp.coordinates.dvr import Axis
from nican_tdwp.coordinates.kinetic import bend_energies
from nican_tdwp.coordinates.system import ReactionSystem
from nican_tdwp.coordinates.top_bases import SIDES, points_in_period
from nican_tdwp.model.constants import CM1, EV, Array
from nican_tdwp.model.job import MAX_LEVELS
from nican_tdwp.model.resolved import LevelsJob, ResolvedJob
from nican_tdwp.reactant.contraction import is_worth_contracting
from nican_tdwp.reactant.labels import harmonic_estimate, label_levels, matches
from nican_tdwp.reactant.levels import (
    Levels,
    bound_levels,
    contracted_cost,
    contracted_levels,
    solver_bytes,
    solver_seconds,
)
from nican_tdwp.reactant.modes import Modes
from nican_tdwp.reactant.molecule import Reactant
from nican_tdwp.reactant.pair import DiatomPair
from nican_tdwp.reactant.symmetry import equivalent_atoms, partner_amplitudes
from nican_tdwp.reactant.top.hamiltonian import dense_cost

Progress = Callable[[str, int, int], None]

_NEARLY_STRAIGHT = 2.9
_PARTNER = 0.3
"""A level is a partner if an exchange of atoms gives it this much amplitude."""


@dataclass(frozen=True, eq=False)
class Level:
    index: int
    label: str
    energy: float
    reflection: int
    state: Array
    name: int | str
    """What picks it on another basis too: its label, unless a lower level shares that."""


def axis_of(job: ResolvedJob, reactant: Reactant, name: str, asymptotic: bool = False) -> Axis:
    grid = job.axis(name)
    cut = reactant.cut(name, grid.bounds, max(grid.points, grid.level_points), grid.basis)
    return cut.axis(grid.level_points if asymptotic else grid.points)


def basis_size(job: ResolvedJob, reactant: Reactant) -> int:
    rotors = 2 * _k_max(job) + 1 if reactant.system.angles else 1
    points = {name: job.axis(name).level_points for name in reactant.system.internal}
    if reactant.system.has_top:
        points["gamma"] = SIDES * points_in_period(points["gamma"])
    return rotors * prod(points.values())


def dense_size(job: ResolvedJob, reactant: Reactant) -> int:
    """How many functions (k, β, γ) a top has, whose matrices are dense. Others have none such."""
    system = reactant.system
    if not system.has_top:
        return 0
    radial = prod(job.axis(name).level_points for name in ("R3", *system.spectators))
    return basis_size(job, reactant) // radial


def levels_needed(job: ResolvedJob, reactant: Reactant, modes: Modes) -> int:
    """For a label, more than the harmonic count: overtones come down past it."""
    state = job.state
    if isinstance(job, LevelsJob):
        return job.levels
    count = harmonic_estimate(reactant, modes, state.level, state.L)[1]
    if isinstance(state.level, int):
        return count
    return min(count + count // 3 + 2, basis_size(job, reactant), MAX_LEVELS)


def _k_max(job: ResolvedJob) -> int:
    L = job.state.L
    return L if job.grid.k_max is None else min(L, job.grid.k_max)


def _solve(job: ResolvedJob, reactant: Reactant, count: int, progress: Progress) -> Levels:
    system = reactant.system
    potential = reactant.potential
    names = (*system.angles, "R3", *system.spectators)
    if job.potential_cap_ev:
        potential = replace(potential, cap=job.potential_cap_ev * EV)
    L = job.state.L

    def report(converged: int) -> None:
        progress("levels", converged, count)

    def axis_with(name: str, points: int) -> Axis:
        return reactant.cut(name, job.axis(name).bounds).axis(points)

    if _is_contracted(job, reactant):
        points = {name: job.axis(name).level_points for name in names}
        return contracted_levels(potential, axis_with, points, L, _k_max(job), count, report)
    axes = {name: axis_of(job, reactant, name, True) for name in names}
    return bound_levels(potential, axes, L, _k_max(job), count, report)


def _is_contracted(job: ResolvedJob, reactant: Reactant) -> bool:
    """A collision starts from an eigenvector of the grid itself."""
    points = [job.axis(name).level_points for name in reactant.system.angles]
    return isinstance(job, LevelsJob) and is_worth_contracting(points, basis_size(job, reactant))


def solved_size(job: ResolvedJob, reactant: Reactant) -> int:
    """The size of the largest array. With contracted bends that is the potential, without k."""
    size = basis_size(job, reactant)
    return size // (2 * _k_max(job) + 1) if _is_contracted(job, reactant) else size


def solver_cost(job: ResolvedJob, reactant: Reactant, modes: Modes) -> tuple[int, float]:
    """The bytes and the seconds that the job's levels take."""
    count = levels_needed(job, reactant, modes)
    if _is_contracted(job, reactant):
        angles = [job.axis(name).level_points for name in reactant.system.angles]
        radii = [job.axis(name).level_points for name in reactant.system.radii]
        point_s = reactant.potential.seconds_per_point
        return contracted_cost(angles, radii, 2 * _k_max(job) + 1, count, point_s)
    size = basis_size(job, reactant)
    dense_bytes, dense_s = dense_cost(dense_size(job, reactant))
    return solver_bytes(size, count) + dense_bytes, solver_seconds(size, count) + dense_s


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


def initial_level(job: ResolvedJob, reactant: Reactant, modes: Modes, progress: Progress) -> Level:
    wanted = job.state.level
    levels = _solve(job, reactant, levels_needed(job, reactant, modes), progress)
    named = label_levels(reactant, modes, levels)
    labels = [label.text for label in named]
    if isinstance(wanted, str):  # A name with no weight is that of a level which the basis lacks.
        found = [n for n, label in enumerate(named) if label.weight and matches(wanted, label.text)]
        if not found:
            raise InputError(
                f'This basis has no level "{wanted}". Its highest are {"; ".join(labels[-8:])}. '
                "Give it more points, or give the level's index."
            )
        wanted = found[0]
    _check_bound(reactant, levels, wanted)
    level = _picked(levels, labels, wanted)
    return _with_projectile(level, job, reactant) if isinstance(reactant, DiatomPair) else level


def _with_projectile(level: Level, job: ResolvedJob, pair: DiatomPair) -> Level:
    """YN's level times XW's. With K = 0, reflection gives their sum j12 (-1)^(j1 + j2 + j12)."""
    energy, vibration = pair.projectile_level(job)
    state = job.state
    j2 = state.XW.j if state.XW else 0
    return replace(
        level,
        energy=level.energy + energy,
        reflection=(-1) ** (state.L + j2 + state.couplings[0]),
        state=np.outer(level.state, vibration),
    )


def _picked(levels: Levels, labels: list[str], index: int) -> Level:
    label = labels[index]
    name = label if 0 < index == labels.index(label) else index
    energy = float(levels.energies[index])
    return Level(index, label, energy, int(levels.reflections[index]), levels.state(index), name)


@dataclass(frozen=True)
class Partners:
    """The other levels over which a level's probability is averaged."""

    levels: tuple[Level, ...] = ()
    asymmetry: float = 0
    """The amplitude that the exchange of Y gives to any level besides. A perfect basis has none."""


def partners_of(
    level: Level, job: ResolvedJob, reactant: Reactant, modes: Modes, progress: Progress
) -> Partners:
    """A sum over the bonds takes them all. One bond's P takes those that the job's label names."""
    wanted = job.state.level
    is_lone = level.index == 0 and job.state.L == 0
    is_named_alone = isinstance(wanted, int) and not job.sums_over_J
    if is_lone or is_named_alone or equivalent_atoms(reactant) == 1:
        return Partners()
    if reactant.system.has_top:
        return _other_rotations(level, job, reactant, modes, progress)
    count = levels_needed(job, reactant, modes)
    if isinstance(wanted, int):  # Its partners may lie above it.
        count = min(count + count // 3 + 4 * reactant.wells, basis_size(job, reactant), MAX_LEVELS)
    levels = _solve(job, reactant, count, progress)
    labels = [label.text for label in label_levels(reactant, modes, levels)]
    if reactant.system.frozen:  # No exchange keeps the frozen values, so the labels decide.
        amplitudes = np.array([label == level.label for label in labels], float)
    else:
        amplitudes = partner_amplitudes(reactant, levels, level.index)
    amplitudes[level.index] = 0
    indices = [int(m) for m in np.flatnonzero(amplitudes > _PARTNER)]
    found = [_picked(levels, labels, m) for m in indices]
    if not job.sums_over_J:
        return Partners(tuple(each for each in found if each.label == level.label))
    amplitudes[indices] = 0
    return Partners(tuple(found), float(amplitudes.max()))


def _other_rotations(
    level: Level, job: ResolvedJob, reactant: Reactant, modes: Modes, progress: Progress
) -> Partners:
    """A tetrahedron is a spherical top, so the exchange of Y mixes all K of its ground state."""
    if not job.sums_over_J:
        return Partners()
    levels = _solve(job, reactant, 2 * _k_max(job) + 1, progress)
    labels = [label.text for label in label_levels(reactant, modes, levels)]
    others = [index for index in range(len(labels)) if index != level.index]
    return Partners(tuple(_picked(levels, labels, index) for index in others))


def level_energies_cm1(job: LevelsJob, reactant: Reactant, progress: Progress) -> Array:
    return _solve(job, reactant, job.levels, progress).energies / CM1


def wider_ranges(job: ResolvedJob, system: ReactionSystem) -> dict[str, Any]:
    """The keys of the reactant's ranges, each a little further into its walls."""
    wider = {}
    for name, coordinate in system.moving.items():
        if not coordinate.has_range:
            continue
        most = 1000 if coordinate.kind is CoordinateKind.RADIUS else 3.14
        low, high = job.axis(name).bounds
        if coordinate.kind is CoordinateKind.TWIST:
            margin = 0.1 * (high - low)
            low = min(low, max(low - margin, -most))
            high = max(high, min(high + margin, most))
        else:
            high = max(high, min(1.1 * high, most))
            low = -high if coordinate.is_odd else 0.9 * low
        wider[coordinate.range_key] = (low, high)
    return wider


def straightening_bases(job: ResolvedJob, system: ReactionSystem) -> dict[str, Any]:
    """The keys that let a bend straighten which the job has in sines, as a test of those."""
    keys: dict[str, Any] = {}
    for name, coordinate in system.moving.items():
        grid = job.axis(name)
        if coordinate.basis != grid.basis and grid.bounds[1] > _NEARLY_STRAIGHT:
            keys[f"grid.{name}.basis"] = coordinate.basis
            keys[coordinate.range_key] = (grid.bounds[0], 3.14)
    return keys


def straightening_error(job: ResolvedJob, reactant: Reactant, excitations: Array) -> Array:
    """How much too high sines may put levels with these energies above the ground state.

    It is for the angles that have no other basis, each of which is solved alone in both.
    """
    errors = np.zeros(len(excitations))
    for name in reactant.system.names_of(CoordinateKind.POLAR):
        low, high = job.axis(name).bounds
        if reactant.system.coordinates[name].basis == "sine" and high > _NEARLY_STRAIGHT:
            mass = reactant.mass(name)
            sines = bend_energies(reactant.cut(name, (low, high)).axis(30), mass)
            exact = bend_energies(reactant.cut(name, (low, 3.14), basis="legendre").axis(30), mass)
            highest = np.searchsorted(exact - exact[0], 1.1 * excitations, side="right") - 1
            errors += np.maximum.accumulate(np.abs(sines - exact))[highest]
    return errors


def _basis_error_cm1(
    job: LevelsJob, reactant: Reactant, energies_cm1: Array, progress: Progress
) -> Array:
    """The levels' shifts on a nearby basis.

    In nine coordinates, the shifts from the radii, the polar angles and the twists often cancel.
    There the kinds are changed one after another, and the squares of their shifts are added.
    """
    system = reactant.system
    groups = [list(system.moving)]
    if len(system.twists) == 2:
        kinds = dict.fromkeys(coordinate.kind for coordinate in system.moving.values())
        groups = [[n for n in system.names_of(kind) if n in system.moving] for kind in kinds]
    found_cm1 = [energies_cm1]
    for names in groups:
        job = _nearby_basis(job, reactant, names)
        found_cm1.append(level_energies_cm1(job, reactant, progress))
    return np.linalg.norm(np.diff(found_cm1, axis=0), axis=0)


def _nearby_basis(job: LevelsJob, reactant: Reactant, names: list[str]) -> LevelsJob:
    """One with a point less in these coordinates, or with more where there are none to spare."""
    smaller = {}
    larger = {}
    for name in names:
        grid = job.axis(name)
        points = grid.level_points
        change = reactant.system.coordinates[name].points_at_a_time
        smaller[grid.level_points_key] = points - change if points > change else points + change
        larger[grid.level_points_key] = points + 2
    other = job.changed(smaller)
    if basis_size(other, reactant) < job.levels:
        other = job.changed(larger)
    other = other.changed(straightening_bases(job, reactant.system))
    if not reactant.system.angles:  # A diatom has points to spare, so its range is what limits.
        other = other.changed(wider_ranges(job, reactant.system))
    return other


def level_list(
    job: LevelsJob, reactant: Reactant, modes: Modes, progress: Progress
) -> dict[str, Any]:
    """The levels, each with its shift on a nearby basis as its error."""
    count = job.levels
    levels = _solve(job, reactant, count, progress)
    _check_bound(reactant, levels, count - 1)
    labels = label_levels(reactant, modes, levels)
    energies_cm1 = levels.energies / CM1
    errors_cm1 = _basis_error_cm1(job, reactant, energies_cm1, progress)
    in_sines_cm1 = straightening_error(job, reactant, levels.energies - levels.energies[0]) / CM1
    parities = {"parities": (levels.reflections * (-1) ** levels.L).tolist()}
    return {
        "L": levels.L,
        "levels_cm1": energies_cm1.tolist(),
        "level_error_cm1": (errors_cm1 + in_sines_cm1).tolist(),
        "labels": [label.text for label in labels],
        "label_weights": [round(label.weight, 3) for label in labels],
        **({} if reactant.system.is_chiral else parities),
        "elements": basis_size(job, reactant),
    }
