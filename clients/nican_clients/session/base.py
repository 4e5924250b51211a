"""What the session of a whole job and that of one task have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from mpi4py import MPI

from nican.protocol.work import Candidate, Slot
from nican_clients.session.tuner import Tuner


class BaseSession(ABC):
    """Ranks that work together. Code written for this runs as a whole job or as one task."""

    def __init__(self, comm: MPI.Intracomm, slots: Sequence[Slot], out: Path | None) -> None:
        self.comm = comm
        self.slots = tuple(slots)
        """For each rank of `comm`, its node, threads, share and GPU."""
        self.out = out
        """The run's folder, if it has one."""

    @property
    def threads(self) -> int:
        """How many threads this rank may use."""
        return self.slots[self.comm.rank].threads

    def stop_requested(self) -> bool:
        """Whether any rank was asked to stop. Call it on every rank alike."""
        asked = self.stop_requested_here()
        if self.comm.size == 1:
            return asked
        return bool(self.comm.allreduce(asked, MPI.LOR))

    def give_up_requested(self) -> bool:
        """Whether the manager wants this task left, to run it elsewhere. Call it on every rank.

        If so, raise `nican.errors.Abandoned` on every rank. A whole job is never asked.
        """
        return False

    @abstractmethod
    def stop_requested_here(self) -> bool:
        """Whether this rank was asked to stop. The others may not know yet."""

    @abstractmethod
    def note(self, text: str) -> None:
        """Show the user one line."""

    @abstractmethod
    def progress(self, label: str, done: int, total: int) -> None:
        """Say how far the work has come."""

    @abstractmethod
    def tuner(self, key: str, candidates: Sequence[Candidate]) -> Tuner:
        """Start tuning among `candidates`, best guess first. Call it on every rank alike.

        `key` names the problem's shape; the manager remembers the best choice under it.
        """
