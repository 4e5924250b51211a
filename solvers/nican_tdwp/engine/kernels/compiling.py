"""Compile the CPU's kernels once, load them quickly afterwards, and say when they compile."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from numba import njit
from numba.core import event
from numba.core.caching import FunctionCache

from nican_tdwp.engine.cache import source_digest

_SOURCES = [
    "layout",
    "kernels/encoding",
    "kernels/instructions",
    "kernels/lines",
    "kernels/products",
]
"""What the kernels are made of, besides their own file."""
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
"""No kernel makes an array, so none needs Numba's runtime, which is compiled at every start."""


class _Cache(FunctionCache):
    """Numba's own, with two changes for which it has no options."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba alone would notice a change only in the kernel's own file."""
        sources = source_digest(*(f"engine/{name}.py" for name in _SOURCES))
        return super()._index_key(signature, codegen), sources

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import its whole compiler, which takes a fifth of a second."""
        return self._load_overload(signature, context)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """As `njit(cache=True)`, for a function that threads call side by side."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = njit(function, **_OPTIONS, **options)
        compiled._cache = _Cache(function)
        return compiled

    return decorate


inner = njit(**_OPTIONS, no_cpython_wrapper=True)
"""For a function that only kernels call. Pass it constants as `np.int64`, or Numba compiles it
again for each value."""


class _Announcer(event.Listener):
    def __init__(self, note: Callable[[str], None]) -> None:
        self.note, self.announced = note, False

    def on_start(self, _: Any) -> None:
        if not self.announced:
            self.announced = True
            self.note("compiling the wave packet's kernels (first run only)")

    def on_end(self, _: Any) -> None:
        pass


def announcing_compilation(note: Callable[[str], None]) -> AbstractContextManager[object]:
    return event.install_listener("numba:compile", _Announcer(note))
