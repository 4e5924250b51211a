"""What each accuracy setting asks of the numerics."""

import math
from dataclasses import dataclass, replace
from typing import Any

from nican_tdwp.model.constants import EV, Array
from nican_tdwp.model.job import Accuracy, Job

RULES = 4
"""The edition of the rules below. A run folder keeps the one that it began with."""

_TUNNELLING = 0.01
"""Below this probability, errors are in proportion to it."""


@dataclass(frozen=True, kw_only=True)
class Targets:
    headroom: float
    """Energy beyond the highest total energy that the grids can still describe."""
    R_headroom: float
    """The same for the spacing of R, along which the products' stiff bond also vibrates."""
    R3_margin: float = 1.0
    """A factor on the points of R3, whose error rises steeply once they fall short."""
    L_margin: float = 1.0
    """A factor on the most angular momentum that the energy allows, which few products have."""
    reflection: float
    """The amplitude that the absorber in R may send back."""
    product_reflection: float
    """The same for the absorber in R3."""
    tail: float
    """The interaction left where the packet starts, over the lowest collision energy."""
    exit_slope: float
    """The interaction left between the products where their flux is measured."""
    phase_per_step: float
    vibration_per_step: float = math.inf
    """The most that a step may turn the stiffest vibration's phase, which shifts the threshold."""
    settled: float
    """The change of an amplitude, the root of a probability, that ends a run."""
    leeway: float = 10
    """With spectators, how many times less closely the fluxes must sum to one at a small P."""
    last_J: float
    """The share of a cross section at which the sum over J ends."""
    sampled_J: int | None
    """About how many J are computed at first. None computes them all."""
    extra_K: int
    extra_k: dict[int, int]
    """By the number of atoms. A lone spectator sits off the axis, where X twists it readily."""
    extra_points: dict[str, int]
    """Points of the reactant's coordinates beyond those that the initial level fills."""
    extra_lone_angle_points: int
    """The same for the angle of a lone spectator, which also describes the product's rotation."""
    least_lone_angle_points: int = 1
    """That rotation needs this many, however few the level fills."""
    extra_level_points: dict[str, int]
    """The same when the levels themselves are the result."""
    rate_energies: int
    usual_error: float
    """That of the basis and the step, over `error_scale`, in tests against converged runs."""
    has_trials: bool = True
    """Whether further pilots test what the first one leaves as it is."""
    follows_products_past_scan: bool = False
    """Whether the interaction region holds the products also where R3 outruns the `Survey`."""
    is_first_edition: bool = False
    """Those rules have sines in every angle, a smaller `L_max` for a light Y, and no pilot."""

    def allowance(self, probability: Array) -> Array:
        """The error to expect of the basis and the step, where nothing measures it."""
        return self.usual_error * error_scale(probability)


def error_scale(probability: Array) -> Array:
    """How an error grows with P: as its root, like an amplitude's, but as P where it tunnels."""
    return probability / (probability + _TUNNELLING) ** 0.5


_FIRST_EDITION: dict[Accuracy, Targets] = {
    "draft": Targets(
        headroom=0.2 * EV,
        R_headroom=1.2 * EV,
        reflection=1e-2,
        product_reflection=5e-2,
        tail=2e-2,
        exit_slope=0.15 * EV,
        phase_per_step=0.5,
        settled=5e-3,
        last_J=1e-2,
        sampled_J=None,
        extra_K=2,
        extra_k={4: 4, 5: 1, 6: 1},
        extra_points={"radius": 0, "theta": 1, "beta": 2, "gamma": 4},
        extra_lone_angle_points=4,
        extra_level_points={"radius": 2, "theta": 3, "beta": 4, "gamma": 8},
        rate_energies=24,
        usual_error=0.015,
        is_first_edition=True,
    ),
    "normal": Targets(
        headroom=0.5 * EV,
        R_headroom=2.0 * EV,
        reflection=1.5e-3,
        product_reflection=1e-2,
        tail=1e-3,
        exit_slope=0.03 * EV,
        phase_per_step=0.3,
        settled=1e-3,
        last_J=2e-3,
        sampled_J=None,
        extra_K=6,
        extra_k={4: 7, 5: 3, 6: 3},
        extra_points={"radius": 1, "theta": 3, "beta": 6, "gamma": 8},
        extra_lone_angle_points=12,
        extra_level_points={"radius": 4, "theta": 6, "beta": 8, "gamma": 18},
        rate_energies=48,
        usual_error=0.003,
        is_first_edition=True,
    ),
    "high": Targets(
        headroom=1.0 * EV,
        R_headroom=3.5 * EV,
        reflection=3e-4,
        product_reflection=2e-3,
        tail=2e-4,
        exit_slope=0.005 * EV,
        phase_per_step=0.15,
        settled=2e-4,
        last_J=3e-4,
        sampled_J=None,
        extra_K=12,
        extra_k={4: 10, 5: 5, 6: 5},
        extra_points={"radius": 2, "theta": 5, "beta": 10, "gamma": 14},
        extra_lone_angle_points=20,
        extra_level_points={"radius": 6, "theta": 8, "beta": 11, "gamma": 24},
        rate_energies=96,
        usual_error=0.0007,
        is_first_edition=True,
    ),
}
"""Release 0.1.0 stored only hashes of its numerics, so its run folders need these to resume."""

_THREE_ATOMS: dict[Accuracy, Targets] = {
    "draft": replace(_FIRST_EDITION["draft"], sampled_J=6, is_first_edition=False),
    "normal": replace(
        _FIRST_EDITION["normal"],
        headroom=0.35 * EV,
        R_headroom=1.4 * EV,
        R3_margin=1.05,
        reflection=2e-3,
        product_reflection=2e-2,
        exit_slope=0.08 * EV,
        settled=1.5e-3,
        sampled_J=8,
        extra_K=4,
        usual_error=0.004,
        is_first_edition=False,
    ),
    "high": replace(_FIRST_EDITION["high"], sampled_J=24, is_first_edition=False),
}

# The spectators' bases limit these, so finer grids in R and R3 would cost much and gain little.
_MORE_ATOMS: dict[Accuracy, Targets] = {
    "draft": replace(_THREE_ATOMS["draft"], usual_error=0.03),
    "normal": replace(
        _THREE_ATOMS["normal"],
        headroom=0.2 * EV,
        R_headroom=1.2 * EV,
        R3_margin=1.12,
        L_margin=0.9,
        reflection=3e-3,
        product_reflection=5e-2,
        tail=1e-2,
        exit_slope=0.12 * EV,
        phase_per_step=0.5,
        vibration_per_step=0.2,
        settled=3e-3,
        leeway=3,
        extra_k={4: 6, 5: 3, 6: 3},
        extra_lone_angle_points=8,
        least_lone_angle_points=13,
        usual_error=0.008,
    ),
    "high": replace(
        _THREE_ATOMS["high"],
        headroom=0.5 * EV,
        R_headroom=2.0 * EV,
        reflection=1.5e-3,
        product_reflection=1e-2,
        tail=1e-3,
        exit_slope=0.06 * EV,
        phase_per_step=0.25,
        vibration_per_step=0.12,
        settled=1e-3,
        usual_error=0.003,
    ),
}

_POINTS_OF_FIVE_ATOMS: dict[Accuracy, dict[str, int]] = {
    "draft": _MORE_ATOMS["draft"].extra_points,
    "normal": {"radius": 2, "theta": 2, "beta": 4, "gamma": 6},
    "high": {"radius": 3, "theta": 4, "beta": 7, "gamma": 12},
}
"""Two bonds add their errors, so a point there gains far more than one in an angle."""


_OF_STATES: dict[str, Any] = {
    "R_headroom": 1.4 * EV,
    "reflection": 2e-3,
    "product_reflection": 2e-2,
    "settled": 1.5e-3,
}
"""At normal accuracy. Each moves a state's P by under 0.1% of the largest state's."""


def targets_for(job: Job, rules: int = RULES) -> Targets:
    if rules > 3:
        return replace(targets_for(job, 3), follows_products_past_scan=True)
    has_spectators = len(job.atoms.listed()) > 3
    first = _FIRST_EDITION[job.accuracy]
    if rules == 1:
        return replace(first, usual_error=2 * first.usual_error) if has_spectators else first
    if job.products == "states":  # Amplitudes and their phases need more than a total does.
        is_eased = job.accuracy == "normal" and rules > 2
        return replace(first, is_first_edition=False, **(_OF_STATES if is_eased else {}))
    targets = (_MORE_ATOMS if has_spectators else _THREE_ATOMS)[job.accuracy]
    if rules == 2:
        return replace(targets, vibration_per_step=math.inf, has_trials=False)
    if len(job.atoms.listed()) == 5:
        return replace(targets, extra_points=_POINTS_OF_FIVE_ATOMS[job.accuracy])
    return targets
