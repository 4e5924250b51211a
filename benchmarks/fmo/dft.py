"""CPU time of B3LYP/6-31G* for two molecules, such as capped residues, beside PySCF.

PySCF fits its integrals, which is its quickest way, and starts from its own guess. Ours is timed
as the dimer's task alone, and as the whole run. Both use the same grid and one thread.
"""

import argparse
from pathlib import Path

from pyscf import gto
from threadpoolctl import threadpool_limits

from benchmarks.fmo.dimer import ours, user_s

GOAL = 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("geometry", type=Path)
    path = parser.parse_args().geometry
    result, dimer_s, whole_s = ours(path, "b3lyp", cartesian=False)
    print(f"NICAN dimer {dimer_s:.1f} s, run {whole_s:.1f} s, {result.energy:.5f}", flush=True)

    geometry = result.system.geometry
    atoms = list(zip(geometry.symbols, geometry.positions_angstrom, strict=True))
    mole = gto.M(atom=atoms, basis="6-31g*", charge=result.system.charge, verbose=0)
    start = user_s()
    energy = mole.RKS(xc="b3lypg").density_fit().kernel()
    seconds = user_s() - start
    ratios = f"{seconds / dimer_s:.1f}x the dimer (goal {GOAL}x), {seconds / whole_s:.1f}x the run"
    print(f"PySCF {seconds:.1f} s, {energy:.5f}: {ratios}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
