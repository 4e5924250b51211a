"""The program of each rank that `nican run` starts. Its argument is the run's folder."""

import sys
from pathlib import Path

from nican.base.startup import hurry

if __name__ == "__main__":
    hurry()
    from nican_clients.starting.solving import run_launched

    run_launched(Path(sys.argv[1]))
