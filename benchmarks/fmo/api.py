"""CPU time of `nican_fmo.run` for each kind of input, beside the command line's for the same job.

The first call in a process includes the imports, but not the making of a Mole or of Atoms.
"""

import argparse
import importlib.util
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.common import run_nican

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
JOBS = [("water3.xyz", "sto-3g"), ("water16.xyz", "6-31g*")]
NEEDS = {"path": "numpy", "arrays": "numpy", "Mole": "pyscf", "Atoms": "ase"}


def arguments(kind: str, path: Path, basis: str) -> tuple[Any, ...]:
    import numpy as np

    symbols = np.loadtxt(path, dtype=str, skiprows=2, usecols=0)
    positions = np.loadtxt(path, skiprows=2, usecols=(1, 2, 3))
    if kind == "Mole":
        from pyscf import gto

        return (gto.M(atom=str(path), basis=basis),)
    if kind == "Atoms":
        from ase import Atoms

        return (Atoms(symbols, positions),)
    return (symbols, positions) if kind == "arrays" else (path,)


def calls(kind: str, path: Path, basis: str) -> list[tuple[float, float]]:
    """The CPU seconds and the energy of a process's first call, and of its second."""
    molecule = arguments(kind, path, basis)
    timed = []
    for _ in range(2):
        start = time.process_time()
        import nican_fmo

        energy = nican_fmo.run(*molecule, basis=basis).energies["fmo2_rhf"]
        timed.append((time.process_time() - start, energy))
    return timed


def in_new_process(kind: str, path: Path, basis: str) -> list[tuple[float, float]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(calls, kind, path, basis).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cold", action="store_true", help="a call with empty caches too")
    cold = parser.parse_args().cold
    in_new_process("path", EXAMPLES / JOBS[0][0], JOBS[0][1])  # Compiles, if that is still to do.
    print(f"{'':32}First call  Second")
    for name, basis in JOBS:
        options = "--set", f"basis={basis}", "--ranks", "1", "--threads", "1"
        command = run_nican(EXAMPLES / name, *options)
        print(f"{name:12}{basis:8}{'nican run':12}{command.cpu_s:8.2f} s", flush=True)
        for kind, package in NEEDS.items():
            if not importlib.util.find_spec(package):
                print(f"{'':20}{kind:12}needs {package}")
                continue
            (first_s, energy), (second_s, _) = in_new_process(kind, EXAMPLES / name, basis)
            assert abs(energy - command.result["energies"]["fmo2_rhf"]) < 1e-8
            print(f"{'':20}{kind:12}{first_s:8.2f} s{second_s:8.3f} s", flush=True)
    if cold:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(NUMBA_CACHE_DIR=f"{folder}/numba", XDG_CACHE_HOME=f"{folder}/cache")
            (first_s, _), _ = in_new_process("path", EXAMPLES / JOBS[0][0], JOBS[0][1])
        print(f"{JOBS[0][0]:12}{JOBS[0][1]:8}{'cold':12}{first_s:8.2f} s")


if __name__ == "__main__":
    main()
