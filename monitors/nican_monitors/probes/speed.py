"""How fast one of this node's cores is, so that a first run can tell uneven nodes apart.

The solvers' time goes into two kinds of work: vector arithmetic, which follows the width of the
core's vector units, and branching scalar code, which follows its clock. One small sample of each is
timed, and the speed is the geometric mean of their rates:

    speed = sqrt( (t_product,ref / t_product) * (t_loop,ref / t_loop) )

Other programs can only make a trial slower, so the best of many short trials counts. Trials are
timed in this thread's CPU time, which stands still while another process has the core.
"""

import math
import time
from collections.abc import Callable

from nican.launch.threads import limit_threads

_BURSTS = 10
_TRIALS_IN_A_BURST = 6
_PAUSE_S = 0.004
"""Between bursts, so that one busy moment of the core's other hardware thread spoils only one."""
_ORDER = 128
"""Three such matrices fit in any second-level cache, so other cores' traffic does not matter."""
_REFERENCE_PRODUCT_S = 79e-6
_REFERENCE_LOOP_S = 75e-6
"""The times on a core of speed 1, an AMD EPYC at 2.6 GHz that uses AVX2."""


def measure_speed() -> float | None:
    """None if the system's clock is too coarse for it. Takes about 60 ms, once NumPy is loaded."""
    limit_threads(1)
    import numpy as np

    matrix = np.ones((_ORDER, _ORDER))
    other = matrix.copy()
    product = matrix.copy()
    product_s = math.inf
    loop_s = math.inf
    for _ in range(_BURSTS):
        product_s = min(product_s, _best_time(lambda: np.matmul(matrix, other, out=product)))
        loop_s = min(loop_s, _best_time(_scalar_loop))
        time.sleep(_PAUSE_S)
    if product_s <= 0 or loop_s <= 0:
        return None
    return (_REFERENCE_PRODUCT_S / product_s * _REFERENCE_LOOP_S / loop_s) ** 0.5


def _scalar_loop() -> None:
    value = 0.5
    for _ in range(3000):
        value = 3.9 * value * (1.0 - value)


def _best_time(work: Callable[[], object]) -> float:
    times = []
    for _ in range(_TRIALS_IN_A_BURST):
        start = time.thread_time()
        work()
        times.append(time.thread_time() - start)
    return min(times)
