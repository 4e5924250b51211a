"""Workers that the user started, as the further ranks of `mpiexec python program.py`."""

import sys
from contextlib import ExitStack

from mpi4py import MPI

from nican.base.processes import identity
from nican.errors import NicanError
from nican.protocol.requests import JobSpec
from nican.transport.connection_file import Connection
from nican_clients.futures.keeper import Keeper
from nican_clients.futures.pool import MakeWorkers, Pool
from nican_clients.futures.runner import Runner
from nican_clients.session.waiting import on_first
from nican_clients.starting.aborting import abort, ending_all_on_error
from nican_clients.starting.joining import join

_LOOK_S = 0.5
_JOINING_S = 60.0


class JoinedPool(Pool):
    def __init__(
        self, comm: MPI.Intracomm, spec: JobSpec, max_workers: int | None, make_workers: MakeWorkers
    ) -> None:
        """Returns on rank 0 alone. The other ranks work until the executor ends, and then exit."""
        self._comm = comm
        self._stack = ExitStack()
        ranks = range(1, comm.size)
        groups = tuple((rank,) for rank in ranks[:max_workers])
        spec = spec.model_copy(update={"groups": groups})
        with ending_all_on_error(comm):
            own_comm = comm.Dup()
            self._session = self._stack.enter_context(join(comm, spec))
            slots = self._session.slots
            on_other_nodes = len(set(comm.allgather(MPI.Get_processor_name()))) > 1

            def listen() -> Connection:
                self.workers = make_workers(ranks, slots, on_other_nodes)
                return self.workers.listener.connection

            connection = on_first(comm, listen)
            if comm.rank > 0:
                Keeper(comm.rank, Runner(forked=True), own_comm).serve(connection)
                self._stack.close()
        if comm.rank > 0:
            raise SystemExit
        self.usable_ranks = [rank for (rank,) in groups]
        self._attached: list[int] = []

    def tend(self, is_needed: bool) -> float:
        workers = self.workers
        link = self._session.link
        assert workers is not None and link is not None
        if self._session.cancelled:
            raise NicanError("The job was cancelled.")
        if workers.are_ready:
            if (identities := workers.identities) and identities != self._attached:
                link.attach([identity(), *identities])
                self._attached = identities
            self.link = link
        return _LOOK_S

    def replace_workers(self, why: str) -> None:
        print(f"The Executor must end the program, as {why}", file=sys.stderr)
        abort(self._comm, 1)

    def close(self) -> None:
        if self.workers:
            self.workers.dismiss(_JOINING_S)

    def leave(self) -> None:
        self._stack.close()
