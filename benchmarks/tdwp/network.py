"""Two ranks in network namespaces of their own, joined by TCP, and a model fitted to them.

    python -m benchmarks.tdwp.network [throttled] [paper_step] [fit] [--cases DIR]

It needs root, and two idle cores. `throttled` slows the wire until a step's transfer in single
precision and its computing are as 0.29 s to 0.17 s, which they are for Method-I on the paper's
cluster. `paper_step` does the same with the paper's splitting, which computes more for each byte.
`fit` measures what messages cost the cores, and puts that into the model of `engine/network.py`.
The wave function is filled with noise, so no block is left out for being empty.

The throttle wakes a rank's core with a timer for every packet, which a real wire does not. So
`throttled` runs with Linux's usual packets of 64 KiB and with those of BIG TCP, and then with no
throttle, which shows what the exchange itself costs.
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

from benchmarks.common import DEFAULT_CASES
from nican.launch.leftovers import unlink_own_mpich_files
from nican.launch.mpi import mpiexec
from nican_tdwp.engine.exchange_kinds import SQUARE_BYTES
from nican_tdwp.engine.network import TCP_COSTS, Cluster, MessageCosts, Step
from nican_tdwp.engine.sizes import Shape

MESSAGES = ("two-sided", "one-sided")
ALL_BITS = tuple(SQUARE_BYTES)
PAPER_COMPUTING_S = 0.17
PAPER_WIRE_S = 0.29
PAPER_NODES = 30
METHOD_1 = Shape(200, 100, 25, 5, (3, 3), {"theta": 8, "beta": 8, "gamma": 12}, 30, 3)
PAPER_ROWS = {"theta": 8, "beta": 8, "gamma": 12, "R1": 1, "R2": 1}
GRID = {"grid.L_max": 30} | {f"grid.{name}.points": n for name, n in PAPER_ROWS.items()}
"""Changes to medium.toml, which give it the rows of Method-I and 336 columns."""
TCP = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi"}
TCP |= {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "wire"}
PACKET_BYTES = (65536, 185000)
"""The kernel's default, and a usual size for BIG TCP."""
_TIMED_ROWS = 512
Setting = tuple[str, int, int]
"""The exchange, `kcol` and the bits."""


def work(orders: dict[str, Any]) -> None:
    """On each rank: time the settings in turn, and keep each one's median pair of steps."""
    from mpi4py import MPI

    from nican_tdwp.engine.kernels.cpu.backend import CpuKernels
    from nican_tdwp.engine.propagator import Propagator
    from nican_tdwp.scattering.loading import load_problem

    comm = MPI.COMM_WORLD
    comm.Barrier()
    unlink_own_mpich_files()
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[comm.rank]])
    packet = Propagator(load_problem(Path(orders["job"]), orders["changes"]), comm, CpuKernels(1))
    sharing = [comm.rank] if orders["apart"] else list(range(comm.size))
    packet.allocate(packet.layout_for([1] * comm.size), sharing)
    own = packet.state.own
    own[:] = np.random.default_rng(0).normal(0, 1e-4, own.shape[1:])
    found: dict[str, Any] = {"seconds": [], "elements": packet.shape.stored}
    found["column_tiles"] = packet.layout.columns[-1].stop
    for setting in orders["settings"]:
        packet.arrange(*setting)
        ends = []
        for number in range(orders["steps"] + 1):
            packet.step(1 + number % 2)
            comm.Barrier()  # The time loop meets after each step too.
            ends.append(time.perf_counter())
        found["seconds"].append(np.median(np.subtract(ends[2:], ends[:-2])) / 2)
    if orders["parts"]:
        found |= _parts(packet)
    packet.release()
    if comm.rank == 0:
        print(json.dumps(found))


def _parts(packet: Any) -> dict[str, Any]:
    """The seconds of packing or unpacking an element, and of one more message in a batch."""
    from nican_tdwp.engine.exchange import EXCHANGES
    from nican_tdwp.engine.exchange.forms import Form, Parcel
    from nican_tdwp.engine.layout import aligned_zeros

    def quickest(work: Any, *arguments: Any) -> float:
        times = []
        for _ in range(5):
            packet.comm.Barrier()
            start = time.perf_counter()
            work(*arguments)
            times.append(time.perf_counter() - start)
        return min(times)

    own = packet.state.own
    form = Form(16, packet.kernels, own.size)
    box = aligned_zeros([len(own) * 8 * form.square_bytes], np.uint8)

    def pack_all() -> None:
        for first in range(0, own.shape[1] - 63, 64):
            parcels = [Parcel(0, own[:, first : first + 64], box, 0)]
            form.unpack(parcels, form.pack(parcels))

    def exchange(link: Any, count: int) -> None:
        """The first rows of eight tiles of columns, in this many messages."""
        rows = _TIMED_ROWS // count
        size = rows * 8 * form.square_bytes
        half = count * size
        peer = 1 - packet.comm.rank
        out = []
        back = []
        for number in range(count):
            values = own[number * rows : (number + 1) * rows, :64]
            start = number * size
            out.append(Parcel(peer, values, link.boxes[start:][:size], half + start))
            back.append(Parcel(peer, values, link.boxes[half + start :][:size], 0))
        arriving = link.receive(back, 0)
        link.wait([arriving, link.send(out, form.pack(out), 0)])
        form.unpack(back, arriving.sizes)

    message_s = {}
    for name in MESSAGES:
        link = EXCHANGES[name].link_type(packet.state, 2**23)  # type: ignore[attr-defined]
        message_s[name] = (quickest(exchange, link, 64) - quickest(exchange, link, 4)) / 60
        link.close()
    return {"packing_s": quickest(pack_all) / own.size / 2, "message_s": message_s}


def measure(
    job: Path,
    changes: dict[str, Any],
    settings: Sequence[Setting],
    where: int | Sequence[str],
    steps: int = 10,
    parts: bool = False,
) -> dict[str, Any]:
    """`where` is a number of ranks on this node, or a namespace for each rank."""
    orders = {"job": str(job), "changes": changes, "settings": settings, "steps": steps}
    orders |= {"apart": not isinstance(where, int), "parts": parts}
    worker = [sys.executable, "-m", "benchmarks.tdwp.network", "--work", json.dumps(orders)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    if isinstance(where, int):
        command = [*mpiexec(), "-n", str(where), *worker]
    else:
        first, second = (["-n", "1", "ip", "netns", "exec", name, *worker] for name in where)
        command = [*mpiexec(), *first, ":", *second]
        environment |= TCP
    output = subprocess.check_output(
        command, env=environment, stdin=subprocess.DEVNULL, timeout=300
    )
    return json.loads(output.splitlines()[-1])


def throttled(cases: Path, splitting: str = "unitary", bits: Sequence[int] = ALL_BITS) -> None:
    job = cases / "speed" / "medium.toml"
    changes = GRID | {"propagation.splitting": splitting}
    settings = [(name, 8, each) for each, name in product(bits, MESSAGES)]
    for packet_bytes in PACKET_BYTES:
        step = on_one_core(job, changes)
        (shared_s,) = measure(job, changes, [("shared", 8, 32)], 2)["seconds"]
        wire_s = step.seconds / 2 * PAPER_WIRE_S / PAPER_COMPUTING_S
        cluster = Cluster(cores=1, bytes_per_s=4 * step.elements / wire_s)
        on_busy_cores = step._replace(seconds=2 * shared_s)
        print(f"{step.elements:,} elements take {step.seconds:.3f} s a step on one core, and")
        print(f"{shared_s:.3f} s on two in shared memory. At {cluster.bytes_per_s / 1e6:.0f} MB/s,")
        print(f"the wire needs {wire_s:.3f} s in single precision.")
        with two_namespaces(cluster.bytes_per_s, packet_bytes) as names:
            times = measure(job, changes, settings, names)["seconds"]
        print(f"{f'Packets of {packet_bytes} B':24}{'seconds':>8}{'model':>8}{'efficiency':>12}")
        for (name, _, each), seconds in zip(settings, times, strict=True):
            modelled_s = cluster.seconds_with(on_busy_cores, 2, each, 1, 1, has_mpi_thread=False)
            efficiency = step.seconds / 2 / seconds
            print(f"  {name}, {each} bits    {seconds:8.3f}{modelled_s:8.3f}{efficiency:12.1%}")
    step = on_one_core(job, changes)
    with two_namespaces() as names:
        times = measure(job, changes, settings[:2], names)["seconds"]
    shares = " and ".join(f"{step.seconds / 2 / seconds:.1%}" for seconds in times)
    print(f"With no throttle, the first two have {shares}.")


def on_one_core(job: Path, changes: dict[str, Any]) -> Step:
    """Time this just before each comparison, since a shared host's speed drifts within minutes."""
    alone = measure(job, changes, [("shared", 8, 32)], 1)
    return Step(alone["seconds"][0], alone["elements"], alone["column_tiles"], 0.13)


def paper_step(cases: Path) -> None:
    throttled(cases, "paper", bits=[16, 20])


def fit(cases: Path) -> None:
    """Beyond its computing and packing, a step costs so much for each byte and for each round."""
    job = cases / "speed" / "sample.toml"
    changes = {"grid.L_max": 14}
    (shared_s,) = measure(job, changes, [("shared", 16, 32)], 2)["seconds"]
    kcols = (8, 16, 32, 64, 128)
    settings = [(name, kcol, 16) for name, kcol in product(MESSAGES, kcols)]
    with two_namespaces() as names:
        found = measure(job, changes, settings, names, parts=True)
    sent = found["elements"] / 2
    rounds = [found["column_tiles"] * 4 / kcol for kcol in kcols]
    core_s = on_one_core(cases / "speed" / "medium.toml", GRID).seconds
    here = Step.of(METHOD_1)
    small = Shape(56, 16, 16, 2, (1, 1), METHOD_1.angles, 30, 3)
    here = here._replace(seconds=here.seconds * core_s / Step.of(small).seconds)
    byte_costs_s = []
    for name, times in zip(MESSAGES, np.reshape(found["seconds"], (2, -1)), strict=True):
        print(f"{name}, seconds a step at kcol {kcols}: {times.round(4)}")
        round_s, rest_s = np.polyfit(rounds, times - shared_s - found["packing_s"] * sent, 1)
        message_s = found["message_s"][name]
        costs = MessageCosts(
            found["packing_s"],
            rest_s / (4 * sent),
            message_s,
            round_s - 2 * message_s,
            TCP_COSTS.wire_share,
        )
        print("  " + ", ".join(f"{key} {value:.1e}" for key, value in costs._asdict().items()))
        byte_costs_s.append(costs.byte_s)
        project(here, costs, tcp_byte_s=min(byte_costs_s))


def project(step: Step, costs: MessageCosts, tcp_byte_s: float) -> None:
    """For these cores, and for those on which a step is 0.17 s of computing.

    A network card that moves the bytes itself (RDMA) would spare the cores TCP's part of them.
    """
    here_s = step.seconds / (PAPER_NODES * Cluster().cores)
    slower = PAPER_COMPUTING_S / here_s
    slow_step = step._replace(seconds=slower * step.seconds)
    cases = {
        f"these cores, {here_s:.3f} s of computing": (step, costs),
        f"{PAPER_COMPUTING_S} s of computing": (slow_step, costs),
        "the same, with RDMA": (
            slow_step,
            costs._replace(byte_s=costs.byte_s - tcp_byte_s, wire_share=1),
        ),
        "the same, with messages as much dearer": (
            slow_step,
            MessageCosts(*(slower * each for each in costs[:4]), costs.wire_share),
        ),
    }
    for title, (work, its_costs) in cases.items():
        cluster = Cluster(costs=its_costs)
        shares = [f"{cluster.efficiency(work, PAPER_NODES, n):.0%} in {n}" for n in ALL_BITS]
        print(f"  MODEL of Method-I on {PAPER_NODES} nodes, {title}: {', '.join(shares)} bits")


@contextmanager
def two_namespaces(
    bytes_per_s: float | None = None, packet_bytes: int = PACKET_BYTES[0]
) -> Iterator[list[str]]:
    """Their wire has jumbo frames and a TCP that does not pace itself, as a cluster's would."""
    names = [f"nican-{os.getpid()}-{side}" for side in "ab"]
    commands = [f"ip netns add {name}" for name in names]
    commands.append(f"ip link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
    for number, name in enumerate(names, 1):
        sizes = f"mtu 9000 gso_max_size {packet_bytes}"
        commands.append(f"ip -n {name} link set wire addrgenmode none {sizes}")
        commands.append(f"ip -n {name} address add fd00::{number}/64 dev wire nodad")
        commands += [f"ip -n {name} link set {device} up" for device in ("wire", "lo")]
        commands.append(f"ip netns exec {name} sysctl -q net.ipv4.tcp_congestion_control=reno")
        if bytes_per_s:
            limit = f"tbf rate {8 * bytes_per_s:.0f}bit burst 256k latency 50ms"
            commands.append(f"tc -n {name} qdisc add dev wire root {limit}")
    try:
        for command in commands:
            subprocess.run(command.split(), check=True)
        time.sleep(2)  # MPI passes over a link that does not yet report its carrier.
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def main() -> None:
    experiments = {each.__name__: each for each in (throttled, paper_step, fit)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("experiments", nargs="*", default=list(experiments))
    parser.add_argument("--cases", type=Path, default=DEFAULT_CASES)
    parser.add_argument("--work", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        return work(arguments.work)
    if unknown := set(arguments.experiments) - set(experiments):
        parser.error(
            f"there is no experiment {unknown.pop()}; choose from {', '.join(experiments)}"
        )
    if os.geteuid():
        parser.error("it needs root, to make its namespaces")
    for name in arguments.experiments:
        experiments[name](arguments.cases)


if __name__ == "__main__":
    main()
