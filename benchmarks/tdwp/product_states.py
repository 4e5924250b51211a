"""D + H2 from state to state at 50 energies, beside the time-independent program ABC.

    python -m benchmarks.tdwp.product_states --abc PATH [--J 0 6 12]

PATH is ABC (Skouteris, Castillo and Manolopoulos 2000) linked with the leps-h3 surface. For each J,
both programs give the probability of every state of HD with v = 0 or 1. Each runs at rising
settings, until it is within the tolerance of ABC on a large basis. Times are CPU seconds on one
core. A cross section is the sum of such runs over J up to about 22.
"""

import argparse
import re
import subprocess
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import nican_tdwp
from benchmarks.common import children_cpu_s
from nican_tdwp.present.product_states import states_in

GROUND_STATE_EV = 0.268563
ENERGIES_EV = 0.26 + 0.01 * np.arange(50)
STATES = (len(ENERGIES_EV), 2, 16)
"""The sizes of (energy, v, j)."""
ABSOLUTE, RELATIVE = 0.001, 0.02
# ABC's (emax, jmax, kmax, rmax, mtr).
ABC_SETTINGS = [(1.5, 12, 4, 9, 50), (1.8, 13, 4, 10, 70), (2.1, 15, 5, 10, 90)]
ABC_REFERENCE = (2.4, 17, 6, 12, 120)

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


def nican(J: int, accuracy: str) -> np.ndarray:
    atoms = {"X": {"element": "D"}, "Y": {"element": "H"}, "N": {"element": "H"}}
    job = {"surface": "leps-h3", "atoms": atoms, "products": "states", "pilot": False}
    result = nican_tdwp.run(job, energies_ev=ENERGIES_EV, initial={"J": J}, accuracy=accuracy)
    found = np.zeros(STATES)
    for v, j, keys in states_in(result.data["products"]["XY"]):
        if v < STATES[1] and j < STATES[2]:
            found[:, v, j] = keys["probability"]
    return found


def cheapest(
    name: str, run: Callable[[Any], np.ndarray], settings: Iterable[Any], reference: np.ndarray
) -> float:
    """The seconds of the first setting that meets the tolerance, or NaN."""
    for setting in settings:
        start = time.process_time() + children_cpu_s()
        errors = np.abs(run(setting) - reference)
        seconds = time.process_time() + children_cpu_s() - start
        misfit = (errors / (ABSOLUTE + RELATIVE * reference)).max()
        print(
            f"  {name} {setting}: {seconds:.1f} s, error {misfit:.2f} of the tolerance", flush=True
        )
        if misfit <= 1:
            return seconds
    return np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--abc", metavar="PATH", required=True, help="ABC's program")
    parser.add_argument("--J", type=int, nargs="+", default=[0, 6, 12])
    args = parser.parse_args()
    with threadpool_limits(1):
        nican(0, "draft")  # Compiles and imports what the timed runs need.
        for J in args.J:
            reference = abc(args.abc, J, ABC_REFERENCE)
            print(f"J = {J}, where the largest state has P = {reference.max():.3f}", flush=True)
            ours = cheapest("NICAN", partial(nican, J), ("draft", "normal"), reference)
            theirs = cheapest("ABC", partial(abc, args.abc, J), ABC_SETTINGS, reference)
            print(f"  ABC over NICAN: {theirs / ours:.1f}x", flush=True)


if __name__ == "__main__":
    main()
