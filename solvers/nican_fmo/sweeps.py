"""The self-consistent field of the monomers: what each sweep feels, and when to stop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nican.errors import NicanError
from nican_fmo import scf
from nican_fmo.energy import Monomer
from nican_fmo.hermite import Floats
from nican_fmo.system import System

_MIXED_SWEEPS = 8


@dataclass(frozen=True, eq=False)
class Sweep:
    """Every monomer feels the same earlier densities, so their order cannot change the energy."""

    number: int
    last: Sequence[Monomer]
    """Empty in the first sweep, which has no field."""
    densities: Sequence[Floats]
    site_charges: Floats
    tolerance: float
    """For each SCF. It is loose while the field is far from settled."""

    @classmethod
    def after(
        cls, number: int, last: Sequence[Monomer], state: Floats, tolerance: float
    ) -> "Sweep":
        *flat, charges = np.split(state, np.cumsum([monomer.density.size for monomer in last]))
        densities = [each.reshape(m.density.shape) for each, m in zip(flat, last, strict=True)]
        return cls(number, last, densities, charges, tolerance)


def converge(
    system: System, run: Callable[[Sweep], list[Monomer]], agree: Callable[[float], float]
) -> Sweep:
    """Sweep until no density changes, and return what a further sweep would feel.

    The next field is extrapolated from the last few, which also tames fields that oscillate.
    `agree` returns one rank's number on all, since processors may round differently.
    """
    target = max(system.scf.density_tolerance, scf.PROJECTOR_NOISE * bool(system.cuts))
    monomers = run(Sweep(1, (), (), np.empty(0), 1e-3))
    state, tolerance = _state(monomers), 3e-4
    mix = scf.Diis(_MIXED_SWEEPS, len(state))
    for number in range(2, system.scf.max_sweeps + 2):
        sweep = Sweep.after(number, monomers, state, tolerance)
        monomers = run(sweep)
        changes = [abs(m.density - d).max() for m, d in zip(monomers, sweep.densities, strict=True)]
        change, result = agree(max(changes)), _state(monomers)
        if change < target and tolerance <= target:
            return Sweep.after(number + 1, monomers, result, target)
        state = mix(result, result - state)
        tolerance = min(tolerance, max(3e-3 * change, target / 10))
    raise NicanError(
        f"The monomers' field did not settle in {system.scf.max_sweeps} sweeps: the density of "
        f"{system.describe(int(np.argmax(changes)))} still changed by {change:.0e}, and the target "
        f"is {target:.0e}. Check the charges and the fragments there, or raise scf.max_sweeps."
    )


def _state(monomers: Sequence[Monomer]) -> Floats:
    return np.concatenate([m.density.ravel() for m in monomers] + [m.charges for m in monomers])
