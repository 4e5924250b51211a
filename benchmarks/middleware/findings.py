"""The four findings of the FMO paper (Talamudupula et al., ICCS 2012), on FMO2-MP2 of 16 waters.

Real runs use two cores; the one with a competing process needs root and cgroups v1. Larger
clusters are simulated from the task times of those runs.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks.common import run_nican
from nican.base.home import Home
from nican.base.units import MIB
from nican.protocol.policy_file import PolicyFile
from nican.runs import trace
from nican.simulation.scenario import Cluster, GroupEntry, Scenario, Stage, TimedTask, load_scenario
from nican.simulation.simulator import simulate
from nican.transport.channel import Channel

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests" / "support"))
from limits import child_cgroup, own_cgroup  # noqa: E402

POLICIES = ("ltfg-un", "ltbg-hn", "dsql", "dsqf", "adaptive")


def write_job(folder: Path, second: int) -> Path:
    """Fragments of 15 and `second` atoms, then single waters."""
    edges = [0, 15, *range(15 + second, 49, 3)]
    fragments = [list(range(first + 1, last + 1)) for first, last in pairwise(edges)]
    path = folder / f"split-{second}.toml"
    geometry = json.dumps(str(ROOT / "examples" / "water16.xyz"))
    keys = f'geometry = {geometry}\nbasis = "6-31g*"\nmethod = "mp2"\nfragments = {fragments}'
    path.write_text(f"[fmo]\n{keys}\n")
    return path


def phases(out: Path) -> list[trace.PhaseRan]:
    return [e for e in trace.read(out / "trace.jsonl")[-1] if isinstance(e, trace.PhaseRan)]


def dimers(out: Path) -> Stage:
    [stage] = [stage for stage in load_scenario(out).stages if stage.label == "dimers"]
    return replace(stage, before_s=0)


def show_simulated(title: str, stage: Stage, clusters: dict[str, list[GroupEntry]]) -> None:
    print(f"\n{title} (simulated; dimer seconds, and the idlest group's busy share)")
    print(f"{'cores':14}" + "".join(f"{name:>14}" for name in POLICIES))
    for name, groups in clusters.items():
        scenario, cells = Scenario(Cluster(regroup=True, group=tuple(groups)), [stage]), []
        for policy in POLICIES:
            run = simulate(scenario, PolicyFile(policy=policy))
            busy = [
                sum(p.end_s - p.start_s for p in run.assignments if rank in p.ranks)
                for rank in range(sum(group.cores for group in groups))
            ]
            evenness = min(busy) / (run.makespan_s or 1)
            cells.append("aborts" if run.aborted else f"{run.makespan_s:.2f} ({evenness:.0%})")
        print(f"{name:14}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def by_cores(*clusters: tuple[int, ...]) -> dict[str, list[GroupEntry]]:
    return {
        " ".join(map(str, cores)): [GroupEntry(name=f"g{i}", cores=c) for i, c in enumerate(cores)]
        for cores in clusters
    }


def cores_and_overhead(folder: Path) -> None:
    job, one, two = write_job(folder, 12), folder / "one", folder / "two"
    alone = run_nican(job, "--ranks", "1", "--out", str(one))
    real_s = run_nican(job, "--ranks", "2", "--out", str(two)).result["timing"]["wall_s"]
    on_two = replace(
        load_scenario(one), cluster=Cluster(regroup=True, group=(GroupEntry(name="g", cores=2),))
    )
    predicted_s = simulate(on_two, PolicyFile()).makespan_s
    print(
        f"Two cores took {real_s:.1f} s. Replaying the one-core run on two predicts "
        f"{predicted_s:.1f} s ({predicted_s / real_s - 1:+.0%})."
    )
    stage = dimers(one)
    weak_first = by_cores((1, 4, 8), (8, 4, 1), (1, 2, 4, 8), (1, 2, 4, 6, 8))
    show_simulated("1. The first group is the weakest, or not", stage, weak_first)
    largest, *rest = sorted(stage.work, key=lambda work: -work.work_s)
    serial = TimedTask(largest.task.model_copy(update={"parallel_fraction": 0}), largest.work_s)
    rest *= 4  # Else the largest alone is the whole time, wherever it runs.
    close = by_cores((1, 1, 2), (1, 2, 2), (3, 4, 4))
    title = "2. Close core counts, the largest dimer made serial and the others fourfold"
    show_simulated(title, replace(stage, work=[serial, *rest]), close)
    waited_s = sum(
        phase.end_s - phase.start_s - sum(span.end_s - span.start_s for span in phase.spans)
        for phase in phases(one)
    )
    total_s = alone.result["timing"]["wall_s"]
    print(
        f"\n4. On one core (real), the rank waited {waited_s:.3f} s for the manager in "
        f"{total_s:.1f} s: {waited_s / total_s:.2%}."
    )


def memory(folder: Path) -> None:
    job, calm = write_job(folder, 9), folder / "calm"
    energy = run_nican(job, "--ranks", "1", "--out", str(calm)).result["energies"]["fmo2_mp2"]
    stage = dimers(calm)
    largest = max(work.task.implementations[0].bytes_per_rank(1) for work in stage.work) / MIB
    total_s = sum(work.work_s for work in stage.work)
    clusters = {}
    for count in (2, 3, 5):
        change = ((0.1 * total_s / count, 4 * largest),)
        short = {"cores": 2, "memory_mib": 0.7 * largest, "memory_changes": change}
        clusters[f"{count} x 2"] = [GroupEntry(name=f"g{i}", **short) for i in range(count)]
    show_simulated("3. The largest dimer does not fit at first", stage, clusters)
    if not own_cgroup("memory"):
        return print("The real run with a competing process needs root and cgroups v1.")
    print("\n3. The same on two real one-core groups, in a cgroup with a competing process")
    for policy in POLICIES[1:]:
        found = squeezed(job, folder / policy, policy, 0.85 * largest, 0.1 * total_s, energy)
        print(f"{policy:14}{found}", flush=True)


def squeezed(
    job: Path, out: Path, policy: str, room_mib: float, hold_s: float, energy: float
) -> str:
    """From the fifth sweep until the dimers are under way, a competitor leaves `room_mib` free.

    That is on top of what the ranks were promised and do not use. As that would be room enough
    for the policy with no check, it gets half of `room_mib` and no more.
    """
    settings, home = out.with_suffix(".toml"), out.with_suffix(".home")
    settings.write_text(
        f'policy = "{policy}"\n[groups]\ncores = 1\n[memory]\nheadroom_mib = 16\n'
        "[timeouts]\nsample_s = 0.1\n[retries]\njob = 0\n"
    )
    hog = (
        "import sys; from nican_monitors.probes.cgroups import Cgroups\n"
        "free = min(free for _, free in Cgroups.find().memory_bytes())\n"
        "held = b'x' * (free - int(sys.argv[1]))\n"
        "sys.stdin.read()"
    )

    def ended(label: str) -> bool:
        path = out / "trace.jsonl"
        return run.poll() is not None or (path.exists() and f'"label":"{label}' in path.read_text())

    with child_cgroup("memory", limit_in_bytes=2000 * MIB) as limited:
        command = [*limited, "env", f"NICAN_HOME={home}", sys.executable, "-m", "nican", "run"]
        command += [job, "--ranks", "2", "--json", "--out", out, "--policy", settings]
        run = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        while not ended("sweep 4"):
            time.sleep(0.02)
        # If memory runs out, the kernel is to pick a rank, not the larger competitor.
        held = 0
        for rank in psutil.Process(run.pid).children(recursive=True):
            if "nican_clients.rank" in rank.cmdline():
                Path(f"/proc/{rank.pid}/oom_score_adj").write_text("1000")
                held += rank.memory_full_info().pss
        with Channel(Home(home, home)) as channel:
            unused = channel.status().nodes[0].promised_memory_bytes - held
        left = str(int(room_mib * MIB + unused if policy != "ltbg-hn" else room_mib * MIB / 2))
        competitor = subprocess.Popen(
            [*limited, sys.executable, "-c", hog, left], stdin=subprocess.PIPE
        )
        while not ended("monomers"):
            time.sleep(0.02)
        time.sleep(hold_s)
        competitor.communicate()
        result = json.loads(run.communicate()[0])
    if "error" in result:
        return f"aborts: {result['error'][:90]}"
    [phase] = [phase for phase in phases(out) if phase.label == "dimers"]
    ends = [max(span.end_s for span in phase.spans if rank in span.ranks) for rank in (0, 1)]
    return (
        f"dimers in {max(ends):.1f} s, groups end {max(ends) - min(ends):.1f} s apart, energy off "
        f"by {abs(result['energies']['fmo2_mp2'] - energy):.0e}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        cores_and_overhead(Path(scratch))
        memory(Path(scratch))
