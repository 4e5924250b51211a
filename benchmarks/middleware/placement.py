"""What placement costs: beside Dask and Parsl, for one request, and on a thousand nodes.

The peers come with `uv run --group peers python -m benchmarks.middleware.placement`.
"""

import argparse
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from multiprocessing import Event, Process
from pathlib import Path

import psutil
import zmq

from nican.base.home import Home
from nican.base.limits import raise_open_files
from nican.base.units import GIB, MIB
from nican.launch.site import NICAN
from nican.protocol.replies import Assignment, Jobs, Ok
from nican.protocol.requests import Finished, JobSpec, Next, Sample, Submit, in_messages
from nican.protocol.work import Task
from nican.transport.channel import Channel

TASKS = 3000


def tree_cpu_s() -> float:
    """Of this benchmark's whole family: client, scheduler, monitors and workers."""
    total = 0.0
    for process in psutil.Process(int(os.environ["BENCHMARK_ROOT"])).children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def time_futures(submit: Callable, tasks: int) -> None:
    """Each system gets one call for each task, as `concurrent.futures` has it."""
    submit(abs, 0).result()
    first_s = time.time() - float(os.environ["BENCHMARK_START"])
    first_cpu_s = tree_cpu_s()
    for future in [submit(abs, number) for number in range(200)]:
        future.result()
    trips = []
    for number in range(50):
        start = time.perf_counter()
        submit(abs, number).result()
        trips.append(time.perf_counter() - start)
    cpu_s = tree_cpu_s()
    for future in [submit(abs, number) for number in range(tasks)]:
        future.result()
    cpu_us = (tree_cpu_s() - cpu_s) / tasks * 1e6
    trip_ms = statistics.median(trips) * 1e3
    first = {"first_s": first_s, "first_cpu_s": first_cpu_s}
    print(json.dumps({"cpu_us": cpu_us, "trip_ms": trip_ms, **first}), flush=True)


def run_system(name: str) -> None:
    if name == "dask":
        from distributed import Client

        options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
        options["silence_logs"] = logging.CRITICAL
        with Client(n_workers=2, **options) as client:
            time_futures(lambda fn, arg: client.submit(fn, arg, pure=False), TASKS)
    elif name == "parsl":
        import parsl

        executor = parsl.HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=2)
        with parsl.load(parsl.Config(executors=[executor], initialize_logging=False)):
            app = parsl.python_app(lambda number: abs(number))
            time_futures(lambda _, arg: app(arg), TASKS)
    else:
        from nican_clients import Executor

        with Executor(policy=name, max_workers=2) as executor:
            time_futures(executor.submit, 4 * TASKS)


def beside_peers(scratch: str) -> None:
    systems = {
        "adaptive": "NICAN",
        "ltbg-hn": "NICAN, no batches",
        "dask": "Dask",
        "parsl": "Parsl",
    }
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "BENCHMARK_ROOT": str(os.getpid()), "PATH": path}
    costs = {}
    print(
        f"{'two workers, empty tasks':28}{'CPU a task':>12}{'round trip':>12}{'first result':>14}"
    )
    for name, title in systems.items():
        ours = title.startswith("NICAN")
        if not ours and not find_spec(name):
            print(f"{title:28}not installed")
            continue
        command = [sys.executable, __file__, "--system", name]
        environment["BENCHMARK_START"] = str(time.time())
        output = subprocess.check_output(command, cwd=scratch, env=environment, text=True)
        figures = json.loads(output.strip().splitlines()[-1])
        costs[title] = figures["cpu_us"]
        print(
            f"{title:28}{figures['cpu_us']:9.0f} us{figures['trip_ms']:9.1f} ms"
            f"{figures['first_s']:12.2f} s, and {figures['first_cpu_s']:.2f} s of CPU",
            flush=True,
        )
    for peer in costs.keys() & {"Dask", "Parsl"}:
        print(f"{peer} takes {costs[peer] / costs['NICAN']:.1f} times NICAN's CPU")


@contextmanager
def manager() -> Iterator[tuple[Channel, psutil.Process]]:
    start = time.perf_counter()
    process = subprocess.Popen([*NICAN, "manager", "start"], stderr=subprocess.DEVNULL)
    try:
        with Channel(Home.find()) as channel:
            channel.status()
            print(f"manager answers {time.perf_counter() - start:.2f} s after its start")
            yield channel, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()
        Home.find().journal.unlink()


def play_monitors(count: int, stop: Event) -> None:
    """Each has its own encrypted connection and reports once a second, as real ones do."""
    raise_open_files()
    zmq.Context.instance().set(zmq.MAX_SOCKETS, count + 64)
    channels = [Channel(Home.find()) for _ in range(count)]
    memory = {"free_memory_bytes": 60 * GIB, "total_memory_bytes": 64 * GIB}
    samples = [Sample(node=f"n{i}", host=f"n{i}", cores=1, **memory) for i in range(count)]
    due = time.monotonic()
    while not stop.is_set():
        for channel, sample in zip(channels, samples, strict=True):
            channel.receive(0)
            channel.send(sample, wait_s=0.05)
            due += 1 / count
            time.sleep(max(0, due - time.monotonic()))


def time_placements(nodes: int, tasks: int, requests: int) -> None:
    stop = Event()
    with manager() as (channel, process):
        monitors = Process(target=play_monitors, args=(nodes, stop))
        monitors.start()
        while channel.status().node_count < nodes:
            time.sleep(0.2)
        [job] = channel.request(Submit(jobs=(JobSpec(id="j", name="scale"),)), Jobs).jobs
        for offset in range(0, tasks, 10_000):
            chunk = range(offset, min(tasks, offset + 10_000))
            queue = [Task(name=str(n), size=1 + n * 7919 % 1000 / 100) for n in chunk]
            then = "close" if chunk.stop == tasks else "hold"
            for message in in_messages("j", 1, "tasks", queue, offset, then):
                channel.request(message, Ok)
        running = {}
        latencies = []
        for turn in range(job.ranks + requests):
            rank = turn % job.ranks
            done = running.get(rank)
            finished = done and Finished(assignment=done.id, seconds=10)
            ask = Next(job="j", phase=1, rank=rank, finished=finished)
            start = time.perf_counter()
            running[rank] = channel.request(ask, Assignment)
            latencies += [(time.perf_counter() - start) * 1e3] * bool(done)
        start = time.perf_counter()
        shown = subprocess.check_output([*NICAN, "status"], text=True)
        cuts = statistics.quantiles(latencies, n=100)
        print(
            f"{nodes:,} monitors, {tasks:,} tasks queued: placement in {cuts[49]:.2f} ms at the "
            f"median and {cuts[98]:.2f} ms at the 99th percentile; manager "
            f"{process.memory_info().rss / MIB:.0f} MiB; status {len(shown.splitlines())} lines in "
            f"{time.perf_counter() - start:.2f} s"
        )
        stop.set()
        monitors.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="peers, request or scale; by default all")
    parser.add_argument("--system", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.system:
        return run_system(args.system)
    parts = args.parts or ["peers", "request", "scale"]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NICAN_HOME"] = scratch
        if "peers" in parts:
            beside_peers(scratch)
        if "request" in parts:
            time_placements(nodes=2, tasks=5000, requests=4000)
        if "scale" in parts:
            time_placements(nodes=1000, tasks=1_000_000, requests=20_000)


if __name__ == "__main__":
    main()
