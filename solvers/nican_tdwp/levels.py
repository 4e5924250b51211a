"""The reactant's bound levels on its product DVR."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod

import numpy as np

from nican.errors import InputError
from nican.files import replacing
from nican_tdwp import davidson, kinetic
from nican_tdwp.basis import Axis
from nican_tdwp.constants import Array
from nican_tdwp.coordinates import mesh
from nican_tdwp.digest import cache_folder, digest
from nican_tdwp.potential import Potential

_CACHE_FORMAT = 1
_CACHE_BYTES = 2 << 30
_DIRECT_SIZE = 500
_DENSE_GROUP = 1000
_RESIDUAL = 2e-6


@dataclass(frozen=True, eq=False)
class Levels:
    axes: Mapping[str, Axis]
    """The internal angles, then the radii."""
    L: int
    energies: Array
    states: Array
    """On (level, k, *axes), in the real combinations of |k> that `real_rotor_basis` gives."""
    reflections: Array
    """Each level's sign when k and gamma change theirs. Its parity is this times (-1)^L."""

    def state(self, index: int) -> Array:
        """One level in the |k> basis."""
        basis = real_rotor_basis(self.states.shape[1] // 2)
        return np.tensordot(basis, self.states[index], 1)


def real_rotor_basis(k_max: int) -> Array:
    """As columns: sines for k < 0, which reflection negates, and cosines for k >= 0."""
    basis = np.zeros((2 * k_max + 1,) * 2, complex)
    basis[k_max, k_max] = 1
    for k in range(1, k_max + 1):
        rows = [k_max - k, k_max + k]
        basis[rows, k_max + k] = np.array([1, (-1) ** k]) / np.sqrt(2)
        basis[rows, k_max - k] = np.array([1j, -1j * (-1) ** k]) / np.sqrt(2)
    return basis


class Hamiltonian:
    """A sum of Kronecker products on (k, *angles, *radii), plus the potential. It is real."""

    def __init__(self, potential: Potential, axes: Mapping[str, Axis], L: int, k_max: int) -> None:
        system = potential.system
        k_max = min(L, k_max) if system.angles else 0
        self.axes = axes
        self.shape = (2 * k_max + 1, *(axis.size for axis in axes.values()))
        self.angles = len(system.angles)
        q = mesh({name: axis.points for name, axis in axes.items()})
        cuts = mesh({name: axis.cut for name, axis in axes.items()})
        self.diagonal = potential.isolated(q) - sum(cuts[name] for name in system.radii)
        squares = kinetic.squared_momenta({name: axes[name] for name in system.angles}, L, k_max)
        basis = real_rotor_basis(k_max)
        self.terms: list[kinetic.Term] = []
        for name in system.radii:
            inertia = np.diag(0.5 / (system.mass(name) * axes[name].points ** 2))
            radial = tuple(inertia if other == name else None for other in system.radii)
            for rotor, *angles in squares[name]:
                real = None if rotor is None else (basis.conj().T @ rotor @ basis).real
                self.terms.append((real, *angles, *radial))
            own = tuple(axes[name].hamiltonian if r == name else None for r in system.radii)
            self.terms.append((None,) * (1 + self.angles) + own)

    @property
    def key(self) -> str:
        """A hash of the matrix itself, so a stored solution cannot outlive its problem."""
        matrices = [m for term in self.terms for m in term]
        return digest(_CACHE_FORMAT, _RESIDUAL, self.shape, self.diagonal, *matrices)

    def apply(self, vectors: Array) -> Array:
        products = np.empty_like(vectors)
        for vector, product in zip(vectors, products, strict=True):
            wave = vector.reshape(self.shape)
            product[:] = (self.diagonal * wave + _sum_of_products(self.terms, wave)).ravel()
        return products

    def mirror(self, vectors: Array) -> Array:
        waves = vectors.reshape(-1, *self.shape)
        if "gamma" in self.axes:
            waves = np.flip(waves, 2 + list(self.axes).index("gamma"))
        signs = np.where(np.arange(self.shape[0]) < self.shape[0] // 2, -1.0, 1.0)
        return (waves * signs.reshape(-1, *[1] * len(self.axes))).reshape(vectors.shape)

    def precondition(self, residuals: Array, energies: Array) -> Array:
        """Solve with the separable model, shifted to each vector's energy."""
        model, rotations = self._separable
        steps = np.empty_like(residuals)
        for step, residual, energy in zip(steps, residuals, energies, strict=True):
            wave = residual.reshape(model.shape).astype(np.float32)
            wave = _through([rotation.T for rotation in rotations], wave)
            wave /= np.hypot(model - np.float32(energy), np.float32(2e-3))
            step[:] = _through(rotations, wave).ravel()
        return steps

    def guesses(self, count: int) -> Array:
        model, rotations = self._separable
        chosen = np.unravel_index(np.argsort(model, axis=None, kind="stable")[:count], model.shape)
        factors = [r[:, n].T.astype(float) for r, n in zip(rotations, chosen, strict=True)]
        return np.array([reduce(np.kron, parts) for parts in zip(*factors, strict=True)])

    @cached_property
    def _separable(self) -> tuple[Array, list[Array]]:
        """A model's energies and eigenvectors: each group of axes in the others' ground state."""
        sizes = self.shape
        groups = [[0]]
        for axis in range(len(sizes) - 1, 0, -1):
            joins = len(groups) > 1 and axis != self.angles
            if joins and sizes[axis] * prod(sizes[a] for a in groups[1]) <= _DENSE_GROUP:
                groups[1].insert(0, axis)
            else:
                groups.insert(1, [axis])
        grounds = [axis.states[:, 0] for axis in self.axes.values()]
        densities = [np.eye(sizes[0]) / sizes[0], *(np.outer(g, g) for g in grounds)]
        solved = [np.linalg.eigh(self._averaged(group, densities)) for group in groups]
        mean = self._averaged([], densities).item()
        model = reduce(np.add.outer, [values - mean for values, _ in solved]) + mean
        return model.astype(np.float32), [vectors.astype(np.float32) for _, vectors in solved]

    def _averaged(self, group: list[int], densities: list[Array]) -> Array:
        """The matrix on some axes, averaged over the others."""
        others = [axis for axis in range(len(self.shape)) if axis not in group]
        diagonal = np.broadcast_to(self.diagonal, self.shape)
        for axis in reversed(others):
            diagonal = np.tensordot(diagonal, np.diag(densities[axis]), (axis, 0))
        terms = []
        for term in self.terms:
            weight = prod(np.vdot(densities[a], m) for a in others if (m := term[a]) is not None)
            terms.append((np.full((1, 1), weight), *(term[axis] for axis in group)))
        sizes = [1, *(self.shape[axis] for axis in group)]
        return kinetic.dense(terms, sizes) + np.diag(diagonal.ravel())


def _sum_of_products(terms: Sequence[kinetic.Term], wave: Array, axis: int = 0) -> Array:
    """Apply terms to the axes from `axis` on. Those alike there share one product."""
    if axis == wave.ndim:
        return wave if len(terms) == 1 else len(terms) * wave
    sharing: dict[bytes | None, list[kinetic.Term]] = {}
    for term in terms:
        matrix = term[axis]
        sharing.setdefault(None if matrix is None else matrix.tobytes(), []).append(term)
    parts = (
        _along(alike[0][axis], _sum_of_products(alike, wave, axis + 1), axis)
        for alike in sharing.values()
    )
    return reduce(np.add, parts)


def _along(matrix: Array | None, wave: Array, axis: int) -> Array:
    if matrix is None:
        return wave
    if axis == wave.ndim - 1:
        return (wave.reshape(-1, len(matrix)) @ matrix.T).reshape(wave.shape)
    return (matrix @ wave.reshape(prod(wave.shape[:axis]), len(matrix), -1)).reshape(wave.shape)


def _through(matrices: Sequence[Array], wave: Array) -> Array:
    for axis, matrix in enumerate(matrices):
        wave = _along(matrix, wave, axis)
    return wave


def bound_levels(
    potential: Potential,
    axes: Mapping[str, Axis],
    L: int,
    k_max: int,
    count: int,
    progress: Callable[[int], None] = lambda converged: None,
) -> Levels:
    """The lowest `count` levels with angular momentum L."""
    hamiltonian = Hamiltonian(potential, axes, L, k_max)
    size = prod(hamiltonian.shape)
    if count > size:
        raise InputError(
            f"The reactant's basis has {size} functions, too few for {count} levels. Give "
            "R3 more asymptotic_points, or the other coordinates more points."
        )
    if size <= max(_DIRECT_SIZE, 4 * _tracked(count)):
        energies, states, reflections = _directly(hamiltonian, count)
    else:
        energies, states, reflections = _cached(hamiltonian, count, progress)
    # An eigenvector's sign is arbitrary, and a resumed run must start from the same one.
    leading = np.argmax(np.abs(states) > 0.37 * np.abs(states).max(axis=1)[:, None], axis=1)
    states = states * np.sign(states[np.arange(count), leading])[:, None]
    return Levels(axes, L, energies, states.reshape(count, *hamiltonian.shape), reflections)


def solver_bytes(size: int, count: int) -> int:
    tracked = _tracked(count)
    return 8 * size * (3 * davidson.capacity(tracked) + 7 * tracked + 20) + 80 * _DENSE_GROUP**2


def solver_seconds(size: int, count: int) -> float:
    return 1.2e-6 * size * _tracked(count) * (1 + count / 50)


def _tracked(count: int) -> int:
    return count + max(4, count // 3)


def _directly(hamiltonian: Hamiltonian, count: int) -> tuple[Array, Array, Array]:
    matrix = kinetic.dense(hamiltonian.terms, hamiltonian.shape)
    matrix += np.diag(np.broadcast_to(hamiltonian.diagonal, hamiltonian.shape).ravel())
    # Lifting the odd levels clear of the even ones keeps degenerate pairs from mixing.
    lift = 2 * np.abs(matrix).sum(axis=1).max() + 1
    identity = np.eye(len(matrix))
    values, vectors = np.linalg.eigh(matrix + lift * (identity - hamiltonian.mirror(identity)) / 2)
    odd = values > lift / 2
    values -= lift * odd
    order = np.argsort(values, kind="stable")[:count]
    return values[order], vectors.T[order], np.where(odd[order], -1, 1)


def _cached(
    hamiltonian: Hamiltonian, count: int, progress: Callable[[int], None]
) -> tuple[Array, Array, Array]:
    path = cache_folder("levels") / f"{hamiltonian.key}-{count}.npz"
    damaged = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)
    with suppress(*damaged), np.load(path) as stored:
        return stored["energies"], stored["states"], stored["reflections"]
    guesses = hamiltonian.guesses(_tracked(count))
    energies, states, reflections = davidson.lowest(
        hamiltonian, guesses, count, _RESIDUAL, progress
    )
    with suppress(OSError):  # A full or read-only cache only costs time.
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, energies=energies, states=states, reflections=reflections)
        held = 0
        for old in sorted(path.parent.glob("*.npz"), key=lambda p: -p.stat().st_mtime):
            held += old.stat().st_size
            if held > _CACHE_BYTES:
                old.unlink()
    return energies, states, reflections
