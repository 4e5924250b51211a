"""What the dispatcher needs of whoever provides its workers and their cores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from nican.protocol.work import Slot
from nican_clients.futures.workers import Workers
from nican_clients.session.link import Link

MakeWorkers = Callable[[Sequence[int], Sequence[Slot], bool], Workers]
"""Takes their ranks, the job's slots, and whether any is on another node."""


class WorkersLost(Exception):
    """All the ranks have ended, with whatever they ran. The pool will start others."""


class Pool(ABC):
    workers: Workers | None = None
    usable_ranks: Sequence[int] = ()
    link: Link | None = None
    """Present while the workers are ready and the manager has granted their cores."""

    @abstractmethod
    def tend(self, is_needed: bool) -> float:
        """Look after the ranks and the job. Returns within how many seconds to call it again.

        Raises `WorkersLost`, or any other error if there will be no more workers.
        """

    @abstractmethod
    def replace_workers(self, why: str) -> None:
        """End the ranks, as some are stuck or the manager has better places for them."""

    @abstractmethod
    def close(self) -> None:
        """End the workers."""

    def leave(self) -> None:  # noqa: B027
        """After `close`, do what is left for the program's own thread, such as calls to MPI."""
