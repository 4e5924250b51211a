"""Run both solvers through random stops, kills, freezes, partitions and memory squeezes.

    tests/support/two-hosts .venv/bin/python tests/support/soak.py --faults 100

A job that is stopped or killed whole is run again on its folder, and every result must equal an
undisturbed run's. Each job of several propagations is first stopped, killed and restarted once,
so that even a short soak tries that. Partitions need the two hosts, and squeezes need cgroups
v1; without them, the other faults are used.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import cycle
from pathlib import Path

import psutil
import pytest

from harness import Bench, until
from limits import child_cgroup, own_cgroup
from nican.base.units import MIB
from nican.runs.run_folder import RunFolder
from places import EXAMPLES

POLICY = {
    "timeouts": {"sample_s": 0.25, "silent_s": 2, "stalled_s": 20},
    "retries": {"job": 1000, "task": 1000},
    "nodes": {"10.*": {"cores": 1}},
}
SMALL = ["L_max=4", "R1.points=1", "R2.points=1"]
JOBS = {
    "fmo": [EXAMPLES / "water16.toml", "--set", "method=mp2"],
    "tdwp": [
        EXAMPLES / "h-nh3.toml",
        "--set=parallel.checkpoint_every_s=1",
        *(f"--set=grid.{key}" for key in SMALL),
    ],
    # Three tasks on two ranks, so that one rank is idle at the end.
    "states": [
        EXAMPLES / "h-h2.toml",
        "--set=accuracy=draft",
        "--set=initial=[{level=0}, {level=1}, {level=0, J=3}]",
        "--set=propagation.time_au=4e4",
    ],
    "cross-section": [
        EXAMPLES / "h-h2.toml",
        "--set=accuracy=draft",
        "--set=compute=cross_section",
        "--set=initial={level=0}",
        "--set=energies_ev=[0.5, 0.7]",
    ],
}
SEVERAL_PROPAGATIONS = ["states", "cross-section"]
RANK = "nican_clients.rank"
HOG = (
    "import time; from nican_monitors.probes.cgroups import Cgroups\n"
    "held = b'x' * max(0, min(f for _, f in Cgroups.find().memory_bytes()) - 150 * 2**20)\n"
    "time.sleep(3)"
)


def numbers_of(job, result):
    """What must not change, and its tolerance."""
    if job == "fmo":
        return result["energies"], 1e-8
    if job == "cross-section":
        return result["cross_section_bohr2"], 1e-4
    return [p for state in result.get("states", [result]) for p in state["probability"]], 1e-5


class Soak:
    def __init__(self, bench, seed, limited):
        self.bench = bench
        self.rng = random.Random(seed)
        self.limited = limited
        self.hosts = ["--hostfile", os.environ["HOSTFILE"]] if "HOSTFILE" in os.environ else []
        self.policy = bench.toml("policy.toml", **POLICY)
        self.faults = [self.kill_rank, self.freeze_rank, self.kill_monitor, self.freeze_manager]
        self.faults += [self.stop_job, self.kill_job]
        if self.hosts:
            self.faults.append(self.partition)
        if limited:
            self.faults.append(self.squeeze)
        self.done = Counter()
        self.runs = 0
        self.expected = {}

    def start(self, job):
        self.runs += 1
        self.out = self.bench.folder / f"{job}-{self.runs}"
        options = ["--json", "--ranks", 2, "--out", self.out, "--policy", self.policy, *self.hosts]
        self.arguments = ["run", *JOBS[job], *options]
        self.start_again()

    def start_again(self):
        self.command = self.bench.start(*self.arguments, prefix=self.limited)
        until(lambda: self.find(RANK) or self.command.poll() is not None, timeout_s=120)

    def start_manager(self):
        listen = ["--listen", "0.0.0.0"] if self.hosts else []
        self.manager = self.bench.start("manager", "start", "--policy", self.policy, *listen)
        until(self.bench.home.has_manager)

    def find(self, word):
        found = []
        for process in self.bench.processes():
            with suppress(psutil.Error):
                words = process.cmdline()
                if word in words and "python" in Path(words[0]).name:
                    found.append(process)
        return found

    def signal_one(self, word, *signals):
        for process in self.rng.sample(found := self.find(word), min(1, len(found))):
            with suppress(psutil.NoSuchProcess):
                for number in signals:
                    process.send_signal(number)
                    if number == signal.SIGSTOP:
                        time.sleep(self.rng.uniform(0.5, 4))
                return True
        return False

    def kill_rank(self):
        return self.signal_one(RANK, signal.SIGKILL)

    def freeze_rank(self):
        return self.signal_one(RANK, signal.SIGSTOP, signal.SIGCONT)

    def stop_job(self):
        return self.end_job(signal.SIGTERM, (130, -signal.SIGTERM))

    def kill_job(self):
        return self.end_job(signal.SIGKILL, (-signal.SIGKILL,))

    def end_job(self, number, exit_codes):
        """Returns False if the job was done before the signal came."""
        self.command.send_signal(number)
        errors = self.command.communicate(timeout=120)[1]
        if self.command.returncode == 0:
            return False
        assert self.command.returncode in exit_codes, errors
        until(lambda: not self.find(RANK))
        self.start_again()
        return True

    def kill_monitor(self):
        return self.signal_one("monitor", signal.SIGKILL)

    def kill_manager(self):
        return self.signal_one("manager", signal.SIGKILL)

    def freeze_manager(self):
        return self.signal_one("manager", signal.SIGSTOP, signal.SIGCONT)

    def partition(self):
        for state, pause_s in (("down", self.rng.uniform(0.5, 4)), ("up", 0)):
            subprocess.run(["ip", "link", "set", "wire", state], check=True)
            time.sleep(pause_s)
        return True

    def squeeze(self):
        subprocess.run([*self.limited, sys.executable, "-c", HOG], stderr=subprocess.DEVNULL)
        return True

    def inflict(self, fault):
        if fault():
            self.done[fault.__name__] += 1

    def is_done_within(self, seconds):
        with suppress(subprocess.TimeoutExpired):
            self.command.communicate(timeout=seconds)  # A long result would fill the pipe.
        return self.command.poll() is not None

    def check(self, job):
        result = self.bench.result(self.command, timeout_s=600)
        numbers, tolerance = numbers_of(job, result)
        expected = self.expected.setdefault(job, numbers)
        assert numbers == pytest.approx(expected, abs=tolerance, rel=0)
        return result

    def disturb(self, job, faults, wanted, watch=lambda: None):
        self.start(job)
        while self.done.total() < wanted and not self.is_done_within(self.rng.uniform(0.5, 4)):
            self.inflict(self.rng.choice(faults))
            watch()
        print(f"{job} ok after {self.check(job)['placement']['restarts']} restarts", flush=True)

    def stop_kill_and_restart(self, job):
        def starts():
            trace = RunFolder(self.out).trace
            return trace.read_text().count('"started"') if trace.exists() else 0

        self.start(job)
        for before, fault in enumerate([self.stop_job, self.kill_job, self.kill_rank]):
            until(lambda before=before: starts() > before or self.is_done_within(0.01), 120)
            if not self.is_done_within(self.rng.uniform(0.3, 1.5)):
                self.inflict(fault)
        self.check(job)
        print(f"{job} ok after {starts()} starts", flush=True)

    def run(self, wanted):
        for job in JOBS:
            self.start(job)
            self.check(job)
        for job in SEVERAL_PROPAGATIONS:
            self.stop_kill_and_restart(job)
        jobs = cycle(JOBS)
        half = self.done.total() + wanted // 2
        wanted += self.done.total()
        while self.done.total() < half:  # Private managers, which get killed too.
            self.disturb(next(jobs), [*self.faults, self.kill_manager], half)
        until(lambda: not self.bench.processes(), timeout_s=60)
        self.start_manager()  # One that stays, so that its memory can be watched.
        sizes = []

        def watch():
            sizes.append(psutil.Process(self.manager.pid).memory_info().rss / MIB)

        while self.done.total() < wanted:
            self.disturb(next(jobs), self.faults, wanted, watch)
        runs = self.runs - len(JOBS)
        print(f"{self.done.total()} faults in {runs} runs: {json.dumps(self.done)}")
        print(f"the manager held {sizes[0]:.1f} MiB at first and {sizes[-1]:.1f} MiB at last")
        assert sizes[-1] < sizes[0] + 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["NICAN_HOME"] = str(folder / "home")
        os.environ["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"  # The hosts share this machine's cores.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        limited = []
        if own_cgroup("memory"):
            limited = stack.enter_context(child_cgroup("memory", limit_in_bytes=2500 * MIB))
        bench = Bench(folder)
        stack.callback(bench.close)
        Soak(bench, args.seed, limited).run(args.faults)


if __name__ == "__main__":
    main()
