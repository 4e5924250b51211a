"""The process in which a Fortran surface runs. It is a script, and needs the standard library only.

Geometries and energies lie in memory that the caller shares. Each request on the pipe is a count
of geometries, and each answer the CPU time so far. The process ends when the pipe closes.
"""

import ctypes
import json
import mmap
import os
import signal
import sys
import time
from typing import Any

_SCRATCH_BYTES = 1 << 22


def _symbol(library: ctypes.CDLL, name: str) -> Any:
    """A routine or COMMON block, as gfortran, Intel Fortran or bind(C) would name it."""
    module, _, plain = name.lower().rpartition("::")
    mangled = [f"__{module}_MOD_{plain}", f"{module}_mp_{plain}_"] if module else [f"{plain}_"]
    for spelling in (*mangled, name, plain):
        if hasattr(library, spelling):
            return library[spelling]
    sys.exit(f"The library has no '{name}'. A routine in a module is named module::routine.")


def _common(library: ctypes.CDLL, place: dict[str, Any] | None, real_bytes: int) -> int:
    if place is None:
        return 0
    start = ctypes.cast(_symbol(library, place["name"]), ctypes.c_void_p).value or 0
    return start + place["skip"] * real_bytes


def serve(spec: dict[str, Any]) -> None:
    try:
        library = ctypes.CDLL(spec["library"])
    except OSError as error:
        sys.exit(f"The library cannot be loaded: {error}")
    real: Any = ctypes.c_double if spec["precision"] == "double" else ctypes.c_float
    size = ctypes.sizeof(real)
    capacity = spec["capacity"]
    memory = mmap.mmap(spec["memory"], 0)
    energies = (real * capacity).from_buffer(memory)
    stride = spec["width"] * size
    inputs = [ctypes.addressof(energies) + capacity * size + n * stride for n in range(capacity)]
    pointers = [ctypes.c_void_p(address) for address in inputs]

    routine = _symbol(library, spec["routine"])
    routine.restype = None
    into = _common(library, spec["coordinates_common"], size)
    out_of = _common(library, spec["energy_common"], size)
    # The energy may be the first of an array with one for each electronic state.
    result = real.from_address(out_of) if out_of else real.from_buffer(bytearray(_SCRATCH_BYTES))
    returns = not out_of and "energy" not in spec["arguments"]
    if returns:
        routine.restype = real
    calls = _argument_lists(spec["arguments"], pointers, result)
    if spec["setup"]:
        _symbol(library, spec["setup"])()

    def answer() -> int:
        """Say that all is done, with the CPU time so far."""
        return os.write(spec["answers"], time.process_time_ns().to_bytes(8, "little"))

    while answer() and (request := os.read(spec["requests"], 4)):
        for n in range(int.from_bytes(request, "little")):
            if into:
                ctypes.memmove(into, inputs[n], stride)
            value = routine(*calls[n])
            energies[n] = value if returns else result.value


def _argument_lists(kinds: list[Any], pointers: list[Any], result: Any) -> list[tuple[Any, ...]]:
    """The arguments for each geometry. The lengths of texts follow the rest, as Fortran wants."""
    arguments: list[Any] = []
    lengths = []
    for kind in kinds:
        if isinstance(kind, dict):
            arguments.append(os.fsencode(kind["text"]).ljust(kind["length"]))
            lengths.append(ctypes.c_size_t(kind["length"]))
        elif isinstance(kind, int):
            arguments.append(ctypes.byref(ctypes.c_int(kind)))
        elif kind == "scratch":
            arguments.append(ctypes.create_string_buffer(_SCRATCH_BYTES))
        else:
            arguments.append(ctypes.byref(result) if kind == "energy" else None)
    return [(*(p if a is None else a for a in arguments), *lengths) for p in pointers]


if __name__ == "__main__":
    # Launchers send these to a rank's whole process group. The caller decides when to stop.
    for request_to_stop in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(request_to_stop, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    serve(json.loads(sys.argv[1]))
