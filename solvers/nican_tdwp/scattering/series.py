"""Probabilities, cross sections and rates of several collisions, computed side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nican_clients import Session
from nican_tdwp.model.constants import Array
from nican_tdwp.model.job import MAX_J
from nican_tdwp.numerics.accuracy import TARGETS
from nican_tdwp.reactant.spectrum import Level
from nican_tdwp.scattering import sums
from nican_tdwp.scattering.amplitudes import Amplitudes
from nican_tdwp.scattering.collision import Collision
from nican_tdwp.scattering.rates import with_rates
from nican_tdwp.scattering.results import CrossSections, Record
from nican_tdwp.scattering.runs import Propagation, run_alone, run_as_tasks

Starts = Mapping[str, tuple[Collision, Level]]
"""By a name that tells them apart in the manager's lists."""

_ENERGIES_AT_ONCE = 400_000
"""Every rank gets the records of all the tasks in a batch, which this keeps to some 100 MB."""
_SUMMED = {
    "probability",
    "probability_error",
    "abstraction_probability",
    "exchange_probability",
    "time_error",
}


def probabilities(session: Session, starts: Starts) -> list[Record]:
    runs = [
        Propagation(name, collision, level, collision.stated_channel(level.reflection))
        for name, (collision, level) in starts.items()
    ]
    records = [run_alone(session, runs[0])] if len(runs) == 1 else run_as_tasks(session, runs)
    return [_with_allowance(run, record) for run, record in zip(runs, records, strict=True)]


def _with_allowance(run: Propagation, record: Record) -> Record:
    """One run cannot see the error of its basis and its step. Only the convergence mode does."""
    job = run.collision.job
    atoms = len(run.collision.reactant.system.masses)
    if job.convergence:
        return record
    unseen = TARGETS[job.accuracy].allowance(record.probability, atoms)
    return replace(record, probability_error=record.probability_error + unseen)


def cross_sections(session: Session, starts: Starts, likely_J: int) -> list[CrossSections]:
    """Raise J in rounds until every sum has converged. Where it ends does not depend on them."""
    series = [_Series(name, *start) for name, start in starts.items()]
    count = max(4, round(0.6 * likely_J))
    energies = len(series[0].collision.energies)
    at_once = max(_ENERGIES_AT_ONCE // (energies + 50), 4 * session.comm.size)
    while runs := [(one, run) for one in series for run in one.next_runs(count)]:
        for first in range(0, len(runs), at_once):
            batch = runs[first : first + at_once]
            records = run_as_tasks(session, [run for _, run in batch])
            for (one, run), record in zip(batch, records, strict=True):
                one.add(run, record)
        count = max(2, session.comm.size, likely_J // 10)
    return [one.result() for one in series]


class _Series:
    """The sum over J for one collision."""

    def __init__(self, name: str, collision: Collision, level: Level) -> None:
        self.name = name
        self.collision = collision
        self.level = level
        self.limit = MAX_J if collision.job.J_max is None else collision.job.J_max
        self.by_J: list[_Term] = []
        self.density: dict[str, Any] | None = None

    def next_runs(self, count: int) -> list[Propagation]:
        if self._converged_at() is not None:
            return []
        return [
            Propagation(f"{self.name}, {channel}", self.collision, self.level, channel)
            for J in range(len(self.by_J), min(len(self.by_J) + count, self.limit + 1))
            for channel in self.collision.channels(J, self.level.reflection)
        ]

    def add(self, run: Propagation, record: Record) -> None:
        if len(self.by_J) == run.channel.J:
            self.by_J.append(_Term())
        self.density = self.density or record.density
        self.by_J[-1].add(_with_allowance(run, record), run.channel.copies)

    def _summed(self, key: str) -> Array:
        return np.array([term.sums[key] for term in self.by_J])

    def _converged_at(self) -> int | None:
        if not self.by_J:
            return None
        share = TARGETS[self.collision.job.accuracy].last_J
        return sums.last_needed_J(self._summed("probability"), self._summed("time_error"), share)

    def _cross_section(self, key: str) -> tuple[Array, Array]:
        """For all the equivalent bonds, with its error."""
        collision = self.collision
        system = self.collision.reactant.system
        opacity = self._summed(key)
        errors = self._summed("probability_error")
        sigma, error = sums.cross_section(
            opacity, errors, collision.energies, system.mass("R"), collision.L
        )
        return system.equivalent_atoms * sigma, system.equivalent_atoms * error

    def _part(self, key: str) -> Array | None:
        """The cross section of one way to react, unless some record is too old to have it."""
        is_whole = all(key not in term.lacking for term in self.by_J)
        return self._cross_section(key)[0] if is_whole else None

    def result(self) -> CrossSections:
        last = self._converged_at()
        terms = self.by_J = self.by_J[: None if last is None else last + 1]
        sigma, error = self._cross_section("probability")
        elements, seconds_per_step = max(term.largest for term in terms)
        channels = 2 * np.minimum(np.arange(len(terms)), self.collision.L) + 1
        found = CrossSections(
            cross_section_bohr2=sigma,
            cross_section_error_bohr2=error,
            time_error_bohr2=self._cross_section("time_error")[0],
            abstraction_cross_section_bohr2=self._part("abstraction_probability"),
            exchange_cross_section_bohr2=self._part("exchange_probability"),
            flux_sum_error=np.max([term.flux_sum_error for term in terms], axis=0),
            equivalent_atoms=self.collision.reactant.system.equivalent_atoms,
            J_max=len(terms) - 1,
            J_converged=last is not None,
            probability_by_J=self._summed("probability") / channels[:, None],
            propagations=sum(term.propagations for term in terms),
            flux_died_away=all(term.flux_died_away for term in terms),
            elements=elements,
            seconds_per_step=seconds_per_step,
            density=self.density,
            amplitudes=tuple(each for term in terms for each in term.amplitudes),
        )
        return with_rates(found, self.collision)


@dataclass
class _Term:
    """What the channels of one J add up to. Their records would take far more memory."""

    sums: dict[str, Array] = field(default_factory=dict)
    lacking: set[str] = field(default_factory=set)
    flux_sum_error: Any = 0.0
    flux_died_away: bool = True
    propagations: int = 0
    amplitudes: tuple[Amplitudes, ...] = ()
    largest: tuple[int, float] = (0, 0.0)
    """The elements of the largest propagation, and its seconds a step."""

    def add(self, record: Record, copies: int) -> None:
        for key in _SUMMED:
            if (values := getattr(record, key)) is not None:
                self.sums[key] = self.sums.get(key, 0) + copies * values
            else:
                self.lacking.add(key)
        self.flux_sum_error = np.maximum(self.flux_sum_error, record.flux_sum_error)
        self.flux_died_away &= record.flux_died_away
        self.propagations += 1
        self.amplitudes += record.amplitudes
        self.largest = max(self.largest, (record.elements, record.seconds_per_step))
