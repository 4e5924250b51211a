"""What the benchmarks share: the core's matrix rate, and a timed run of the command line."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

REFERENCE_SGEMM_GFLOPS = 194.0
"""The rate of the core on which the peers' stated times were taken."""

DEFAULT_CASES = Path(__file__).resolve().parents[2] / "shared" / "cases"


def sgemm_gflops() -> float:
    """The best rate of NumPy's single-precision matrix product on one core."""
    import numpy as np
    from threadpoolctl import threadpool_limits

    size = 1536
    matrix = np.random.default_rng(0).random((size, size), dtype=np.float32)
    times = []
    with threadpool_limits(1):
        for _ in range(6):
            start = time.thread_time()
            matrix @ matrix
            times.append(time.thread_time() - start)
    return 2 * size**3 / min(times) / 1e9


@dataclass(frozen=True)
class Run:
    result: dict[str, Any]
    wall_s: float
    cpu_s: float
    """Of every process, start-up included. `result["timing"]` has the solver's part."""


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_nican(job: Path | str, *options: str, env: dict[str, str] | None = None) -> Run:
    """Time `nican run JOB OPTIONS`, by default with a fresh state folder."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "nican", "run", str(job), "--json", *options]
        if "--out" not in options:
            command += ["--out", f"{scratch}/out"]
        environment = {**os.environ, "NICAN_HOME": f"{scratch}/home", **(env or {})}
        cpu, start = children_cpu_s(), time.perf_counter()
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        return Run(json.loads(done.stdout), time.perf_counter() - start, children_cpu_s() - cpu)
