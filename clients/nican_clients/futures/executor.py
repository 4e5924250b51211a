"""A `concurrent.futures` executor whose calls the manager places on this program's MPI ranks."""

import atexit
import concurrent.futures
import queue
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from mpi4py import MPI

from nican.protocol.work import Task
from nican_clients.futures import workers
from nican_clients.futures.dispatcher import Call, Dispatcher
from nican_clients.starting.aborting import ending_all_on_error
from nican_clients.starting.joining import join, new_spec

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Executor(concurrent.futures.Executor):
    """Use it as `with Executor() as executor:` on every rank.

    Rank 0 runs the block and the other ranks run the calls, then exit with the block. On one
    rank, a thread runs the calls. Calls and results are pickled and travel by MPI.
    """

    def __init__(
        self,
        name: str | None = None,
        policy: str | None = None,
        comm: MPI.Intracomm = MPI.COMM_WORLD,
    ) -> None:
        groups = tuple((rank,) for rank in range(1, comm.size)) or ((0,),)
        spec = new_spec(name, None, policy).model_copy(update={"groups": groups})
        self._stack, self._comm = ExitStack(), comm.Dup()
        self._calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._count, self._open, self._lock = 0, True, threading.Lock()
        with ending_all_on_error(comm):
            session = self._stack.enter_context(join(comm, spec))
            if comm.rank:
                workers.serve(session, self._comm)
                self._stack.close()
        if comm.rank:
            raise SystemExit
        assert session.link
        self._dispatcher = Dispatcher(self._comm, session.link, self._calls)
        self._threads = [threading.Thread(target=self._dispatcher.run, daemon=True)]
        if comm.size == 1:
            self._threads.append(
                threading.Thread(target=workers.serve, args=(session, self._comm), daemon=True)
            )
        for thread in self._threads:
            thread.start()
        atexit.register(self.shutdown)

    def submit(
        self, fn: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> concurrent.futures.Future[Result]:
        """Run `fn` on one rank. The manager learns how long calls of each function take."""
        kind = f"{getattr(fn, '__module__', '')}.{getattr(fn, '__qualname__', 'call')}"[-200:]
        return self._enqueue(
            Task(name=f"call {self._count + 1}", kind=kind), False, fn, args, kwargs
        )

    def submit_task(
        self, task: Task, fn: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[Result]:
        """Run `fn(group, *args, **kwargs)` on the ranks, and with the memory, that `task` gets."""
        if not isinstance(task, Task):
            raise TypeError(f"submit_task takes a Task first, not {task!r}")
        return self._enqueue(task, True, fn, args, kwargs)

    def _enqueue(
        self, task: Task, grouped: bool, fn: Callable[..., Result], args: Any, kwargs: Any
    ) -> concurrent.futures.Future[Result]:
        future: concurrent.futures.Future[Result] = concurrent.futures.Future()
        with self._lock:
            if not self._open:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._count += 1
            try:
                self._calls.put(Call(task, workers.pack(grouped, fn, args, kwargs), future))
            except Exception as error:
                future.set_exception(error)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._dispatcher.cancelling |= cancel_futures
        with self._lock:
            if self._open:
                self._open = False
                self._calls.put(None)
        if wait:
            for thread in self._threads:
                thread.join()
            self._stack.close()
            atexit.unregister(self.shutdown)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.shutdown(cancel_futures=error is not None)
