"""The wave packet solver's Python API on small and large jobs, cold and warm.

    python -m benchmarks.tdwp.api [CASE ...]

Each case runs in a new process with an empty cache of levels and operators. "Cold" is its first
call, with the imports; "warm" is a second one, at other energies. Times are CPU seconds on one
core, with Numba's kernels already compiled.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import nican_tdwp


def atoms(*elements: str) -> dict:
    roles = ("X", "Y", "N", "Z1", "Z2")
    return {role: {"element": element} for role, element in zip(roles, elements, strict=False)}


HD = {"surface": "leps-h3", "atoms": atoms("D", "H", "D")}
NH3 = {"surface": "model-nh4", "atoms": atoms(*"DHNHH")}
STATES = [{"level": v, "L": j} for v in range(3) for j in range(10)]
# The function, the job, and its number of energies.
CASES = {
    "levels-diatom": ("run", HD | {"compute": "levels"}, 2),
    "levels-ammonia": ("run", NH3 | {"compute": "levels", "levels": 4, "accuracy": "draft"}, 2),
    "draft": ("run", HD | {"accuracy": "draft"}, 10),
    "draft-2000-energies": ("run", HD | {"accuracy": "draft"}, 2000),
    "normal": ("run", HD, 10),
    "cross-section": ("run", HD | {"compute": "cross_section", "accuracy": "draft"}, 10),
    "plan-diatom": ("plan", HD, 10),
    "plan-ammonia": ("plan", NH3, 10),
    "plan-30-states": ("plan", HD | {"compute": "cross_section", "initial": STATES}, 100),
}


def measure(name: str) -> None:
    function, job, count = CASES[name]
    seconds = []
    for last_ev in (0.6, 0.61):
        start = time.process_time()
        sweep = {"first": 0.3, "last": last_ev, "count": count}
        getattr(nican_tdwp, function)(job, energies_ev=sweep)
        seconds.append(time.process_time() - start)
    print(f"{name:20} {seconds[0]:6.2f} {seconds[1]:6.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--inside", choices=CASES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        return measure(args.inside)
    print(f"{'':20} {'Cold':>6} {'Warm':>6}", flush=True)
    for name in args.cases or CASES:
        with tempfile.TemporaryDirectory() as cache:
            one_core = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            environment = {**os.environ, **one_core, "XDG_CACHE_HOME": cache}
            subprocess.run(
                [sys.executable, __file__, "--inside", name], env=environment, check=True
            )


if __name__ == "__main__":
    main()
