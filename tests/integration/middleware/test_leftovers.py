"""Processes that are killed leave no file in /dev/shm or /tmp."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from harness import LONG, MPIEXEC, until

PRELUDE = """
import os, pathlib, time
def stay(*_):
    pathlib.Path(f"staying-{os.getpid()}").touch()
    time.sleep(600)
"""
GROUP_CALL = """
from nican_clients import Executor, Task
with Executor(max_workers=2) as executor:
    executor.submit_task(Task(name="wide", size=50, parallel_fraction=1), stay).result()
"""
IMPORT_ALONE = """
from nican_clients import Session
stay()
"""
NO_MANAGER = """
from mpi4py import MPI
from nican_clients import Session
Session.unmanaged(MPI.COMM_WORLD)
stay()
"""
DOCTORS_TRIAL = """
from nican.launch import landing, trial
os.environ.update(landing.expecting([[os.uname().nodename]] * 2))
trial.main(pathlib.Path(), pathlib.Path())
stay()
"""
KILLED_BY_OUR_LAUNCHER = """
import sys
from nican.base.home import Home
from nican.launch.ranks import Launch
from nican.launch.site import Site
from nican.protocol.replies import JobStatus
from nican.protocol.work import Slot
from nican.runs.run_folder import RunFolder
if len(sys.argv) > 1:
    from mpi4py import MPI
    stay()
slots = [Slot(node="here", host=os.uname().nodename, threads=1, share=0.5)] * 2
status = JobStatus.model_construct(slots=slots, cores=2)
program = [sys.executable, "program.py"]
launch = Launch(program, status, RunFolder(pathlib.Path()), Site(), Home.find())
sys.stdin.read()
launch.kill()
"""


def start(bench, program, ranks, staying):
    (bench.folder / "program.py").write_text(PRELUDE + program)
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, sys.executable, "program.py"]
    process = subprocess.Popen(command, cwd=bench.folder, stdin=subprocess.PIPE)
    until(lambda: len(list(bench.folder.glob("staying-*"))) == staying)
    return process


def mpichs_files(bench):
    """Those that the test's processes have mapped or opened, whether or not they have a name."""
    held = []
    for process in bench.processes():
        with suppress(OSError):
            held.append(Path(f"/proc/{process.pid}/maps").read_text())
            held += [str(link.readlink()) for link in Path(f"/proc/{process.pid}/fd").iterdir()]
    names = re.findall(r"/dev/shm/mpich_shm_\w+|/tmp/hydra_hwloc_\w+", " ".join(held))
    assert names
    return set(map(Path, names))


def test_the_ranks_of_a_run(bench):
    run = bench.toy("--ranks", 2, **LONG)
    until(lambda: bench.log("started"))
    assert not any(map(Path.exists, mpichs_files(bench)))
    bench.hurry()
    bench.result(run)


@pytest.mark.parametrize(
    ("program", "ranks", "staying"),
    [(GROUP_CALL, 1, 2), (IMPORT_ALONE, 1, 1), (NO_MANAGER, 2, 2), (DOCTORS_TRIAL, 2, 2)],
    ids=["executor", "import", "no manager", "doctor"],
)
def test_other_ways_to_start_mpi(bench, program, ranks, staying):
    with start(bench, program, ranks, staying):
        files = mpichs_files(bench)
        bench.close()
    assert not any(map(Path.exists, files))


def test_ranks_that_we_kill_before_they_have_removed_the_files(bench):
    launcher = start(bench, KILLED_BY_OUR_LAUNCHER, 1, 2)
    files = mpichs_files(bench)
    assert all(map(Path.exists, files))
    launcher.communicate(timeout=60)
    assert not any(map(Path.exists, files))


def test_a_scratch_folder_goes_when_its_owners_whole_family_is_killed(bench, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(bench.folder))
    program = """
from nican.base.files import scratch_folder
with scratch_folder("a scratch ") as folder:
    (folder / "fort.6").touch()
    stay()
"""
    with start(bench, program, 1, 1) as owner:
        [folder] = bench.folder.glob("a scratch *")
        assert (folder / "fort.6").exists()
        for child in psutil.Process(owner.pid).children(recursive=True):
            child.kill()
        owner.kill()
    until(lambda: not folder.exists())
