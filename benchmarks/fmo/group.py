"""Time a job's largest dimer on one rank and on all. Run it as `mpiexec -n 2 python THIS JOB`."""

import sys
import time

from mpi4py import MPI
from threadpoolctl import threadpool_limits

from nican_clients.session.waiting import wait
from nican_fmo import loading
from nican_fmo.expansion import sweeps
from nican_fmo.expansion.nmers import Structure
from nican_fmo.expansion.tasks import Engine
from nican_fmo.expansion.team import Team
from nican_fmo.resources.costs import TaskCosts

WORLD = MPI.COMM_WORLD


def prepare(method):
    structure = Structure(loading.from_file(sys.argv[1], method=method))
    costs = TaskCosts(structure)
    return Engine(structure, costs.caches, structure.system.hybrids, MPI.COMM_SELF), costs


def settle(engine):
    alone = Team(MPI.COMM_SELF, float("inf"))

    def run(sweep):
        solve = engine.sweep(sweep)
        return [solve(index, alone) for index in range(engine.structure.count)]

    return sweeps.converge(engine.structure.system, engine.overlaps(), run, float)[1]


def main():
    monomers = settle(prepare("rhf")[0])
    for method, choice, repeats in (("rhf", 0, 3), ("mp2", 0, 2), ("rhf", 1, 1)):
        engine, costs = prepare(method)
        settled = engine.settle(monomers)
        members = max(engine.structure.neighbours.dimers, key=lambda each: costs.task(each).size)
        implementation, best = costs.task(members).implementations[choice], {}
        for comm in (MPI.COMM_SELF, WORLD) * repeats:
            wait(WORLD.Ibarrier())
            WORLD.Barrier()  # A rank that slept through the wait wakes up to 20 ms late.
            if comm is WORLD or WORLD.rank == 0:
                team = Team(comm, implementation.bytes_per_rank(comm.size))
                start = time.perf_counter()
                settled.nmer(members, team)
                best[comm.size] = min(best.get(comm.size, 1e9), time.perf_counter() - start)
        if WORLD.rank == 0:
            one, every = best[1], best[WORLD.size]
            print(
                f"{method.upper()} {implementation.name:8} one rank {one:.2f} s, "
                f"{WORLD.size} ranks {every:.2f} s: {one / every:.2f}x (goal 1.7x on two)"
            )


with threadpool_limits(1):
    main()
