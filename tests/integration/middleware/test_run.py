"""`nican run` with real managers, monitors and ranks."""

import json
import os
import signal
import time
from collections import Counter

import psutil
import pytest

from harness import LONG, LONG_STEPS, MANY, MPIEXEC, squares, until


def test_a_run_starts_and_stops_its_own_services(bench):
    result = bench.result(bench.toy("--ranks", 3, tasks=40))
    assert result["value"] == squares(40)
    assert result["placement"]["ranks"] == 3
    assert Counter(line[0] for line in bench.log("started")) == Counter(map(str, range(40)))
    assert json.loads((bench.out / "result.json").read_text()) == result
    assert not bench.processes()


@pytest.mark.parametrize("policy", ["ltfg-un", "ltbg-hn", "dsql", "dsqf", "smallest-first"])
def test_fixed_groups_run_each_task_together(bench, policy):
    result = bench.result(bench.toy("--ranks", 2, "--policy", policy, tasks=6))
    assert (result["value"], result["placement"]["policy"]) == (squares(6), policy)
    assert set(Counter(line[0] for line in bench.log("started")).values()) == {2}


def test_jobs_side_by_side_divide_the_cores_and_one_takes_over_the_others(bench):
    bench.manager()
    if bench.monitor("n", "--cores", 2) and bench.node("n").cores < 2:
        pytest.skip("needs two cores")
    short, long = bench.toml("a.toml", toy=LONG), bench.toml("b.toml", toy=LONG_STEPS)
    run = bench.start("run", short, long, "--json", "--out", bench.out)
    assert until(lambda: bench.log("b/advice"))[0][0] == "1"
    bench.hurry(bench.out / "a")
    until(lambda: bench.log("b/advice")[-1][0] == "2")
    bench.hurry(bench.out / "b")
    jobs = bench.result(run)["jobs"]
    assert [job["placement"]["cores"] for job in jobs] == [1, 1]
    assert jobs[1]["placement"]["block"] == 16


def test_a_second_command_shares_the_first_ones_private_manager(bench):
    def jobs_sharing():
        status = bench.status()
        assert status.nodes[0].promised_cores <= status.nodes[0].cores
        return len(status.jobs)

    first = bench.toy(**LONG)
    until(lambda: bench.log("finished"))
    second = bench.toy(name="second", **LONG)
    until(lambda: jobs_sharing() == 2)
    bench.hurry()
    assert bench.result(first)["value"] == squares(MANY)
    assert jobs_sharing() == 2
    bench.hurry(bench.folder / "second")
    assert bench.result(second)["value"] == squares(MANY)
    until(lambda: not bench.processes())


@pytest.mark.parametrize("prefix", [(), (MPIEXEC, "-n", 2)], ids=["launched", "joined"])
@pytest.mark.parametrize(
    ("key", "words"), [("raise_on", "ValueError: the toy broke"), ("fail_on", "did not converge")]
)
def test_a_rank_that_raises_ends_the_job_with_one_error(bench, key, words, prefix):
    run = bench.toy("--ranks", 2, prefix=prefix, tasks=1000, seconds=0.3, **{key: 3})
    until(lambda: "3" in [line[0] for line in bench.log("started")])
    output, errors = run.communicate(timeout=5)
    assert run.returncode == 1
    assert words in json.loads(output)["error"]
    assert errors.count(words) == 1 and "Traceback" not in errors
    until(lambda: not bench.processes(), timeout_s=20 if prefix else 1.5)


@pytest.mark.parametrize("seconds", [0.05, 60])
def test_ctrl_c_ends_the_job_and_leaves_no_process(bench, seconds):
    run = bench.toy("--ranks", 2, tasks=1000, seconds=seconds)
    until(lambda: len(bench.log("started")) >= 2)
    run.send_signal(signal.SIGINT)
    _, errors = run.communicate(timeout=5)
    assert run.returncode == 130
    assert errors.count("Interrupted") == 1 and "Traceback" not in errors
    until(lambda: not bench.processes(), timeout_s=1.5)


def test_sigterm_lets_ranks_store_their_state_and_the_run_resumes(bench):
    run = bench.toy("--ranks", 2, **LONG_STEPS)
    until(lambda: len(bench.log("advice")) > 3)
    run.terminate()
    assert "toy: stops once" in run.communicate(timeout=60)[1] and run.returncode == 130
    assert 0 < int((bench.out / "step").read_text()) < LONG_STEPS["steps"]
    bench.hurry()
    assert bench.result(bench.toy(**LONG_STEPS))["value"] == LONG_STEPS["steps"]


def test_a_run_killed_outright_resumes_at_once_and_repeats_no_finished_task(bench):
    run = bench.toy("--ranks", 2, tasks=60, seconds=0.05)
    until(lambda: len(bench.log("finished")) > 10)
    for process in bench.processes():
        process.kill()
    run.wait()
    assert bench.result(bench.toy(tasks=60, seconds=0.05), timeout_s=20)["value"] == squares(60)
    assert len(bench.log("finished")) == 60


def test_ranks_end_with_a_killed_launcher(bench):
    run = bench.toy("--ranks", 2, **LONG)
    until(lambda: bench.log("finished"))
    run.kill()
    until(lambda: not bench.processes())
    assert len(bench.log("finished")) < MANY


def test_a_folder_is_not_given_to_another_job_or_a_second_run(bench):
    first = bench.toy(**LONG)
    until(lambda: bench.log("started"))
    second = bench.toy(**LONG)
    assert "Another run is using" in second.communicate()[1] and second.returncode == 2
    bench.hurry()
    result = bench.result(first)
    other = bench.toy(tasks=31)
    assert "another job" in other.communicate()[1] and other.returncode == 2
    assert json.loads((bench.out / "result.json").read_text()) == result


@pytest.mark.parametrize("key", ["shared_mib", "task_mib"])
def test_what_fits_on_no_node_is_refused_at_once_with_the_numbers(bench, key):
    bench.manager()
    bench.monitor("n", "--memory-mib", 500)
    run = bench.toy(tasks=2, **{key: 800})
    _, errors = run.communicate(timeout=60)
    assert run.returncode == 2
    assert "800 MiB" in errors and "372 MiB" in errors
    assert not bench.log("started")


def test_under_a_limit_on_address_space_a_task_runs_lean(bench):
    limited = ("sh", "-c", 'ulimit -v 3000000 && exec "$@"', "sh")
    run = bench.toy("--ranks", 1, prefix=limited, tasks=3, task_mib=4000, hog_mib=4000)
    assert bench.result(run)["value"] == squares(3)


def test_it_joins_the_ranks_of_the_users_mpiexec(bench):
    result = bench.result(bench.toy(prefix=(MPIEXEC, "-n", 3), tasks=30, seconds=0.02))
    assert (result["value"], result["placement"]["ranks"]) == (squares(30), 3)
    assert not bench.processes()


@pytest.mark.parametrize("prefix", [(), (MPIEXEC, "-n", 2)], ids=["launched", "joined"])
def test_cancel_stops_a_job(bench, nican, prefix):
    bench.manager(timeouts={})
    run = bench.toy(prefix=prefix, **LONG)
    until(lambda: bench.log("finished"))
    assert nican("cancel", "toy").returncode == 0
    assert "Run the same command to resume" in run.communicate(timeout=60)[1]
    assert run.returncode == 130
    until(lambda: [job.state for job in bench.status().jobs] == ["stopped"])


def test_a_drained_node_takes_no_more_tasks(bench, nican):
    bench.manager()
    bench.monitor("a", "--cores", 1)
    bench.monitor("b", "--cores", 1)
    run = bench.toy(**LONG)
    until(lambda: {line[2] for line in bench.log("started")} == {"a", "b"})
    assert nican("drain", "b").returncode == 0
    seen = len(bench.log("started"))
    bench.hurry()
    assert bench.result(run)["value"] == squares(MANY)
    later = Counter(line[2] for line in bench.log("started")[seen:])
    assert later["a"] > 0 and later["b"] <= 1  # One may have been placed and not yet begun.


def test_one_machine_is_not_offered_twice(bench):
    bench.manager()
    bench.monitor("named", "--cores", 1, "--host", "127.0.0.9")
    second = bench.start("monitor", "--private")
    assert "Another monitor" in second.communicate(timeout=30)[1]
    (bench.folder / "hosts").write_text("localhost\n")
    plan = bench.start("plan", bench.toml("toy.toml", toy={}), "--hostfile", "hosts", "--json")
    assert [slot["node"] for slot in bench.result(plan)["placement"]["slots"]] == ["named"]


def test_a_drain_ends_with_a_private_manager(bench, nican):
    run = bench.toy(**LONG)
    until(lambda: bench.log("finished"))
    assert nican("drain", bench.status().nodes[0].name).returncode == 0
    until(lambda: "drained" in bench.status().jobs[0].reason)
    run.send_signal(signal.SIGINT)
    run.wait(60)
    until(lambda: not bench.processes())
    bench.hurry()
    assert bench.result(bench.toy(**LONG))["value"] == squares(MANY)


class TestFaults:
    def test_a_standing_manager_comes_back_with_its_options(self, bench):
        manager = bench.manager(policy="dsqf")
        bench.monitor("n")
        run = bench.toy("--ranks", 1, **LONG)
        until(lambda: bench.log("finished"))
        manager.kill()
        manager.wait()
        bench.status()
        bench.hurry()
        assert bench.result(run)["value"] == squares(MANY)
        assert bench.status().policy == "dsqf"

    def test_a_manager_killed_with_its_jobs_running_is_replaced(self, bench):
        run = bench.toy("--ranks", 2, **LONG)
        for progress in (4, 20):
            until(lambda progress=progress: len(bench.log("finished")) > progress)
            bench.status()
            os.kill(json.loads(bench.home.connection.read_text())["pid"], signal.SIGKILL)
        bench.status()
        bench.hurry()
        result = bench.result(run)
        assert (result["value"], result["placement"]["restarts"]) == (squares(MANY), 0)
        assert len(bench.log("started")) == MANY
        until(lambda: not bench.processes())

    @pytest.mark.parametrize("job", [LONG, {"steps": 1000}])
    def test_work_goes_on_while_the_manager_is_frozen(self, bench, job):
        manager = bench.manager()
        bench.monitor("n")
        run = bench.toy("--ranks", 2, **job)
        until(lambda: bench.log("finished") or bench.log("advice"))
        manager.send_signal(signal.SIGSTOP)
        bench.hurry()
        result = bench.result(run)
        assert result["value"] == job.get("steps", squares(MANY))
        assert any("away" in event["reason"] for event in result["placement"]["adaptations"])

    def test_a_task_that_holds_the_gil_for_three_timeouts_keeps_its_group(self, bench):
        bench.manager()
        bench.monitor("n")
        result = bench.result(bench.toy("--ranks", 2, tasks=4, hold_gil_s=5))
        assert result["value"] == squares(4)
        assert len(bench.log("started")) == 4

    def test_a_frozen_ranks_task_runs_elsewhere_and_counts_once(self, bench):
        bench.manager(timeouts={"sample_s": 0.2, "silent_s": 1.5})
        bench.monitor("n")
        run = bench.toy("--ranks", 2, tasks=4, seconds=1)
        number, pid, _ = until(lambda: bench.log("started"))[0]
        os.kill(int(pid), signal.SIGSTOP)
        until(lambda: [number] in bench.log("finished"))
        os.kill(int(pid), signal.SIGCONT)
        result = bench.result(run)
        assert (result["value"], result["placement"]["restarts"]) == (squares(4), 0)

    def test_a_job_restarts_on_what_is_left_when_a_node_dies(self, bench):
        bench.manager()
        bench.monitor("a", "--cores", 1)
        monitor = bench.monitor("b", "--cores", 1)
        run = bench.toy(**LONG)
        pid = until(lambda: [line[1] for line in bench.log("started") if line[2] == "b"])[0]
        monitor.send_signal(signal.SIGSTOP)
        os.kill(int(pid), signal.SIGSTOP)
        frozen_at = time.monotonic()
        until(lambda: not bench.node("b").alive)
        assert time.monotonic() - frozen_at < 15
        bench.hurry()
        result = bench.result(run)
        assert (result["value"], result["placement"]["restarts"]) == (squares(MANY), 1)
        assert [slot["node"] for slot in result["placement"]["slots"]] == ["a"]
        assert not psutil.pid_exists(int(pid)) or psutil.Process(int(pid)).status() == "zombie"

    def test_a_task_that_keeps_killing_its_rank_is_named(self, bench):
        bench.manager()
        bench.monitor("n")
        run = bench.toy("--ranks", 2, tasks=8, seconds=0.3, kill_on=5)
        _, errors = run.communicate(timeout=120)
        assert run.returncode == 1
        assert "Task '5' killed its rank 3 times" in errors
