"""Numba kernels that are compiled once, and never go stale.

A kernel may make no arrays. It does without Numba's memory management, which would count
references to each array that is passed to a helper, in the innermost loops.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import njit
from numba.core import event, serialize

from nican.base import cache

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_TOOLS = [sys.version, numba.__version__, llvmlite.__version__, np.__version__]


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """For a function that Python calls. It releases the GIL."""
    dispatcher = kept(njit(function, nogil=True, **_OPTIONS, **options))
    # Before it loads machine code, Numba sets up its compiler and its memory management, and
    # imports SciPy. That takes 0.2 s, and a kernel needs none of it. Compiling sets them up itself.
    if load := getattr(dispatcher._cache, "_load_overload", None):
        dispatcher._cache.load_overload = load
    return dispatcher


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """For a function that only kernels call."""
    return njit(function, no_cpython_wrapper=True, **_OPTIONS, **options)


def kept(dispatcher: Any) -> Any:
    """Keep a jitted function's machine code between runs, as `cache=True` would, but safely."""
    with suppress(RuntimeError):  # Numba found no folder that it may write in.
        dispatcher.enable_caching()
        folder = Path(dispatcher.stats.cache_path, "kernels")
        dispatcher._cache._cache_file = _MachineCode(folder, dispatcher.py_func)
    return dispatcher


def announcing(announce: Callable[[], None]) -> AbstractContextManager[object]:
    """Within this block, `announce` is called once if anything has to be compiled."""
    return event.install_listener("numba:compile", _OnFirst(announce))


class _MachineCode:
    """Takes the place of Numba's index and data files, which it has no option to replace.

    Numba notices a change only in the kernel's own file, and trusts what it reads. It also numbers
    its data files, so a failed write, or two kinds of processor that save at once, can leave the
    index pointing at other code. Here each version is one checked file, named by all its inputs.
    """

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self._folder = folder
        self._origin = [function.__qualname__, cache.source_digest(function.__module__), _TOOLS]

    def load(self, key: object) -> Any:
        """Numba's `key` holds the types of the arguments, and the processor."""
        pickled = cache.load(self._path(key))
        return None if pickled is None else pickle.loads(pickled)

    def save(self, key: object, code: object) -> None:
        cache.save(self._path(key), serialize.dumps(code))

    def _path(self, key: object) -> Path:
        return self._folder / cache.name_of(self._origin, key)


class _OnFirst(event.Listener):
    def __init__(self, action: Callable[[], None]) -> None:
        self._pending = [action]

    def on_start(self, _: object) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, _: object) -> None:
        pass
