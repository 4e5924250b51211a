"""Restricted Hartree-Fock on arrays."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nican_fmo.model.arrays import Floats

PROJECTOR_HARTREE = 1e6
DIIS_DEPTH = 10
_LINEAR_DEPENDENCE = 1e-6
"""As in PySCF. Below it, the integrals' errors grow into noise that no iteration settles."""
PROJECTOR_NOISE = 5e-9
"""Rounding in a matrix that holds the projector keeps the gradient from falling much below this."""


class Diis:
    """Pulay's extrapolation, Chem. Phys. Lett. 73, 393 (1980)."""

    def __init__(self, depth: int, size: int) -> None:
        self._values, self._errors = np.empty((2, depth, size))
        self._products = np.empty((depth, depth))
        self._calls = 0

    def __call__(self, value: Floats, error: Floats) -> Floats:
        """The mix of the last few values that has the least error."""
        slot, self._calls = self._calls % len(self._values), self._calls + 1
        count = min(self._calls, len(self._values))
        self._values[slot], self._errors[slot] = value.ravel(), error.ravel()
        if count == 1:
            self._products[0, 0] = np.vdot(error, error)
            return value
        products = self._products[:count, :count]
        products[slot] = products[:, slot] = self._errors[:count] @ self._errors[slot]
        scale = 1 / np.sqrt(products.diagonal() + 1e-100)
        scaled = products * scale * scale[:, None]
        scaled.flat[:: count + 1] += 1e-12
        weights = scale * np.linalg.solve(scaled, scale)
        return (weights / weights.sum() @ self._values[:count]).reshape(value.shape)


@dataclass(frozen=True)
class Remedy:
    name: str
    shift_hartree: float = 0.0
    """Raises the empty orbitals, which shortens each step."""
    damping: float = 0.0
    """The part of the last Fock matrix that is kept, until DIIS starts."""
    diis_below: float = np.inf
    """DIIS starts once the gradient is this small."""


REMEDIES = (
    Remedy("DIIS"),
    Remedy("damping", damping=0.7, diis_below=1e-2),
    Remedy("a level shift", shift_hartree=0.3, diis_below=1e-2),
    Remedy("a large level shift with damping", shift_hartree=1.0, damping=0.5, diis_below=1e-3),
)


@dataclass(frozen=True, eq=False)
class ScfProblem:
    overlap: Floats
    core: Floats
    """The kinetic energy, the nuclei's attraction and the embedding field."""
    projected: Floats
    """S c for each hybrid to keep empty, as columns."""
    occupied: int
    repulsion: Callable[[Floats], Floats]
    """Maps a density, or a change in it, to J - K/2."""

    def energy(self, density: Floats) -> float:
        """Electronic, in the field, less the projector."""
        return float(np.vdot(density, self.core + self.repulsion(density) / 2))


@dataclass(frozen=True, eq=False)
class Solution:
    energy: float
    """Electronic, in the field."""
    guess_energy: float
    """The same for the guess, less the projector."""
    density: Floats
    occupied: Floats
    """Orbitals that span the density, as columns."""
    basis: Floats
    """Orthonormal combinations of the functions, as columns."""
    fock: Floats
    """Over `basis`."""

    def canonical(self) -> tuple[Floats, Floats]:
        levels, vectors = np.linalg.eigh(self.fock)
        return levels, self.basis @ vectors


class NotConverged(Exception):
    """Says how far the best remedy got."""


def orthonormal(overlap: Floats) -> Floats:
    """Combinations of the functions that are orthonormal, less any that are nearly dependent."""
    values, vectors = np.linalg.eigh(overlap)
    kept = values > _LINEAR_DEPENDENCE
    return vectors[:, kept] / np.sqrt(values[kept])


def solve(
    problem: ScfProblem, guess: Floats, trusted: bool, tolerance: float, cycles: int
) -> Solution:
    """Iterate until no element of FD - DF, in orthonormal functions, exceeds the tolerance.

    A trusted guess is the density of orbitals that avoid the hybrids, so DIIS may build on it.
    """
    basis = orthonormal(problem.overlap)
    projected = basis.T @ problem.projected
    core = basis.T @ problem.core @ basis + PROJECTOR_HARTREE * projected @ projected.T
    if projected.size:
        tolerance = max(tolerance, PROJECTOR_NOISE)
    last, repulsion = guess, problem.repulsion(guess)
    guess_energy = float(np.vdot(guess, problem.core + repulsion / 2))
    first = core + basis.T @ repulsion @ basis
    dual = problem.overlap @ basis
    start = dual.T @ guess @ dual
    least = np.inf
    for remedy in REMEDIES:
        diis, fock, density = Diis(DIIS_DEPTH, first.size), first, start
        if trusted and remedy is REMEDIES[0]:
            diis(fock, _commutator(fock, density))
        for _ in range(cycles):
            shifted = fock - remedy.shift_hartree / 2 * density if remedy.shift_hartree else fock
            vectors = np.linalg.eigh(shifted)[1][:, : problem.occupied].copy()
            density, occupied = 2 * vectors @ vectors.T, basis @ vectors
            in_functions = 2 * occupied @ occupied.T
            last, repulsion = in_functions, repulsion + problem.repulsion(in_functions - last)
            new = core + basis.T @ repulsion @ basis
            error = _commutator(new, density)
            gradient = np.abs(error).max()
            least = min(least, gradient)
            if gradient < tolerance:
                if remedy.shift_hartree and not _lowest_are_filled(new, density):
                    break
                # Summed over orbitals, the projector's energy loses no digits to its size.
                energy = 2 * PROJECTOR_HARTREE * np.square(projected.T @ vectors).sum()
                energy += np.vdot(in_functions, problem.core + repulsion / 2)
                return Solution(float(energy), guess_energy, in_functions, occupied, basis, new)
            if gradient < remedy.diis_below:
                fock = diis(new, error)
            else:
                fock = new + remedy.damping * (fock - new)
    tried = ", ".join(remedy.name for remedy in REMEDIES)
    if least < tolerance:
        raise NotConverged("it reached only a state with an empty orbital below a filled one")
    raise NotConverged(
        f"after {cycles} cycles with each remedy ({tried}) its least gradient was {least:.0e}, "
        f"and the target is {tolerance:.0e}"
    )


def _commutator(fock: Floats, density: Floats) -> Floats:
    product = fock @ density
    return product - product.T


def _lowest_are_filled(fock: Floats, density: Floats) -> bool:
    """A level shift can hold the electrons in an excited state."""
    count = round(density.trace() / 2)
    lowest = np.linalg.eigh(fock)[1][:, :count]
    return bool(np.vdot(lowest, density @ lowest) > 2 * count - 1)
