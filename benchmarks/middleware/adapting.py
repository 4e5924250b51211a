"""One straggler and one return of memory on real processes, with and without the tasks' checks.

The tasks are the toy solver's. They hold real memory, but sleep through their iterations, so four
ranks need no four cores. The return of memory needs root and cgroups v1.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from nican.base.units import MIB
from nican.runs import trace

SUPPORT = Path(__file__).resolve().parents[2] / "tests" / "support"
sys.path.append(str(SUPPORT))
from harness import Bench, until  # noqa: E402
from limits import child_cgroup, own_cgroup  # noqa: E402

HOG = "import sys; held = b'x' * 1200 * 2**20; print(flush=True); sys.stdin.read()"


def straggler(bench: Bench, checks: bool) -> None:
    """Four tasks are said to take 4 s, on four one-core nodes. One takes 24 s."""
    bench.manager(timeouts={})
    for name in "abcd":
        bench.monitor(name, "--cores", 1)
    bench.result(bench.toy(tasks=4, size=4, work_s=[4, 4, 4, 24], checks=checks))


def memory(bench: Bench, checks: bool) -> None:
    """Two tasks take 4 s in 500 MiB, or 40 s without. A competitor ends 2 s after they start."""
    with child_cgroup("memory", limit_in_bytes=1700 * MIB) as limited:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        hog = subprocess.Popen([*limited, sys.executable, "-c", HOG], **pipes)
        hog.stdout.readline()
        tasks = {"tasks": 2, "size": 4, "work_s": [4, 4], "task_mib": 500, "checks": checks}
        job = bench.toy("--ranks", 2, prefix=limited, **tasks)
        until(lambda: bench.log("started"))
        time.sleep(2)
        hog.communicate()
        bench.result(job)


def main() -> None:
    os.environ["PYTHONPATH"] = str(SUPPORT)
    for case in (straggler, memory) if own_cgroup("memory") else (straggler,):
        print(case.__doc__)
        for checks in (True, False):
            with tempfile.TemporaryDirectory() as scratch, closing(Bench(Path(scratch))) as bench:
                os.environ["NICAN_HOME"] = f"{scratch}/home"
                case(bench, checks)
                events = trace.read(bench.out / "trace.jsonl")[-1]
            phase = [event for event in events if isinstance(event, trace.PhaseRan)][-1]
            print(
                f"  {'with' if checks else 'without'} checks: {phase.end_s - phase.start_s:.1f} s"
            )
            for span in sorted(phase.spans, key=lambda span: span.start_s):
                way = span.task.implementations[span.implementation].name
                print(
                    f"    task {span.task.name}, {way} on ranks {span.ranks}: {span.start_s:.1f} "
                    f"to {span.end_s:.1f} s{', given up' if span.gave_up else ''}"
                )


if __name__ == "__main__":
    main()
