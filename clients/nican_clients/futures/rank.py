"""The program of each rank that an `Executor` starts. Its argument is their shared folder."""

import os
import sys
from pathlib import Path

from nican.base.startup import hurry

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")


def main(folder: Path) -> None:
    hurry()
    from nican_clients.futures.runner import Runner

    runner = Runner(forked=False)  # It starts while this process imports the rest.

    from nican.transport import connection_file
    from nican_clients.futures.keeper import Keeper

    # MPI starts only for a call on several ranks, so the launcher tells which rank this is.
    rank = next((int(os.environ[name]) for name in _RANK_VARIABLES if name in os.environ), 0)
    connection = connection_file.read(folder / "connection.json")
    if connection is None:
        sys.exit(f"A worker cannot see {folder}. Set NICAN_HOME to a folder that all nodes share.")
    Keeper(rank, runner).serve(connection)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
