"""State-to-state cross sections of D + H2 at 50 energies, beside the time-independent program ABC.

    python -m benchmarks.tdwp.product_states --abc PATH [--J 0 6 12]

PATH is ABC (Skouteris, Castillo and Manolopoulos 2000) linked with the leps-h3 surface. Both
programs give the cross section of every state of HD with v = 0 or 1. Each runs at rising settings,
until all of those are within the tolerance of ABC on a large basis. Times are CPU seconds on one
core.

With every J that takes over an hour. With --J, only those are compared: the probabilities between
them, and ABC's times, are interpolated. NICAN's time is always that of its whole sum over J.
"""

import argparse
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import nican_tdwp
from benchmarks.common import children_cpu_s
from nican_tdwp.model.constants import EV
from nican_tdwp.present.product_states import states_in

GROUND_STATE_EV = 0.268563
ENERGIES_EV = 0.26 + 0.01 * np.arange(50)
STATES = (len(ENERGIES_EV), 2, 16)
"""The sizes of (energy, v, j)."""
ABSOLUTE_BOHR2, RELATIVE = 0.002, 0.02
LAST_J = 23
"""Where the sum has converged."""
MASS = 1836.4
"""The reduced mass of D and H2."""
# ABC's (emax, jmax, kmax, rmax, mtr).
ABC_SETTINGS = [(1.5, 12, 4, 9, 50), (1.8, 13, 4, 10, 70), (2.1, 15, 5, 10, 90)]
ABC_REFERENCE = (2.4, 17, 6, 12, 300)
"""At J = 0, (3.2, 24, 6, 12, 300) is within 0.04 of the tolerance of it. mtr = 120 is 0.77 off."""

_REACTIVE = re.compile(r"\n +1 +0 +0 +0 +2 +(\d+) +(\d+) +-?\d+ +\S+ +\S+ +(\S+)")


def abc(program: str, J: int, settings: tuple) -> np.ndarray:
    """ABC counts the two like arrangements together, so one is half of what it prints."""
    emax, jmax, kmax, rmax, mtr = settings
    deck = (
        f" &input mass=2,1,1 jtot={J} ipar={(-1) ** J} jpar=1 jmax={jmax} kmax={kmax} rmax={rmax}\n"
        f" mtr={mtr} emax={emax} enrg={GROUND_STATE_EV + ENERGIES_EV[0]} dnrg=0.01\n"
        f" nnrg={len(ENERGIES_EV)} nout=1 jout={STATES[2] - 1} /\n"
    )
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([program], input=deck, capture_output=True, text=True, env=one_thread)
    found = np.zeros(STATES)
    for energy, text in enumerate(done.stdout.split("MATCH:")[1:]):
        for v, j, probability in _REACTIVE.findall(text):
            found[energy, int(v), int(j)] += float(probability) / 2
    return found


def run_nican(accuracy: str, **keys: Any) -> dict[str, Any]:
    atoms = {"X": {"element": "D"}, "Y": {"element": "H"}, "N": {"element": "H"}}
    job = {"surface": "leps-h3", "atoms": atoms, "products": "states", "energies_ev": ENERGIES_EV}
    return nican_tdwp.run(job, accuracy=accuracy, threads=1, **keys).data


def nican(J: int, accuracy: str) -> np.ndarray:
    found = np.zeros(STATES)
    for v, j, keys in states_in(run_nican(accuracy, initial={"J": J})["products"]["XY"]):
        if v < STATES[1] and j < STATES[2]:
            found[:, v, j] = keys["probability"]
    return found


def timed(run: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time() + children_cpu_s()
    found = run()
    return found, time.process_time() + children_cpu_s() - start


class Summed(NamedTuple):
    cross_sections: np.ndarray
    seconds: float


def summed(run: Callable[[int, Any], np.ndarray], setting: Any, Js: Sequence[int]) -> Summed:
    """Over all J up to the last, from runs at some of them."""
    probabilities, seconds = zip(*(timed(partial(run, J, setting)) for J in Js), strict=True)
    every = np.arange(LAST_J + 1)
    shares = [np.interp(every, [*Js, LAST_J + 1], own) for own in np.eye(len(Js) + 1)[:-1]]
    weighted = np.tensordot(np.array(shares) @ (2 * every + 1), probabilities, 1)
    area = np.pi / (2 * MASS * EV * ENERGIES_EV)
    return Summed(area[:, None, None] * weighted, np.interp(every, Js, seconds).sum())


def whole_sum(accuracy: str, Js: Sequence[int]) -> Summed:
    """NICAN's cross sections from the same J as ABC's, with the time that all J take."""
    _, seconds = timed(partial(run_nican, accuracy, compute="cross_section"))
    return Summed(summed(nican, accuracy, Js).cross_sections, seconds)


def cheapest(
    name: str, run: Callable[[Any], Summed], settings: Iterable[Any], reference: np.ndarray
) -> float:
    """The seconds of the first setting that meets the tolerance, or NaN."""
    for setting in settings:
        found, seconds = run(setting)
        misfit = (np.abs(found - reference) / (ABSOLUTE_BOHR2 + RELATIVE * reference)).max()
        print(f"{name} {setting}: {seconds:.0f} s, error {misfit:.2f} of the tolerance", flush=True)
        if misfit <= 1:
            return seconds
    return np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--abc", metavar="PATH", required=True, help="ABC's program")
    parser.add_argument("--J", type=int, nargs="+", default=range(LAST_J + 1))
    args = parser.parse_args()
    Js = sorted(args.J)
    by_abc = partial(summed, partial(abc, args.abc), Js=Js)
    with threadpool_limits(1):
        nican(0, "draft")  # Compiles and imports what the timed runs need.
        reference = by_abc(ABC_REFERENCE).cross_sections
        print(f"The largest state has {reference.max():.3f} bohr².", flush=True)
        theirs = cheapest("ABC", by_abc, ABC_SETTINGS, reference)
        ours = cheapest("NICAN", partial(whole_sum, Js=Js), ("draft", "normal"), reference)
    if np.isnan(ours / theirs):
        print("There is no ratio, as no setting of one of the programs met the tolerance.")
    else:
        print(f"NICAN over ABC: {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
