"""[commands] jobs on real processes."""

import json
import signal
import sys

import pytest

from harness import MPIEXEC, until
from limits import child_cgroup, own_cgroup


def start(bench, *options, prefix=(), **job):
    path = bench.toml("job.toml", commands=job)
    return bench.start("run", path, "--json", "--out", bench.out, *options, prefix=prefix)


def run(bench, exit_code, **job):
    process = start(bench, **job)
    output, errors = process.communicate(timeout=120)
    assert process.returncode == exit_code, errors
    return json.loads(output)


def sleepers(bench):
    return [process for process in bench.processes() if process.name() == "sleep"]


def test_failures_are_retried_and_listed_and_a_second_run_does_the_rest(bench, nican):
    script = """
echo "$1" >> started
case "$1" in
  flaky) test -e once || { touch once; exit 3; } ;;
  bad) test -e mended || { echo no such basis >&2; exit 7; } ;;
  slow) test -e mended || { sleep 900 & sleep 900; } ;;
esac
"""
    values = ["a b; touch x", "flaky", "bad", "slow"]
    job = {"command": ["sh", "-c", script, "sh", "{value}"], "time_limit_s": 1.5}
    result = run(bench, 1, values=values, **job)
    seen = [(task["exit_code"], task["tries"]) for task in result["tasks"]]
    assert seen == [(0, 1), (0, 2), (7, 2), (-signal.SIGTERM, 2)]
    assert result["tasks"][2]["last_words"] == "no such basis"
    assert "time limit" in (bench.out / result["tasks"][3]["log"]).read_text()
    assert not sleepers(bench) and not (bench.folder / "x").exists()
    assert nican("report", bench.out).returncode == 0

    (bench.folder / "mended").touch()
    (bench.folder / "started").unlink()
    result = run(bench, 0, values=[*values, "new"], **job)
    assert sorted((bench.folder / "started").read_text().split()) == ["bad", "new", "slow"]
    assert result["counts"] == {"total": 5, "done": 5, "failed": 0, "done_before": 2}


def test_an_output_that_a_stop_cut_short_is_made_again(bench):
    script = "echo half; test -e hold && sleep 900; echo whole"
    job = {"command": ["sh", "-c", script], "stdout": "o.txt"}
    run(bench, 0, **job)
    (bench.folder / "o.txt").unlink()
    (bench.folder / "hold").touch()
    process = start(bench, **job)
    until(lambda: sleepers(bench))
    process.terminate()
    assert process.wait(30) == 130 and not sleepers(bench)
    (bench.folder / "hold").unlink()
    run(bench, 0, **job)
    assert (bench.folder / "o.txt").read_text() == "half\nwhole\n"


def test_a_file_left_from_before_is_no_success(bench):
    (bench.folder / "old").touch()
    job = {
        "command": ["sh", "-c", "test $0 != new || touch new", "{}"],
        "creates": "{}",
        "retries": 0,
    }
    tasks = run(bench, 1, values=["old", "new", "none"], **job)["tasks"]
    assert ["did not write" in task["failure"] for task in tasks] == [True, False, True]


def test_a_command_may_use_mpi(bench):
    code = "from mpi4py import MPI; c = MPI.COMM_WORLD; n = c.allreduce(1); c.rank or print(n)"
    command = [MPIEXEC, "-n", "{ranks}", sys.executable, "-c", code]
    process = start(bench, "--ranks", 2, command=command, cores=2, values=[1, 2], stdout="{}.txt")
    bench.result(process)
    assert [(bench.folder / f"{n}.txt").read_text() for n in (1, 2)] == ["2\n", "2\n"]


@pytest.mark.skipif(not own_cgroup("memory"), reason="needs a writable cgroup v1 for memory")
def test_commands_that_overfill_a_node_are_measured_and_then_take_turns(bench):
    code = "import time; held = b'x' * 500 * 2**20; time.sleep(1)"
    with child_cgroup("memory", limit_in_bytes=1100 * 2**20, swappiness=0) as prefix:
        job = {"command": [sys.executable, "-c", code, "{}"], "values": [1, 2, 3, 4]}
        tasks = run(bench, 0, prefix=prefix, **job)["tasks"]
    assert all(500 < task["peak_bytes"] / 2**20 < 530 for task in tasks)
    assert sum(task["tries"] for task in tasks) <= 6
