"""The manager's process: reads the clock and the socket, feeds the core, journals, and answers."""

import logging
import signal
import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import cast

from nican.base.home import Home, already_running
from nican.base.limits import raise_open_files
from nican.base.locks import LockBusy
from nican.core.dispatch import Send
from nican.core.state import Core
from nican.errors import InputError, NicanError
from nican.manager.history_file import HistoryFile
from nican.manager.journal import Journal
from nican.manager.standing import Standing
from nican.protocol import codec
from nican.protocol.policy_file import load_policy
from nican.protocol.replies import Ok, Refusal, Reply
from nican.protocol.requests import ListenWidely, Reload, Request, Stop
from nican.transport import connection_file
from nican.transport.listener import LOOPBACK, Listener

log = logging.getLogger("nican.manager")

_TICK_S = 0.2
_THINK_S = 0.004
"""A policy searches this long at a time, so that a request never waits much longer."""
_LONGEST_STEP_S = 2.0
"""Time beyond this between two turns was spent suspended, and must not make others look silent."""
_SAVE_HISTORY_S = 60.0
_MESSAGES_PER_TURN = 16
_UNUSED_S = 30.0
"""A private manager leaves after this long without a first job."""
_IDLE_S = 2.0
"""And after this long without a further job."""


@dataclass(frozen=True)
class ManagerOptions:
    policy: str | None = None
    listen: str = LOOPBACK
    private: bool = False
    metrics: str | None = None


def serve(home: Home, options: ManagerOptions) -> None:
    policy = load_policy(options.policy)
    raise_open_files()
    home.make()
    home.check_room()
    with ExitStack() as stack:
        try:
            stack.enter_context(home.manager_lock.held(timeout_s=0.5))
        except LockBusy:
            raise already_running(home) from None
        except OSError as error:
            raise home.unwritable(error) from None
        history = HistoryFile(home.history)
        journal = Journal(home.journal)
        listener = Listener(options.listen)
        stack.callback(listener.close)
        core = Core(policy, history.history, 0.0, journal.recovered)
        daemon = _Daemon(home, core, listener, journal, history, options)
        connection_file.publish(home.connection, listener.connection)
        stack.callback(home.connection.unlink, missing_ok=True)
        log.info("listening on %s", ", ".join(listener.connection.addresses))
        if not options.private:
            Standing.here(options.policy, options.listen, options.metrics).record(home)
        daemon.run()
        if options.private:  # Its drains end with it, as no one could undo them.
            journal.rewrite(job.record() for job in core.jobs.values())
        else:
            home.standing.unlink(missing_ok=True)


class _Daemon:
    def __init__(
        self,
        home: Home,
        core: Core,
        listener: Listener,
        journal: Journal,
        history: HistoryFile,
        options: ManagerOptions,
    ) -> None:
        self.home = home
        self.core = core
        self.listener = listener
        self.journal = journal
        self.history = history
        self.options = options
        self.now = 0.0
        self.stopping = False
        self.metrics = None
        if options.metrics:
            from nican.manager.metrics import Metrics

            self.metrics = Metrics(options.metrics)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "stopping", True))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    def run(self) -> None:
        clock = time.monotonic()
        tick_at = 0.0
        save_at = _SAVE_HISTORY_S
        while not self.stopping:
            wait_s = 0.001 if self.core.is_thinking else max(0.001, tick_at - self.now)
            frames = self.listener.receive(wait_s, _MESSAGES_PER_TURN)
            before = clock
            clock = time.monotonic()
            self.now += min(clock - before, _LONGEST_STEP_S)
            sends = self._handle(frames)
            if not frames or self.now >= tick_at:
                sends += self.core.think(self.now, _THINK_S)
            if self.now >= tick_at:
                tick_at = self.now + _TICK_S
                sends += self.core.tick(self.now)
                self._tick()
            ended_a_job = self._journal()
            for send in sends:
                sender, serial = cast(tuple[bytes, int], send.to)
                self.listener.send(sender, codec.encode(serial, send.reply))
            if ended_a_job or self.now >= save_at:
                save_at = self.now + _SAVE_HISTORY_S
                self._save_history()
        self._save_history()

    def _handle(self, frames: list[tuple[bytes, bytes]]) -> list[Send]:
        sends = []
        received = []
        for sender, frame in frames:
            try:
                serial, request = codec.decode_request(frame)
            except codec.Malformed as error:
                sends.append(Send((sender, error.serial), Refusal(text=str(error))))
                continue
            if reply := self._about_daemon(request):
                sends.append(Send((sender, serial), reply))
            else:
                received.append(((sender, serial), request))
        return sends + self.core.handle_all(received, self.now)

    def _about_daemon(self, request: Request) -> Reply | None:
        if isinstance(request, Stop):
            unneeded = self.options.private and not self.core.jobs
            if unneeded or not request.only_private_and_idle:
                self.stopping = True
            return Ok(text="stopping" if self.stopping else "")
        if isinstance(request, ListenWidely):
            if self.options.private:  # A standing one listens where its owner said.
                self.listener.listen_widely()
                connection_file.publish(self.home.connection, self.listener.connection)
            return Ok()
        if isinstance(request, Reload):
            try:
                self.core.adopt(load_policy(self.options.policy))
            except InputError as error:
                return Refusal(text=f"{error}\nThe manager keeps its old policy.")
            return Ok(text=f"The policy is {self.core.policy.policy}.")
        return None

    def _tick(self) -> None:
        core = self.core
        if self.metrics:
            self.metrics.update(core, self.now)
        if self.options.private and not core.jobs:
            patience_s = _IDLE_S if core.ended else _UNUSED_S
            if self.now - core.idle_since > patience_s:
                self.stopping = True

    def _journal(self) -> bool:
        """Store the core's latest decisions, and return whether one of them ended a job."""
        records = self.core.take_records()
        try:
            if records and self.journal.needs_rewrite:
                self.journal.rewrite(self.core.all_records())
            elif records:
                self.journal.append(records)
        except OSError as error:
            raise NicanError(
                f"Cannot write {self.home.journal}: {error.strerror}. Mend that, and start the "
                "manager again."
            ) from None
        return any(not record.in_force for record in records)

    def _save_history(self) -> None:
        try:
            self.history.save()
        except (OSError, NicanError, LockBusy) as error:
            log.warning("the history will be saved later: %s", error)
