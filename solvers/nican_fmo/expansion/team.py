"""The ranks that run one task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nican.errors import NicanError
from nican_fmo.model.arrays import Floats

Found = TypeVar("Found")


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
        """Return the sum of all ranks' shares on the leader, and zeros on the others."""
        if self.comm.size == 1:
            return share
        whole = np.zeros_like(share)
        self.comm.Reduce(share, whole)
        return whole

    def iterate(
        self, share: Callable[..., Floats], iteration: Callable[[Callable[..., Floats]], Found]
    ) -> Found | None:
        """Run an iteration on the leader, while the others serve it. They return None.

        `iteration` is given a function that calls `share` on every rank and sums the results.
        Only the leader decides when to stop, so ranks that round differently stay in step. If the
        iteration fails, all ranks raise its error.
        """
        if self.comm.size == 1:
            return iteration(share)
        if not self.leads:
            while isinstance(request := self.comm.bcast(None), tuple):
                self.sum(share(*request))
            if request is not None:
                raise NicanError(request)
            return None

        def whole(*arguments: Any) -> Floats:
            self.comm.bcast(arguments)
            return self.sum(share(*arguments))

        try:
            found = iteration(whole)
        except NicanError as error:
            self.comm.bcast(str(error))
            raise
        self.comm.bcast(None)
        return found
