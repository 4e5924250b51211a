"""The basis functions of one element."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nican_fmo.integrals.kernels.hermite import derivatives
from nican_fmo.model.arrays import Floats


@dataclass(frozen=True, eq=False)
class Shell:
    """Contractions that share their exponents."""

    exponents: Floats
    momenta: tuple[int, ...]
    coefficients: Floats
    """Of normalised primitives, with a column for each of `momenta`."""

    def normalised(self) -> Floats:
        """Coefficients of r^l exp(-a r^2) that give each radial function norm one.

        Two such primitives overlap by Γ(l + 3/2) / (2 (a + b)^(l + 3/2)).
        """
        sums = np.add.outer(self.exponents, self.exponents)
        columns = []
        for l, column in zip(self.momenta, self.coefficients.T, strict=True):
            overlap = math.gamma(l + 1.5) / 2 / sums ** (l + 1.5)
            raw = column / np.sqrt(overlap.diagonal())
            columns.append(raw / math.sqrt(raw @ overlap @ raw))
        return np.column_stack(columns)


@dataclass(frozen=True, eq=False)
class ElementBasis:
    shells: tuple[Shell, ...]
    angular: tuple[Floats, ...]
    """For each l, the functions as rows over `monomials(l)`, of norm one on the unit sphere."""
    density: Floats
    """A guess at the neutral atom's density matrix."""
    core_potential: list[Any]
    """In PySCF's form, which starts with the electrons that it replaces. Empty if there is none."""

    @property
    def core_electrons(self) -> int:
        return int(self.core_potential[0]) if self.core_potential else 0

    @property
    def size(self) -> int:
        return len(self.density)


@cache
def monomials(l: int) -> list[tuple[int, int, int]]:
    """In GAMESS's order, which tables of hybrids follow: xx, yy, zz, xy, xz, yz."""
    every = [powers for powers in derivatives(l) if sum(powers) == l]
    return sorted(every, key=lambda powers: sorted(powers, reverse=True), reverse=True)


def shells_from(rows: list[Any]) -> tuple[Shell, ...]:
    """Each row holds a shell's exponents, its angular momenta and their coefficients."""
    return tuple(
        Shell(np.array(exponents), tuple(momenta), np.array(columns).T)
        for exponents, momenta, columns in rows
    )
