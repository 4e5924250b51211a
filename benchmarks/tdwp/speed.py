"""The wave packet's speed on one core, beside that of the method's authors' own program.

    python -m benchmarks.tdwp.speed [--authors PATH] [--cases DIR] [--shapes]
        [--memory JOB] [--error]

With --authors, their scattering program is timed in the same run. Without it, its times on a
reference core are scaled by this core's sgemm rate. Times are CPU time, so a busy machine serves.
"""

import argparse
import json
import math
import resource
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from mpi4py import MPI
from threadpoolctl import threadpool_limits

from benchmarks.common import DEFAULT_CASES, REFERENCE_SGEMM_GFLOPS, run_nican, sgemm_gflops
from benchmarks.tdwp.authors import authors_step_s
from nican.base.units import show_bytes
from nican_clients import Session
from nican_tdwp.driver import HISTORY_STEPS, propagate
from nican_tdwp.engine import sizes, tuning
from nican_tdwp.engine.kernels.cpu.backend import CpuKernels
from nican_tdwp.engine.operators.angular import angular_programs
from nican_tdwp.engine.operators.stages import flops
from nican_tdwp.engine.problem import Problem
from nican_tdwp.engine.propagator import Propagator
from nican_tdwp.engine.settings import EngineSettings
from nican_tdwp.scattering.loading import load_problem

AUTHORS_NS = {"sample": 300.0, "medium": 440.0}
"""For each element and step, on the reference core."""
ONE_CORE = ("--ranks", "1", "--threads", "1", "--set", "parallel.checkpoint_every_s=0")


def points(**counts: int) -> dict[str, int]:
    return {f"grid.{name}.points": count for name, count in counts.items()}


OTHER_SHAPES = {
    "long L": {**points(R1=1, R2=1, theta=2, gamma=6), "grid.L_max": 24, "grid.k_max": 2},
    "long R": {**points(R=200, theta=2, beta=2), "grid.R.interaction_points": 100, "grid.k_max": 1},
    "many bends": {
        **points(R=56, R3=10, R1=1, R2=1, theta=8, beta=8, gamma=12),
        "grid.R.interaction_points": 10,
        "grid.L_max": 5,
    },
    "paper's rows": {
        **points(R=20, R3=5, R1=1, R2=1, theta=8, beta=8, gamma=12),
        "grid.R.interaction_points": 8,
        "grid.L_max": 30,
        "grid.R.range_bohr": [8.0, 13.0],
        "energies_ev": [0.1, 0.2],
        "packet.energy_ev": 0.15,
    },
    "odd sizes": {**points(R=61, R3=17, R1=3, R2=1, theta=5, gamma=5), "grid.L_max": 9},
}
"""Changes to sample.toml."""


def our_step(problem: Problem, with_potential: bool = True) -> tuple[float, float]:
    """Its CPU seconds, with its part of the flux samples and measurements, and its flops."""
    packet = Propagator(problem, MPI.COMM_SELF, CpuKernels(1))
    packet.allocate(packet.layout_for([1]), [0])
    if with_potential:  # Its values do not change the time.
        packet.fill_potential(lambda *_: None)
    packet.start()
    shape = packet.shape
    first = tuning.candidates(shape, EngineSettings())[0]
    packet.arrange("shared", int(first.choice["kcol"]))
    rounds = []
    for done in range(0, 3 * packet.stride, packet.stride):
        start = time.thread_time()
        for number in range(packet.stride):
            packet.step(done + number + 1)
        middle = time.thread_time()
        packet.measure(done)
        measuring = time.thread_time() - middle
        rounds.append((middle - start) / packet.stride + measuring / HISTORY_STEPS)
    angular = flops(angular_programs(packet.rows, packet.columns)[0]) * shape.columns
    return min(rounds), angular + flops(packet.columns.kinetic(problem.step)) * shape.rows


def compare(cases: Path, authors: Path | None, other_shapes: bool) -> None:
    rate = sgemm_gflops()
    source = "timed here" if authors else "scaled from the reference core"
    print(f"sgemm: {rate:.0f} GFLOP/s. Nanoseconds an element a step; the authors' are {source}.")
    print(f"{'grid':12}{'elements':>12}{'ours':>8}{'authors':>9}{'ratio':>8}{'of sgemm':>10}")
    grids = [(name, name, {}) for name in AUTHORS_NS]
    if other_shapes:
        grids += [(name, "sample", changes) for name, changes in OTHER_SHAPES.items()]
    for name, file, changes in grids:
        problem = load_problem(cases / "speed" / f"{file}.toml", changes)
        shape = sizes.Shape.of(problem)
        count, (step_s, work) = shape.plain_elements, our_step(problem)
        if authors:
            theirs = authors_step_s(authors, shape, 1 if count > 10**7 else 2) / count * 1e9
        else:
            theirs = AUTHORS_NS.get(name, math.nan) * REFERENCE_SGEMM_GFLOPS / rate
        ours, share = step_s / count * 1e9, work / step_s / 1e9 / rate
        print(f"{name:12}{count:12,}{ours:8.1f}{theirs:9.0f}{theirs / ours:7.1f}x{share:10.0%}")


def through_the_command(job: Path) -> None:
    run = run_nican(job, *ONE_CORE)
    stepping_s = run.result["seconds_per_step"]
    print(
        f"`nican run {job.name}`: {stepping_s / run.result['elements'] * 1e9:.1f} ns an element a "
        f"step and {run.result['setup_seconds']:.1f} s of the engine's set-up, by the wall clock"
    )


def memory(job: Path) -> None:
    command = [sys.executable, "-m", "nican", "plan", str(job), "--json", *ONE_CORE]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    result = run_nican(job, *ONE_CORE).result
    peak = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    arrays = sum(plan["array_bytes"].values())
    print(
        f"{job.name}: peak {show_bytes(peak)}, planned {show_bytes(plan['memory_bytes'])}, "
        f"of which the arrays take {show_bytes(arrays)}; "
        f"{result['seconds_per_step'] / result['elements'] * 1e9:.1f} ns an element a step"
    )


def step_error(cases: Path) -> None:
    """Both splittings at one step, against the unitary one at a quarter of it."""
    changes = {**points(R1=1, R2=1, beta=2), "grid.L_max": 16, "grid.k_max": 1}
    problem = load_problem(cases / "main" / "h-nh3-paper-step.toml", changes)

    def flux(splitting: str, parts: int) -> np.ndarray:
        steps = {"step": problem.step / parts, "steps": problem.steps * parts}
        return propagate(replace(problem, splitting=splitting, **steps), Session.alone()).reactive

    exact = flux("unitary", 4)
    for splitting in ("unitary", "paper"):
        errors = np.abs(flux(splitting, 1) / exact - 1)
        print(
            f"{splitting}: P is off by {errors.mean():.2%} on average, {errors.max():.2%} at most"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--authors", type=Path, help="their scattering program's executable")
    parser.add_argument("--cases", type=Path, default=DEFAULT_CASES)
    parser.add_argument("--shapes", action="store_true", help="also time grids of other shapes")
    parser.add_argument("--memory", type=Path, metavar="JOB", help="only measure this job's peak")
    parser.add_argument("--error", action="store_true", help="only compare the splittings' errors")
    arguments = parser.parse_args()
    if not arguments.cases.is_dir():
        sys.exit(f"There are no cases in {arguments.cases}. Name their folder with --cases.")
    with threadpool_limits(1):
        if arguments.memory:
            memory(arguments.memory)
        elif arguments.error:
            step_error(arguments.cases)
        else:
            compare(arguments.cases, arguments.authors, arguments.shapes)
            through_the_command(arguments.cases / "speed" / "sample.toml")


if __name__ == "__main__":
    main()
