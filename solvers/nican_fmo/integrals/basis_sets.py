"""Load an element's basis set, through a cache that spares a run the libraries' slow imports."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nican.base.cache import kept, path_of
from nican_fmo.integrals.functions import ElementBasis, shells_from

CACHE_FORMAT = 3


def cached(key: list[Any], compute: Callable[[], Any]) -> Any:
    """Remember a value between runs."""
    return kept(path_of("basis", CACHE_FORMAT, *key), compute)


@cache
def load(name: str, number: int, cartesian: bool) -> ElementBasis:
    def fetch() -> Any:
        from nican_fmo.integrals import libraries

        return libraries.describe(name, number, cartesian)

    found = cached(["element", name.lower(), number, cartesian], fetch)
    return ElementBasis(
        shells_from(found["shells"]),
        tuple(np.array(rows) for rows in found["angular"]),
        np.array(found["density"]),
        found["core_potential"],
    )
