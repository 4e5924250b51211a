"""CPU time and memory of the solvent's steps for a structure. Run it as `python THIS GEOMETRY`.

The monomers' densities are those of free atoms, scaled to each fragment's charge, so no SCF runs.
"""

import resource
import sys
import time

from mpi4py import MPI
from threadpoolctl import threadpool_limits

from nican_fmo import loading
from nican_fmo.expansion.environment.solvent import Solvent
from nican_fmo.expansion.nmers import Structure
from nican_fmo.expansion.solving import atomic_guess
from nican_fmo.integrals.products import Products
from nican_fmo.integrals.warm_up import warm_up


def timed(name, step):
    start = time.process_time()
    found = step()
    print(f"{name:40} {time.process_time() - start:6.1f} s", flush=True)
    return found


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    system = loading.from_file(sys.argv[1], solvent="water")
    structure = Structure(system)
    warm_up(structure.basis, lambda: None)
    densities = [atomic_guess(structure, monomer) for monomer in structure.monomers]
    comm = MPI.COMM_SELF

    def products(fragment):
        return Products(structure.basis, structure.monomers[fragment].shells)

    def every_potential():
        for index, monomer in enumerate(structure.monomers):
            solvent.potential(monomer, products(index), comm)

    before_mib = peak_mib()
    solvent = timed(
        "The cavity and its trees", lambda: Solvent(structure, system.job.solvent, products)
    )
    timed("Surface charges from nothing, to 1e-6", lambda: solvent.follow(densities, 1e-6, comm))
    timed("W of every monomer", every_potential)
    print(f"{len(system.numbers):,} atoms, {peak_mib() - before_mib:.0f} MiB more at the peak")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
