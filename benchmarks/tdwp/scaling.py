"""The parallel experiments of Zhou, Lu, Zhang and Zhang, as far as two cores allow.

    python -m benchmarks.tdwp.scaling [strong] [large] [weak] [kcol] [network] [--cases DIR]

All times are by the wall clock, so both cores must be idle. `network` needs root: it puts two
ranks in network namespaces of their own, joined by TCP, and fits a model to what it measures.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import DEFAULT_CASES, run_nican
from nican.launch.mpi import mpiexec

MESSAGES = ("two-sided", "one-sided")
SHARED = ("shared", 16)
KCOLS = (8, 16, 32, 64, 128, 256)
GRID = {"grid.L_max": 14}
"""Changes to sample.toml, which make a step long enough to time."""
Setting = tuple[str, int]


def work(orders: dict[str, Any]) -> None:
    """On each rank: time the steps of each setting in turn, and keep each one's quickest turn."""
    from mpi4py import MPI

    from nican_tdwp.engine.kernels.cpu.backend import CpuKernels
    from nican_tdwp.engine.propagator import Propagator
    from nican_tdwp.scattering.loading import load_problem

    comm, settings = MPI.COMM_WORLD, orders["settings"]
    problem = load_problem(Path(orders["job"]), orders["changes"])
    packet = Propagator(problem, comm, CpuKernels(orders["threads"]))
    sharing = [comm.rank] if orders["apart"] else list(range(comm.size))
    packet.allocate(packet.layout_for([1] * comm.size), sharing)
    packet.fill_potential(lambda *_: None)
    packet.start()
    times = np.zeros((orders["turns"], len(settings)))
    for turn, index in np.ndindex(times.shape):
        packet.arrange(*settings[index])
        comm.Barrier()
        start = time.perf_counter()
        for number in range(packet.stride):
            packet.step(number + 1)
        comm.Barrier()
        times[turn, index] = (time.perf_counter() - start) / packet.stride
    shape = packet.shape
    packet.release()
    if comm.rank == 0:
        print(json.dumps([times.min(axis=0).tolist(), shape.stored, shape.columns]))


class Bench:
    def __init__(self, cases: Path) -> None:
        self.cases, self.job = cases, cases / "speed" / "sample.toml"
        self.stored = self.columns = 0

    def seconds(
        self,
        settings: Sequence[Setting],
        ranks: int = 2,
        threads: int = 1,
        changes: dict[str, Any] = GRID,
        namespaces: Sequence[str] = (),
        turns: int = 3,
        job: Path | None = None,
    ) -> list[float]:
        orders = {"job": str(job or self.job), "changes": changes, "threads": threads}
        orders |= {"settings": settings, "turns": turns, "apart": bool(namespaces)}
        worker = [sys.executable, "-m", "benchmarks.tdwp.scaling", "--work", json.dumps(orders)]
        command, environment = [*mpiexec(), "-n", str(ranks), *worker], {"OMP_NUM_THREADS": "1"}
        if namespaces:
            first, second = (["-n", "1", "ip", "netns", "exec", n, *worker] for n in namespaces)
            command = [*mpiexec(), *first, ":", *second]
            environment |= {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"}
            environment |= {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "wire"}
        output = subprocess.check_output(
            command, env=os.environ | environment, stdin=subprocess.DEVNULL, timeout=200
        )
        times, self.stored, self.columns = json.loads(output.splitlines()[-1])
        return times

    def on_two_cores(self, **options: Any) -> dict[str, float]:
        """Messages get the better of two block widths, as they would from the tuner."""
        found = {"2 threads": self.seconds([SHARED], 1, 2, **options)[0]}
        settings = [SHARED, *product(MESSAGES, (64, 128))]
        for (name, _), seconds in zip(settings, self.seconds(settings, **options), strict=True):
            found[f"2 ranks, {name}"] = min(seconds, found.get(f"2 ranks, {name}", seconds))
        return found

    def strong(self, **options: Any) -> None:
        (alone,) = self.seconds([SHARED], 1, **options)
        print(f"Strong scaling, {self.stored:,} stored elements: {alone:.3f} s a step on one core")
        for name, seconds in self.on_two_cores(**options).items():
            print(f"  {name:22}{seconds:7.3f} s{alone / seconds:7.2f}x")

    def large(self) -> None:
        """Strong scaling on medium.toml, which computes more for each byte that it sends."""
        self.strong(job=self.cases / "speed" / "medium.toml", changes={}, turns=2)

    def weak(self) -> None:
        """As in the paper's Method-II, the points of R grow with the cores."""

        def grid(cores: int) -> dict[str, Any]:
            return {**GRID, "grid.R.points": 60 * cores, "grid.R.interaction_points": 20 * cores}

        (alone,) = self.seconds([SHARED], 1, changes=grid(1))
        print(f"Weak scaling, {self.stored:,} stored elements a core: {alone:.3f} s on one core")
        for name, seconds in self.on_two_cores(changes=grid(2)).items():
            print(f"  {name:22}{seconds:7.3f} s{alone / seconds:8.0%}")

    def sweep(self, title: str, **options: Any) -> dict[Setting, float]:
        settings = [(name, kcol) for name in MESSAGES for kcol in KCOLS]
        times = dict(zip(settings, self.seconds(settings, **options), strict=True))
        print(f"{title}\n  {'kcol':10}" + "".join(f"{kcol:8}" for kcol in KCOLS))
        for name in MESSAGES:
            print(f"  {name:10}" + "".join(f"{times[name, kcol]:8.3f}" for kcol in KCOLS))
        return times

    def kcol(self) -> None:
        times = self.sweep("Seconds a step on 2 ranks, by messages within the node")
        for name in MESSAGES:
            changes = {**GRID, "parallel.exchange": name, "propagation.time_au": 1200}
            options = [
                word for key, value in changes.items() for word in ("--set", f"{key}={value}")
            ]
            kcol = run_nican(self.job, "--ranks", "2", *options).result["placement"]["kcol"]
            best = min(times[name, each] for each in KCOLS)
            print(f"  {name}: the tuner chose {kcol}, {times[name, kcol] / best - 1:.1%} slower")

    def network(self) -> None:
        (alone,) = self.seconds([SHARED], 1)
        with two_namespaces() as names:
            times = self.sweep("Seconds a step across two namespaces", namespaces=names, turns=2)
            # Each rank sends half of its rows, and gives back as many.
            sent = 8 * self.stored / 2
            wire_s = alone / 2
            for name in names:
                rate = f"{8 * sent / wire_s:.0f}bit"
                limit = ["root", "tbf", "rate", rate, "burst", "256k", "latency", "50ms"]
                subprocess.run(
                    ["tc", "-n", name, "qdisc", "add", "dev", "wire", *limit], check=True
                )
            slowed = self.seconds([(name, 64) for name in MESSAGES], namespaces=names, turns=2)
        print(f"One core takes {alone:.3f} s. With a wire slowed to {wire_s:.3f} s a step:")
        for name, seconds in zip(MESSAGES, slowed, strict=True):
            hidden = 1 - (seconds - times[name, 64]) / wire_s
            print(f"  {name:10}{seconds:8.3f} s, so {hidden:.0%} of the wire's time is hidden")
        self.project(alone, sent, times)

    def project(self, alone: float, sent: float, times: dict[Setting, float]) -> None:
        """A model of Method-I on the paper's cluster: 30 nodes of 20 cores, at 4 GB/s each.

        Computing divides evenly. Each byte and each message costs its rank the time fitted to the
        sweep over TCP. The wire overlaps the angular step, but for the first and the last block.
        """
        from nican_tdwp.engine import sizes
        from nican_tdwp.scattering.loading import load_problem

        here = sizes.Shape.of(load_problem(self.job, GRID))
        shape = sizes.Shape.of(load_problem(self.cases / "speed" / "method-1.toml"))
        core_s = alone * sizes.seconds_per_step(shape) / sizes.seconds_per_step(here)
        nodes, cores, bytes_per_s, angular = 30, 20, 4e9, 0.8
        node_bytes = 2 * 8 * shape.stored / nodes * (1 - 1 / nodes)
        wire_s, compute_s = node_bytes / bytes_per_s, core_s / (nodes * cores)
        rounds = shape.columns / (nodes * cores * KCOLS[0])
        print(f"MODEL, not a measurement: Method-I on {nodes} nodes of {cores} such cores")
        print(f"  A step is {compute_s:.2f} s of computing and {wire_s:.2f} s of the wire.")
        for name, paper in zip(MESSAGES, (0.80, 0.90), strict=True):
            counts = [(sent, here.columns / kcol) for kcol in KCOLS]
            extra = [times[name, kcol] - alone / 2 for kcol in KCOLS]
            byte_s, message_s = np.linalg.lstsq(counts, extra)[0].clip(min=0)
            busy_s, ranks = min(
                (byte_s * node_bytes / n + message_s * 2 * rounds * (nodes - 1) * n, n)
                for n in (1, 2, 4, 5, 10, 20)
            )
            step_s = (
                compute_s + busy_s + max(wire_s - angular * compute_s - busy_s, wire_s / rounds)
            )
            print(f"  {name}: {1e9 * byte_s:.2f} ns a byte and {1e6 * message_s:.0f} µs a message")
            print(
                f"    give {step_s:.2f} s a step on {ranks} ranks a node, an efficiency of", end=""
            )
            print(f" {compute_s / step_s:.0%} (the paper's program: {paper:.0%})")


@contextmanager
def two_namespaces() -> Iterator[list[str]]:
    names = [f"nican-{os.getpid()}-{side}" for side in "ab"]
    commands = [f"netns add {name}" for name in names]
    commands.append(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
    for number, name in enumerate(names, 1):
        commands.append(f"-n {name} link set wire addrgenmode none")
        commands.append(f"-n {name} address add 10.0.0.{number}/24 dev wire")
        commands += [f"-n {name} link set {device} up" for device in ("wire", "lo")]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        time.sleep(2)  # MPI passes over a link that does not yet report its carrier.
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("experiments", nargs="*", default=["strong"])
    parser.add_argument("--cases", type=Path, default=DEFAULT_CASES)
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        return work(arguments.work)
    bench = Bench(arguments.cases)
    methods = (bench.strong, bench.large, bench.weak, bench.kcol, bench.network)
    experiments = {each.__name__: each for each in methods}
    if unknown := set(arguments.experiments) - set(experiments):
        parser.error(
            f"there is no experiment {unknown.pop()}; choose from {', '.join(experiments)}"
        )
    if "network" in arguments.experiments and os.geteuid():
        parser.error("network needs root, to make its namespaces")
    for name in arguments.experiments:
        experiments[name]()


if __name__ == "__main__":
    main()
