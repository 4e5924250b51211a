"""One element's basis set, and the cache that spares a run the libraries' slow imports."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nican.base.cache import kept, path_of
from nican_fmo.integrals.kernels.hermite import derivatives
from nican_fmo.model.arrays import Floats

CACHE_FORMAT = 2


@dataclass(frozen=True, eq=False)
class Shell:
    """Contractions that share their exponents."""

    exponents: Floats
    momenta: tuple[int, ...]
    coefficients: Floats
    """Of normalised primitives, with a column for each of `momenta`."""

    def normalised(self) -> Floats:
        """Coefficients of r^l exp(-a r^2) that give each radial function norm one."""
        columns = []
        for l, column in zip(self.momenta, self.coefficients.T, strict=True):
            overlap = math.gamma(l + 1.5) / 2 / np.add.outer(*[self.exponents] * 2) ** (l + 1.5)
            raw = column / np.sqrt(overlap.diagonal())
            columns.append(raw / math.sqrt(raw @ overlap @ raw))
        return np.column_stack(columns)


@dataclass(frozen=True, eq=False)
class Element:
    shells: tuple[Shell, ...]
    angular: tuple[Floats, ...]
    """For each l, the functions as rows over `monomials(l)`, of norm one on the unit sphere."""
    density: Floats
    """A guess at the neutral atom's."""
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


def cached(key: list[Any], compute: Callable[[], Any]) -> Any:
    """Remember a value between runs."""
    return kept(path_of("basis", CACHE_FORMAT, *key), compute)


@cache
def load(name: str, number: int, cartesian: bool) -> Element:
    def fetch() -> Any:
        from nican_fmo.integrals import libraries

        return libraries.describe(name, number, cartesian)

    found = cached(["element", name.lower(), number, cartesian], fetch)
    return Element(
        shells_from(found["shells"]),
        (*map(np.array, found["angular"]),),
        np.array(found["density"]),
        found["core_potential"],
    )


def shells_from(rows: list[Any]) -> tuple[Shell, ...]:
    return tuple(Shell(np.array(a), tuple(ls), np.array(columns).T) for a, ls, columns in rows)
