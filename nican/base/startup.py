"""Take the waste out of a Python process's start and end. A run starts at least four."""

import atexit
import gc
import os
import sys


def hurry() -> None:
    """Call before the heavy imports."""
    # uv installs no bytecode, and compiling NumPy, SciPy and Numba costs each rank seconds.
    sys.dont_write_bytecode = False
    gc.set_threshold(10_000)  # Imports make many objects and no garbage.
    atexit.register(gc.freeze)  # The kernel frees them faster than a last collection would.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # Else it scans every package.
