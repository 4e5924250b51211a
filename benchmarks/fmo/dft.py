"""CPU time of B3LYP/6-31G* for two molecules, such as capped residues, beside PySCF.

PySCF fits its integrals, which is its quickest way, and starts from its own guess. Ours is timed
as the dimer's task alone, and as the whole run. Both use the same grid and one thread.
"""

import argparse
from pathlib import Path

from fmo_dimer import user_s
from pyscf import gto
from threadpoolctl import threadpool_limits

import nican_fmo
from nican_fmo.expansion.tasks import Settled

GOAL = 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("geometry", type=Path)
    path = parser.parse_args().geometry
    spent = {}
    solve = Settled.nmer

    def timed(self, members, team):
        start = user_s()
        terms = solve(self, members, team)
        spent[members] = user_s() - start
        return terms

    Settled.nmer = timed
    start = user_s()
    result = nican_fmo.run(path, method="b3lyp")
    whole_s = user_s() - start
    if len(result.system.fragments) != 2:
        raise SystemExit(f"{path} must hold two molecules.")
    dimer_s = spent[0, 1]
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
