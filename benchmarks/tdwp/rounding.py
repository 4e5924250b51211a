"""What fewer bits between nodes do to P(E), beside the bound that the result states.

    python -m benchmarks.tdwp.rounding [CASE ...]

One rank rounds its whole wave function before and after each angular step, as it would be rounded
on very many nodes. Each line compares such a run with one in single precision. A star marks
the bits that the tuner would be offered.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from nican_clients import Session
from nican_tdwp.driver import propagate
from nican_tdwp.engine.exchange import EXCHANGES, Exchange
from nican_tdwp.engine.exchange.forms import Form, Parcel
from nican_tdwp.engine.exchange.sweep import AngularWork, RadialWork
from nican_tdwp.engine.exchange_kinds import ROUNDED_BITS
from nican_tdwp.engine.layout import LANES, aligned_zeros
from nican_tdwp.scattering import rounding
from nican_tdwp.scattering.loading import load_with_analysis

EXAMPLES = Path(__file__).parents[2] / "examples"
TUNNELLING_EV = [0.05, 0.08, 0.1, 0.13, 0.16, 0.2, 0.25, 0.3, 0.4, 0.6, 0.8, 1.0]
RIGID = {"grid.R1.points": 1, "grid.R2.points": 1}
LARGER = {"grid.theta.points": 3, "grid.beta.points": 5, "grid.gamma.points": 6, "grid.L_max": 12}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "h-h2": ("h-h2.toml", {"energies_ev": TUNNELLING_EV}),
    "h-h2-shallow": ("h-h2.toml", {"energies_ev": TUNNELLING_EV[5:]}),
    "h-h2-high": ("h-h2.toml", {"energies_ev": TUNNELLING_EV[:-2], "accuracy": "high"}),
    "h-h2-J10": ("h-h2.toml", {"initial.J": 10}),
    "h-nh3": ("h-nh3.toml", RIGID | {"energies_ev": [*TUNNELLING_EV[4:], 1.2]}),
    "h-nh3-larger": ("h-nh3.toml", RIGID | LARGER),
    "h-nh3-above": ("h-nh3.toml", RIGID | LARGER | {"energies_ev": [0.6, 0.8, 1.0, 1.2]}),
    "h-nh3-2010": ("h-nh3-stretch.toml", {}),
    "h-h2o": ("h-h2o.toml", {}),
}


class Rounding(Exchange):
    def step(self, angular: AngularWork, radial: RadialWork) -> int:
        def rounded_first(*arguments: Any) -> None:
            self._round()
            radial(*arguments)

        self._round()
        return super().step(angular, rounded_first)

    def _round(self) -> None:
        own = self.state.own
        form = Form(self.bits, self.state.kernels, own.size)
        box = aligned_zeros([own.size // LANES**2 * form.square_bytes], np.uint8)
        parcels = [Parcel(0, own, box, 0)]
        form.unpack(parcels, form.pack(parcels))


def compare(name: str) -> None:
    file, changes = CASES[name]
    collision, problem, analysis = load_with_analysis(EXAMPLES / file, changes)
    exact = propagate(problem, Session.alone())
    probability = analysis.read(exact.history).reactive
    error = analysis.read(exact.history).error + collision.unseen_error(probability.clip(min=0))
    offered = rounding.fewest_bits(collision, problem, analysis)
    as_long = replace(
        problem, finished=lambda so_far: len(so_far.times) == len(exact.history.times)
    )
    for bits in ROUNDED_BITS:
        with patch.dict(EXCHANGES, shared=lambda state, kcol, _, b=bits: Rounding(state, kcol, b)):
            rounded = propagate(as_long, Session.alone())
        rounded = replace(rounded, rounded_steps={bits: rounded.steps})
        change = np.abs(analysis.read(rounded.history).reactive - probability)
        bound = rounding.bound(problem, analysis, rounded)
        is_kept = rounding.is_harmless(collision, problem, analysis, rounded)
        print(
            f"{name:16}{exact.details['rows'][0]:6}{np.nanmin(probability):10.0e}"
            f"{bits:9}{'*' if bits == offered else ' '}{np.nanmax(change / error):10.2g}"
            f"{np.nanmax(change / bound):10.2f}{'yes' if is_kept else 'no':>10}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=list(CASES))
    names = parser.parse_args().cases
    if unknown := set(names) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}; choose from {', '.join(CASES)}")
    titles = ("least P", "bits", "of error", "of bound", "kept")
    print(f"{'':16}{'rows':>6}" + "".join(f"{title:>10}" for title in titles))
    for name in names:
        compare(name)


if __name__ == "__main__":
    main()
