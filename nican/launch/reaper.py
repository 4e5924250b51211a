"""A small process beside a rank, which ends the programs that the rank's tasks started.

    python -m nican.launch.reaper PID PIPE MARK [--descendants]

It acts when the rank writes to PIPE or dies, so that it also works after SIGKILL. The programs are
known by the variable MARK in their environment, which they keep even in a session of their own.
With --descendants it also notes the rank's family as it grows, which finds forks, and programs
with an emptied environment.
"""

import select
import sys

_LOOK_S = 0.25
_GRACE_S = 1.0
"""Between SIGTERM and SIGKILL."""
_MOST_PASSES = 10


def main(rank_pid: int, pipe: int, mark: str, all_descendants: bool) -> None:
    select.select([pipe], [], [], _LOOK_S)  # The rank starts faster without a rival for its core.
    from contextlib import suppress

    import psutil

    from nican.base.processes import descendants

    family: set[psutil.Process] = set()
    with suppress(psutil.Error):
        rank = psutil.Process(rank_pid)
        # A fork of the rank holds the pipe open, so the rank itself is watched too.
        while not select.select([pipe], [], [], 0)[0] and rank.is_running():
            if rank.status() == psutil.STATUS_ZOMBIE:
                break
            if all_descendants:
                family = {process for process in family if process.is_running()}
                for pid in descendants(rank_pid):
                    with suppress(psutil.Error):
                        family.add(psutil.Process(pid))
            select.select([pipe], [], [], _LOOK_S)

    for _ in range(_MOST_PASSES):  # A program may start another as it ends.
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if mark in process.environ():
                    family.add(process)
        if not family:
            return
        for process in family:
            with suppress(psutil.Error):
                process.terminate()
        for process in psutil.wait_procs(family, _GRACE_S)[1]:
            with suppress(psutil.Error):
                process.kill()
        family = set()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], "--descendants" in sys.argv)
