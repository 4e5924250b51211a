"""Workers that the executor starts itself, where the manager places them.

They stay for as long as the executor does, but hold cores only while it has calls: an idle
executor ends its job, and submits a new one for its next call.
"""

import shutil
import sys
import tempfile
import time
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from pathlib import Path

from nican.base.home import Home
from nican.base.processes import show_ending
from nican.errors import InputError, ManagerAway, NicanError
from nican.launch import landing
from nican.launch.ranks import Launch
from nican.launch.services import Services
from nican.launch.site import PYTHON, Site
from nican.protocol.replies import Jobs, JobStatus, Ok
from nican.protocol.requests import End, JobSpec, Submit
from nican.runs.run_folder import RunFolder
from nican.runs.submission import new_job_id
from nican.transport import connection_file
from nican_clients.futures.pool import MakeWorkers, Pool, WorkersLost
from nican_clients.futures.workers import Workers
from nican_clients.session.link import Link

_IDLE_S = 1.0
_ASK_S = 0.5
_ASK_WHILE_WAITING_S = 0.05
_MEND_S = 2.0
_SAY_AFTER_S = 4.0
"""Another executor of the same program gives its cores back sooner than this."""
_PARTING_S = 3.0
_PROGRAM = [*PYTHON, "-m", "nican_clients.futures.rank"]


class OwnPool(Pool):
    def __init__(self, spec: JobSpec, site: Site, make_workers: MakeWorkers) -> None:
        self._template = spec
        self._site = site
        self._make_workers = make_workers
        self._services = Services(Home.find(), site)
        self._spec: JobSpec | None = None
        """Of the present job."""
        self._status: JobStatus | None = None
        self._launch: Launch | None = None
        self._folder: Path | None = None
        self._own_link: Link | None = None
        self._attached: list[int] = []
        self._needed_at = time.monotonic()
        self._submitted_at = 0.0
        self._ask_at = 0.0
        self._mend_at = 0.0
        self._said: set[str] = set()
        self._has_started = False

    def tend(self, is_needed: bool) -> float:
        now = time.monotonic()
        if is_needed or (self._launch and not self.link and self._spec):
            self._needed_at = now
        self._check_launcher()
        if self._spec is None and (is_needed or not self._has_started):
            self._submit()
        elif self._spec and now - self._needed_at > _IDLE_S:
            self._end_job()
        if self._spec is None:
            return 10 * _ASK_S
        if now >= self._ask_at:
            self._ask(self._spec)
        if self.workers and self._status:
            self._attach(self._spec, self._status, self.workers)
        return max(0.0, self._ask_at - time.monotonic())

    def _submit(self) -> None:
        self._has_started = True
        self._services.start()
        self._services.wait_for_monitors()
        self._spec = self._services.confine(self._template.model_copy(update={"id": new_job_id()}))
        self._submitted_at = self._needed_at = time.monotonic()
        self._mend_at = self._submitted_at + _MEND_S
        self._ask_at = 0.0

    def _ask(self, spec: JobSpec) -> None:
        if time.monotonic() >= self._mend_at:
            self._services.mend()
            self._mend_at = time.monotonic() + _MEND_S
        self._ask_at = time.monotonic() + (_ASK_S if self._status else _ASK_WHILE_WAITING_S)
        try:
            [status] = self._services.channel.request(Submit(jobs=(spec,)), Jobs, _ASK_S).jobs
        except ManagerAway as away:
            self._services.start_manager()
            if self._status is None:
                self._say(str(away))
            return
        if status.state == "refused":
            raise InputError(status.reason)
        if status.state == "failed":
            raise NicanError(status.reason)
        if status.order == "stop" or status.state in ("stopped", "done"):
            raise NicanError("The job was cancelled.")
        if self._status and (status.order == "restart" or _nodes(status) != _nodes(self._status)):
            self.replace_workers(status.reason)
            raise WorkersLost(f"the manager moved the workers: {status.reason}")
        if status.state != "running":
            self._say(status.reason)
        elif self._status is None:
            self._status = status
            if self.workers is None or [slot.node for slot in self.workers.slots] != _nodes(status):
                self._end_ranks()
                self._start_ranks(status)

    def _say(self, reason: str) -> None:
        if time.monotonic() - self._submitted_at > _SAY_AFTER_S and reason not in self._said:
            self._said.add(reason)
            print(f"The Executor waits: {reason}", file=sys.stderr, flush=True)

    def _start_ranks(self, status: JobStatus) -> None:
        home = self._services.home
        on_other_nodes = not all(self._site.is_here(slot.host) for slot in status.slots)
        self.workers = self._make_workers(range(len(status.slots)), status.slots, on_other_nodes)
        self.usable_ranks = self.workers.ranks
        self._folder = Path(tempfile.mkdtemp(prefix="executor-", dir=home.folder))
        connection_file.publish(self._folder / "connection.json", self.workers.listener.connection)
        folder = RunFolder(self._folder)
        self._launch = Launch(_PROGRAM, status, folder, self._site, home, to_log=False)

    def _attach(self, spec: JobSpec, status: JobStatus, workers: Workers) -> None:
        """The manager hears of the ranks before they are ready, as an initializer may be slow."""
        if (identities := workers.identities) is None:
            return
        if self._own_link is None:
            machines = [self._site.machine_names(slot) for slot in status.slots]
            landing.check([workers.places[rank] for rank in workers.ranks], machines)
            self._remove_folder()
            self._own_link = Link(self._services.home, spec, status, identities)
            self._attached = []
        if identities != self._attached:
            self._own_link.attach(identities)
            self._attached = identities
        if workers.are_ready:
            self.link = self._own_link

    def _check_launcher(self) -> None:
        if self._launch is None or self._launch.exit_code is None:
            return
        ending = f"their launcher {show_ending(self._launch.exit_code)}"
        if self.workers and not self.workers.are_ready:
            raise BrokenExecutor(f"The workers did not start: {ending}. Try `nican doctor`.")
        self.replace_workers(ending)
        raise WorkersLost(ending)

    def replace_workers(self, why: str) -> None:
        self._end_ranks(patience_s=0)
        self._end_job()

    def _end_job(self) -> None:
        if self._spec:
            with suppress(NicanError):
                self._services.channel.request(End(job=self._spec.id, outcome="done"), Ok, _ASK_S)
        if self._own_link:
            self._own_link.close()
        self.link = self._own_link = self._spec = self._status = None

    def _end_ranks(self, patience_s: float = _PARTING_S) -> None:
        if self.workers:
            self.workers.dismiss()
            deadline = time.monotonic() + (patience_s if self.workers.are_ready else 0)
            while self._launch and self._launch.exit_code is None and time.monotonic() < deadline:
                time.sleep(0.005)
        if self._launch:
            self._launch.kill()
        self._remove_folder()
        self.workers = self._launch = None

    def _remove_folder(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder = None

    def close(self) -> None:
        self._end_ranks()
        self._end_job()
        self._services.close()


def _nodes(status: JobStatus) -> list[str]:
    return [slot.node for slot in status.slots]
