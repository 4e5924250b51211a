"""Unpack and make calls on a worker, and pack what came of them."""

import os
import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

import cloudpickle

from nican.launch.threads import limit_threads
from nican_clients.futures.messages import Order, OrderedCall, Setup
from nican_clients.futures.pickling import (
    PackedCall,
    dumps_outcome,
    held_pieces,
    load_piece,
    main_globals,
)


class Caller:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._last_function: tuple[str, Callable[..., Any]] | None = None
        self._initialized: list[str] = []
        """The globals that the initializer set. The program's own values must not replace them."""

    def prepare(self) -> str:
        """Make this process like the program's, and run the initializer. Returns any failure."""
        setup = self._setup
        limit_threads(setup.threads)
        sys.path[:] = setup.path
        with suppress(OSError):  # Another node may lack the folder, and the calls may not need it.
            os.chdir(setup.folder)
        held_pieces.clear()
        if setup.initializer is None:
            return ""
        held_pieces.update(setup.pieces)
        try:
            function, args, kwargs = self._unpack(setup.initializer)
            old_values = dict(main_globals())  # Held, so that no new value gets an old id.
            before = {name: (id(value), _state(value)) for name, value in old_values.items()}
            function(*args, **kwargs)
        except BaseException:
            return f"The initializer failed on a worker:\n{traceback.format_exc()}"
        finally:
            held_pieces.clear()
        for name, value in list(main_globals().items()):
            if name not in before or before[name] != (id(value), _state(value)):
                self._initialized.append(name)
        return ""

    def take_pieces(self, order: Order) -> None:
        for key in order.forget:
            held_pieces.pop(key, None)
        held_pieces.update(order.pieces)

    def call(
        self, call: OrderedCall, ranks: tuple[int, ...], comm: Any = None
    ) -> tuple[bool, bytes]:
        """Whether it returned, and its outcome. `comm` holds `ranks`, if they are several."""
        try:
            function, args, kwargs = self._unpack(call.packed)
            if call.implementation is not None:
                args = (self._group(call.implementation, ranks, comm), *args)
            return True, dumps_outcome(True, function(*args, **kwargs))
        except BaseException as error:
            return False, _dumps_exception(call.name, error)

    def _unpack(self, packed: PackedCall) -> tuple[Callable[..., Any], Any, Any]:
        namespace = main_globals()
        own_globals = {name: namespace[name] for name in self._initialized if name in namespace}
        try:
            function = self._function(packed.function)
            args, kwargs = pickle.loads(packed.arguments)
            return function, args, kwargs
        finally:
            namespace.update(own_globals)

    def _function(self, key: str) -> Callable[..., Any]:
        if self._last_function and self._last_function[0] == key:
            return self._last_function[1]
        self._last_function = None
        function = load_piece(key)
        # A closure or an object may change as it runs, so the next call needs a fresh one.
        if isinstance(function, FunctionType) and not function.__closure__:
            self._last_function = key, function
        return function

    def _group(self, implementation: str, ranks: tuple[int, ...], comm: Any) -> Any:
        # These start MPI. Libraries such as ASE act differently once that has happened.
        from mpi4py import MPI

        from nican_clients.session.groups import Group
        from nican_clients.session.session import Session

        job = Session(MPI.COMM_SELF, pickle.loads(self._setup.slots), None, None)
        return Group(job, ranks, MPI.COMM_SELF if comm is None else comm, implementation)


def _state(value: Any) -> int | None:
    """Changes when `value` is changed in place. None for code, and for what does not pickle."""
    if isinstance(value, FunctionType | type):
        return None
    try:
        return hash(cloudpickle.dumps(value))
    except Exception:
        return None


def _dumps_exception(name: str, error: BaseException) -> bytes:
    frames = "".join(traceback.format_tb(error.__traceback__)[1:])
    note = f"In {name}, on a worker:\n{frames}".rstrip()
    try:
        error.add_note(note)
        copy = cloudpickle.loads(cloudpickle.dumps(error))
        if type(copy) is type(error):
            return dumps_outcome(False, error)
    except Exception:
        pass
    stand_in = RuntimeError(f"{type(error).__qualname__}, which cannot be pickled: {error}")
    stand_in.add_note(note)
    return dumps_outcome(False, stand_in)
