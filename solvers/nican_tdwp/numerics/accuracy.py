"""What each accuracy setting asks of the numerics."""

from dataclasses import dataclass

from nican_tdwp.model.constants import EV, Array
from nican_tdwp.model.job import Accuracy

_TUNNELLING = 0.01
"""Below this probability, errors are in proportion to it."""


@dataclass(frozen=True)
class Targets:
    headroom: float
    """Energy beyond the highest total energy that the grids can still describe."""
    R_headroom: float
    """The same for the spacing of R, along which the products' stiff bond also vibrates."""
    reflection: float
    """The amplitude that the absorber in R may send back."""
    product_reflection: float
    """The same for the absorber in R3."""
    tail: float
    """The interaction left where the packet starts, over the lowest collision energy."""
    exit_slope: float
    """The interaction left between the products where their flux is measured."""
    phase_per_step: float
    settled: float
    """The change of an amplitude, the root of a probability, that ends a run."""
    last_J: float
    """The share of a cross section at which the sum over J ends."""
    extra_K: int
    extra_k: dict[int, int]
    """By the number of atoms. A lone spectator sits off the axis, where X twists it readily."""
    extra_points: dict[str, int]
    """Points of the reactant's coordinates beyond those that the initial level fills."""
    extra_level_points: dict[str, int]
    """The same when the levels themselves are the result."""
    rate_energies: int
    usual_error: float
    """That of the basis and the step, over the root of P, in tests against converged runs."""

    def allowance(self, probability: Array, atoms: int) -> Array:
        """The error to expect of the basis and the step. The spectators' bases double it."""
        scale = self.usual_error * (1 if atoms == 3 else 2)
        return scale * probability / (probability + _TUNNELLING) ** 0.5


TARGETS: dict[Accuracy, Targets] = {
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
        extra_K=2,
        extra_k={4: 4, 5: 1},
        extra_points={"radius": 0, "theta": 1, "beta": 2, "gamma": 4},
        extra_level_points={"radius": 2, "theta": 3, "beta": 4, "gamma": 8},
        rate_energies=24,
        usual_error=0.015,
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
        extra_K=6,
        extra_k={4: 7, 5: 3},
        extra_points={"radius": 1, "theta": 3, "beta": 6, "gamma": 8},
        extra_level_points={"radius": 4, "theta": 6, "beta": 8, "gamma": 18},
        rate_energies=48,
        usual_error=0.003,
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
        extra_K=12,
        extra_k={4: 10, 5: 5},
        extra_points={"radius": 2, "theta": 5, "beta": 10, "gamma": 14},
        extra_level_points={"radius": 6, "theta": 8, "beta": 11, "gamma": 24},
        rate_energies=96,
        usual_error=0.0007,
    ),
}
