"""In how few bits a propagation may travel between nodes, and what that does to P(E).

Rounding to 16 bits adds noise of relative size s = 3e-5 to the wave function, twice a step, and
each further bit halves s. The noise of different steps is independent, so it spreads evenly over
energy. At E it is worth the probability

    n(E) = 2 s² ∫ norm(t) dt / (2π |a(E)|²),

where the integral runs over the steps that were rounded. All of it may react, which puts a floor
under P. The part 1 / M of it lies along the true wave and interferes with that, where M counts the
points of the angles and the spectators that the wave fills. With margins on both terms,

    |change of P| < 3 n + 2 min(1, 6 / √M) √(P n).

The floor is about 1e-6 in 16 bits, 4e-9 in 20 and 3e-10 in 24, so the deeper a reaction tunnels,
the more bits it needs. `benchmarks/tdwp/rounding.py` holds this bound against runs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from nican_tdwp.engine.exchange_kinds import ROUNDED_BITS
from nican_tdwp.engine.history import PacketHistory, Propagated
from nican_tdwp.engine.problem import Problem
from nican_tdwp.engine.sizes import Shape
from nican_tdwp.model.constants import EV, Array
from nican_tdwp.numerics.survey import Survey
from nican_tdwp.scattering.collision import Collision
from nican_tdwp.scattering.probability import FluxAnalysis

SHARE_OF_ERROR = 0.1
"""The most of the stated error that rounding may account for, unless the job states its bits."""
_NOISE_IN_16_BITS = 3e-5
_NOISE_OF_ARITHMETIC = 5e-7
"""Any change of the last bits gives the step's own roundings in single precision other values."""
_PROBABILITY_ABOVE_BARRIER = 0.1
_TUNNELLING_SLOPE = 0.03 * EV
"""ħω / 2π of a barrier whose imaginary frequency is 1,500 cm⁻¹, as is usual where an H moves."""
_BARRIER_MARGIN = 0.1 * EV
"""16 bits need energies this far above the barrier, whose top the survey's grid may step over."""


def bound(problem: Problem, analysis: FluxAnalysis, outcome: Propagated) -> Array:
    """The most that the rounded steps have moved P, at each energy."""
    noise_time = _noise_time(problem, outcome.history, outcome.rounded_steps)
    return _bound(problem, analysis, noise_time, np.abs(analysis.read(outcome.history).reactive))


def _variance(bits: int) -> float:
    return (_NOISE_IN_16_BITS / 2 ** (bits - 16)) ** 2 + _NOISE_OF_ARITHMETIC**2


def _noise_time(problem: Problem, history: PacketHistory, steps: Mapping[int, int]) -> float:
    """∫ s² norm dt. The norm only falls, so the first steps are the worst to have been rounded."""
    total = 0.0
    for bits, count in steps.items():
        ends = np.minimum(history.times, count * problem.step)
        total += _variance(bits) * float(history.norm[:-1] @ np.diff(ends))
    return total


def _bound(
    problem: Problem, analysis: FluxAnalysis, noise_time: float, probability: Array
) -> Array:
    noise = 2 * noise_time * analysis.packet.weights
    along_the_wave = min(1, 6 / math.sqrt(_filled_points(problem)))
    return 3 * noise + 2 * along_the_wave * np.sqrt(probability * noise)


def _filled_points(problem: Problem) -> float:
    """The wave is taken to fill the same part of them as the initial level does of its own."""
    shape = Shape.of(problem)
    filled = 1 / (problem.level.size * np.sum(np.abs(problem.level) ** 4))
    return float(filled * shape.rows * shape.spectator_points)


def is_harmless(
    collision: Collision, problem: Problem, analysis: FluxAnalysis, outcome: Propagated
) -> bool:
    """A pilot can only add to the error that this compares with."""
    found = analysis.read(outcome.history)
    error = found.error + collision.unseen_error(found.reactive.clip(min=0))
    is_small = bound(problem, analysis, outcome) <= SHARE_OF_ERROR * error
    return bool(is_small[analysis.packet.covered].all())


def fewest_bits(collision: Collision, problem: Problem, analysis: FluxAnalysis) -> int:
    """The fewest for which `is_harmless` is likely to hold, judged before the run."""
    covered = analysis.packet.covered
    depth = _barrier(collision, problem, analysis) - problem.energies
    # Under a parabolic barrier V, P falls as exp(-2π (V - E) / ħω).
    likely = _PROBABILITY_ABOVE_BARRIER * np.exp(-depth.clip(min=0) / _TUNNELLING_SLOPE)
    allowed = SHARE_OF_ERROR * collision.unseen_error(likely)
    # The packet is absorbed over the second half of the time.
    norm_time = 0.75 * collision.expected_steps * problem.step
    least = 16
    if depth[covered].max() > -_BARRIER_MARGIN:
        least = 20
    if analysis.products != "all":  # The barrier may be that of the products which do not count.
        least = 24
    for bits in ROUNDED_BITS:
        is_small = _bound(problem, analysis, _variance(bits) * norm_time, likely) <= allowed
        if bits >= least and is_small[covered].all():
            return bits
    return 32


def _barrier(collision: Collision, problem: Problem, analysis: FluxAnalysis) -> float:
    """With the centrifugal energy where X is one and a half bonds away."""
    survey = Survey(collision.reactant)
    centrifugal = problem.J * (problem.J + 1) / (2 * analysis.mass * (1.5 * survey.bond) ** 2)
    return survey.barrier() + centrifugal
