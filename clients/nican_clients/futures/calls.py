"""A submitted call, and its future."""

import pickle
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nican.protocol.work import Task
from nican_clients.futures.pickling import PackedCall, Piece


class CallFuture(Future[Any]):
    """A future that can go back from running to waiting, when its worker gives it back."""

    def __init__(self) -> None:
        super().__init__()
        self._turn = threading.RLock()
        self._workers = 0
        """How many hold it. A second one does if the first froze."""
        self._is_cancelled = False

    def running(self) -> bool:
        return self._workers > 0 and not self.done()

    def cancel(self) -> bool:
        with self._turn:
            if self._workers or self._is_cancelled or self.done():
                return self._is_cancelled
            self._is_cancelled = True
        if not super().cancel():
            return False
        self.set_running_or_notify_cancel()  # This wakes `wait` and `as_completed`.
        return True

    def claim(self) -> bool:
        """Whether it is still to be run. If so, it can no longer be cancelled."""
        with self._turn:
            if self._is_cancelled or self.done():
                return False
            self._workers += 1
            return True

    def release(self) -> None:
        with self._turn:
            self._workers -= 1


@dataclass(eq=False, slots=True)
class Call:
    task: Task
    packed: PackedCall
    pieces: list[Piece]
    takes_group: bool
    future: CallFuture = field(default_factory=CallFuture)
    interruptions: int = 0
    """How often all the workers ended while it ran."""

    @property
    def name(self) -> str:
        return f"task '{self.task.name}'" if self.takes_group else self.task.name

    def settle(self, outcome: bytes) -> None:
        try:
            returned, value = pickle.loads(outcome)
        except BaseException as error:
            error.add_note(f"While unpickling what {self.name} gave.")
            returned = False
            value = error
        if not returned:
            return self.fail(value)
        self._end(self.future.set_result, value)

    def fail(self, error: BaseException) -> None:
        self._end(self.future.set_exception, error)

    def _end(self, set_outcome: Any, value: Any) -> None:
        """Of two answers, the first counts."""
        self.pieces = []
        if self.future.claim():
            with suppress(InvalidStateError):
                set_outcome(value)
