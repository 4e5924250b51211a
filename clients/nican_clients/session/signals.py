"""Requests to stop, which a rank acts on at its next safe point."""

import signal
import threading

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


def request_stop() -> None:
    _requested.set()


def stop_requested() -> bool:
    return _requested.is_set() or signal.SIGUSR1 in signal.sigpending()
