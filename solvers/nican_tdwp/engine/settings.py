"""What a propagation is told beyond its physics."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineSettings:
    """How to run. None of these changes the result beyond rounding, which `bits` may coarsen."""

    device: str = "auto"
    kcol: int | None = None
    """Columns in a block, or None to tune it."""
    exchange: str | None = None
    """A name from `exchange_kinds`, or None to tune it."""
    checkpoint_every_s: float = 600.0
    bits: int | None = 32
    """Those of a real number in a message: 16, 20, 24, 32, or None to tune them."""
    fewest_bits: int = 16
    """The tuner chooses between these and 32."""
