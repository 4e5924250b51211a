"""A third solver and a user's policy, as a package outside NICAN would offer them.

Its tasks square numbers and can be told to misbehave. Each start and end is logged in the run's
folder, so a test can see what ran, how often, and in which process. A file named `hurry` there
ends all sleeping, so that a job can outlast whatever a test does to it and then end at once.
"""

import ctypes
import os
import signal
import time
from pathlib import Path

from nican.base.home import node_name
from nican.base.units import MIB
from nican.errors import Interrupted, NicanError, Relayout
from nican.protocol.work import Candidate, Demand, Implementation, Task
from nican.solver import Plan


def plan(source, detailed):
    job = source.table
    demand = Demand(
        threaded="steps" in job,
        shared_bytes=job.get("shared_mib", 0) * MIB,
        max_cores=job.get("max_cores", 64),
    )
    data = Path(job["data"]).read_text() if "data" in job else ""
    return Plan(demand, f"{job.get('tasks', 0)}{data}", {"tasks": job.get("tasks", 0)})


def run(source, session):
    job = source.table
    if "work_s" in job:
        return {"value": _iterating(job, session), "job": job}
    value = _steps(job, session) if "steps" in job else _tasks(job, session)
    return {"value": value, "job": job, "ranks": _survey(session, job.get("variable", "HOME"))}


def _survey(session, variable):
    """Where each rank really runs, how many share its memory, and what it has in `variable`."""
    from mpi4py import MPI

    mates = session.comm.Split_type(MPI.COMM_TYPE_SHARED).size
    return session.comm.gather([node_name(), mates, os.environ.get(variable)])


def _log(session, name, *words):
    with (session.out / name).open("a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def _sleep(session, seconds):
    if not (session.out / "hurry").exists():
        time.sleep(seconds)


def _tasks(job, session):
    def work(task, group):
        number = int(task.name)
        _log(session, "started", number, os.getpid(), session.slots[session.comm.rank].node)
        if number == job.get("raise_on"):
            raise ValueError("the toy broke")
        if number == job.get("fail_on"):
            raise NicanError("Task 3 did not converge.")
        if number == job.get("kill_on"):
            os.kill(os.getpid(), signal.SIGKILL)
        if number == 0 and "hog_mib" in job and group.implementation == "hog":
            assert len(b"x" * (job["hog_mib"] * MIB))
        if number == 0 and "hold_gil_s" in job:
            ctypes.PyDLL(None).sleep(job["hold_gil_s"])
        exec(job.get("python", ""))
        _sleep(session, job.get("seconds", 0))
        if group.comm.rank == 0:
            _log(session, "finished", number)
        return number**2

    log = session.out / "finished"
    stored = session.comm.bcast(set(map(int, log.read_text().split())) if log.exists() else set())
    shapes = (Implementation(name="hog", rank_bytes=job.get("task_mib", 0) * MIB),)
    if "hog_mib" in job:
        shapes += (Implementation(name="lean", slowdown=2),)
    tasks = [
        Task(name=str(number), size=job.get("seconds", 0.001), implementations=shapes)
        for number in range(job["tasks"])
        if number not in stored
    ]
    return sum(session.map(tasks, work, "squares")) + sum(number**2 for number in stored)


def _iterating(job, session):
    """Tasks of sleeping iterations, which really take `work_s` but are all said to take `size`."""

    def work(task, group):
        seconds = job["work_s"][int(task.name)] / group.comm.size
        held_mib = job.get("task_mib", 0) // group.comm.size
        if group.implementation == "direct":
            seconds *= 10
            held_mib = 0
        held = b"x" * (held_mib * MIB)
        _log(session, "started", task.name, group.comm.size, group.implementation)
        for _ in range(round(seconds / 0.05)):
            time.sleep(0.05)
            if job.get("checks", True):
                group.check()
        del held
        return int(task.name) ** 2

    shapes = (
        Implementation(name="in-core", shared_bytes=job.get("task_mib", 0) * MIB),
        Implementation(name="direct", slowdown=10),
    )
    tasks = [
        Task(name=str(number), size=job["size"], parallel_fraction=1, implementations=shapes)
        for number in range(len(job["work_s"]))
    ]
    session.map(
        [Task(name=str(rank)) for rank in range(session.comm.size)], lambda *_: 0, "warm up"
    )
    return sum(session.map(tasks, work, "iterating"))


def _steps(job, session):
    checkpoint = session.out / "step"
    step = session.comm.bcast(int(checkpoint.read_text()) if checkpoint.exists() else 0)
    candidates = [Candidate(choice={"block": b}, rank_bytes=b * MIB) for b in (64, 16, 4)]
    tuner = session.tuner("toy", candidates)
    while step < job["steps"]:
        steps = min(tuner.advice.steps, 10, job["steps"] - step)
        step_s = 0.02 if tuner.advice.choice["block"] == 16 else 0.03
        _sleep(session, steps * step_s)
        step += steps
        session.progress("steps", step, job["steps"])
        if session.comm.rank == 0:
            _log(session, "advice", session.threads, tuner.advice.choice["block"])
        relayout, stop = tuner.report(step_s).relayout, session.stop_requested()
        if relayout or stop:
            checkpoint.write_text(str(step))
            raise Interrupted("") if stop else Relayout("")
    return step


def show_plan(summary):
    return [f"{summary['tasks']} tasks"]


def show_result(result):
    return [f"The value is {result['value']}."]


def figures(result):
    return []


class Fickle:
    """Runs each task on all ranks, and gives up its first attempt if that checks."""

    adapts = False

    def __init__(self, board):
        self.board = board

    def place(self):
        board = self.board
        if board.queue and not board.running:
            board.start([board.queue[0]], tuple(rank for unit in board.idle for rank in unit))

    def think(self, budget_s):
        for run in self.board.running.values():
            if run.can_give_up and not run.tasks[0].restarts:
                self.board.give_up(run, run.tasks[0]._replace(restarts=1))
        return True


class SmallestFirst:
    adapts = False

    def __init__(self, board):
        self.board = board

    def place(self):
        for group in list(self.board.idle):
            if self.board.queue:
                self.board.start([self.board.queue[-1]], group)
