"""Probabilities, cross sections and rates of several collisions, computed side by side."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nican_clients import Session
from nican_tdwp import sums
from nican_tdwp.accuracy import TARGETS
from nican_tdwp.collision import Collision
from nican_tdwp.constants import Array
from nican_tdwp.job import MAX_J
from nican_tdwp.runs import Record, Run, column, listed, run_alone, run_as_tasks
from nican_tdwp.spectrum import Level

Starts = Mapping[str, tuple[Collision, Level]]
"""By a name that tells them apart in the manager's lists."""


def probabilities(session: Session, starts: Starts) -> list[dict[str, Any]]:
    runs = [
        Run(name, collision, level, collision.stated_channel(level.reflection))
        for name, (collision, level) in starts.items()
    ]
    records = [run_alone(session, runs[0])] if len(runs) == 1 else run_as_tasks(session, runs)
    return [
        {"J": run.channel.J, "K": run.channel.K, "parity": run.channel.parity, **record}
        for run, record in zip(runs, records, strict=True)
    ]


def cross_sections(session: Session, starts: Starts, likely_J: int) -> list[dict[str, Any]]:
    """Raise J in rounds until every sum has converged. Where it ends does not depend on them."""
    series = [_Series(name, *start) for name, start in starts.items()]
    count = max(4, round(0.6 * likely_J))
    while runs := [(one, run) for one in series for run in one.next_runs(count)]:
        records = run_as_tasks(session, [run for _, run in runs])
        for (one, run), record in zip(runs, records, strict=True):
            one.add(run, record)
        count = max(2, session.comm.size, likely_J // 10)
    return [one.result() for one in series]


class _Series:
    """The sum over J for one collision."""

    def __init__(self, name: str, collision: Collision, level: Level) -> None:
        self.name, self.collision, self.level = name, collision, level
        self.by_J: list[list[tuple[int, Record]]] = []
        self.limit = MAX_J if collision.job.J_max is None else collision.job.J_max

    def next_runs(self, count: int) -> list[Run]:
        if self._converged_at() is not None:
            return []
        return [
            Run(f"{self.name}, {channel}", self.collision, self.level, channel)
            for J in range(len(self.by_J), min(len(self.by_J) + count, self.limit + 1))
            for channel in self.collision.channels(J, self.level.reflection)
        ]

    def add(self, run: Run, record: Record) -> None:
        if len(self.by_J) == run.channel.J:
            self.by_J.append([])
        if len(self.by_J) > 1:
            del record["density"]
        self.by_J[-1].append((run.channel.copies, record))

    def _summed(self, name: str) -> Array:
        return np.array([sum(n * column(r, name) for n, r in records) for records in self.by_J])

    def _converged_at(self) -> int | None:
        if not self.by_J:
            return None
        share = TARGETS[self.collision.job.accuracy].last_J
        return sums.last_needed_J(self._summed("probability"), self._summed("time_error"), share)

    def result(self) -> dict[str, Any]:
        collision, job, last = self.collision, self.collision.job, self._converged_at()
        self.by_J = self.by_J[: None if last is None else last + 1]
        system, opacity = collision.reactant.system, self._summed("probability")
        mass, bonds = system.mass("R"), system.equivalent_atoms
        errors = self._summed("probability_error")
        sigma, error = sums.cross_section(opacity, errors, collision.energies, mass, collision.L)
        records = [record for channels in self.by_J for _, record in channels]
        largest = max(records, key=lambda record: record["elements"])
        result = {
            "cross_section_bohr2": listed(bonds * sigma),
            "cross_section_error_bohr2": listed(bonds * error),
            "flux_sum_error": listed(
                np.max([column(r, "flux_sum_error") for r in records], axis=0)
            ),
            "equivalent_atoms": bonds,
            "J_max": len(opacity) - 1,
            "J_converged": last is not None,
            "probability_by_J": [
                listed(row / (2 * min(J, collision.L) + 1)) for J, row in enumerate(opacity)
            ],
            "propagations": len(records),
            "flux_died_away": all(record["flux_died_away"] for record in records),
            **{key: largest[key] for key in ("elements", "seconds_per_step")},
            "density": records[0]["density"],
        }
        if job.temperatures_k:
            rate, spread = sums.rate_constants(
                collision.energies, bonds * sigma, bonds * error, mass, job.temperatures_k
            )
            factor = sums.electronic_factor(job.electronic, job.temperatures_k)
            result |= {
                "temperature_k": list(job.temperatures_k),
                "rate_cm3_per_s": listed(factor * rate),
                "rate_error_cm3_per_s": listed(factor * spread),
                "electronic_factor": factor.tolist(),
            }
        return result
