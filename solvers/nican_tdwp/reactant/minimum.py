"""Find the reactant's minimum on a job's surface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np

from nican.base import cache
from nican.errors import InputError
from nican_tdwp.coordinates.atoms import bond_length, system_of
from nican_tdwp.coordinates.coordinate import CoordinateKind
from nican_tdwp.coordinates.system import ReactionSystem
from nican_tdwp.model.constants import Array
from nican_tdwp.model.digest import digest
from nican_tdwp.model.job import Atom, Job
from nican_tdwp.reactant import plausibility
from nican_tdwp.reactant.molecule import CUT_CAP, NEARLY_LINEAR, Reactant, positions_at
from nican_tdwp.reactant.pair import find_pair
from nican_tdwp.reactant.top.molecule import TopReactant, check_like_spectators, check_top
from nican_tdwp.surfaces.potential import Potential, open_surface, with_X_far

_STRAIGHTEST = 3.139


def find_reactant(job: Job, folder: Path) -> Reactant:
    system = system_of(job)
    if system.has_top:
        check_like_spectators(system)
    potential = Potential(open_surface(job.surface, system, folder), job.surface, system)
    if job.atoms.W:
        return find_pair(potential, partial(_at_minimum, job))
    return _at_minimum(job, potential, [role for role, atom in job.atoms if atom][1:])


def _at_minimum(job: Job, potential: Potential, roles: Sequence[str]) -> Reactant:
    """`roles` are the job's names for the atoms of the potential's reactant."""
    system = potential.system
    stated = _stated_geometry([getattr(job.atoms, role) for role in roles], system)
    start = stated or _guess(system)
    plausibility.check_repeatable(potential, start)

    at_rest = system.arrangement.at_rest
    searched = [name for name in system.internal if name not in at_rest]

    def energy(points: Array) -> Array:
        q = dict(zip(searched, points.T, strict=True))
        return potential.raw(with_X_far({**q, **at_rest}))

    def as_point(q: dict[str, float]) -> Array:
        return np.array([q[name] for name in searched])

    scaled = _best_size(energy, as_point(start), len(system.radii))
    point, is_minimum = _kept_minimum(energy, scaled, potential.surface.identity)
    found = dict(zip(searched, point.tolist(), strict=True), **at_rest)
    minimum = system.measure(positions_at(system, found))  # With its angles in their ranges.
    if not is_minimum:
        raise InputError(
            f"The reactant has no smooth minimum on the surface {potential.surface.name}: the "
            f"search ended at {potential.geometry_at(with_X_far(minimum))}\nLook for a hole or a "
            "NaN there, and check the surface's units and atom order. position_bohr in "
            "[tdwp.atoms] sets where the search starts."
        )
    if _is_out_of_reach(system, minimum):
        raise InputError(
            "The reactant has three atoms in a line. That can be computed only for a triatomic "
            "with N in the middle, such as Y = H, N = C and Z = N for HCN."
        )
    minimum = _as_reference(system, minimum)
    hessian = _derivatives(energy, as_point(minimum))[1]
    potential = replace(potential, zero=float(energy(point[None])[0]), cap=CUT_CAP)
    kind = TopReactant if system.has_top else Reactant
    reactant = kind(potential, minimum, hessian, {**(stated or minimum), **system.frozen})
    if job.surface.check_units and not potential.on_device:  # Built-in ones need no check.
        plausibility.check_units(reactant)
    if isinstance(reactant, TopReactant):
        check_top(reactant)
    plausibility.check_for_lower_points(reactant)
    plausibility.check_frozen(reactant)
    plausibility.check_twists(reactant)
    return reactant


def _is_out_of_reach(system: ReactionSystem, q: dict[str, float]) -> bool:
    """Whether an angle is straight that its basis cannot follow, or is closed."""
    for name in system.names_of(CoordinateKind.POLAR):
        if name in system.arrangement.at_rest:
            continue
        can_open = system.coordinates[name].basis == "legendre" and q[name] > np.pi / 2
        if np.sin(q[name]) < NEARLY_LINEAR and not can_open:
            return True
    return False


def _as_reference(system: ReactionSystem, q: dict[str, float]) -> dict[str, float]:
    """Of a geometry and its mirror image, the one whose first azimuth is positive.

    If an azimuth is frozen, it is the one on the side of the frozen value.
    A straight angle is bent by a hair, since its derivatives have no direction there.
    """
    polar = system.names_of(CoordinateKind.POLAR)
    found = {name: min(x, _STRAIGHTEST) if name in polar else x for name, x in q.items()}
    found.update(system.arrangement.at_rest)
    azimuths = system.names_of(CoordinateKind.AZIMUTH, CoordinateKind.TWIST)
    leading = next((name for name in azimuths if name in system.frozen), None)
    if leading is None:
        is_mirrored = bool(azimuths) and q[azimuths[0]] < 0
    else:
        is_mirrored = (q[leading] < 0) != (system.frozen[leading] < 0)
    return found | {name: -q[name] for name in azimuths if is_mirrored}


def _stated_geometry(atoms: Sequence[Atom], system: ReactionSystem) -> dict[str, float] | None:
    if any(atom.position_bohr is None for atom in atoms):
        return None
    positions = np.array([atom.position_bohr for atom in atoms])
    if all(0.2 < np.linalg.norm(a - b) < 30 for a, b in combinations(positions, 2)):
        q = system.measure(positions)
        if not _is_out_of_reach(system, q):
            return _as_reference(system, q)
    raise InputError(
        "The reactant's position_bohr in [tdwp.atoms] must keep its atoms 0.2 to 30 bohr apart, "
        "and only a triatomic may be linear. Give a geometry near its minimum, or none."
    )


def _guess(system: ReactionSystem) -> dict[str, float]:
    """Tetrahedral angles at N, with bonds of their usual lengths."""
    corners = np.array([[1, 1, 1], [0, 0, 0], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    corners = corners / np.sqrt(3)
    lengths = np.array([bond_length(system.elements[2], e) for e in system.elements[1:]])
    return system.measure(corners[: len(lengths)] * lengths[:, None])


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
    plus = shifts[:, None] + shifts
    minus = shifts[:, None] - shifts
    stencil = point + np.stack([plus, -plus, minus, -minus]).reshape(-1, len(point))
    up_up, down_down, up_down, down_up = energy(stencil).reshape(4, *shifts.shape)
    near = energy(point + shifts) - energy(point - shifts)
    far = np.diag(up_up - down_down)
    return (8 * near - far) / (12 * step), (up_up + down_down - up_down - down_up) / (4 * step**2)


def _kept_minimum(
    energy: Callable[[Array], Array], start: Array, surface_identity: str
) -> tuple[Array, bool]:
    """As `_minimise`, from the cache if it can be: importing the search takes longer than it runs.

    A surface may read files that its identity leaves out. So an entry serves only if the
    derivatives at both ends of its search are still the same to the last bit.
    """

    def derivatives_digest(point: Array) -> str:
        return digest(point, *_derivatives(energy, point))

    code = digest(Path(__file__).read_bytes())
    path = cache.path_of("tdwp/minima", code, surface_identity, derivatives_digest(start))
    if entry := cache.load(path):
        point, expected = entry
        if derivatives_digest(point) == expected:
            return point, True
    point, is_minimum = _minimise(energy, start)
    if is_minimum:
        cache.save(path, (point, derivatives_digest(point)))
    return point, is_minimum


def _minimise(energy: Callable[[Array], Array], start: Array) -> tuple[Array, bool]:
    """Where the search ends, and whether that is a minimum.

    A trust region steps off a saddle, where the gradient alone may be zero. Near the minimum the
    energy is too flat to compare, so the search ends on the root of the gradient.
    """
    from scipy import optimize  # Slow to import.

    def value(point: Array) -> float:
        return float(np.nan_to_num(energy(point[None])[0], nan=np.inf))

    def gradient(point: Array) -> Array:
        return np.nan_to_num(_derivatives(energy, point)[0], posinf=0, neginf=0)

    def hessian(point: Array) -> Array:
        return np.nan_to_num(_derivatives(energy, point)[1], posinf=0, neginf=0)

    def is_minimum(point: Array) -> bool:
        slope, curvature = _derivatives(energy, point)
        if not np.isfinite(curvature).all() or np.linalg.eigvalsh(curvature)[0] <= 0:
            return False
        return bool(np.abs(np.linalg.solve(curvature, slope)).max() < 2e-3)

    options = {"initial_trust_radius": 0.1, "max_trust_radius": 0.3, "gtol": 1e-9, "maxiter": 100}
    if not hessian(start).any():
        return start, False
    point = optimize.minimize(
        value, start, method="trust-exact", jac=gradient, hess=hessian, options=options
    ).x
    if not is_minimum(point):
        return point, False
    return optimize.root(gradient, point, jac=hessian).x, True
