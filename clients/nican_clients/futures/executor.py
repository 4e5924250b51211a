"""A `concurrent.futures` executor whose calls the manager places."""

import atexit
import concurrent.futures
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar

from nican.base.units import MIB
from nican.launch.site import Site
from nican.launch.started import started_ranks
from nican.protocol.requests import JobSpec
from nican.protocol.work import MAX_RANKS, Demand, Task
from nican_clients.futures.calls import Call
from nican_clients.futures.dispatcher import Dispatcher
from nican_clients.futures.messages import Setup
from nican_clients.futures.own_pool import OwnPool
from nican_clients.futures.pickling import Packer, Piece, Seen, defined_in_main
from nican_clients.futures.pool import Pool
from nican_clients.futures.workers import Workers
from nican_clients.starting.naming import new_spec

if TYPE_CHECKING:
    from mpi4py import MPI

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_WORKER_BYTES = 64 * MIB

_has_used_its_ranks = False
"""The ranks that the user started exit with the first executor."""


class _Mapped(NamedTuple):
    """A function that `map` has packed once for all its calls."""

    function: Callable[..., Any]
    piece: Piece
    seen: Seen | None


class Executor(concurrent.futures.Executor):
    """Runs calls in worker processes, on this machine or on the nodes of the allocation.

    Under `mpiexec`, make it on every rank: rank 0 goes on, and the others become its workers.
    """

    def __init__(
        self,
        name: str | int | None = None,
        policy: str | None = None,
        comm: "MPI.Intracomm | None" = None,
        *,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        cores_per_worker: int = 1,
        time_limit_s: float | None = None,
        hostfile: str | PathLike[str] | None = None,
    ) -> None:
        if isinstance(name, Integral):  # As in ProcessPoolExecutor(4).
            max_workers = int(name)
        _check_arguments(max_workers, cores_per_worker, time_limit_s, initializer)
        comm = _ranks_to_join(comm)
        self._packer = Packer(defined_in_main() if comm else {})
        demand = Demand(rank_cores=int(cores_per_worker), rank_bytes=_WORKER_BYTES)
        spec = new_spec(name if isinstance(name, str) else None, demand, policy)
        setup = Setup(
            demand.rank_cores, time_limit_s, b"", list(sys.path), str(Path.cwd()), None, {}
        )
        if initializer and not (comm and comm.rank):
            packed, pieces = self._packer.call(self._packer.function(initializer), (*initargs,), {})
            setup = setup._replace(initializer=packed, pieces={p.key: p.data for p in pieces})
        make_workers = partial(Workers, setup, self._packer.is_in_use)
        pool: Pool
        if comm:
            from nican_clients.futures.joined_pool import JoinedPool

            pool = JoinedPool(comm, spec, max_workers, make_workers)
        else:
            spec = _one_rank_each(spec, max_workers)
            pool = OwnPool(spec, Site.find(Path(hostfile) if hostfile else None), make_workers)
        self._count = itertools.count(1)
        self._is_open = True
        self._lock = threading.Lock()
        self._dispatcher = Dispatcher(pool, time_limit_s)
        self._dispatcher.thread.start()
        self._finish = partial(_finish, self._dispatcher, pool, os.getpid())
        atexit.register(self._finish)
        weakref.finalize(self, self._dispatcher.close)  # As when a notebook's cell is run again.

    def submit(
        self, fn: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> concurrent.futures.Future[Result]:
        """Run `fn` on one worker. The manager learns how long calls of each function take."""
        function: Any = fn.function if isinstance(fn, _Mapped) else fn
        while isinstance(function, partial):
            function = function.func
        title = str(getattr(function, "__qualname__", type(function).__qualname__))[-100:]
        kind = f"{getattr(function, '__module__', '')}.{title}"[-200:]
        task = Task(name=f"call {next(self._count)} ({title})", kind=kind)
        return self._enqueue(task, fn, args, kwargs, takes_group=False)

    def submit_task(
        self, task: Task, fn: Callable[..., Result], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[Result]:
        """Run `fn(group, *args, **kwargs)` on the ranks, and with the memory, that `task` gets."""
        if not isinstance(task, Task):
            raise TypeError(f"submit_task takes a Task first, not {task!r}")
        return self._enqueue(task, fn, args, kwargs, takes_group=True)

    def map(
        self, fn: Callable[..., Result], *iterables: Iterable[Any], **options: Any
    ) -> Iterator[Result]:
        """As Python's own. `chunksize` has no effect, since the manager batches tiny calls."""
        # A generator may change an argument between two calls, but these cannot.
        is_fixed = all(type(items) in (list, tuple, range, itertools.repeat) for items in iterables)
        seen: Seen | None = {} if is_fixed and not options.get("buffersize") else None
        mapped: Any = _Mapped(fn, self._packer.function(fn), seen)
        return super().map(mapped, *iterables, **options)

    def _enqueue(
        self, task: Task, fn: Any, args: Any, kwargs: Any, takes_group: bool
    ) -> concurrent.futures.Future[Any]:
        if not self._is_open:
            raise RuntimeError("cannot schedule new futures after shutdown")
        try:
            if isinstance(fn, _Mapped):
                packed, pieces = self._packer.call(fn.piece, args, kwargs, fn.seen)
            else:
                packed, pieces = self._packer.call(self._packer.function(fn), args, kwargs)
        except Exception as error:
            error.add_note(f"While pickling {task.name}.")
            failed: concurrent.futures.Future[Any] = concurrent.futures.Future()
            failed.set_exception(error)
            return failed
        call = Call(task, packed, pieces, takes_group)
        with self._lock:
            if not self._is_open:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._dispatcher.submit(call)
        return call.future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_open = False
            self._dispatcher.close(cancel=cancel_futures)
        if wait:
            self._finish()
            atexit.unregister(self._finish)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._dispatcher.close(kill=True)
        self.shutdown(cancel_futures=error is not None)


def _finish(dispatcher: Dispatcher, pool: Pool, owner_pid: int) -> None:
    """Wait for the calls, unless Ctrl-C says otherwise. The workers do not hear it themselves."""
    if os.getpid() != owner_pid or threading.current_thread() is dispatcher.thread:
        return
    ends_by_ctrl_c = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    dispatcher.close(kill=ends_by_ctrl_c and not threading.main_thread().is_alive())
    try:
        dispatcher.ended.wait()
    except KeyboardInterrupt:
        dispatcher.close(kill=True)
        dispatcher.ended.wait()
        raise
    finally:
        pool.leave()


def _ranks_to_join(comm: "MPI.Intracomm | None") -> "MPI.Intracomm | None":
    """The ranks that the user started for this executor, if there are any."""
    global _has_used_its_ranks
    if _has_used_its_ranks:
        return None
    if comm is None and ("mpi4py.MPI" in sys.modules or (started_ranks() or 1) > 1):
        from mpi4py import MPI

        from nican_clients.starting.joining import refuse_split_world

        refuse_split_world()
        comm = MPI.COMM_WORLD
    if comm is None or comm.size == 1:
        return None
    _has_used_its_ranks = True
    return comm


def _one_rank_each(spec: JobSpec, max_workers: int | None) -> JobSpec:
    """The paper's policies would otherwise make one group of each node's workers."""
    policy = spec.policy
    if policy and policy.groups.cores is None:
        policy = policy.model_copy(update={"groups": policy.groups.model_copy(update={"cores": 1})})
    return spec.model_copy(update={"ranks": max_workers and int(max_workers), "policy": policy})


def _check_arguments(
    max_workers: object, cores_per_worker: object, time_limit_s: object, initializer: object
) -> None:
    counts = {"cores_per_worker": cores_per_worker}
    if max_workers is not None:
        counts["max_workers"] = max_workers
    for name, count in counts.items():
        if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_RANKS:
            raise ValueError(f"{name} is {count!r}. Give a whole number from 1 to {MAX_RANKS:,}.")
    if time_limit_s is not None and not (
        isinstance(time_limit_s, Real) and float(time_limit_s) > 0
    ):
        raise ValueError(f"time_limit_s is {time_limit_s!r}. Give a number of seconds above 0.")
    if initializer is not None and not callable(initializer):
        raise TypeError(f"initializer is {initializer!r}. Give a function, without calling it.")
