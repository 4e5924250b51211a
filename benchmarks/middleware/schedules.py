"""Simulate the policies on seeded random clusters.

`paper` compares `adaptive` with the best of the paper's four, `search` with a bound and with long
searches, and `parts` with itself when one of its parts is switched off.
"""

import argparse
import math
import random
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import combinations
from unittest.mock import patch

from nican.protocol.policy_file import PolicyFile
from nican.simulation.bound import lower_bound_s
from nican.simulation.scenario import Cluster, Scenario, amdahl, from_cluster
from nican.simulation.simulator import simulate

PAPER = ("ltfg-un", "ltbg-hn", "dsql", "dsqf")


def dimers(
    seed: int,
    error: float = 0,
    stragglers: int = 0,
    slow_nodes: bool = False,
    memory: str = "",
    regroup: bool = True,
) -> Scenario:
    """3 to 5 groups of 1 to 8 cores, and the dimers of 8 to 12 fragments, two of them large."""
    rng = random.Random(seed)
    groups = [{"name": f"g{i}", "cores": rng.randint(1, 8)} for i in range(rng.randint(3, 5))]
    atoms = [rng.randint(12, 18), rng.randint(9, 15)]
    atoms += [rng.choice((3, 3, 3, 4, 6)) for _ in range(rng.randint(6, 10))]
    power = rng.uniform(3, 3.6)
    tasks = []
    for (i, first), (j, second) in combinations(enumerate(atoms, 1), 2):
        size = first + second
        work_s = 2 * (size / 6) ** power * rng.uniform(0.85, 1.15)
        serial = min(0.6, rng.uniform(0.8, 1.2) * 8 / size**1.55)
        tasks.append({"name": f"{i}-{j}", "work_s": work_s, "parallel_fraction": 1 - serial})
    return disturbed(rng, groups, tasks, error, stragglers, slow_nodes, memory, regroup)


def varied(
    seed: int,
    error: float = 0,
    stragglers: int = 0,
    slow_nodes: bool = False,
    memory: str = "",
    counts: tuple[int, ...] = (3, 8, 20, 45, 120, 300),
) -> Scenario:
    """2 to 8 groups of up to 32 cores, and 3 to 300 tasks of any spread and speed-up."""
    rng = random.Random(seed)
    most_cores = rng.choice((4, 8, 8, 32))
    nodes = range(rng.choice((2, 3, 4, 5, 8)))
    groups = [{"name": f"g{i}", "cores": rng.randint(1, most_cores)} for i in nodes]
    spread = rng.choice((0, 0.3, 1, 1.6))
    typical_s = rng.choice((30, 300))
    parallel = rng.choice(((0, 0), (0, 1), (0.9, 0.99), (0.9, 0.99), (1, 1)))
    tasks = [
        {
            "name": str(number),
            "work_s": typical_s * rng.lognormvariate(0, spread),
            "parallel_fraction": rng.uniform(*parallel),
        }
        for number in range(rng.choice(counts))
    ]
    return disturbed(rng, groups, tasks, error, stragglers, slow_nodes, memory, regroup=True)


def disturbed(rng, groups, tasks, error, stragglers, slow_nodes, memory, regroup) -> Scenario:
    """`memory` is "short" throughout, or "returns" on each node at its own time."""
    for task in tasks:
        task["estimate_s"] = task["work_s"] * (1 + rng.uniform(-error, error))
    for task in rng.sample(tasks, min(stragglers, len(tasks))):
        task["work_s"] *= rng.uniform(3, 8)
    for group in groups:
        group["speed"] = rng.uniform(0.4, 1.4) if slow_nodes else 1
    if memory:
        largest_s = max(task["estimate_s"] for task in tasks)
        even_s = sum(task["work_s"] for task in tasks) / sum(group["cores"] for group in groups)
        has_direct = rng.random() < 0.7
        for task in tasks:
            task["memory_mib"] = 4000 * (task["estimate_s"] / largest_s) ** 0.7
            direct = {"name": "direct", "memory_mib": task["memory_mib"] / 16, "slowdown": 3}
            task["alternatives"] = [direct] if has_direct else []
        for group in groups:
            group["memory_mib"] = rng.choice((500, 1000, 2000, 4000, 8000))
            if memory == "returns":
                group["memory_mib"] /= 2
                group["memory_changes"] = [(rng.uniform(0.02, 0.8) * even_s, 16000)]
        if memory == "short":
            groups[0]["memory_mib"] = max(4000, groups[0]["memory_mib"])
    cluster = {"regroup": regroup, "group": groups, "task": tasks}
    return from_cluster(Cluster.model_validate(cluster))


EVERYTHING = {"error": 0.3, "stragglers": 1, "slow_nodes": True, "memory": "returns"}
ROWS: dict[str, Callable[[int], Scenario]] = {
    "dimers, true estimates": dimers,
    "dimers, estimates 30% off": partial(dimers, error=0.3),
    "dimers, two stragglers": partial(dimers, stragglers=2),
    "dimers, slow nodes": partial(dimers, slow_nodes=True),
    "dimers, memory returns": partial(dimers, memory="returns"),
    "dimers, all four": partial(dimers, **EVERYTHING),
    "fixed groups, all four": partial(dimers, **EVERYTHING, regroup=False),
    "varied, true estimates": varied,
    "varied, estimates 30% off": partial(varied, error=0.3),
    "varied, two stragglers": partial(varied, stragglers=2),
    "varied, slow nodes": partial(varied, slow_nodes=True),
    "varied, short of memory": partial(varied, memory="short"),
    "varied, memory returns": partial(varied, memory="returns"),
    "varied, all four": partial(varied, **EVERYTHING),
}
TRUE_ROWS: dict[str, Callable[[int], Scenario]] = {
    "dimers": dimers,
    "dimers, slow nodes": partial(dimers, slow_nodes=True),
    "varied, up to 45 tasks": partial(varied, counts=(3, 8, 20, 45)),
    "the same, slow nodes": partial(varied, counts=(3, 8, 20, 45), slow_nodes=True),
}
POLICIES = "nican.core.policies"
LONG_PLANNING = {
    f"{POLICIES}.adaptive._LONGEST_WAIT_S": 2,
    f"{POLICIES}.adaptive._WAITING_SHARE": 1,
    f"{POLICIES}.planner._LONGEST_S": 2,
    f"{POLICIES}.planner._WORTH": 1e6,
    f"{POLICIES}.planner._TRIES_PER_TASK": 2000,
    f"{POLICIES}.planner._MOST_TRIES": 20_000,
}
"""The planner with twenty times the time before the first task starts, free of charge."""
PARTS = {
    "planner": {f"{POLICIES}.adaptive.Adaptive._is_plannable": lambda _: False},
    "idle search": {f"{POLICIES}.planner._LONGEST_S": 0.1},
    "giving up": {f"{POLICIES}.lateness.MOST_RESTARTS": -1},
    "duplicates": {f"{POLICIES}.adaptive.duplicate_late": lambda *_: None},
    "lean last": {f"{POLICIES}.planner.Search._lean_last": lambda _, best: best},
}


def patched(values: dict) -> ExitStack:
    stack = ExitStack()
    for name, value in values.items():
        stack.enter_context(patch(name, value))
    return stack


def makespan_s(scenario: Scenario, policy: str = "adaptive") -> float:
    outcome = simulate(scenario, PolicyFile(policy=policy))
    assert policy != "adaptive" or not outcome.aborted, outcome.aborted
    return math.inf if outcome.aborted else outcome.makespan_s


def long_search_s(scenario: Scenario, tries: int) -> float:
    """Anneal each task's turn, width and range of core speeds, with none of the planner's code."""
    rng = random.Random(0)
    speeds = sorted(g.speed for g in scenario.cluster.group for _ in range(g.cores))
    kinds = sorted(set(speeds))
    pools = [
        [core for core, speed in enumerate(speeds) if low <= speed <= high]
        for low in kinds
        for high in kinds
        if low <= high
    ]

    def lengths(genes) -> tuple[float, float]:
        free = [0.0] * len(speeds)
        for timed, width, pool in genes:
            cores = sorted(pool, key=free.__getitem__)[:width]
            seconds = timed.work_s * amdahl(timed.task, len(cores)) / speeds[min(cores)]
            end = free[cores[-1]] + seconds
            for core in cores:
                free[core] = end
        return max(free), max(free) + 0.3 * sum(free) / len(free)

    work = sorted(scenario.stages[0].work, key=lambda timed: -timed.work_s)
    widths = range(1, len(speeds) + 1)
    starts = [
        [
            (t, next((n for n in widths if t.work_s * amdahl(t.task, n) <= aim_s), 1), pool)
            for t in work
        ]
        for aim_s in (lower_bound_s(scenario) * 1.05**n for n in range(-12, 16))
        for pool in pools
    ]
    genes = min(starts, key=lengths)
    best_s, cost = lengths(genes)
    for turn in range(tries):
        changed = list(genes)
        position = int(len(genes) * rng.random() ** 2)
        timed, width, pool = changed.pop(position)
        luck = rng.random()
        if luck < 0.4:
            width = max(1, width + rng.choice((-1, 1, rng.randint(-width, width))))
        elif luck < 0.6:
            pool = rng.choice(pools)
        else:
            position = int(len(genes) * rng.random() ** 2)
        changed.insert(position, (timed, min(width, len(speeds)), pool))
        length_s, new_cost = lengths(changed)
        if new_cost < cost * (1 + 0.01 * (1 - turn / tries) * rng.expovariate(1)):
            genes = changed
            cost = new_cost
            best_s = min(best_s, length_s)
    return best_s


def summary(ratios: dict[int, float], limit: float) -> str:
    worst = max(ratios, key=ratios.__getitem__)
    over = [ratio for ratio in ratios.values() if ratio > limit]
    mean = statistics.geometric_mean(ratios.values())
    return f"{mean:7.3f}{ratios[worst]:7.3f} (seed {worst}){len(over):4} over {limit}"


def against_paper(rows: dict, seeds: range) -> None:
    print("adaptive's time over the best of the paper's four: geometric mean, worst")
    for title, make in rows.items():
        start_s = time.process_time()
        ratios = {}
        for seed in seeds:
            scenario = make(seed)
            ratios[seed] = makespan_s(scenario) / min(makespan_s(scenario, p) for p in PAPER)
        cpu_s = (time.process_time() - start_s) / len(seeds)
        print(f"{title:28}{summary(ratios, 1.1)}; {cpu_s:.2f} CPU s each", flush=True)


def against_search(rows: dict, seeds: range, tries: int) -> None:
    print("adaptive's time over the bound, or past 1.03 over the better of two long searches")
    for title, make in rows.items():
        ratios = {}
        for seed in seeds:
            scenario = make(seed)
            ours_s = makespan_s(scenario)
            ratios[seed] = ours_s / lower_bound_s(scenario)
            if ratios[seed] > 1.03:
                with patched(LONG_PLANNING):
                    planned_s = makespan_s(scenario)
                ratios[seed] = ours_s / min(planned_s, long_search_s(scenario, tries))
        print(f"{title:28}{summary(ratios, 1.03)}", flush=True)


def without_parts(rows: dict, seeds: range) -> None:
    print("The time without each part over that with all: geometric mean (worst)")
    print(f"{'':28}" + "".join(f"{part:>14}" for part in PARTS))
    for title, make in rows.items():
        scenarios = [make(seed) for seed in seeds]
        whole = [makespan_s(scenario) for scenario in scenarios]
        cells = []
        for patches in PARTS.values():
            with patched(patches):
                ratios = [makespan_s(s) / all_s for s, all_s in zip(scenarios, whole, strict=True)]
            cells.append(f"{statistics.geometric_mean(ratios):.3f} ({max(ratios):.2f})")
        print(f"{title:28}" + "".join(f"{cell:>14}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", default="paper", choices=["paper", "search", "parts"])
    parser.add_argument("--clusters", type=int, default=15, help="for each row")
    parser.add_argument("--first-seed", type=int, default=6000, help="tuning saw only lower seeds")
    parser.add_argument(
        "--rows", nargs="*", default=[""], help="only those with one of these words"
    )
    parser.add_argument("--tries", type=int, default=30_000, help="of the long search")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.clusters)
    rows = TRUE_ROWS if args.table == "search" else ROWS
    rows = {title: make for title, make in rows.items() if any(w in title for w in args.rows)}
    print(f"Simulated, {args.clusters} clusters a row.")
    if args.table == "paper":
        against_paper(rows, seeds)
    elif args.table == "search":
        against_search(rows, seeds, args.tries)
    else:
        without_parts(rows, seeds)


if __name__ == "__main__":
    main()
