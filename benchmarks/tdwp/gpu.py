"""Time each pass of a wave packet step on a GPU, against the card's own limits.

    python -m benchmarks.tdwp.gpu [JOB]

The limits are measured in the same run: a large copy, and a large single-precision product.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import cupy
import numpy as np
from mpi4py import MPI

from benchmarks.common import DEFAULT_CASES
from nican_tdwp.engine import tuning
from nican_tdwp.engine.kernels.gpu.backend import GpuKernels
from nican_tdwp.engine.kernels.gpu.passes import fused
from nican_tdwp.engine.operators.angular import angular_programs
from nican_tdwp.engine.operators.stages import Mix, PotentialPhase, Probe, Stage, flops
from nican_tdwp.engine.propagator import Propagator
from nican_tdwp.engine.settings import EngineSettings
from nican_tdwp.scattering.loading import load_problem


def seconds(action: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        action()
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return float(np.median(times[1:]))


def limits() -> tuple[float, float]:
    """Bytes read and written in a second, and flops in a second."""
    matrix = cupy.random.random((16384, 16384), dtype=np.float32)
    other, square = cupy.empty_like(matrix), matrix[:8192, :8192].copy()
    return (
        20 * matrix.nbytes / seconds(lambda: [cupy.copyto(other, matrix) for _ in range(10)]),
        2 * 8192**3 / seconds(lambda: square @ square),
    )


def named(stage: Stage) -> str:
    if not isinstance(stage, Mix):
        return type(stage).__name__.lower()
    block = max(stage.blocks, key=lambda block: block.source.shape[1])
    return f"{block.source.shape[1]}{'c' if np.iscomplexobj(block.matrices) else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", type=Path, default=DEFAULT_CASES / "speed/method-1.toml")
    problem = load_problem(parser.parse_args().job)
    bandwidth, rate = limits()
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    print(f"{name}: copies {bandwidth / 1e12:.2f} TB/s, multiplies {rate / 1e12:.1f} TFLOP/s")

    kernels = GpuKernels(0, 1)
    packet = Propagator(problem, MPI.COMM_SELF, kernels)
    packet.allocate(packet.layout_for([1]), [0])
    for label, action in (
        ("potential", lambda: packet.fill_potential(lambda *_: None)),
        ("packet", packet.start),
    ):
        start = time.perf_counter()
        action()
        print(f"{label}: {time.perf_counter() - start:.1f} s")
    shape, state = packet.shape, packet.state.own
    options = tuning.candidates(shape, EngineSettings(), on_cards=True)
    kcol = int(options[0].choice["kcol"])
    packet.arrange("shared", kcol)
    numbers = iter(range(1, 10**6))
    steps = 2 * packet.stride
    step_s = seconds(lambda: [packet.step(next(numbers)) for _ in range(steps)], 1) / steps
    rows, phases = len(state) * state.shape[2], np.ones(shape.energies, np.complex64)

    def along_columns(stages: list[Stage]) -> float:
        program = kernels.prepare(stages, rows)
        return seconds(
            lambda: kernels.along_columns(program, [state], 0, packet.potential, kcol, None)
        )

    def along_rows(stages: list[Stage]) -> float:
        program = kernels.prepare(stages, shape.columns)
        return seconds(lambda: kernels.along_rows(program, state, packet.flux.sums, phases))

    def report(label: str, taken_s: float, moved: float, work: float) -> None:
        floors = moved / bandwidth, work / rate
        times = "".join(f"{1e3 * value:11.1f}" for value in (taken_s, *floors))
        print(f"{label:44}{times}{max(floors) / taken_s:10.0%}")

    print(f"{'pass (block sizes; c: complex)':44}         ms  memory ms   flops ms  of limit")
    gather_s = along_columns([])
    report("gather and scatter", gather_s, 4 * state.nbytes, 0)
    angular = angular_programs(packet.rows, packet.columns)[0]
    probes = packet.flux.probes(problem.step / 2)
    radial = packet.columns.kinetic(problem.step, probes) + packet.columns.absorbers(True, True)
    for side, program, entries in (("angular", angular, rows), ("radial", radial, shape.columns)):
        for stages, _ in fused(program, entries):
            taken_s = along_rows(stages) if side == "radial" else along_columns(stages) - gather_s
            potentials = sum(isinstance(stage, PotentialPhase) for stage in stages)
            moved = 2 * state.nbytes + potentials * packet.potential.nbytes
            if isinstance(stages[0], Probe):
                source = stages[0].blocks.source
                moved = 8 * rows * (source.size + 4 * len(source) * shape.energies)
            work = flops(stages) * shape.stored / entries
            report(f"{side} {' '.join(map(named, stages))}", taken_s, moved, work)
    print(f"step: {step_s:.3f} s, with the flux sampled every {packet.stride}")
    print(f"measuring: {seconds(lambda: packet.measure(1), 1):.3f} s")


if __name__ == "__main__":
    main()
