"""The program of each rank that `nican run` starts. Its argument is the run's folder."""

import sys
from pathlib import Path

from nican.base.startup import hurry
from nican_clients.session.signals import hold_stop_requests

if __name__ == "__main__":
    hold_stop_requests()
    hurry()
    from nican_clients.starting.solving import run_launched

    run_launched(Path(sys.argv[1]))
