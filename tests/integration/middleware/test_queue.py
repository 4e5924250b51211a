"""`nican run --detach`, `jobs`, `logs` and `wait`."""

import json
import os
import signal

from harness import LONG, MANY, squares, until


def detach(bench, nican, name, *args, **job):
    done = nican("run", "--detach", bench.toml(f"{name}.toml", toy=job), "--json", *args)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["jobs"][0]


def states(nican):
    return [job["state"] for job in json.loads(nican("jobs", "--json").stdout)["jobs"]]


def test_a_job_outlives_its_terminal_and_is_listed_when_done(bench, nican):
    job = detach(bench, nican, "long", "--out", bench.out, **LONG)
    assert os.getsid(job["pid"]) == job["pid"]
    assert nican("wait", "long", "--timeout", 0).returncode == 124
    assert states(nican) == ["running"]
    follower = bench.start("logs", "--follow")
    bench.hurry()
    waited = nican("wait", job["id"], "--json")
    assert (waited.returncode, json.loads(waited.stdout)["value"]) == (0, squares(MANY))
    assert json.loads(follower.communicate(timeout=60)[0].splitlines()[-1])["solver"] == "toy"
    assert "done" in nican("jobs").stdout
    until(lambda: not bench.processes())


def test_wait_tells_once_of_a_failure_and_of_a_killed_job(bench, nican):
    detach(bench, nican, "bad", "--ranks", 1, tasks=4, fail_on=3)
    os.kill(detach(bench, nican, "killed", "--ranks", 1, **LONG)["pid"], signal.SIGKILL)
    waited = nican("wait")
    assert waited.returncode == 1
    assert "bad: Task 3 did not converge" in waited.stderr and "was killed" in waited.stderr
    assert states(nican) == ["failed", "lost"]
    assert nican("wait").stdout == "There is no job to wait for.\n"
    assert "Did you mean 'killed'" in nican("logs", "kiled").stderr


def test_a_refused_job_is_refused_in_the_terminal(bench, nican):
    done = nican("run", "--detach", bench.toml("huge.toml", toy={"shared_mib": 2**40}))
    assert done.returncode == 2 and "This job needs" in done.stderr
    assert states(nican) == []
