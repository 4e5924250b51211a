"""Wall time of each command, as a user types it."""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
NICAN = str(Path(sys.executable).with_name("nican"))
MAIN_JOB = "run {e}/water16.toml {e}/h-nh3.toml --out main{n}"
COMMANDS = {
    "--help": 5,
    "example": 5,
    "run {e}/water3.toml --out trimer{n}": 5,
    "run {e}/water3.toml --out trimer0": 3,
    "plan {e}/water16.toml": 3,
    "plan {e}/peptide.pdb": 3,
    "plan {e}/h-nh3.toml": 3,
    MAIN_JOB: 1,
    "report main0/water16": 1,
    "report main0/h-nh3": 1,
    "simulate {e}/uneven-cluster.toml": 3,
    "simulate main0/water16": 3,
    "doctor": 1,
    "manager start --detach": 1,
    "status": 9,
    "status --json": 9,
    "manager stop": 1,
}


def seconds(command: str, number: int, folder: str, **environment: str) -> float:
    words = shlex.split(command.format(e=shlex.quote(str(EXAMPLES)), n=number))
    environment = {**os.environ, "NICAN_HOME": f"{folder}/home", **environment}
    start = time.perf_counter()
    subprocess.run([NICAN, *words], cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def first_step_s(job: Path, folder: str) -> float:
    """From the command's start to the tuner's first advice, which the first step follows."""
    out = Path(tempfile.mkdtemp(dir=folder))
    environment = {**os.environ, "NICAN_HOME": f"{folder}/home"}
    start = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([NICAN, "run", job, "--out", out], env=environment, **quiet) as run:
        trace = out / "trace.jsonl"
        while not (trace.exists() and '"adapted"' in trace.read_text()):
            assert run.poll() is None, "the run ended before its first step"
            time.sleep(0.01)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cold", action="store_true", help="the main job with empty caches too")
    parser.add_argument("--first-step", type=Path, metavar="JOB", help="time only this start")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.first_step:
            median = statistics.median(first_step_s(args.first_step, folder) for _ in range(5))
            return print(f"{median:6.2f} s  before the first step")
        if args.cold:
            empty = {"NUMBA_CACHE_DIR": f"{folder}/numba", "XDG_CACHE_HOME": f"{folder}/cache"}
            print(f"{seconds(MAIN_JOB, 9, folder, **empty):6.2f} s  the main job, cold", flush=True)
        for command, repeats in COMMANDS.items():
            median = statistics.median(seconds(command, n, folder) for n in range(repeats))
            print(f"{median:6.2f} s  nican {command.format(e='examples', n='')}", flush=True)


if __name__ == "__main__":
    main()
