"""H + H2 with no numerics given, beside the time-independent program ABC at equal accuracy.

    python -m benchmarks.tdwp.triatomic [--abc PATH] [--cross-section] [--cores N]

PATH is ABC (Skouteris, Castillo and Manolopoulos 2000) linked with the leps-h3 surface. Each
program runs at its cheapest listed setting that meets the tolerance at every energy. Times are
CPU seconds on one core. With --cores, the commands' wall times on that many cores are added.
ABC's search for a setting takes over five minutes on the cross section.
"""

import argparse
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import nican_tdwp
from benchmarks.common import children_cpu_s, run_nican

GROUND_STATE_EV = 0.268563
# ABC's (emax, jmax, kmax, rmax, mtr), about cheapest first.
ABC_SETTINGS = [
    (emax, jmax, kmax, rmax, mtr)
    for emax, jmax, kmax in ((1.5, 10, 3), (1.7, 11, 4), (1.9, 12, 4), (2.1, 12, 5), (2.3, 14, 5))
    for rmax, mtr in ((8, 40), (9, 60), (10, 90))
]


@dataclass(frozen=True)
class Case:
    name: str
    compute: str
    J: int | None
    expected: dict[float, float]
    """By collision energy, from ABC on a larger basis."""
    absolute: float = 0.002
    relative: float = 0.01

    def misfit(self, values: np.ndarray) -> float:
        """The largest error over its tolerance."""
        expected = np.array(list(self.expected.values()))
        return float(np.max(np.abs(values - expected) / (self.absolute + self.relative * expected)))

    def job(self, accuracy: str) -> str:
        atoms = "".join(f'{role} = {{ element = "H" }}\n' for role in "XYN")
        initial = "" if self.J is None else f"initial = {{ J = {self.J} }}\n"
        return (
            f'[tdwp]\ncompute = "{self.compute}"\nsurface = "leps-h3"\naccuracy = "{accuracy}"\n'
            f"energies_ev = {list(self.expected)}\n{initial}[tdwp.atoms]\n{atoms}"
        )


def by_tenths(*values: float) -> dict[float, float]:
    return {round(0.2 + 0.1 * n, 1): value for n, value in enumerate(values)}


AT_ZERO = by_tenths(
    0.004461, 0.17579, 0.29039, 0.34708, 0.42269, 0.45858, 0.51281, 0.54351, 0.57403, 0.60648
)
AT_TEN = by_tenths(0, 0.00056, 0.02981, 0.12749, 0.23756, 0.29899)
SUMMED = by_tenths(0.01101, 0.4933, 1.565, 2.292, 2.976, 3.456)
CASES = [Case("J = 0", "probability", 0, AT_ZERO), Case("J = 10", "probability", 10, AT_TEN)]
CROSS_SECTION = Case("cross section", "cross_section", None, SUMMED, 0.005, 0.04)


def abc_probabilities(program: str, J: int, count: int, settings: tuple) -> np.ndarray:
    emax, jmax, kmax, rmax, mtr = settings
    deck = (
        f" &input mass=1,1,1 jtot={J} ipar={(-1) ** J} jpar=1 jmax={jmax} kmax={kmax} rmax={rmax}\n"
        f" mtr={mtr} emax={emax} enrg={GROUND_STATE_EV + 0.2} dnrg=0.1 nnrg={count}\n"
        " nout=0 jout=0 /\n"
    )
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([program], input=deck, capture_output=True, text=True, env=one_thread)
    reactive = re.compile(r"\n +1 +0 +0 +0 +2 +\d+ +all +(\S+)")
    return np.array([sum(map(float, reactive.findall(p))) for p in done.stdout.split("MATCH:")[1:]])


def abc_values(program: str, case: Case, settings: tuple) -> np.ndarray:
    count = len(case.expected)
    if case.J is not None:
        return abc_probabilities(program, case.J, count, settings)
    total = np.zeros(count)
    for J in range(30):
        term = (2 * J + 1) * abc_probabilities(program, J, count, settings)
        total += term
        if (term <= 0.01 * total).all():
            break
    return np.pi * total / (2 * 1224.77 * np.array(list(case.expected)) / 27.211386)


def time_abc(program: str, case: Case) -> float | None:
    for settings in ABC_SETTINGS:
        start = children_cpu_s()
        misfit = case.misfit(abc_values(program, case, settings))
        seconds = children_cpu_s() - start
        if misfit <= 1:
            print(f"  ABC {settings}: {seconds:.2f} s, error {misfit:.2f} of the tolerance")
            return seconds
    print("  ABC met the tolerance at none of its settings")
    return None


def time_nican(case: Case, path: Path, cores: int | None) -> tuple[float, float]:
    """The seconds in a running process and as a command, at the cheapest accuracy that serves."""
    found = []
    for accuracy in ("draft", "normal"):
        path.write_text(case.job(accuracy))
        start = time.process_time()
        data = nican_tdwp.run(path).data
        seconds = time.process_time() - start
        misfit = case.misfit(np.array(data.get("probability") or data["cross_section_bohr2"]))
        line = f"  NICAN {accuracy}: {seconds:.2f} s, error {misfit:.2f} of the tolerance"
        if misfit <= 1 and not found:
            found = [seconds, run_nican(path, "--ranks", "1", "--threads", "1").cpu_s]
            line += f"; {found[1]:.2f} s as a command"
        print(line, flush=True)
    if cores:
        layout = ("--ranks", str(cores)) if case.J is None else ()
        print(f"  NICAN normal, as a command: {run_nican(path, *layout).wall_s:.1f} s of wall time")
    return (found[0], found[1]) if found else (np.nan, np.nan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--abc", metavar="PATH", help="ABC's program")
    parser.add_argument("--cross-section", action="store_true", help="time that case instead")
    parser.add_argument("--cores", type=int, help="also give wall times on this many cores")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        path = Path(scratch) / "job.toml"
        path.write_text(CASES[1].job("draft"))
        nican_tdwp.run(path)  # Compiles and imports what the timed runs need.
        for case in [CROSS_SECTION] if args.cross_section else CASES:
            print(case.name, flush=True)
            inside, command = time_nican(case, path, args.cores)
            if args.abc and (peer := time_abc(args.abc, case)):
                print(
                    f"  ABC over NICAN: {peer / inside:.1f}x, or {peer / command:.2f}x as a command"
                )


if __name__ == "__main__":
    main()
