"""Connected parts of a graph, by SciPy, which is imported late."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def graph_of(count: int, links: Iterable[Sequence[int]]) -> Any:
    """Links between the members of `range(count)`, as SciPy's sparse matrix."""
    from scipy.sparse import csr_array

    first, second = np.array(list(links), dtype=np.int32).reshape(-1, 2).T
    return csr_array((np.ones(len(first)), (first, second)), shape=(count, count))


def components(count: int, links: Iterable[Sequence[int]]) -> list[list[int]]:
    """The connected parts of a graph over `range(count)`, in the order of their first members."""
    from scipy.sparse.csgraph import connected_components

    _, labels = connected_components(graph_of(count, links), directed=False)
    parts: dict[int, list[int]] = {}
    for member, label in enumerate(labels.tolist()):
        parts.setdefault(label, []).append(member)
    return list(parts.values())
