"""Compile the kernels, or load them from Numba's cache, before any task is timed."""

from collections.abc import Callable

import numpy as np
from numba.core import event

from nican.startup import start_numba
from nican_fmo.basis import Basis
from nican_fmo.fock import Columns, Repulsion
from nican_fmo.integrals import Products, add_potential


class _Announcer(event.Listener):
    def __init__(self, announce: Callable[[], None]) -> None:
        self._pending = [announce]

    def on_start(self, _: object) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, _: object) -> None:
        pass


def warm_up(basis: Basis, announce: Callable[[], None]) -> None:
    """Call each kernel on one atom. `announce` is called if they have to be compiled."""
    start_numba()
    with event.install_listener("numba:run_pass", _Announcer(announce)):
        products = Products(basis, basis.shells([min(basis.elements, key=abs)], np.zeros((1, 3))))
        electrons = products.electrons(products.overlap)
        add_potential(basis, products.blank(), products.order, electrons, 1.0, 1.0)
        Repulsion(Columns(products), np.inf)(products.overlap)
