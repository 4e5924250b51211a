"""Your own tasks on MPI groups: mpiexec -n 2 python own-tasks.py"""

import numpy as np

from nican_clients import Implementation, Task, connect


def estimate_pi(task, group):  # runs on every rank of the group that the manager picked
    points = np.random.default_rng(group.comm.rank).random((int(task.name) // group.comm.size, 2))
    return 4 * group.comm.allreduce(np.mean((points**2).sum(axis=1) < 1)) / group.comm.size


tasks = [
    Task(
        name=str(count),
        size=count * 3e-8,  # a guess in seconds; the manager learns the real rate
        parallel_fraction=0.95,
        implementations=[Implementation(shared_bytes=48 * count)],
    )
    for count in (10**4, 10**5, 10**6, 10**7)
]
with connect() as session:
    estimates = session.map(tasks, estimate_pi)
    if session.comm.rank == 0:
        print(f"pi is about {estimates[-1]:.2f}")
