"""Run both solvers through random kills, freezes, partitions and memory squeezes.

    tests/support/two-hosts .venv/bin/python tests/support/soak.py --faults 100

Every result must equal an undisturbed run's. Partitions need the two hosts, and squeezes need
cgroups v1; without them, the other faults are used.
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
from pathlib import Path

import psutil
import pytest

from harness import Bench, until
from limits import child_cgroup, own_cgroup
from nican.base.units import MIB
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
}
HOG = (
    "import time; from nican_monitors.probes.cgroups import Cgroups\n"
    "held = b'x' * max(0, min(f for _, f in Cgroups.find().memory_bytes()) - 150 * 2**20)\n"
    "time.sleep(3)"
)


class Soak:
    def __init__(self, bench, seed, limited):
        self.bench, self.rng, self.limited = bench, random.Random(seed), limited
        self.hosts = ["--hostfile", os.environ["HOSTFILE"]] if "HOSTFILE" in os.environ else []
        self.policy = bench.toml("policy.toml", **POLICY)
        self.faults = [self.kill_rank, self.freeze_rank, self.kill_monitor, self.freeze_manager]
        self.faults += [self.partition] * bool(self.hosts) + [self.squeeze] * bool(limited)
        self.done, self.runs = Counter(), 0

    def start(self, solver):
        self.runs += 1
        out = self.bench.folder / f"{solver}-{self.runs}"
        options = ["--json", "--ranks", 2, "--out", out, "--policy", self.policy, *self.hosts]
        return self.bench.start("run", *JOBS[solver], *options, prefix=self.limited)

    def start_manager(self):
        listen = ["--listen", "0.0.0.0"] if self.hosts else []
        self.manager = self.bench.start("manager", "start", "--policy", self.policy, *listen)
        until(self.bench.home.has_manager)

    def find(self, word):
        found = []
        for process in self.bench.processes():
            with suppress(psutil.Error):
                words = process.cmdline()
                found += [process] * (word in words and "python" in Path(words[0]).name)
        return found

    def signal_one(self, word, *signals):
        for process in self.rng.sample(found := self.find(word), min(1, len(found))):
            with suppress(psutil.NoSuchProcess):
                for number in signals:
                    process.send_signal(number)
                    time.sleep(self.rng.uniform(0.5, 4) * (number == signal.SIGSTOP))
                return True
        return False

    def kill_rank(self):
        return self.signal_one("nican_clients.rank", signal.SIGKILL)

    def freeze_rank(self):
        return self.signal_one("nican_clients.rank", signal.SIGSTOP, signal.SIGCONT)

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

    def disturb(self, solver, faults, wanted, expected, watch=lambda: None):
        run = self.start(solver)
        until(lambda: self.find("nican_clients.rank") or run.poll() is not None, timeout_s=120)
        while self.done.total() < wanted:
            with suppress(subprocess.TimeoutExpired):
                run.wait(self.rng.uniform(0.5, 4))
                break
            fault = self.rng.choice(faults)
            self.done[fault.__name__] += fault()
            watch()
        result = self.bench.result(run, timeout_s=600)
        key, tolerance = ("energies", 1e-8) if solver == "fmo" else ("probability", 1e-5)
        assert result[key] == pytest.approx(expected[solver][key], abs=tolerance, rel=0)
        print(f"{solver} ok after {result['placement']['restarts']} restarts", flush=True)

    def run(self, wanted):
        expected = {solver: self.bench.result(self.start(solver), 600) for solver in JOBS}
        solvers = list(JOBS)
        while self.done.total() < wanted // 2:  # Private managers, which get killed too.
            solvers.reverse()
            self.disturb(solvers[0], [*self.faults, self.kill_manager], wanted // 2, expected)
        until(lambda: not self.bench.processes(), timeout_s=60)
        self.start_manager()  # One that stays, so that its memory can be watched.
        sizes = []

        def watch():
            sizes.append(psutil.Process(self.manager.pid).memory_info().rss / MIB)

        while self.done.total() < wanted:
            solvers.reverse()
            self.disturb(solvers[0], self.faults, wanted, expected, watch)
        print(f"{self.done.total()} faults in {self.runs - 2} runs: {json.dumps(self.done)}")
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
