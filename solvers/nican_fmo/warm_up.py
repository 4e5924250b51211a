"""Compile the kernels, or load them from Numba's cache, before any task is timed."""

from collections.abc import Callable

import numpy as np
from numba.core import event
from numba.core.registry import cpu_target

from nican.startup import start_numba
from nican_fmo.basis import Basis
from nican_fmo.fock import Columns, Repulsion
from nican_fmo.integrals import Products, add_potential


class _OnFirst(event.Listener):
    def __init__(self, action: Callable[[], None]) -> None:
        self._pending = [action]

    def on_start(self, _: object) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, _: object) -> None:
        pass


def warm_up(basis: Basis, announce: Callable[[], None]) -> None:
    """Call each kernel on one atom. `announce` is called if they have to be compiled.

    Numba imports its whole compiler, for 0.2 s, before it even looks in its cache. These kernels
    call nothing of Numba's, so that step (`refresh`) waits until one is missing from the cache.
    """
    context = cpu_target.target_context

    def restore() -> None:
        vars(context).pop("refresh", None)

    def before_compiling() -> None:
        restore()
        announce()
        start_numba()

    context.refresh = lambda: None
    try:
        with event.install_listener("numba:compile", _OnFirst(before_compiling)):
            _call_each(basis)
    finally:
        restore()


def _call_each(basis: Basis) -> None:
    products = Products(basis, basis.shells([min(basis.elements, key=abs)], np.zeros((1, 3))))
    electrons = products.electrons(products.overlap)
    add_potential(basis, products.blank(), products.order, electrons, 1.0, 1.0)
    Repulsion(Columns(products), np.inf)(products.overlap)
