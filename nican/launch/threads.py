"""Keep numerical libraries to the threads that a process was granted."""

import os
import sys


def limit_threads(threads: int) -> None:
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(threads)
    if "numpy" in sys.modules:  # It read those when it was loaded.
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads)
