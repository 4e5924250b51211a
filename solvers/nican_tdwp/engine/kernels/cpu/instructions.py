"""The types that the intrinsics of `lines` and `products` work on.

Numba's own vectoriser does not keep a panel of a matrix product in registers, and BLAS is slow on
blocks this small and cannot gather, so those modules write their own vector instructions. They work
on lines: eight complex64 lanes, which fill one cache line. Memory is addressed in bytes.
"""

from llvmlite import ir
from numba import types

from nican_tdwp.engine.layout import LANES

# LLVM's types.
FLOAT = ir.FloatType()
LINE = ir.VectorType(FLOAT, 2 * LANES)
HALF = ir.VectorType(FLOAT, LANES)
"""One real number for each lane."""

# Numba's types, for the arguments of an intrinsic.
ADDRESS = types.int64
COUNT = types.int64
NUMBER = types.float32
