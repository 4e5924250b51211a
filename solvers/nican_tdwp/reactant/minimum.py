"""Find the reactant's minimum on a job's surface."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from nican.errors import InputError
from nican_tdwp.coordinates.atoms import bond_length, system_of
from nican_tdwp.coordinates.system import System
from nican_tdwp.model.constants import Array
from nican_tdwp.model.job import Job
from nican_tdwp.reactant import plausibility
from nican_tdwp.reactant.molecule import CUT_CAP, Reactant, positions_at
from nican_tdwp.surfaces.potential import Potential, open_surface, with_X_far

_NEARLY_LINEAR = 0.05


def find_reactant(job: Job, folder: Path) -> Reactant:
    system = system_of(job.atoms)
    potential = Potential(open_surface(job.surface, system, folder), job.surface, system)
    stated = _stated_geometry(job, system)
    start = stated or _guess(system)
    plausibility.check_repeatable(potential, start)

    def energy(points: Array) -> Array:
        q = dict(zip(system.internal, points.T, strict=True))
        return potential.raw(with_X_far(q))

    def as_point(q: dict[str, float]) -> Array:
        return np.array([q[name] for name in system.internal])

    point, is_minimum = _minimise(energy, _best_size(energy, as_point(start), len(system.radii)))
    found = dict(zip(system.internal, point.tolist(), strict=True))
    minimum = system.coordinates(positions_at(system, found))  # With its angles in their ranges.
    if not is_minimum:
        raise InputError(
            f"The reactant has no smooth minimum on the surface {potential.surface.name}: the "
            f"search ended at {potential.geometry_at(with_X_far(minimum))}\nLook for a hole or a "
            "NaN there, and check the surface's units and atom order. position_bohr in "
            "[tdwp.atoms] sets where the search starts."
        )
    if _is_linear(minimum):
        raise InputError(
            "The reactant has three atoms in a line. Its angles' bases vanish there, so only "
            "diatomic and bent reactants can be computed."
        )
    minimum = _in_first_well(minimum)
    hessian = _derivatives(energy, as_point(minimum))[1]
    potential = replace(potential, zero=float(energy(point[None])[0]), cap=CUT_CAP)
    reactant = Reactant(potential, minimum, hessian, stated or minimum)
    if job.surface.check_units and not potential.on_device:  # Built-in ones need no check.
        plausibility.check_units(reactant)
    plausibility.check_for_lower_points(reactant)
    return reactant


def _is_linear(q: dict[str, float]) -> bool:
    return any(np.sin(q[name]) < _NEARLY_LINEAR for name in ("theta", "beta") if name in q)


def _in_first_well(q: dict[str, float]) -> dict[str, float]:
    """Of a geometry and its mirror image, the one with a positive gamma."""
    return {name: abs(value) for name, value in q.items()}


def _stated_geometry(job: Job, system: System) -> dict[str, float] | None:
    if job.atoms.Y.position_bohr is None:
        return None
    positions = np.array([atom.position_bohr for atom in job.atoms.listed()[1:]])
    if all(0.2 < np.linalg.norm(a - b) < 30 for a, b in combinations(positions, 2)):
        q = system.coordinates(positions)
        if not _is_linear(q):
            return _in_first_well(q)
    raise InputError(
        "The reactant's position_bohr in [tdwp.atoms] must keep its atoms 0.2 to 30 bohr apart "
        "and out of a straight line. Give a geometry near its minimum, or none."
    )


def _guess(system: System) -> dict[str, float]:
    """Tetrahedral angles at N, with bonds of their usual lengths."""
    corners = np.array([[1, 1, 1], [0, 0, 0], [1, -1, -1], [-1, 1, -1]]) / np.sqrt(3)
    lengths = np.array([bond_length(system.elements[2], e) for e in system.elements[1:]])
    return system.coordinates(corners[: len(lengths)] * lengths[:, None])


def _best_size(energy: Callable[[Array], Array], start: Array, radii: int) -> Array:
    """The start scaled to the dip nearest its own size, which copes with a wrong length unit."""
    scales = np.geomspace(0.4, 3, 61)
    points = np.tile(start, (len(scales), 1))
    points[:, :radii] *= scales[:, None]
    energies = energy(points)
    dips = 1 + np.flatnonzero((energies[1:-1] < energies[:-2]) & (energies[1:-1] < energies[2:]))
    return points[min(dips, key=lambda n: abs(np.log(scales[n])))] if len(dips) else start


def _derivatives(energy: Callable[[Array], Array], point: Array) -> tuple[Array, Array]:
    """The gradient and the Hessian, with a step that single precision can bear."""
    step = 5e-3
    shifts = step * np.eye(len(point))
    plus, minus = shifts[:, None] + shifts, shifts[:, None] - shifts
    stencil = point + np.stack([plus, -plus, minus, -minus]).reshape(-1, len(point))
    up_up, down_down, up_down, down_up = energy(stencil).reshape(4, *shifts.shape)
    near, far = energy(point + shifts) - energy(point - shifts), np.diag(up_up - down_down)
    return (8 * near - far) / (12 * step), (up_up + down_down - up_down - down_up) / (4 * step**2)


def _minimise(energy: Callable[[Array], Array], point: Array) -> tuple[Array, bool]:
    """Where the search ends, and whether that is a minimum.

    It is Newton's method with a line search; importing SciPy's would take longer than running it.
    """
    for _ in range(100):
        gradient, hessian = _derivatives(energy, point)
        if not np.isfinite(hessian).all() or not hessian.any():
            break
        curvatures, modes = np.linalg.eigh(hessian)
        stiffness = np.maximum(np.abs(curvatures), 1e-4 * np.abs(curvatures).max())
        step = -modes @ (gradient @ modes / stiffness)
        if curvatures[0] < 0:  # Step off a saddle, where the gradient alone may be zero.
            step += 0.1 * modes[:, 0] * (1 if gradient @ modes[:, 0] <= 0 else -1)
        size = float(np.abs(step).max())
        trials = point + np.outer(0.5 ** np.arange(8), step * min(1, 0.3 / max(size, 1e-30)))
        energies = np.nan_to_num(energy(np.vstack([point, trials])), nan=np.inf)
        if size < 1e-7 or energies.argmin() == 0:
            return point, bool(size < 2e-3 and curvatures[0] > 0)
        point = trials[energies.argmin() - 1]
    return point, False
