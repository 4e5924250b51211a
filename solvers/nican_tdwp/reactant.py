"""The isolated reactant: its minimum, its normal modes and the cuts that its bases come from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np

from nican.errors import InputError
from nican_tdwp.atoms import bond_length, system_of
from nican_tdwp.basis import PRIMITIVE_FUNCTIONS, Cut
from nican_tdwp.constants import ANGSTROM, EV, Array
from nican_tdwp.coordinates import System, stacked
from nican_tdwp.job import Job
from nican_tdwp.potential import Potential, open_surface, with_X_far

_CUT_CAP = 100 * EV
_NEARLY_LINEAR = 0.05
_HOLE_DEPTH = 0.01 * EV
# Between H2+ and N2 or I2: bond length over covalent radii, and force constant times length³.
_PLAUSIBLE_LENGTH = (0.7, 1.75)
_PLAUSIBLE_STIFFNESS = (0.5, 22.0)


@dataclass(frozen=True, eq=False)
class Reactant:
    potential: Potential
    """Zero at the minimum."""
    minimum: dict[str, float]
    hessian: Array
    reference: dict[str, float]
    """The geometry through which the cuts pass."""
    _cuts: dict[tuple[str, tuple[float, float], int], Cut] = field(default_factory=dict)

    @property
    def system(self) -> System:
        return self.potential.system

    @property
    def has_two_wells(self) -> bool:
        """Whether it is a pyramid, which can turn inside out."""
        return bool(abs(np.sin(self.minimum.get("gamma", 0.0))) > 0.05)

    def along(self, name: str, values: Array) -> Array:
        """The potential in one coordinate, with the others at the reference geometry."""
        q = self.reference | {name: np.abs(values)}
        return replace(self.potential, cap=_CUT_CAP).isolated(q)

    def explored(self, name: str, values: Array) -> Array:
        """As `along`, for values that may lie outside where the surface is sound."""
        q = with_X_far(self.reference | {name: values})
        return np.minimum(self.potential.walled(q), _CUT_CAP)

    def mass(self, name: str) -> float:
        """The inverse of the coordinate's kinetic factor at the reference geometry."""
        if name in self.system.radii:
            return self.system.mass(name)
        index = self.system.internal.index(name)
        return 1 / self._reference_metric[index, index]

    @cached_property
    def _reference_metric(self) -> Array:
        return inverse_metric(self.system, self.reference)

    def cut(self, name: str, bounds: tuple[float, float], points: int = 1) -> Cut:
        """A cut with enough functions for an axis of `points` points."""
        functions = PRIMITIVE_FUNCTIONS * -(-points // (PRIMITIVE_FUNCTIONS // 2))
        key = (name, bounds, functions)
        if key not in self._cuts:
            self._cuts[key] = Cut(
                bounds, self.mass(name), lambda x: self.along(name, x), functions, name == "gamma"
            )
        return self._cuts[key]


def find_reactant(job: Job, folder: Path) -> Reactant:
    system = system_of(job.atoms)
    potential = Potential(open_surface(job.surface, system, folder), job.surface, system)
    stated = _stated_geometry(job, system)
    _check_repeatable(potential, stated or _guess(system))

    def energy(points: Array) -> Array:
        q = dict(zip(system.internal, points.T, strict=True))
        return potential.raw(with_X_far(q))

    start = np.array([(stated or _guess(system))[name] for name in system.internal])
    point, hessian = _minimise(energy, _best_size(energy, start, len(system.radii)))
    found = dict(zip(system.internal, point.tolist(), strict=True))
    minimum = system.coordinates(positions_at(system, found))
    if hessian is None:
        geometry = potential.geometry_at(with_X_far(minimum), np.ones(1))
        raise InputError(
            f"The reactant has no smooth minimum on the surface {potential.surface.name}: the "
            f"search ended at {geometry}\nLook for a hole or a NaN there, and check the surface's "
            "units and atom order. position_bohr in [tdwp.atoms] sets where the search starts."
        )
    if any(np.sin(minimum[name]) < _NEARLY_LINEAR for name in {"theta", "beta"} & set(minimum)):
        raise InputError(
            "The reactant has three atoms in a line. Its angles' bases vanish there, so only "
            "diatomic and bent reactants can be computed."
        )
    minimum = {name: abs(value) for name, value in minimum.items()}
    potential = replace(potential, zero=float(energy(point[None])[0]), cap=_CUT_CAP)
    reactant = Reactant(potential, minimum, _hessian_at(energy, system, minimum), stated or minimum)
    if job.surface.check_units and not job.surface.name:
        _check_units(reactant)
    _check_for_lower_points(reactant)
    return reactant


def _check_repeatable(potential: Potential, q: dict[str, float]) -> None:
    at = with_X_far(q | {"R3": np.full(3, q["R3"])})
    energies = potential.raw(at)
    if np.ptp(energies) > 1e-7:
        raise InputError(
            f"The surface {potential.surface.name} gives another energy each time that it is "
            f"called at {potential.geometry_at(at, energies)}\nName a routine that must run only "
            "once as `setup`, and look for variables that carry over from call to call."
        )


def positions_at(system: System, q: dict[str, float]) -> Array:
    return stacked(system.reactant(q))


def inverse_metric(system: System, q: dict[str, float]) -> Array:
    """Wilson's G matrix of the internal coordinates."""
    positions, step = positions_at(system, q), 1e-5
    slopes = []
    for shift in step * np.eye(positions.size).reshape(-1, *positions.shape):
        ahead, behind = (system.coordinates(positions + sign * shift) for sign in (1, -1))
        change = np.array([ahead[name] - behind[name] for name in system.internal])
        slopes.append(np.arcsin(np.sin(change)) / (2 * step))  # gamma may wrap round.
    b = np.transpose(slopes)
    return (b / np.repeat(system.masses[1:], 3)) @ b.T


def _stated_geometry(job: Job, system: System) -> dict[str, float] | None:
    if job.atoms.Y.position_bohr is None:
        return None
    positions = np.array([atom.position_bohr for atom in job.atoms.listed()[1:]])
    if all(0.2 < np.linalg.norm(a - b) < 30 for a, b in combinations(positions, 2)):
        q = system.coordinates(positions)
        if all(np.sin(q[name]) > _NEARLY_LINEAR for name in {"theta", "beta"} & set(q)):
            return {name: abs(value) for name, value in q.items()}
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
    a, b, c, d = energy(stencil).reshape(4, *shifts.shape)
    near, far = energy(point + shifts) - energy(point - shifts), np.diag(a - b)
    return (8 * near - far) / (12 * step), (a + b - c - d) / (4 * step**2)


def _hessian_at(energy: Callable[[Array], Array], system: System, q: dict[str, float]) -> Array:
    return _derivatives(energy, np.array([q[name] for name in system.internal]))[1]


def _minimise(energy: Callable[[Array], Array], point: Array) -> tuple[Array, Array | None]:
    """Newton's method with a line search; importing SciPy's would take longer than running it."""
    for _ in range(100):
        gradient, hessian = _derivatives(energy, point)
        if not np.isfinite(hessian).all() or not hessian.any():
            break
        curvatures, modes = np.linalg.eigh(hessian)
        stiffness = np.maximum(np.abs(curvatures), 1e-4 * np.abs(curvatures).max())
        step = -modes @ (gradient @ modes / stiffness)
        if curvatures[0] < 0:
            step += 0.1 * modes[:, 0] * (1 if gradient @ modes[:, 0] <= 0 else -1)
        size = float(np.abs(step).max())
        trials = point + np.outer(0.5 ** np.arange(8), step * min(1, 0.3 / max(size, 1e-30)))
        energies = np.nan_to_num(energy(np.vstack([point, trials])), nan=np.inf)
        if size < 1e-7 or energies.argmin() == 0:
            return point, hessian if size < 2e-3 and curvatures[0] > 0 else None
        point = trials[energies.argmin() - 1]
    return point, None


def _check_units(reactant: Reactant) -> None:
    system, potential = reactant.system, reactant.potential
    y, n = positions_at(system, reactant.minimum)[:2]
    length = float(np.linalg.norm(y - n))
    force_constant = reactant.hessian[0, 0]
    if (
        not _PLAUSIBLE_LENGTH[0]
        < length / bond_length(*system.elements[1:3])
        < _PLAUSIBLE_LENGTH[1]
    ):
        fault, key = f"a length of {length / ANGSTROM:.3g} Å", "length_unit"
    elif not _PLAUSIBLE_STIFFNESS[0] < force_constant * length**3 < _PLAUSIBLE_STIFFNESS[1]:
        fault, key = f"a force constant of {force_constant:.3g} hartree/bohr²", "energy_unit"
    else:
        return
    raise InputError(
        f"On the surface {potential.surface.name} the bond {'-'.join(system.elements[2:0:-1])} has "
        f"{fault}, which is implausible. The reactant's minimum is "
        f"{potential.geometry_at(with_X_far(reactant.minimum), np.ones(1))}\nCheck {key} and "
        "atom_order in [tdwp.surface]. If they are right, set check_units = false there."
    )


def _check_for_lower_points(reactant: Reactant) -> None:
    """Sample the region that low levels fill, with planar geometries, where cusps tend to lie."""
    system, potential = reactant.system, reactant.potential
    count = 40 * len(system.internal) ** 2
    scatter = np.random.default_rng(0).uniform(-1, 1, (len(system.internal), count))
    q = {
        name: reactant.minimum[name] + spread * (0.15 if name in system.radii else 0.4)
        for name, spread in zip(system.internal, scatter, strict=True)
    }
    if "gamma" in q:
        q["gamma"] = np.maximum(0, np.linspace(-1.5, 1.5, count)) * reactant.minimum["gamma"]
    energy = potential.isolated(q)
    if energy.min() < -_HOLE_DEPTH:
        raise InputError(
            f"The surface {potential.surface.name} has a hole: the isolated reactant lies "
            f"{-energy.min() / EV:.2f} eV below its minimum at "
            f"{potential.geometry_at(with_X_far(q), -energy)}\nIts levels would be those of "
            "another molecule. Use another surface."
        )
