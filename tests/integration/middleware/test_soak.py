"""The short form of the soak."""

import os
import shutil
import subprocess
import sys

import pytest

from places import SUPPORT


@pytest.mark.timeout(600)
def test_both_solvers_give_the_undisturbed_result_under_random_faults():
    hosts = [SUPPORT / "two-hosts"] if os.geteuid() == 0 and shutil.which("ip") else []
    command = [*hosts, sys.executable, SUPPORT / "soak.py", "--faults", "8"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for job in ("fmo", "tdwp", "states", "cross-section"):
        assert f"{job} ok" in done.stdout
    assert "stop_job" in done.stdout and "kill_job" in done.stdout
