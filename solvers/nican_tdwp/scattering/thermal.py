"""The thermal rate constant of X + YN: k(T) = Σ population(v, j) k_vj(T).

Levels are computed in rounds, from the lowest up. The rate of each other level is estimated from
its computed neighbours, and the rounds end when those estimates are a small share of the sum.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nican_clients import Session
from nican_clients.session.waiting import on_first
from nican_tdwp.model.constants import CM3_PER_S, KELVIN, Array
from nican_tdwp.model.resolved import CollisionJob
from nican_tdwp.numerics.populations import MOST_LEFT_OUT, Populations
from nican_tdwp.numerics.study import Study
from nican_tdwp.scattering.rates import electronic_factor
from nican_tdwp.scattering.results import CrossSections, ThermalLevel, ThermalRates
from nican_tdwp.scattering.states import SolvedState, solve_states

_REACH_BOHR = 5.0
"""No level is estimated to react faster than if every approach within this of the bond did."""


def solve_thermal(
    study: Study, jobs: Sequence[CollisionJob], session: Session
) -> tuple[ThermalRates, list[SolvedState]]:
    """Collective. `jobs` are those of the first round."""
    populations = on_first(session.comm, lambda: study.populations)
    solved: dict[int, SolvedState] = {}
    while jobs:
        for job, state in zip(jobs, solve_states(study, jobs, session), strict=True):
            solved[populations.index(job.state)] = state
        found = {n: s.found for n, s in solved.items() if isinstance(s.found, CrossSections)}
        total = ThermalSum.of(study, populations, found)
        jobs = on_first(session.comm, partial(_next_jobs, study, total, session))
    return total.result(found), [solved[level] for level in sorted(solved)]


def _next_jobs(study: Study, total: ThermalSum, session: Session) -> list[CollisionJob]:
    levels = total.next_levels(MOST_LEFT_OUT[study.job.accuracy])
    total.populations.check_size([*total.rates, *levels])
    states = [total.populations.initial(level) for level in levels]
    if states:
        session.note("also computing " + ", ".join(f"v={s.level} j={s.L}" for s in states))
    return [job for job in study.resolved_for(levels) if isinstance(job, CollisionJob)]


@dataclass(frozen=True, eq=False)
class ThermalSum:
    populations: Populations
    temperatures_k: Array
    rates: Mapping[int, Array]
    """Those of the computed levels, which are the lowest j of each v that has any."""
    fastest: Array
    """The most that any level's rate is estimated to be."""

    @staticmethod
    def of(
        study: Study, populations: Populations, found: Mapping[int, CrossSections]
    ) -> ThermalSum:
        temperatures_k = np.array(study.job.temperatures_k)
        speed = np.sqrt(8 * KELVIN * temperatures_k / (np.pi * study.reactant.system.mass("R")))
        area = np.pi * (study.reactant.minimum["R3"] + _REACH_BOHR) ** 2
        factor = electronic_factor(study.job.electronic, temperatures_k.tolist())
        rates = {level: np.asarray(each.rate_cm3_per_s) for level, each in found.items()}
        return ThermalSum(populations, temperatures_k, rates, factor * CM3_PER_S * speed * area)

    def estimates(self) -> Array:
        """[level, temperature]: the computed rates, and estimates of all the others.

        Internal energy ΔE raises a rate by exp(ΔE / kT) at most, when all of it goes to cross the
        barrier. A new vibration is given that much. Within a vibration, ln k goes on as it does
        between the last two computed j, within the same bound.
        """
        levels = self.populations
        in_kT = np.outer(levels.energies, 1 / (KELVIN * self.temperatures_k))
        logarithms = np.zeros_like(in_kT)
        for level, v in enumerate(levels.v):
            if level in self.rates:
                logarithms[level] = np.log(self.rates[level])
                continue
            computed = sorted(known for known in self.rates if levels.v[known] == v)
            last = computed[-1] if computed else min(self.rates)
            efficacy = np.ones(len(self.temperatures_k))
            if len(computed) > 1:
                before = computed[-2]
                slope = (logarithms[last] - logarithms[before]) / (in_kT[last] - in_kT[before])
                efficacy = slope.clip(-1, 1)
            raised = logarithms[last] + efficacy * (in_kT[level] - in_kT[last])
            logarithms[level] = np.minimum(raised, np.log(np.fmax(self.fastest, self.rates[last])))
        return np.exp(logarithms)

    def next_levels(self, most_left_out: float) -> dict[int, float]:
        """Those to compute next, with their largest expected shares of the rate.

        A temperature that has no number asks for none.
        """
        levels = self.populations
        terms = levels.shares * self.estimates()
        left_out = np.nan_to_num(terms / terms.sum(axis=0))
        left_out[list(self.rates)] = 0
        chosen: dict[int, float] = {}
        while left_out.sum(axis=0).max() > most_left_out:
            worst = left_out[:, left_out.sum(axis=0).argmax()]
            v = np.bincount(levels.v, worst).argmax()
            own = np.flatnonzero(levels.v == v).tolist()
            level = next(each for each in own if each not in self.rates and each not in chosen)
            chosen[level] = float(left_out[level].max())
            # With under two levels of this v, its estimates are only bounds. The next round knows.
            is_bound = len([each for each in own if each in self.rates]) < 2
            left_out[own if is_bound else level] = 0
        return chosen

    def result(self, found: Mapping[int, CrossSections]) -> ThermalRates:
        """The estimated levels count in the rate, and all that they add counts in its error too."""
        levels = self.populations
        terms = levels.shares * self.estimates()
        rate = terms.sum(axis=0)
        computed = sorted(found)
        left_out = np.delete(terms, computed, axis=0).sum(axis=0)

        def summed(key: str) -> Array:
            return np.sum([levels.shares[n] * getattr(found[n], key) for n in computed], axis=0)

        whole = rate / summed("rate_cm3_per_s")
        return ThermalRates(
            temperature_k=self.temperatures_k,
            rate_cm3_per_s=rate,
            rate_error_cm3_per_s=summed("rate_error_cm3_per_s") + left_out,
            share_left_out=left_out / rate,
            abstraction_rate_cm3_per_s=whole * summed("abstraction_rate_cm3_per_s"),
            exchange_rate_cm3_per_s=whole * summed("exchange_rate_cm3_per_s"),
            electronic_factor=found[computed[0]].electronic_factor,
            levels=[
                ThermalLevel(
                    spin_weight=float(levels.spin_weights[level]),
                    population=levels.shares[level],
                    share_of_rate=terms[level] / rate,
                )
                for level in computed
            ],
        )
