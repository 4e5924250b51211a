"""A density functional's exchange-correlation term, on PySCF's grids, from Libxc."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pyscf import dft, lib, scf
from scipy.spatial import KDTree

from nican_fmo.integrals.functions import ElementBasis
from nican_fmo.integrals.kernels.grid import BLOCK
from nican_fmo.integrals.libraries import molecule
from nican_fmo.integrals.on_grid import GridFunctions
from nican_fmo.model.arrays import Floats
from nican_fmo.model.levels import libxc_code

_BLOCK_MB = 8
"""For the functions' values on one block of the grid, in a response."""
_RESPONSE_CUTOFF = 1e-9
"""PySCF leaves a function out of such a block if it stays below this there."""
_HELD_DOUBLES = 1_000_000
"""Libxc is slow to call, so it gets the points of as many blocks as have their values in these."""
_MOST_HELD_BLOCKS = 32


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

        self._functions = GridFunctions(elements, numbers, positions)
        self._grids = dft.gen_grid.Grids(self._mole)
        self._grids.level = grid_level
        with lib.with_omp_threads(1):
            self._grids.build(sort_grids=False)
        _keep_own_blocks(self._grids, comm)
        self._last_density = np.empty(0)
        self._last_potential = np.empty(0)
        self.nbytes = 6 * self._grids.weights.nbytes + 5 * self._ours.nbytes

    def potential(self, density: Floats) -> Floats:
        """Return E_xc, followed by the elements of V_xc = dE_xc/dD. One array sums over ranks."""
        if not len(self._grids.weights):
            return np.zeros(1 + density.size)
        if np.array_equal(density, self._last_density):  # A sweep starts where the last one ended.
            return self._last_potential
        energy, matrix = self._integrate(density)
        long_range = self._long_range_exchange(density)
        energy += float(np.vdot(density, long_range)) / 2
        self._last_density = density.copy()
        self._last_potential = np.append(energy, matrix + long_range)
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
            if self._grids.non0tab is None:
                mask = dft.gen_grid.make_mask(
                    self._mole, self._grids.coords, cutoff=_RESPONSE_CUTOFF
                )
                self._grids.non0tab = self._grids.screen_index = mask
            matrix = integrate(
                self._mole, self._grids, self._code, theirs, moved, hermi=1, max_memory=_BLOCK_MB
            )
        return np.asarray(self._ours.T @ matrix @ self._ours) + self._long_range_exchange(change)

    def _integrate(self, density: Floats) -> tuple[float, Floats]:
        """Return the grid's part of E_xc and of V_xc."""
        functions = self._functions
        spins = density.reshape(-1, functions.size, functions.size).copy()
        halves = np.zeros(spins.shape)
        energy = 0.0
        with_tau = dft.libxc.xc_type(self._code) == "MGGA"
        points = self._grids.coords.reshape(-1, BLOCK, 3)
        weights = self._grids.weights.reshape(-1, BLOCK)
        fitting = _HELD_DOUBLES // (4 * BLOCK * functions.size)
        rooms = functions.room_for(min(max(1, fitting), _MOST_HELD_BLOCKS))
        for first in range(0, len(points), len(rooms)):
            batch = slice(first, first + len(rooms))
            blocks = list(map(functions.on_block, points[batch], rooms))
            rho = np.array(
                [np.hstack([block.density(spin, with_tau) for block in blocks]) for spin in spins]
            )
            part, slopes = self._energy_and_slopes(rho, weights[batch].ravel())
            energy += part
            for half, of_spin in zip(halves, slopes, strict=True):
                for place, block in enumerate(blocks):
                    block.add_half_potential(of_spin[:, place * BLOCK : (place + 1) * BLOCK], half)
        return energy, (halves + halves.mT).reshape(density.shape)

    def _energy_and_slopes(self, rho: Floats, weights: Floats) -> tuple[float, Floats]:
        """Return some points' part of E_xc, and its slope by each of `rho`[spin][row][point]."""
        kind = dft.libxc.xc_type(self._code)
        used = rho[:, :1] if kind == "LDA" else rho
        with lib.with_omp_threads(1):
            per_electron, found = self._integrator.eval_xc_eff(
                self._code, used if len(rho) == 2 else used[0], xctype=kind, spin=len(rho) - 1
            )[:2]
        slopes = np.zeros_like(rho)
        slopes[:, : used.shape[1]] = found.reshape(used.shape) * weights
        return float(rho[:, 0].sum(axis=0) @ (weights * per_electron)), slopes

    def _long_range_exchange(self, density: Floats) -> Floats:
        """Return the Fock term of erf(omega r) / r, for which we have no kernel of our own."""
        if not self._long_range:
            return np.zeros_like(density)
        theirs = self._ours @ density @ self._ours.T
        with lib.with_omp_threads(1):
            exchange = scf.hf.SCF(self._mole).get_k(self._mole, theirs, omega=self._omega)
        one_spin = exchange / 2 if density.ndim == 2 else exchange
        return np.asarray(-self._long_range * self._ours.T @ one_spin @ self._ours)


def _keep_own_blocks(grids: Any, comm: Any) -> None:
    """Sort the points into whole blocks of neighbours, and keep this rank's share of those."""
    order = KDTree(grids.coords, leafsize=BLOCK // 8).indices
    spare = -len(order) % BLOCK
    weights = np.pad(grids.weights[order], (0, spare)).reshape(-1, BLOCK)
    blocks = np.pad(order, (0, spare), mode="edge").reshape(-1, BLOCK)
    grids.coords = grids.coords[blocks[comm.rank :: comm.size].ravel()]
    grids.weights = weights[comm.rank :: comm.size].flatten()
