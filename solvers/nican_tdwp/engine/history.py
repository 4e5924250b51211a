"""What a propagation hands back: the packet over time, and how the run went."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class PacketHistory:
    """The packet over time. Every array has one entry for each time along its first axis."""

    times: np.ndarray
    density_R: np.ndarray
    """The probability on each point of R."""
    density_R3: np.ndarray
    """The probability on each point of the interaction region's R3 grid."""
    reactive: np.ndarray
    """Im sum conj(S) dS/dR3 / m3 at each energy, where S = sum of exp(i E t) psi(t) dt so far."""
    nonreactive: np.ndarray
    """The same for the net flux outwards through the surface in R."""
    exchange: np.ndarray
    """The part of `reactive` in which X takes Y's place: for a diatom, the flux of XN + Y."""

    @property
    def norm(self) -> np.ndarray:
        return self.density_R.sum(axis=1)

    def followed_by(self, later: PacketHistory) -> PacketHistory:
        return PacketHistory(
            **{name: np.concatenate([old, vars(later)[name]]) for name, old in vars(self).items()}
        )

    def up_to(self, entries: int) -> PacketHistory:
        return PacketHistory(**{name: values[:entries] for name, values in vars(self).items()})


@dataclass(frozen=True)
class Propagated:
    history: PacketHistory
    steps: int
    died_away: bool
    """Whether the problem's own test ended the run, not its limit of steps."""
    seconds_per_step: float
    setup_seconds: float
    details: dict[str, Any] = field(default_factory=dict)
    """The layout, `kcol`, the exchange and the device, for the result."""
    on_products: dict[str, np.ndarray] = field(default_factory=dict)
    """S at each product's points, on (energy, K, surface, node of beta_Y, point in R)."""
    rounded_steps: dict[int, int] = field(default_factory=dict)
    """By the bits of their messages, the steps that did not travel in single precision."""

    @property
    def reactive(self) -> np.ndarray:
        return self.history.reactive[-1]

    @property
    def nonreactive(self) -> np.ndarray:
        return self.history.nonreactive[-1]


def steps_key(bits: int) -> str:
    """The name of an entry of `rounded_steps` in a checkpoint, and in a result."""
    return f"steps_in_{bits}_bits"
