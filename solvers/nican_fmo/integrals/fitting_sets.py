"""The auxiliary functions with which RI-MP2 fits the products of an element's orbitals."""

import re
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from pyscf import gto
from pyscf.data.elements import ELEMENTS
from pyscf.df.autoaux import autoaux

from nican_fmo.integrals import libraries
from nican_fmo.integrals.functions import ElementBasis

_PUBLISHED = (
    (r"(321g|631g)\*{0,2}", "cc-pvdz-ri"),
    (r"631\+{1,2}g\*{0,2}", "aug-cc-pvdz-ri"),
    (r"6311g\*{0,2}", "cc-pvtz-ri"),
    (r"6311\+{1,2}g\*{0,2}", "aug-cc-pvtz-ri"),
    (r"def2svp(d?)", r"def2-tzvp\1-ri"),  # Its own set is 0.012 kcal/mol off for two waters.
    (r"((aug)?ccpv[dtq]z|def2(tzvpp?|qzvpp?)d?)", r"\1-ri"),
)
"""Patterns for an orbital set's name without punctuation, and the auxiliary set for it."""
_ARGON = 18
"""Past it, the cc-pVnZ sets that serve Pople's were not made for the same cores."""


def describe(name: str, number: int, element: ElementBasis) -> dict[str, Any]:
    """Return the shells and the spherical angular parts of an auxiliary set, as JSON values."""
    contractions = _published(name, number) or _generated(number, element)
    rows = []
    for l, *primitives in contractions:
        exponents, *columns = np.array(primitives).T.tolist()
        if l <= libraries.MAX_L:
            rows += [[exponents, [l], [column]] for column in columns]
    highest = max(momenta[0] for _, momenta, _ in rows)
    angular = [libraries.angular_parts(l, cartesian=False).tolist() for l in range(highest + 1)]
    return {"shells": rows, "angular": angular}


def _published(name: str, number: int) -> list[Any]:
    plain = libraries.plain_name(name)
    if number > _ARGON and not plain.startswith("def2"):
        return []
    for pattern, fitting in _PUBLISHED:
        if match := re.fullmatch(pattern, plain):
            # PySCF warns of a set that lacks the element, and then raises.
            with warnings.catch_warnings(action="ignore"), suppress(RuntimeError):
                return list(gto.basis.load(match.expand(fitting), ELEMENTS[number]))
    return []


def _generated(number: int, element: ElementBasis) -> list[Any]:
    """AutoAux: Stoychev, Auer and Neese, J. Chem. Theory Comput. 13, 554 (2017)."""
    cartesian = any(len(rows) > 2 * l + 1 for l, rows in enumerate(element.angular))
    atom, _ = libraries.molecule({number: element}, [number], np.zeros((1, 3)), cartesian)
    return list(autoaux(atom)[ELEMENTS[number]])
