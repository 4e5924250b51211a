"""A density functional's exchange-correlation term, from PySCF's grids and Libxc."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pyscf import dft, lib, scf

from nican_fmo.integrals.functions import ElementBasis
from nican_fmo.integrals.libraries import molecule
from nican_fmo.model.arrays import Floats
from nican_fmo.model.levels import libxc_code

_BLOCK_MB = 8
"""For the functions' values on one block of the grid, in a response."""
_BLOCK_POINTS = 8 * dft.gen_grid.BLKSIZE
"""These neighbouring points are integrated together, and go to one rank."""
_NEGLIGIBLE = 1e-7
"""A function is left out of a block on which it stays below this."""


class Functional:
    """This rank's share of all that a functional adds to J and to `exchange` times K.

    A density is one matrix, which is summed over spin, or a stack of the two spins' matrices.
    """

    def __init__(
        self,
        name: str,
        grid_level: int,
        elements: Mapping[int, ElementBasis],
        numbers: Sequence[int],
        positions: Floats,
        cartesian: bool,
        comm: Any,
    ) -> None:
        self._code = libxc_code(name)
        self._mole, self._ours = molecule(elements, numbers, positions, cartesian)
        self._integrator = dft.numint.NumInt()
        self._omega, at_long_range, exchange = self._integrator.rsh_and_hybrid_coeff(self._code)
        self.exchange = float(exchange)
        """The part of exact exchange at short range, which is all ranges in a global hybrid."""
        self._long_range = at_long_range - exchange if self._omega and comm.rank == 0 else 0.0

        self._grids = grids = dft.gen_grid.Grids(self._mole)
        grids.level = grid_level
        with lib.with_omp_threads(1):
            grids.build()
            mine = np.arange(len(grids.weights)) // _BLOCK_POINTS % comm.size == comm.rank
            grids.coords = grids.coords[mine]
            grids.weights = grids.weights[mine]
            if mine.any():
                grids.non0tab = grids.screen_index = dft.gen_grid.make_mask(
                    self._mole, grids.coords, cutoff=_NEGLIGIBLE / 100
                )
        self._last_density = np.empty(0)
        self._last_potential = np.empty(0)
        self.nbytes = 6 * 8 * len(mine) + 5 * self._ours.nbytes

    def potential(self, density: Floats) -> Floats:
        """Return E_xc, followed by the elements of V_xc = dE_xc/dD. One array sums over ranks."""
        if not len(self._grids.weights):
            return np.zeros(1 + density.size)
        if np.array_equal(density, self._last_density):  # A sweep starts where the last one ended.
            return self._last_potential
        theirs = self._ours @ density @ self._ours.T
        with lib.with_omp_threads(1):
            energy, matrix = self._integrate(theirs)
            long_range = self._long_range_exchange(theirs)
        energy += float(np.vdot(theirs, long_range)) / 2
        self._last_density = density.copy()
        self._last_potential = np.append(energy, self._ours.T @ (matrix + long_range) @ self._ours)
        return self._last_potential

    def response(self, density: Floats, change: Floats) -> Floats:
        """Return the change in V_xc that a change in the density makes, to first order."""
        if not len(self._grids.weights):
            return np.zeros_like(change)
        theirs = self._ours @ density @ self._ours.T
        moved = self._ours @ change @ self._ours.T
        integrator = self._integrator
        integrate = integrator.nr_rks_fxc if density.ndim == 2 else integrator.nr_uks_fxc
        with lib.with_omp_threads(1):
            matrix = integrate(
                self._mole, self._grids, self._code, theirs, moved, hermi=1, max_memory=_BLOCK_MB
            )
            matrix = matrix + self._long_range_exchange(moved)
        return np.asarray(self._ours.T @ matrix @ self._ours)

    def _integrate(self, density: Floats) -> tuple[float, Floats]:
        """Return E_xc and V_xc over PySCF's functions f, given the weights w of the grid's points.

            V_mn = sum w [v_rho f_m f_n + v_grad . grad(f_m f_n) + v_tau grad f_m . grad f_n / 2]

        Dense products over the functions that a block has are quicker than PySCF's sparse ones.
        """
        kind = dft.libxc.xc_type(self._code)
        size = density.shape[-1]
        spins = density.reshape(-1, size, size)
        halves = np.zeros_like(spins)
        energy = 0.0
        derivatives = 0 if kind == "LDA" else 1
        blocks = self._integrator.block_loop(
            self._mole, self._grids, size, derivatives, blksize=_BLOCK_POINTS
        )
        for every, _, weights, _ in blocks:
            every = every.reshape(-1, len(weights), size).mT  # By [derivative][function][point].
            present = np.flatnonzero(abs(every[0]).max(axis=1) > _NEGLIGIBLE)
            values = every[:, present]
            among = np.ix_(present, present)
            rho = np.array([_density_on_grid(own[among], values, kind) for own in spins])
            per_electron, slopes = self._integrator.eval_xc_eff(
                self._code, rho if len(spins) == 2 else rho[0], xctype=kind, spin=len(spins) - 1
            )[:2]
            energy += float(rho[:, 0].sum(axis=0) @ (weights * per_electron))
            for half, weighted in zip(halves, slopes.reshape(rho.shape) * weights, strict=True):
                weighted[0] /= 2
                block = values[0] @ np.einsum("dmp,dp->mp", values, weighted[:4]).T
                if kind == "MGGA":
                    block += sum(slope * (weighted[4] / 4) @ slope.T for slope in values[1:])
                half[among] += block
        return energy, (halves + halves.mT).reshape(density.shape)

    def _long_range_exchange(self, density: Floats) -> Floats:
        """Return the Fock term of erf(omega r) / r, for which we have no kernel of our own."""
        if not self._long_range:
            return np.zeros_like(density)
        exchange = scf.hf.SCF(self._mole).get_k(self._mole, density, omega=self._omega)
        one_spin = exchange / 2 if density.ndim == 2 else exchange
        return np.asarray(-self._long_range * one_spin)


def _density_on_grid(density: Floats, values: Floats, kind: str) -> Floats:
    """Return rho as a row, then its gradient if `values` has one, and tau for a meta-GGA."""
    rho = np.einsum("dmp,mp->dp", values, density @ values[0])
    rho[1:] *= 2
    if kind != "MGGA":
        return rho
    tau = np.einsum("dmp,dmp->p", values[1:], density @ values[1:]) / 2
    return np.vstack([rho, tau])
