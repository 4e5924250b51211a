"""The mean field of density functional theory."""

from collections.abc import Callable

import numpy as np

from nican_fmo.methods.mean_field import MeanField
from nican_fmo.model.arrays import Floats


class KohnSham:
    """With `linear` the Hartree-Fock field that holds the functional's part of exact exchange:

    E = E_linear[D] + E_xc[D]        F = F_linear[D] + V_xc[D]

    `potential(D)` gives E_xc followed by the elements of V_xc, and `kernel(D, dD)` gives dV_xc.
    """

    def __init__(
        self,
        linear: MeanField,
        potential: Callable[[Floats], Floats],
        kernel: Callable[[Floats, Floats], Floats],
    ) -> None:
        self._linear = linear
        self._potential = potential
        self._kernel = kernel
        self._densities = np.empty(0)

    def build(self, densities: Floats) -> tuple[float, Floats]:
        energy, fock = self._linear.build(densities)
        found = self._potential(densities)
        self._densities = densities
        return energy + float(found[0]), fock + found[1:].reshape(fock.shape)

    def response(self, change: Floats) -> Floats:
        """It is taken at the density of the last build."""
        return self._linear.response(change) + self._kernel(self._densities, change)
