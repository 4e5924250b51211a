"""Programs that are neither of our solvers, on the client library."""

import subprocess
import sys

import pytest

from harness import MPIEXEC, until
from places import EXAMPLES


def python(bench, program, ranks):
    if isinstance(program, str):
        (bench.folder / "program.py").write_text(program)
        program = bench.folder / "program.py"
    command = [MPIEXEC, "-n", str(ranks)] * (ranks > 1) + [sys.executable, program]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=90
    )


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("name", "output"),
    [("own-tasks.py", "pi is about 3.14\n"), ("own-futures.py", "9592 primes below 100,000\n")],
)
def test_the_examples(bench, name, output, ranks):
    done = python(bench, EXAMPLES / "programs" / name, ranks)
    assert (done.returncode, done.stdout) == (0, output), done.stderr
    assert not bench.processes()


def test_an_example_is_written_by_its_files_name(nican, tmp_path):
    assert nican("example", "water3.inp").stdout == "Wrote water3.inp.\n"
    assert (tmp_path / "water3.inp").read_text() == (EXAMPLES / "water3.inp").read_text()


def test_ranks_really_regroup(bench):
    program = """
import time
from nican_clients import Task, connect
def work(task, group):
    time.sleep(0.05)
    return group.comm.allreduce(1)
tasks = [Task(name="large", size=100, parallel_fraction=0.99)]
tasks += [Task(name=str(n), size=1) for n in range(6)]
with connect() as session:
    widths = session.map(tasks, work)
    if session.comm.rank == 0:
        print(widths)
"""
    assert python(bench, program, 3).stdout == "[3, 1, 1, 1, 1, 1, 1]\n"


def test_an_exception_on_one_rank_ends_the_others_and_a_slow_launcher_shows_it(bench):
    program = """
import os, signal, subprocess
from nican_clients import connect
with connect() as session:
    if session.comm.rank == 1:
        os.kill(launcher := os.getppid(), signal.SIGSTOP)
        subprocess.Popen(["sh", "-c", f"sleep 1; kill -CONT {launcher}"])
        print("last words")
        raise KeyError("mine")
    session.comm.Barrier()
print("past the block")
"""
    done = python(bench, program, 2)
    assert done.returncode == 1 and done.stderr.count("KeyError: 'mine'") == 1
    assert "last words" in done.stdout and "past the block" not in done.stdout
    until(lambda: not bench.processes())


def test_a_program_hears_of_its_cancellation_and_may_exit_in_the_block(bench):
    program = """
import subprocess, sys, time
from nican_clients import connect
with connect("mine") as session:
    if session.comm.rank == 0:
        subprocess.run([sys.executable, "-m", "nican", "cancel", "mine"], check=True)
    while not session.stop_requested():
        time.sleep(0.05)
    sys.exit(0)
"""
    done = python(bench, program, 2)
    assert (done.returncode, done.stderr) == (0, "")
