"""The mean field: the energy and the Fock matrix that belong to a density."""

from typing import Protocol

import numpy as np

from nican_fmo.model.arrays import Floats


class CoulombExchange(Protocol):
    """A provider of J and K, which are linear in any symmetric matrix D:

    J_mn = sum_ls (mn|ls) D_ls        K_mn = sum_ls (ml|ns) D_ls
    """

    def __call__(self, density: Floats, coulomb: float, exchange: float) -> Floats:
        """Return coulomb * J + exchange * K, which one pass over the integrals gives."""


class MeanField(Protocol):
    """All that an SCF needs to know of a method."""

    def build(self, densities: Floats) -> tuple[float, Floats]:
        """Return the electronic energy E, and the Fock matrix F = dE/dD in the shape of D.

        A closed shell has one matrix D, which is summed over spin.
        """

    def response(self, change: Floats) -> Floats:
        """Return the change in F that a change in D makes, to first order."""


class RestrictedHartreeFock:
    """With h the core Hamiltonian, which includes the environment's potential:

    G = J[D] - K[D] / 2        F = h + G        E = Tr(D (h + G / 2))
    """

    def __init__(self, core: Floats, provider: CoulombExchange) -> None:
        self._core = core
        self._provider = provider
        self._density = np.zeros_like(core)
        self._repulsion = np.zeros_like(core)

    def build(self, densities: Floats) -> tuple[float, Floats]:
        # G is updated from the last density, since a small change needs fewer integrals.
        self._repulsion += self.response(densities - self._density)
        self._density = densities
        energy = np.vdot(densities, self._core + self._repulsion / 2)
        return float(energy), self._core + self._repulsion

    def response(self, change: Floats) -> Floats:
        return self._provider(change, 1.0, -0.5)
