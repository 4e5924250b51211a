"""The program of the ranks that `nican doctor` starts. Rank 0 reports what they all found."""

import sys
from pathlib import Path

from pydantic import BaseModel

from nican.base.home import Home
from nican.base.locks import Answer, try_flock
from nican.errors import InputError
from nican.launch import landing
from nican.launch.leftovers import unlink_own_mpich_files

MARK = "nican-trial: "
"""The report is a line of the output, since a shared folder is one of the things on trial."""
LOCK = "trial.lock"
"""The doctor holds this lock in the trial's folder."""


class RankReport(BaseModel):
    node: str
    sharing_memory: int
    """How many ranks share memory with this one, itself included."""
    sees_state: bool
    sees_working_folder: bool
    flock: Answer | None


class TrialReport(BaseModel):
    library: str
    misplaced: str
    """What a run would say about where the ranks landed. Empty if all is well."""
    ranks: list[RankReport]


def main(working_folder: Path, folder: Path) -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    places = world.allgather(landing.Place.here())
    unlink_own_mpich_files()
    try:
        landing.check(places)
        misplaced = ""
    except InputError as error:
        misplaced = str(error)
    sees_state = (folder / LOCK).exists() and Home.find().connection.exists()
    own = RankReport(
        node=landing.Place.here().node,
        sharing_memory=world.Split_type(MPI.COMM_TYPE_SHARED).Get_size(),
        sees_state=sees_state,
        sees_working_folder=working_folder.is_dir(),
        flock=try_flock(folder / LOCK) if sees_state else None,
    )
    if ranks := world.gather(own.model_dump()):
        library = " ".join(MPI.Get_library_version().split(",")[0].splitlines()[0].split())
        report = TrialReport(
            library=library.replace(" Version:", ""), misplaced=misplaced, ranks=ranks
        )
        sys.stdout.write(f"\n{MARK}{report.model_dump_json()}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
