"""Compile the kernels, or load them from Numba's cache, before any task is timed."""

from collections.abc import Callable

import numpy as np
from mpi4py import MPI

from nican.base.compiling import announcing
from nican_fmo.integrals.products import Products, add_potential
from nican_fmo.integrals.repulsion import IntegralColumns, Repulsion
from nican_fmo.integrals.shells import Basis, Shells


def warm_up(
    basis: Basis, announce: Callable[[], None], with_slopes: bool = False, with_grid: bool = False
) -> None:
    """Call each kernel on one atom. `announce` is called if they have to be compiled."""
    shells = basis.shells([min(basis.elements, key=abs)], np.zeros((1, 3)))
    with announcing(announce):
        products = Products(basis, shells)
        _call_each(basis, products)
        if with_slopes:
            _call_slopes(products, shells)
        if with_grid:
            _call_grid(basis)


def _call_grid(basis: Basis) -> None:
    from nican_fmo.integrals.kernels.grid import BLOCK
    from nican_fmo.integrals.on_grid import GridFunctions

    functions = GridFunctions(basis.elements, [min(basis.elements, key=abs)], np.zeros((1, 3)))
    block = functions.on_block(np.ones((BLOCK, 3)), functions.room_for(1)[0])
    matrix = np.eye(functions.size)
    block.add_half_potential(block.density(matrix, with_tau=False), matrix)


def _call_slopes(products: Products, shells: Shells) -> None:
    from nican_fmo.integrals.slopes import Slopes

    slopes = Slopes(products, shells)
    slopes.coulomb(products.overlap, [], MPI.COMM_SELF)
    slopes.repulsion([products.overlap], [1], MPI.COMM_SELF)


def _call_each(basis: Basis, products: Products) -> None:
    electrons = products.electrons(products.overlap)
    add_potential(basis, products.blank(), products.order, electrons, 1.0, 1.0)
    columns = IntegralColumns(products)
    Repulsion(columns, np.inf)(products.overlap)
    Repulsion(columns, np.inf, for_changes=True)(products.overlap / 100, tolerance=1e-4)
