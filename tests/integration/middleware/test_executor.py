"""The `concurrent.futures` executor, with workers of its own and under `mpiexec`."""

import signal
import subprocess
import sys

import pytest

from harness import MPIEXEC, until

PRELUDE = """
import asyncio, concurrent.futures as cf, json, os, pathlib, signal, subprocess, sys, time
from nican.base.home import Home
from nican.errors import InputError, NicanError
from nican_clients import CallTimedOut, Executor, Implementation, Task, WorkerDied
def until(condition):
    while not condition():
        time.sleep(0.01)
"""
both_ways = pytest.mark.parametrize("ranks", [1, 3], ids=["own workers", "mpiexec"])


def start(bench, program, ranks=1):
    (bench.folder / "program.py").write_text(f"{PRELUDE}{program}\nprint('ok')")
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks > 1 else []
    return subprocess.Popen(
        [*launcher, sys.executable, "program.py"],
        cwd=bench.folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def check(bench, program, ranks=1):
    output, errors = start(bench, program, ranks).communicate(timeout=120)
    assert (output, errors) == ("ok\n", "")


@both_ways
def test_it_behaves_as_pythons_own(bench, ranks):
    program = """
gate = pathlib.Path("gate")
def width(group):
    return group.comm.allreduce(1)
with Executor(max_workers=2) as executor:
    slow = executor.submit(until, gate.exists)
    until(slow.running)
    quick = executor.submit(lambda: 2**10)
    assert cf.wait([slow, quick], return_when=cf.FIRST_COMPLETED).done == {quick}
    assert not slow.cancel()
    gate.touch()
    assert isinstance(executor.submit(int, "x").exception(), ValueError)
    assert isinstance(executor.submit(abs, (n for n in "")).exception(), TypeError)
    huge = Task(name="huge", implementations=[Implementation(rank_bytes=2**60)])
    futures = [executor.submit(abs, -1), executor.submit_task(huge, width)]
    futures.append(executor.submit_task(Task(name="narrow"), width))
    assert isinstance(futures[1].exception(), InputError)
    assert (futures[0].result(), futures[2].result(), slow.result()) == (1, 1, None)
    wide = Task(name="wide", size=50, parallel_fraction=1)
    assert executor.submit_task(wide, width).result() == 2
    wide = Task(name="raises", kind="other", size=50, parallel_fraction=1)
    raises = executor.submit_task(wide, lambda group: 1 / (1 - group.comm.rank))
    assert isinstance(raises.exception(), ZeroDivisionError)
    results = executor.map(abs, range(0, -3000, -1))
    os.kill(json.loads(Home.find().connection.read_text())["pid"], signal.SIGKILL)
    assert list(results) == list(range(3000))
    late = [executor.submit(time.sleep, 0.2) for _ in range(100)]
    executor.shutdown(cancel_futures=True)
    assert not cf.wait(late, timeout=0).not_done and sum(f.cancelled() for f in late) > 50
"""
    check(bench, program, ranks)


@both_ways
def test_a_call_that_dies_hangs_or_raises_anything_fails_alone(bench, ranks):
    program = """
class Odd(Exception):
    def __init__(self, a, b):
        super().__init__(a + b)
def work(n):
    with open("ran", "a") as log:
        print(n, file=log)
    if n == 300: os._exit(3)
    if n == 301: os.kill(os.getpid(), signal.SIGSEGV)
    if n == 302: subprocess.run(["sleep", "900"])
    if n == 303: raise asyncio.CancelledError
    if n == 304: sys.exit(4)
    if n == 305: raise Odd("o", "dd")
    return n
with Executor(time_limit_s=3) as executor:
    futures = [executor.submit(work, n) for n in range(1000)]
    errors = {n: f.exception() for n, f in enumerate(futures) if f.exception() or f.result() != n}
kinds = [WorkerDied, WorkerDied, CallTimedOut, asyncio.CancelledError, SystemExit, RuntimeError]
assert {n: type(error) for n, error in errors.items()} == dict(enumerate(kinds, 300)), errors
for n, error in errors.items():
    assert f"call {n + 1} (work)" in str([error, getattr(error, "__notes__", "")]), error
assert sorted(map(int, open("ran"))) == list(range(1000))
"""
    check(bench, program, ranks)
    until(lambda: not bench.processes(), 20)


@both_ways
def test_calls_see_late_definitions_and_what_the_initializer_set(bench, ranks):
    program = """
import dataclasses, functools, threading, numpy, threadpoolctl
lock, state, scale = None, {}, 1
def prepare(word):
    global lock
    lock = threading.Lock()
    state["word"] = word * scale
with Executor(max_workers=1, initializer=prepare, initargs=["a"]) as executor:
    @dataclasses.dataclass
    class Point:
        x: int
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
    def work(point):
        with lock:
            return state["word"], Point(fibonacci(point.x) * scale)
    for scale in (2, 3, 2):
        assert executor.submit(work, Point(10)).result() == ("a", Point(55 * scale))
    def threads():
        numpy.ones(2)
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
    assert executor.submit(threads).result() == {1}
    def spoil(table):
        table += 1
        return table[0]
    table = numpy.zeros(10**5)
    assert list(executor.map(spoil, [table] * 3)) == [1, 1, 1]
    table[0] = 5
    assert executor.submit(spoil, table).result() == 6
"""
    check(bench, program, ranks)


def test_an_idle_executor_gives_its_cores_back_and_keeps_its_workers(bench):
    program = """
from nican.transport.channel import Channel
def held():
    return sum(node.promised_cores for node in Channel(Home.find()).status().nodes)
executor = Executor(max_workers=1)
pid = executor.submit(os.getpid).result()
until(lambda: held() == 0)
assert executor.submit(lambda: (os.getpid(), held())).result() == (pid, 1)
assert not executor.submit(lambda: "mpi4py.MPI" in sys.modules).result()
executor = Executor(initializer=lambda: 1 / 0)
until(lambda: not os.path.exists(f"/proc/{pid}"))
error = executor.submit(abs, 1).exception()
assert isinstance(error, cf.BrokenExecutor) and "ZeroDivisionError" in str(error)
"""
    bench.manager()
    check(bench, program)


def test_calls_still_run_when_the_script_ends_without_a_shutdown(bench):
    check(bench, "Executor(1).submit(pathlib.Path('ran').touch)")
    assert (bench.folder / "ran").exists() and not bench.processes()


def test_a_crash_in_a_group_fails_that_call_and_the_workers_start_again(bench):
    program = """
with Executor(max_workers=2) as executor:
    wide = Task(name="wide", size=50, parallel_fraction=1)
    error = executor.submit_task(wide, lambda group: os._exit(1)).exception()
    assert isinstance(error, WorkerDied) and "'wide'" in str(error), error
    assert executor.submit(abs, -1).result() == 1
"""
    output, errors = start(bench, program).communicate(timeout=120)
    assert output.endswith("ok\n"), errors


@both_ways
def test_a_frozen_workers_call_runs_on_another(bench, ranks):
    program = """
def freeze_once():
    marker = pathlib.Path("frozen")
    if not marker.exists():
        marker.write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)
    return int(marker.read_text())
with Executor(max_workers=2) as executor:
    os.kill(executor.submit(freeze_once).result(timeout=60), signal.SIGCONT)
    assert sum(executor.map(abs, range(10))) == 45
"""
    bench.manager()
    check(bench, program, ranks)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_workers_and_their_children_end_with_the_program(bench, number):
    program = """
with Executor(1) as executor:
    executor.submit(subprocess.run, ["sleep", "900"]).result()
"""
    process = start(bench, program)
    until(lambda: any(child.name() == "sleep" for child in bench.processes()))
    process.send_signal(number)
    process.communicate(timeout=30)  # The workers hold its output open.
    until(lambda: not any(child.name() == "sleep" for child in bench.processes()), 10)
