"""The ranks that run one task."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nican_fmo.model.arrays import Floats


@dataclass(frozen=True)
class Team:
    """Each rank computes a share. The leader alone has the sums, and the task's result."""

    comm: Any
    budget_bytes: float
    """What the task may take on each rank."""

    @property
    def leads(self) -> bool:
        return bool(self.comm.rank == 0)

    def sum(self, share: Floats) -> Floats:
        if self.comm.size == 1:
            return share
        whole = np.zeros_like(share)
        self.comm.Reduce(share, whole)
        return whole
