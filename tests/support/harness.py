"""Start real NICAN processes for a test, and end them afterwards."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import tomlkit

from nican.base.home import Home
from nican.transport import connection_file
from nican.transport.channel import Channel

NICAN = [sys.executable, "-m", "nican"]
MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
BRISK = {"timeouts": {"sample_s": 0.2, "silent_s": 1.5, "stalled_s": 4}}
MANY = 600
LONG = {"tasks": MANY, "seconds": 0.25}
LONG_STEPS = {"steps": 5000}
"""Toy jobs that run for over a minute, unless they are told to hurry."""


def until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return value


class Bench:
    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"

    @property
    def home(self):
        return Home.find()

    def toml(self, name, **tables):
        path = self.folder / name
        path.write_text(tomlkit.dumps(tables))
        return path

    def start(self, *args, prefix=(), **options):
        return subprocess.Popen(
            [*map(str, prefix), *NICAN, *map(str, args)],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def manager(self, **policy):
        path = self.toml("policy.toml", **{**BRISK, **policy})
        process = self.start("manager", "start", "--policy", path)
        until(lambda: (c := connection_file.read(self.home.connection)) and c.pid == process.pid)
        return process

    def monitor(self, name, *args, prefix=()):
        process = self.start("monitor", "--name", name, *args, prefix=prefix)
        until(lambda: self.node(name) and self.node(name).alive)
        return process

    def toy(self, *args, name="toy", prefix=(), **job):
        out = self.out if name == "toy" else self.folder / name
        path = self.toml(f"{name}.toml", toy=job)
        return self.start("run", path, "--json", "--out", out, *args, prefix=prefix)

    def hurry(self, folder=None):
        (folder or self.out).joinpath("hurry").touch()

    def result(self, process, timeout_s=120):
        output, errors = process.communicate(timeout=timeout_s)
        assert process.returncode == 0, errors
        return json.loads(output)

    def status(self):
        with Channel(self.home) as channel:
            return channel.status(timeout_s=20)

    def node(self, name):
        return next((node for node in self.status().nodes if node.name == name), None)

    def log(self, name):
        path = self.out / name
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def processes(self):
        """Every live process that has this test's state folder, so that this test started."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("NICAN_HOME") == os.environ["NICAN_HOME"]
                if ours and process.pid != os.getpid():
                    found.append(process)
        return found

    def close(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()


def squares(count):
    return sum(number**2 for number in range(count))
