"""From a job's table to the resolved job of each of its initial states."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nican_tdwp.model.constants import EV
from nican_tdwp.model.job import MAX_J, Accuracy, Initial, Job
from nican_tdwp.numerics.checks import check_resolved, check_stated
from nican_tdwp.numerics.for_collisions import resolve_collision
from nican_tdwp.numerics.for_levels import resolve_levels
from nican_tdwp.numerics.survey import Survey
from nican_tdwp.reactant.labels import harmonic_place
from nican_tdwp.reactant.minimum import find_reactant
from nican_tdwp.reactant.modes import Modes, normal_modes
from nican_tdwp.reactant.molecule import Reactant


@dataclass(frozen=True, eq=False)
class Study:
    """A checked job, with what is known of its reactant and its surface."""

    job: Job
    reactant: Reactant
    modes: Modes
    survey: Survey

    @staticmethod
    def of(job: Job, folder: Path) -> Study:
        reactant = find_reactant(job, folder)
        check_stated(job, reactant)
        return Study(job, reactant, normal_modes(reactant), Survey(reactant))

    @cached_property
    def resolved(self) -> list[Job]:
        """A job for each initial state, with every number stated."""
        return self.resolved_at(self.job.accuracy)

    def resolved_at(self, accuracy: Accuracy) -> list[Job]:
        job = self.job.changed({"accuracy": accuracy})
        jobs = [self.resolve(job, state) for state in job.initial]
        for each in jobs:
            check_resolved(each, self.reactant)
        return jobs

    def resolve(self, job: Job, state: Initial) -> Job:
        if job.compute == "levels":
            return resolve_levels(job, state, self.reactant, self.modes)
        return resolve_collision(job, state, self.survey, self.modes)

    def likely_J(self, job: Job) -> int:
        """About where a resolved job's sum over J will end."""
        state = job.initial[0]
        internal = harmonic_place(self.reactant, self.modes, state.level, state.L)[0]
        total = max(job.value("energies_ev")) * EV + internal + self.modes.frequencies.max() / 2
        guess = state.L + 4 + round(self.survey.highest_J(total))
        return min(guess, MAX_J if job.J_max is None else job.J_max)
