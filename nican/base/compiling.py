"""Numba kernels that are compiled once, never go stale, and load quickly afterwards.

A kernel may make no arrays: it does without Numba's runtime, which is compiled at every start.
"""

import hashlib
import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event
from numba.core.caching import FunctionCache

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """As `njit(cache=True, nogil=True)`, but a change to any module in its folder recompiles it."""
    compiled = njit(function, nogil=True, **_OPTIONS, **options)
    compiled._cache = _Cache(function)
    return compiled


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """For a function that only kernels call."""
    return njit(function, no_cpython_wrapper=True, **_OPTIONS, **options)


def announcing(announce: Callable[[], None]) -> AbstractContextManager[object]:
    """Within this block, `announce` is called once if anything has to be compiled."""
    return event.install_listener("numba:compile", _OnFirst(announce))


class _Cache(FunctionCache):
    """Numba's own, with two changes for which it has no options."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._sources = _folder_digest(Path(inspect.getfile(function)).parent)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba alone notices a change only in the kernel's own file."""
        return super()._index_key(signature, codegen), self._sources

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba alone imports its whole compiler, for 0.2 s, before it even looks."""
        found = self._load_overload(signature, context)
        if found is None:
            _load_compiler(context)
        return found


@cache
def _folder_digest(folder: Path) -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py"))))).hexdigest()


def _load_compiler(context: Any) -> None:
    """Have Numba load its tables without looking for SciPy's BLAS.

    The look takes a quarter second, and only `numpy.correlate` and `convolve` use its answer.
    """
    if "scipy.linalg" in sys.modules:
        return context.refresh()
    sys.modules["scipy.linalg"] = None  # type: ignore[assignment]
    try:
        context.refresh()
    finally:
        del sys.modules["scipy.linalg"]


class _OnFirst(event.Listener):
    def __init__(self, action: Callable[[], None]) -> None:
        self._pending = [action]

    def on_start(self, _: object) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, _: object) -> None:
        pass
