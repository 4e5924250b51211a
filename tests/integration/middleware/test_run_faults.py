"""What may befall a run from outside: edits, lost terminals, time limits, disks and children."""

import fcntl
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import termios
import time
from contextlib import suppress

import psutil
import pytest

from harness import LONG, LONG_STEPS, MPIEXEC, NICAN, until
from nican.errors import InputError
from nican.runs.run_folder import RunFolder
from tdwp_jobs import python_surface


def start_behind_another_job(bench, *arguments):
    """The job is submitted and waits. Ending the returned blocker lets it start."""
    bench.manager(timeouts={})
    bench.monitor("n", "--cores", 1)
    blocker = bench.toy(**LONG)
    until(lambda: bench.log("started"))
    run = bench.start("run", *arguments, "--json", "--out", "queued")
    until(lambda: len(bench.status().jobs) == 2 or run.poll() is not None)
    assert run.poll() is None, run.communicate()[1]
    return blocker, run


class TestAJobIsWhatWasSubmitted:
    def test_a_geometry_and_its_job_file_may_be_rewritten(self, bench):
        (bench.folder / "h2.xyz").write_text("2\n\nH 0 0 0\nH 0 0 0.740848\n")
        job = bench.toml("h2.toml", fmo={"geometry": "h2.xyz", "basis": "sto-3g", "order": 1})
        blocker, run = start_behind_another_job(bench, job)
        (bench.folder / "h2.xyz").write_text("2\n\nH 0 0 0\nH 0 0 0.9\n")
        job.unlink()
        blocker.terminate()
        # Szabo and Ostlund, Modern Quantum Chemistry, section 3.5.2: H2 at 1.4 bohr.
        assert bench.result(run)["energies"]["fmo1_rhf"] == pytest.approx(-1.1167, abs=1e-4)

    def test_a_surface_whose_undeclared_data_changes_is_refused(self, bench):
        (bench.folder / "depth.txt").write_text("0.17")
        (bench.folder / "pes.py").write_text(
            "import numpy as np\n"
            "DEPTH = np.loadtxt('depth.txt')\n"
            "def v(r):\n"
            "    return DEPTH * (1 - np.exp(1.4 - r[:, 2])) ** 2 + np.exp(-r[:, 0])\n"
        )
        surface = python_surface("pes.py", routine="v", coordinates="distances")
        atoms = {role: {"element": "H"} for role in "XYN"}
        table = {"compute": "levels", "levels": 2, "surface": surface, "atoms": atoms}
        blocker, run = start_behind_another_job(bench, bench.toml("levels.toml", tdwp=table))
        (bench.folder / "depth.txt").write_text("0.171")
        blocker.terminate()
        assert "pes.py, or a file that it reads, has changed" in run.communicate(timeout=90)[1]
        assert run.returncode == 2

    def test_any_solvers_input_is_checked_at_a_restart(self, bench):
        bench.manager()
        bench.monitor("n")
        (bench.folder / "data").write_text("one")
        run = bench.toy("--ranks", 1, data=str(bench.folder / "data"), **LONG)
        pid = until(lambda: bench.log("started"))[0][1]
        (bench.folder / "data").write_text("two")
        os.kill(int(pid), signal.SIGKILL)
        assert "has changed since the job was submitted" in run.communicate(timeout=60)[1]
        assert run.returncode == 2


class TestEveryStopStoresState:
    def command(self, bench):
        return [*NICAN, "run", bench.toml("toy.toml", toy=LONG_STEPS), "--out", bench.out]

    def test_a_closed_terminal(self, bench):
        window, terminal = pty.openpty()
        run = subprocess.Popen(
            self.command(bench),
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(terminal)
        until(lambda: os.read(window, 65536) and bench.log("advice"))
        os.close(window)
        assert run.wait(60) == 130
        assert int((bench.out / "step").read_text()) > 0

    def test_a_closed_pipe(self, bench):
        run = subprocess.Popen(
            self.command(bench), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        until(lambda: bench.log("advice"))
        run.stdout.close()
        assert run.wait(60) == 130
        assert int((bench.out / "step").read_text()) > 0

    @pytest.mark.parametrize("joined", [False, True], ids=["launched", "joined"])
    def test_a_time_limit_inside_a_long_task(self, bench, joined):
        """The site's clock is a stand-in. test_cluster.py meets a real Slurm's."""
        program = (
            "from nican.launch.site import Site\n"
            "Site.seconds_left = lambda self: 11\n"
            "from nican.__main__ import main\n"
            "main()\n"
        )
        job = bench.toml("toy.toml", toy={"tasks": 2, "seconds": 600})
        launcher = [MPIEXEC, "-n", "2"] if joined else []
        run = subprocess.Popen(
            [*launcher, sys.executable, "-c", program, "run", job, "--out", bench.out],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        until(lambda: (bench.out / "run.json").exists())
        submitted_at = time.monotonic()
        assert "Stopped before the time limit" in run.communicate(timeout=60)[1]
        assert run.returncode == 75
        assert time.monotonic() - submitted_at < 30


class TestTheRealCauseIsNamed:
    @pytest.fixture
    def small_disk(self, bench):
        bench.out.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "none", bench.out]
        if subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("needs root, to mount a small disk")
        yield
        subprocess.run(["umount", "--lazy", bench.out], check=True)

    FILL = "os.system(f'cat /dev/zero > {session.out}/filler 2> /dev/null')"

    @pytest.mark.parametrize("then", ["open(session.out / 'x', 'wb', 0).write(b'x')", "os.abort()"])
    def test_a_full_disk_is_no_crash(self, bench, small_disk, then):
        run = bench.toy("--ranks", 2, tasks=1, python=f"{self.FILL}; {then}")
        errors = run.communicate(timeout=60)[1]
        assert f"Cannot write to {bench.out}: No space left on device" in errors
        assert run.returncode == 1 and len(bench.log("started")) == 1

    def test_a_result_that_does_not_fit_is_saved_elsewhere(self, bench, small_disk):
        run = bench.toy("--ranks", 1, tasks=3, python=f"number and {self.FILL}")
        errors = run.communicate(timeout=60)[1]
        [spare] = bench.home.root.glob("result-*.json")
        assert f"saved as {spare}" in errors
        assert json.loads(spare.read_text())["value"] == 5

    @pytest.mark.parametrize("job", [LONG, {"tasks": 1, "seconds": 600}], ids=["writes", "silent"])
    def test_a_moved_or_deleted_folder(self, bench, job):
        run = bench.toy("--ranks", 1, **job)
        until(lambda: bench.log("started"))
        shutil.rmtree(bench.out.rename(bench.folder / "moved"), ignore_errors=True)
        assert "was deleted or moved while the job ran" in run.communicate(timeout=60)[1]
        assert run.returncode == 1 and not bench.out.exists()

    def test_a_deleted_working_folder(self, bench):
        leave_nothing = ("sh", "-c", 'mkdir gone && cd gone && rmdir ../gone && exec "$@"', "sh")
        run = bench.start("run", bench.toml("toy.toml", toy={}), prefix=leave_nothing)
        errors = run.communicate(timeout=60)[1]
        assert "The working folder has been deleted" in errors and "Traceback" not in errors

    def test_a_last_moments_note_is_shown_and_a_changed_result_is_refused(self, bench):
        run = bench.toy("--ranks", 2, tasks=3, python="group.note(f'note {number}')")
        errors = run.communicate(timeout=60)[1]
        assert [errors.count(f"note {number}") for number in range(3)] == [1, 1, 1]
        folder = RunFolder(bench.out)
        result = folder.result()
        (bench.out / "result.json").write_text(json.dumps(result, indent=2))
        assert folder.result() == result
        (bench.out / "result.json").write_text(json.dumps(result | {"value": 6}))
        with pytest.raises(InputError, match="fails its checksum"):
            folder.result()


def test_a_rank_frozen_before_it_attaches_is_started_again(bench):
    def a_rank():
        for process in bench.processes():
            with suppress(psutil.Error):
                words = process.cmdline()
                if "nican_clients.rank" in words and "python" in words[0]:
                    return process

    bench.manager(timeouts={"sample_s": 0.2, "silent_s": 1.5, "stalled_s": 1})
    bench.monitor("n")
    run = bench.toy("--ranks", 2, **LONG)
    until(a_rank).suspend()
    bench.hurry()
    assert bench.result(run)["placement"]["restarts"] >= 1


def test_a_client_says_that_it_waits_for_cores(bench):
    bench.manager(timeouts={})
    bench.monitor("n", "--cores", 1)
    blocker = bench.toy(**LONG_STEPS)
    until(lambda: bench.log("advice"))
    program = "from nican_clients import connect\nwith connect('mine'): pass"
    client = subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True)
    assert client.stderr.readline().startswith("mine: waits: ")
    blocker.terminate()
    assert client.wait(60) == 0


class TestChildren:
    START_THREE = """
import subprocess
plain = subprocess.Popen(["sleep", "600"]).pid
daemon = subprocess.check_output("setsid sleep 600 >&- & echo $!", shell=True, text=True)
fork = os.fork()
if fork == 0:
    os.setsid()
    time.sleep(600)
time.sleep(1)
_log(session, "children", plain, daemon.strip(), fork)
"""

    @pytest.mark.parametrize(("ranks", "end"), [(1, "done"), (1, "launcher"), (2, "rank")])
    def test_they_end_with_the_job(self, bench, ranks, end):
        seconds = 0 if end == "done" else 600
        run = bench.toy("--ranks", ranks, tasks=1, python=self.START_THREE, seconds=seconds)
        pids = list(map(int, until(lambda: bench.log("children"))[0]))
        if end != "done":
            os.kill(run.pid if end == "launcher" else int(bench.log("started")[0][1]), 9)
        until(lambda: not any(map(is_alive, pids)), timeout_s=20)

    def test_a_request_to_stop_lets_them_finish(self, bench):
        python = "_log(session, 'codes', __import__('subprocess').call(['sleep', '2']))"
        run = bench.toy("--ranks", 2, tasks=100, python=python)
        until(lambda: len(bench.log("started")) == 2)
        run.terminate()
        assert run.wait(60) == 130
        assert {code for [code] in bench.log("codes")} == {"0"}

    def test_a_task_can_run_mpi_and_only_its_children_are_ended(self, bench):
        program = f"""
import os, subprocess, sys
from nican_clients import Task, connect
def work(task, group):
    size = "from mpi4py import MPI; assert MPI.COMM_WORLD.size == "
    subprocess.run([sys.executable, "-c", size + "1"], check=True)
    subprocess.run([{MPIEXEC!r}, "-n", "2", sys.executable, "-c", size + "2"], check=True)
    assert os.system("env | grep -q ^PMI_")
    global child
    child = subprocess.Popen(["sleep", "600"])
child = None
with connect() as session:
    own = subprocess.Popen(["sleep", "600"])
    session.map([Task(name="one")], work)
assert "PMI_RANK" in os.environ
assert child is None or child.wait(20) == -15
assert own.poll() is None
own.kill()
"""
        command = [MPIEXEC, "-n", "2", sys.executable, "-c", program]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=90)
        assert done.returncode == 0, done.stderr


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
