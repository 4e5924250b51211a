"""Requests to stop, which a rank acts on at its next safe point."""

import signal
import threading

_requested = threading.Event()


def catch_stop_requests(*more: signal.Signals) -> None:
    for number in (signal.SIGTERM, signal.SIGUSR1, *more):
        signal.signal(number, lambda *_: _requested.set())


def stop_requested() -> bool:
    return _requested.is_set()
