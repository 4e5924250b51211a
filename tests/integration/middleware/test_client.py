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
    done = python(bench, EXAMPLES / name, ranks)
    assert (done.returncode, done.stdout) == (0, output), done.stderr
    assert not bench.processes()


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


def test_the_executor_behaves_as_pythons_own(bench):
    program = """
import json, os, signal, time
from concurrent.futures import wait, FIRST_COMPLETED
from nican_clients import Executor, Implementation, Task
from nican.errors import InputError
from nican.base.home import Home
def width(group):
    return group.comm.allreduce(1)
gate = Home.find().root / "gate"
def wait_at_gate():
    while not gate.exists():
        time.sleep(0.01)
with Executor() as executor:
    slow = executor.submit(wait_at_gate)
    while not slow.running():
        time.sleep(0.01)
    quick = executor.submit(pow, 2, 10)
    assert wait([slow, quick], return_when=FIRST_COMPLETED).done == {quick}
    gate.touch()
    assert isinstance(executor.submit(int, "x").exception(), ValueError)
    assert executor.submit(lambda: 1).exception() is not None
    huge = Task(name="huge", implementations=[Implementation(rank_bytes=2**60)])
    futures = [executor.submit(abs, -1), executor.submit_task(huge, width)]
    futures.append(executor.submit(abs, -2))
    assert isinstance(futures[1].exception(), InputError)
    assert (futures[0].result(), futures[2].result(), slow.result()) == (1, 2, None)
    wide = Task(name="wide", size=50, parallel_fraction=1)
    assert executor.submit_task(wide, width).result() == 2
    results = executor.map(abs, range(0, -3000, -1))
    os.kill(json.loads(Home.find().connection.read_text())["pid"], signal.SIGKILL)
    assert list(results) == list(range(3000))
    late = [executor.submit(time.sleep, 0.2) for _ in range(100)]
    executor.shutdown(cancel_futures=True)
    assert all(f.done() for f in late) and sum(f.cancelled() for f in late) > 50
print("ok")
"""
    done = python(bench, program, 3)
    assert done.stdout == "ok\n", done.stderr


def test_a_frozen_workers_call_runs_on_another(bench):
    program = """
import os, pathlib, signal
from nican_clients import Executor
def freeze_once():
    marker = pathlib.Path(os.environ["NICAN_HOME"], "frozen")
    if not marker.exists():
        marker.write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)
    return int(marker.read_text())
with Executor() as executor:
    os.kill(executor.submit(freeze_once).result(timeout=60), signal.SIGCONT)
    print(sum(executor.map(abs, range(10))))
"""
    bench.manager()
    done = python(bench, program, 3)
    assert (done.returncode, done.stdout) == (0, "45\n"), done.stderr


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
