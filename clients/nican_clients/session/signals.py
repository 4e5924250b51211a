"""Requests to stop, which a rank acts on at its next safe point."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from nican.errors import Interrupted

_CTRL_C_GRACE_S = 2.0
_GRACE_S = 600.0
_requested = threading.Event()


def hold_stop_requests() -> None:
    """Call before any thread starts. A launcher's SIGUSR1 then stays pending until it is looked at.

    Launchers send it to a rank's whole process group. Programs that tasks start inherit this
    mask, so that they finish their work, and their death cannot pass for a result.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])


def catch_stop_requests(*more: signal.Signals) -> None:
    numbers = [signal.SIGTERM, signal.SIGUSR1, *more]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda *_: request_stop())


@contextmanager
def putting_off_stops() -> Iterator[None]:
    """In someone else's program, let the block store its state before a signal has its effect.

    Ctrl-C, SIGTERM and SIGHUP become a request to stop. They act as usual when the block ends, when
    its grace runs out, or when they come again. A program's own handlers are left alone.
    """
    before = {
        number: signal.getsignal(number)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
    }
    pending: dict[int, threading.Timer] = {}

    def put_off(number: int, _: object) -> None:
        if pending:
            act()
            return
        grace_s = _CTRL_C_GRACE_S if number == signal.SIGINT else _GRACE_S
        pending[number] = threading.Timer(grace_s, os.kill, (os.getpid(), number))
        pending[number].start()
        request_stop()

    def act() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)
        if pending:
            signalled, timer = pending.popitem()
            timer.cancel()
            _requested.clear()
            signal.raise_signal(signalled)

    for number in before:
        signal.signal(number, put_off)
    try:
        yield
    except Interrupted:
        if not pending:
            raise
    finally:
        act()


def request_stop() -> None:
    _requested.set()


def stop_requested() -> bool:
    return _requested.is_set() or signal.SIGUSR1 in signal.sigpending()
