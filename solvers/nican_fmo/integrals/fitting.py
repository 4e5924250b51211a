"""The auxiliary basis of RI-MP2, beside the orbital basis.

An auxiliary function P counts as the product of P and the constant function 1. The kernel for four
centres then gives (mn|P) and (P|Q) too.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nican_fmo.integrals import basis_sets
from nican_fmo.integrals.functions import ElementBasis, Shell, shells_from
from nican_fmo.integrals.shells import Basis, Shells
from nican_fmo.model.arrays import Floats

_AUXILIARY = 1000
"""Added to an atomic number, it gives the key in `Basis` of that element's auxiliary functions."""
_CONSTANT = 0
"""The key of the constant function."""


class _ConstantShell(Shell):
    def normalised(self) -> Floats:
        """The function is 1 everywhere, so this only undoes the norm of its angular part."""
        return np.array([[math.sqrt(4 * math.pi)]])


class FittingBasis:
    """`basis` starts with the orbital basis's shells, so an n-mer's `Shells` are valid in both."""

    def __init__(self, orbital: Basis, names: Mapping[int, str]) -> None:
        """`names` has the name of each element's orbital set, by atomic number."""
        elements = dict(orbital.elements)
        for number, name in names.items():
            elements[_AUXILIARY + number] = _load(name, number, orbital.elements[number])
        constant = _ConstantShell(np.zeros(1), (0,), np.ones((1, 1)))
        s_part = elements[min(names)].angular[:1]
        elements[_CONSTANT] = ElementBasis((constant,), s_part, np.empty(0), [])
        self.basis = Basis(elements)

    def size(self, number: int) -> int:
        """Return how many auxiliary functions an atom of this element has."""
        return int(self.basis.sizes[self.basis.types_of[_AUXILIARY + number]].sum())

    def shells(self, numbers: Sequence[int], positions: Floats) -> Shells:
        """Return these atoms' auxiliary shells, and then the constant function."""
        keys = [_AUXILIARY + number for number in numbers]
        return self.basis.shells([*keys, _CONSTANT], np.vstack([positions, positions[:1]]))


def _load(name: str, number: int, element: ElementBasis) -> ElementBasis:
    key = ["fitting", name.lower(), number, element.size]
    found = basis_sets.cached(key, partial(_describe, name, number, element))
    angular = tuple(np.array(rows) for rows in found["angular"])
    return ElementBasis(shells_from(found["shells"]), angular, np.empty(0), [])


def _describe(name: str, number: int, element: ElementBasis) -> Any:
    from nican_fmo.integrals import fitting_sets

    return fitting_sets.describe(name, number, element)
