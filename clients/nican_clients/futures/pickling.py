"""Turn a call into bytes, with its function and its large arguments as pieces of their own.

A piece is known by a hash of its bytes. So however many calls use one, the program holds it once
and sends it to each worker once, and an argument that was changed between two calls is a new piece.
"""

import functools
import hashlib
import io
import pickle
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle

_LARGE_BYTES = 2**16
_SCALARS = {int, float, bool, complex, type(None)}
_FEW_ITEMS = 16
_DEPTH = 2
"""Large arguments are also sought this deep in short tuples, lists and dicts."""
_LRU_CACHE = type(functools.cache(len))


@dataclass(frozen=True, eq=False)
class Piece:
    key: str
    data: bytes


class PackedCall(NamedTuple):
    function: str
    """The key of its piece."""
    arguments: bytes


Seen = dict[int, tuple[object, Piece]]
"""Large arguments by their `id`, for as long as nothing can change them."""


class Packer:
    def __init__(self, inherited: Mapping[int, object]) -> None:
        """`inherited` has, by `id`, what the workers have defined in their own `__main__`."""
        self._inherited = inherited
        self._pieces: WeakValueDictionary[str, Piece] = WeakValueDictionary()
        self._lock = threading.Lock()

    def is_in_use(self, key: str) -> bool:
        return key in self._pieces

    def function(self, function: Callable[..., Any]) -> Piece:
        return self._piece(self._dumps(function))

    def call(
        self,
        function: Piece,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        seen: Seen | None = None,
    ) -> tuple[PackedCall, list[Piece]]:
        """The call, and the pieces that it needs."""
        if not kwargs and _SCALARS.issuperset(map(type, args)):
            arguments: bytes | None = pickle.dumps((args, kwargs), pickle.HIGHEST_PROTOCOL)
        else:
            arguments = self._dumps_if_small((args, kwargs))
        seen = {} if seen is None else seen
        stand_ins: dict[int, _Reduced] = {}
        if arguments is None:
            args = tuple(self._set_apart(value, seen, stand_ins) for value in args)
            kwargs = {key: self._set_apart(value, seen, stand_ins) for key, value in kwargs.items()}
            arguments = self._dumps((args, kwargs))
        pieces = [function, *(seen[identity][1] for identity in stand_ins)]
        return PackedCall(function.key, arguments), pieces

    def _set_apart(
        self, value: Any, seen: Seen, stand_ins: "dict[int, _Reduced]", depth: int = _DEPTH
    ) -> Any:
        """`value`, with stand-ins for what is large in it."""
        if id(value) not in seen:
            if self._dumps_if_small(value) is not None:
                return value
            if depth and type(value) in (tuple, list, dict) and len(value) <= _FEW_ITEMS:
                inner = functools.partial(
                    self._set_apart, seen=seen, stand_ins=stand_ins, depth=depth - 1
                )
                if type(value) is dict:
                    return {key: inner(item) for key, item in value.items()}
                return type(value)(map(inner, value))
            seen[id(value)] = value, self._piece(self._dumps(value))
        return stand_ins.setdefault(id(value), _Reduced(load_piece, seen[id(value)][1].key))

    def _piece(self, data: bytes) -> Piece:
        key = hashlib.sha256(data).hexdigest()[:32]
        with self._lock:
            return self._pieces.setdefault(key, Piece(key, data))

    def _dumps(self, value: Any) -> bytes:
        file = io.BytesIO()
        _CallPickler(file, self._inherited).dump(value)
        return file.getvalue()

    def _dumps_if_small(self, value: Any) -> bytes | None:
        file = _SmallFile()
        try:
            _CallPickler(file, self._inherited).dump(value)
        except _TooLarge:
            return None
        return file.getvalue()


class _TooLarge(Exception):
    pass


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _LARGE_BYTES:
            raise _TooLarge
        return super().write(data)


class _Reduced:
    """Unpickles as `function(*args)`."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._reduced = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class _CallPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, inherited: Mapping[int, object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._inherited = inherited
        # Else each pickle would get globals of its own, and no call would see the initializer's.
        self.globals_ref[id(main_globals())] = _Reduced(main_globals)

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._inherited:
            return from_main, (value.__qualname__,)
        if type(value) is _LRU_CACHE and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


class _OutcomePickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """The program has its own classes. A copy would replace their methods."""
        is_from_main = isinstance(value, type) and value.__module__ == "__main__"
        if is_from_main and "<locals>" not in value.__qualname__:
            return from_main, (value.__qualname__,)
        return super().reducer_override(value)


def dumps_outcome(returned: bool, value: Any) -> bytes:
    """`value` is the call's result if it `returned`, and else its exception."""
    try:
        return pickle.dumps((returned, value), pickle.HIGHEST_PROTOCOL)
    except Exception:
        file = io.BytesIO()
        _OutcomePickler(file, pickle.HIGHEST_PROTOCOL).dump((returned, value))
        return file.getvalue()


def main_globals() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def defined_in_main() -> dict[int, object]:
    """The program's functions and classes so far, by `id`."""
    return {
        id(value): value
        for name, value in main_globals().items()
        if isinstance(value, FunctionType | type | _LRU_CACHE)
        and getattr(value, "__module__", None) == "__main__"
        and getattr(value, "__qualname__", None) == name
    }


def from_main(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), sys.modules["__main__"])


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)


held_pieces: dict[str, bytes] = {}
"""On a worker, by key."""


def load_piece(key: str) -> Any:
    """Each call gets a copy of its own, so it cannot change another call's argument."""
    return pickle.loads(held_pieces[key])
