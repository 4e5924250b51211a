"""The ranks that run one task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nican.errors import Abandoned, NicanError
from nican_fmo.model.arrays import Floats

Found = TypeVar("Found")


@dataclass(frozen=True)
class Team:
    """Each rank computes a share. The leader alone has the sums, and the task's result."""

    comm: Any
    budget_bytes: float
    """What the task may take on each rank."""
    must_give_up: Callable[[], bool] = lambda: False
    """The leader asks this between iterations: the manager may have a better place for the task."""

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
        iteration fails or is given up, all ranks raise its error.
        """
        if not self.leads:
            while isinstance(request := self.comm.bcast(None), tuple):
                self.sum(share(*request))
            if request is not None:
                raise request
            return None

        def whole(*arguments: Any) -> Floats:
            if self.must_give_up():
                raise Abandoned
            self._tell_others(arguments)
            return self.sum(share(*arguments))

        try:
            found = iteration(whole)
        except NicanError as error:
            self._tell_others(NicanError(str(error)))
            raise
        except Abandoned:
            self._tell_others(Abandoned())
            raise
        self._tell_others(None)
        return found

    def _tell_others(self, request: object) -> None:
        if self.comm.size > 1:
            self.comm.bcast(request)
