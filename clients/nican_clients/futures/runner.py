"""The process that makes a worker's calls. Its keeper replaces it if it dies."""

import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from nican.base.processes import descendants, die_with_parent, identity
from nican.launch.children import Children
from nican_clients.futures.calling import Caller
from nican_clients.futures.messages import Order, Setup
from nican_clients.session.measuring import Meter

_PARTING_S = 1.0


class Runner:
    """The keeper's handle on the process."""

    def __init__(self, forked: bool) -> None:
        """A fork has all that the user's script defined on this rank. Else Python starts anew."""
        self.pipe, far_end = Pipe()
        self.exit_code: int | None = None
        self._process: subprocess.Popen[bytes] | None = None
        if forked:
            _flush_output()
            self.pid = os.fork()
            if self.pid == 0:
                self.pipe.close()
                _serve_in_fork(far_end)
        else:
            descriptor = far_end.fileno()
            code = f"__import__('{__name__}', fromlist=['serve']).serve({descriptor})"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code], pass_fds=[descriptor]
            )
            self.pid = self._process.pid
        far_end.close()

    def has_ended(self) -> bool:
        if self._process:
            self.exit_code = self._process.poll()
        elif self.exit_code is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            if ended:
                self.exit_code = os.waitstatus_to_exitcode(status)
        return self.exit_code is not None

    def end(self, gently: bool) -> int:
        """Returns its exit code. An idle runner ends by itself once its pipe closes."""
        family = descendants(self.pid) if self.exit_code is None else []
        self.pipe.close()
        deadline = time.monotonic() + _PARTING_S
        while gently and not self.has_ended() and time.monotonic() < deadline:
            time.sleep(0.002)
        if not self.has_ended():
            family.insert(0, self.pid)
        for pid in family:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        while not self.has_ended():
            time.sleep(0.002)
        assert self.exit_code is not None
        return self.exit_code


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    _serve(Connection(descriptor))


def _serve_in_fork(pipe: Connection) -> NoReturn:
    """The rank's own code and exit handlers must not run a second time here."""
    try:
        _serve(pipe)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _serve(pipe: Connection) -> None:
    own_pid = os.getpid()
    die_with_parent()
    children = Children(end_with_job=True, all_descendants=True)
    with children.of_tasks(), suppress(EOFError, ConnectionError):
        setup: Setup = pipe.recv()
        caller = Caller(setup)
        failure = caller.prepare()
        _flush_output()
        pipe.send((identity(), failure))
        meter = Meter()
        while True:
            order: Order
            order, last_start = pipe.recv()
            caller.take_pieces(order)
            meter.start()
            for call in order.calls:
                _, outcome = caller.call(call, order.ranks)
                _flush_output()
                if os.getpid() != own_pid:  # The call forked, and this is its child.
                    os._exit(0)
                pipe.send_bytes(outcome)
                del outcome
                if time.monotonic() >= last_start:  # The keeper gives the other calls back.
                    break
            pipe.send_bytes(b"")
            pipe.send_bytes(pickle.dumps(meter.stop()))


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):  # A call may have closed it.
            stream.flush()
