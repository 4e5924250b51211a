"""A task's own session, and how the ranks of `Session.map` agree."""

import subprocess
import sys

import pytest
from mpi4py import MPI

from harness import MPIEXEC
from nican.protocol.work import Slot
from nican_clients import Session, Task


def on_ranks(bench, ranks, program, *arguments):
    (bench.folder / "program.py").write_text(program)
    return subprocess.run(
        [MPIEXEC, "-n", str(ranks), sys.executable, "program.py", *arguments],
        cwd=bench.folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=90,
    )


def test_a_task_has_its_ranks_gpu_threads_folder_and_notes(tmp_path, caplog):
    slot = Slot(node="a", host="a", threads=3, share=0.25, gpu=2)
    session = Session(MPI.COMM_SELF, [slot], tmp_path, None)

    def work(task, group):
        group.note("a word from the task")
        return group.slots[0].gpu, group.threads, group.slots[0].share, group.out

    assert session.map([Task(name="one")], work) == [(2, 3, 1.0, tmp_path)]
    assert caplog.messages == ["a word from the task"]


def test_only_what_the_store_lacks_is_run_and_stored():
    class Store(dict):
        put = dict.__setitem__

    store = Store(b=0)
    session = Session.alone()
    tasks = [Task(name=name) for name in "abc"]
    assert session.map(tasks, lambda task, _: task.name.upper(), store=store) == ["A", 0, "C"]
    assert store == {"a": "A", "b": 0, "c": "C"}
    assert (session.computed_tasks, session.resumed_tasks) == (2, 1)


def test_a_task_hears_of_a_cancellation_and_an_idle_rank_does_not_hold_it(bench):
    program = """
import subprocess, sys, time
from nican.errors import Interrupted
from nican_clients import Task, connect
def work(task, group):
    if task.name == "a":
        subprocess.run([sys.executable, "-m", "nican", "cancel", "mine"], capture_output=True)
    while not group.stop_requested():
        time.sleep(0.01)
    raise Interrupted("")
with connect("mine") as session:
    try:
        session.map([Task(name="a"), Task(name="b")], work)
    except Interrupted:
        sys.stdout.write("stopped\\n")
"""
    done = on_ranks(bench, 3, program)
    assert done.stdout.split() == ["stopped"] * 3, done.stderr


def test_ranks_agree_on_tasks_by_name_or_all_fail_naming_the_task(bench):
    program = """
from mpi4py import MPI
from nican.errors import NicanError
from nican_clients import Session, Task
rank = MPI.COMM_WORLD.rank
session = Session.unmanaged(MPI.COMM_WORLD)
def attempt(names, work=lambda task, group: task.name):
    try:
        if names is None:
            return session.wait_for_all()
        tasks = [Task(name=name, size=1 + place) for place, name in enumerate(names)]
        return "".join(session.map(tasks, work))
    except NicanError as error:
        return str(error)
class Fragile:
    def __reduce__(self):
        return int, ("x",)
order = ["abcde", "edabc"][rank]
assert attempt(order) == order
assert "Rank 0 lists task 'c', but rank 1 does not" in attempt(["abc", "ab"][rank])
assert "Rank 1 lists task 'a', but rank 0 does not" in attempt(["", "a"][rank])
assert "2 tasks are named 'a'" in attempt(["ab", "aba"][rank])
assert "Rank 0 calls `map` for task 'a', but rank 1 has ended" in attempt(["a", None][rank])
unsendable = lambda task, group: (lambda: 0) if task.name == "b" else ""
assert "task 'b' cannot be sent" in attempt("abcdef", unsendable)
assert "task 'a' cannot be unpickled" in attempt("a", lambda *_: Fragile())
assert attempt("xyz") == "xyz"
"""
    done = on_ranks(bench, 2, program)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ("session.comm.rank or session.map(tasks, print)", "rank 1 has ended its work"),
        ("session.map(tasks, slow_or_unsendable)", "task 'b' cannot be sent"),
    ],
)
def test_under_the_manager_a_disagreement_ends_the_program_at_once(bench, block, words):
    program = f"""
import time
from nican_clients import Task, connect
tasks = [Task(name="a"), Task(name="b", size=2)]
def slow_or_unsendable(task, group):
    return time.sleep(600) if task.name == "a" else (n for n in "b")
with connect() as session:
    {block}
"""
    done = on_ranks(bench, 2, program)
    assert done.returncode != 0
    assert done.stderr.count(words) == 1 and "Traceback" not in done.stderr


def test_a_batch_that_proves_slow_is_shared_out_again(bench):
    (bench.folder / "program.py").write_text("""
import time
from nican_clients import Task, connect
def work(task, group):
    time.sleep(0.6 if 600 <= int(task.name) < 606 else 0)
    return session.comm.rank
with connect() as session:
    ranks = session.map([Task(name=str(n)) for n in range(2000)], work)
    assert len(set(ranks[600:606])) == 2 and len(ranks) == 2000
""")
    subprocess.run([MPIEXEC, "-n", "2", sys.executable, "program.py"], cwd=bench.folder, check=True)
