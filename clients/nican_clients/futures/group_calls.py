"""Calls on several ranks. The ranks make them themselves, as only they are joined by MPI."""

from collections.abc import Callable
from functools import partial

from mpi4py import MPI

from nican.launch.children import Children
from nican.launch.leftovers import unlink_own_mpich_files
from nican_clients.futures.calling import Caller
from nican_clients.futures.messages import GroupFailed, Order, Report, Setup
from nican_clients.futures.pickling import dumps_outcome, held_pieces
from nican_clients.session.groups import Groups
from nican_clients.session.measuring import Usage
from nican_clients.session.waiting import wait


class GroupCalls:
    def __init__(
        self, comm: MPI.Intracomm | None, setup: Setup, send: Callable[[object], None]
    ) -> None:
        if comm is None:  # The executor's own ranks have only just started MPI.
            comm = MPI.COMM_WORLD
            wait(comm.Ibarrier())
            unlink_own_mpich_files()
        self._groups = Groups(comm)
        self._caller = Caller(setup)
        self._children = Children(end_with_job=True)
        self._send = send
        self._failure: str | None = None
        """Of the initializer, once it has run in this process."""

    def run(self, order: Order) -> None:
        with self._children.of_tasks():
            if self._failure is None:
                self._failure = self._caller.prepare()
            self._caller.take_pieces(order)
            outcome, finished = self._groups.run(0, order.ranks, partial(self._call, order))
        held_pieces.clear()
        if self._groups.comm.rank == order.ranks[0]:
            usage = Usage(**finished.model_dump(include=set(Usage._fields)))
            self._send(Report(order.ranks[0], [outcome], 1, usage))

    def _call(self, order: Order, comm: MPI.Intracomm) -> bytes:
        """The first exception on any rank, or else this rank's result."""
        [call] = order.calls
        own_comm = comm.Dup()  # What a failed call left unreceived must not reach the next one.
        if self._failure:
            returned = False
            outcome = dumps_outcome(False, RuntimeError(self._failure))
        else:
            returned, outcome = self._caller.call(call, order.ranks, own_comm)
        if not returned:
            self._send(GroupFailed(order.number, outcome))
        wait(comm.Ibarrier())
        failures = list(filter(None, comm.allgather(None if returned else outcome)))
        if failures:
            return failures[0]
        own_comm.Free()
        return outcome
