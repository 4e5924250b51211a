"""A [commands] job beside GNU Parallel: many short commands, and a mix that is short of memory.

The second part needs a writable cgroup v1 for memory.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomlkit

from benchmarks.common import children_cpu_s

sys.path.append(str(Path(__file__).resolve().parents[2] / "tests" / "support"))
from limits import child_cgroup, own_cgroup

NODE_MIB = 4096
MIX_MIB = [1700] * 8 + [700] * 8 + [100] * 8
SLOTS = 4
HOLD = """import sys, time
open("started", "a").write("x")
start = time.monotonic()
held = b"x" * (int(sys.argv[1].split("-")[0]) * 2**20)
time.sleep(max(0, start + 4 - time.monotonic()))
open("ended", "a").write("x")
"""
"""Holds its memory until 4 s have passed. It sleeps, so four fit on any machine's cores."""


def timed(command: list[str], folder: Path) -> tuple[float, float]:
    """Wall and CPU seconds, of every process and with start-up."""
    environment = {**os.environ, "NICAN_HOME": str(folder / "home")}
    cpu_s = children_cpu_s()
    start = time.perf_counter()
    subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    return time.perf_counter() - start, children_cpu_s() - cpu_s


def nican(folder: Path, *options: str, **job: object) -> list[str]:
    (folder / "job.toml").write_text(tomlkit.dumps({"commands": job}))
    return [sys.executable, "-m", "nican", "run", "job.toml", "--out", "out", *options]


def short_commands(parallel: str, count: int) -> None:
    print(f"{f'{count:,} times /bin/echo':44}{'wall':>9}{'CPU':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "values.txt").write_text("".join(f"{number}\n" for number in range(count)))
        peer = [parallel, "--joblog", "log", "--arg-file", "values.txt", "/bin/echo"]
        ours = nican(folder, command="/bin/echo {}", values="values.txt")
        runs = {"NICAN": ours, "NICAN, again with all done": ours, "GNU Parallel --joblog": peer}
        for title, command in runs.items():
            wall_s, cpu_s = timed(command, folder)
            print(f"{title:44}{wall_s:7.1f} s{cpu_s:7.1f} s", flush=True)
        assert json.loads((folder / "out/result.json").read_text())["counts"]["done"] == count
        assert len((folder / "log").read_text().splitlines()) == 1 + count


def short_of_memory(parallel: str) -> None:
    sizes = random.Random(1).sample(MIX_MIB, len(MIX_MIB))
    values = [f"{mib}-{number}" for number, mib in enumerate(sizes)]
    stated = [{"value": v, "memory_mib": mib + 10} for v, mib in zip(values, sizes, strict=True)]
    hold = [sys.executable, "-S", "hold.py", "{}"]
    safe_slots = NODE_MIB // max(MIX_MIB)
    print(f"\n{f'{len(sizes)} commands in {NODE_MIB} MiB':44}{'wall':>9}{'killed':>9}{'done':>7}")
    for title, listed, options in (
        ("NICAN, memory stated for each", stated, []),
        ("NICAN, nothing stated", values, []),
        (f"GNU Parallel -j{SLOTS} --retries 2", None, [f"-j{SLOTS}", "--retries", "2"]),
        (f"GNU Parallel -j{safe_slots}, which always fits", None, [f"-j{safe_slots}"]),
    ):
        with (
            tempfile.TemporaryDirectory() as scratch,
            child_cgroup("memory", limit_in_bytes=NODE_MIB * 2**20, swappiness=0) as prefix,
        ):
            folder = Path(scratch)
            (folder / "hold.py").write_text(HOLD)
            command = [parallel, *options, *hold, ":::", *values]
            if listed:
                command = nican(folder, "--ranks", str(SLOTS), command=hold, values=listed)
            wall_s, _ = timed([*prefix, *command], folder)
            started, ended = (len((folder / name).read_text()) for name in ("started", "ended"))
            print(f"{title:44}{wall_s:7.1f} s{started - ended:9}{ended:7}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="short or memory; by default both")
    parser.add_argument("--parallel", metavar="PATH", default="parallel", help="GNU Parallel")
    parser.add_argument("--count", type=int, default=10_000, help="of short commands")
    args = parser.parse_args()
    if "short" in (args.parts or ["short"]):
        short_commands(args.parallel, args.count)
    if "memory" in (args.parts or ["memory"]):
        if not own_cgroup("memory"):
            sys.exit("There is no writable cgroup v1 for memory here.")
        short_of_memory(args.parallel)
