"""The program of each rank that the launcher starts. Its argument is the run's folder."""

import sys
from pathlib import Path

from nican.base.startup import hurry

if __name__ == "__main__":
    hurry()
    from nican.base.plugins import offered

    offered("ranks")["main"].load().run_launched(Path(sys.argv[1]))
