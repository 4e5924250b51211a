"""A job together with the services that it uses while it runs."""

from dataclasses import dataclass

from nican.core.history import Costs
from nican.core.jobs.job import ManagedJob
from nican.core.phase import Phase
from nican.core.tuning import Tuning
from nican.protocol.replies import JobState


@dataclass
class Tenant:
    job: ManagedJob
    costs: Costs
    phase: Phase | None = None
    """The latest, which may be over."""
    tuning: Tuning | None = None
    could_grow: bool = False
    """A restart would bring the job enough further cores to be worth it."""

    @property
    def open_phase(self) -> Phase | None:
        return self.phase if self.phase and not self.phase.over else None

    def stop_running(self, state: JobState, reason: str, now: float) -> None:
        self.job.move(state, reason, now)
        self.phase = None
        self.tuning = None
        self.could_grow = False
