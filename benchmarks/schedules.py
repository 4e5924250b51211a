"""Simulate every policy on seeded random clusters, against a bound that no schedule can beat."""

import argparse
import math
import random
import statistics
from functools import partial
from itertools import combinations

from nican.core.history import History
from nican.protocol.policy_file import PolicyFile
from nican.simulation.bound import lower_bound_s
from nican.simulation.scenario import Cluster, Scenario, from_cluster
from nican.simulation.simulator import simulate

PAPER = ("ltfg-un", "ltbg-hn", "dsql", "dsqf")


def random_scenario(
    seed: int, weak_first: bool = False, error: float = 0, uneven_speeds: bool = False
) -> Scenario:
    """3 to 5 groups of 1 to 8 cores, and the dimers of 8 to 12 fragments, two of them large."""
    rng = random.Random(seed)
    cores = [rng.randint(1, 8) for _ in range(rng.randint(3, 5))]
    if weak_first:
        cores = [1, *(rng.randint(2, 8) for _ in cores[1:])]
    speeds = [rng.uniform(0.6, 1.4) for _ in cores]
    groups = [
        {"name": f"g{i}", "cores": count, "speed": speed if uneven_speeds else 1}
        for i, (count, speed) in enumerate(zip(cores, speeds, strict=True), 1)
    ]
    atoms = [rng.randint(12, 18), rng.randint(9, 15)]
    atoms += [rng.choice((3, 3, 3, 4, 6)) for _ in range(rng.randint(6, 10))]
    power, tasks = rng.uniform(3, 3.6), []
    for (i, first), (j, second) in combinations(enumerate(atoms, 1), 2):
        size = first + second
        work_s = 2 * (size / 6) ** power * rng.uniform(0.85, 1.15)
        tasks.append(
            {
                "name": f"{i}-{j}",
                "work_s": work_s,
                "estimate_s": work_s * (1 + rng.uniform(-error, error)),
                "parallel_fraction": 1 - min(0.6, rng.uniform(0.8, 1.2) * 8 / size**1.55),
            }
        )
    return from_cluster(Cluster.model_validate({"regroup": True, "group": groups, "task": tasks}))


def varied_scenario(seed: int, short_of_memory: bool) -> Scenario:
    """2 to 16 groups of up to 32 cores, and 3 to 800 tasks of any spread and speed-up."""
    rng = random.Random(seed)
    most_cores, count = rng.choice((4, 8, 8, 32)), rng.choice((2, 3, 4, 5, 8, 16))
    memory = [rng.choice((1000, 2000, 4000, 8000)) for _ in range(count)]
    groups = [
        {"name": f"g{i}", "cores": rng.randint(1, most_cores), "memory_mib": mib}
        for i, mib in enumerate(memory, 1)
    ]
    spread, typical_s = rng.choice((0, 0.3, 1, 1.6)), rng.choice((1, 100))
    parallel, tasks = rng.choice(((0, 0), (0, 1), (0.9, 0.99), (1, 1))), []
    for number in range(rng.choice((3, 8, 20, 45, 120, 300, 800))):
        size = rng.lognormvariate(0, spread)
        tasks.append(
            {
                "name": str(number),
                "work_s": size * typical_s,
                "parallel_fraction": rng.uniform(*parallel),
                "memory_mib": min(max(memory), 500 * size**0.7) if short_of_memory else 0,
            }
        )
    return from_cluster(Cluster.model_validate({"regroup": True, "group": groups, "task": tasks}))


def makespans(scenario: Scenario, rounds: int = 1) -> dict[str, float]:
    """Of each policy that ends. `adaptive` has learnt from `rounds - 1` runs before."""
    outcomes = {name: simulate(scenario, PolicyFile(policy=name)) for name in PAPER}
    times = {name: outcome.makespan_s for name, outcome in outcomes.items() if not outcome.aborted}
    history = History()
    for _ in range(rounds):
        outcome = simulate(scenario, PolicyFile(), history)
        assert not outcome.aborted, outcome.aborted
        times["adaptive"] = outcome.makespan_s
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=40, help="for each row")
    parser.add_argument("--first-seed", type=int, default=3000, help="tuning saw only lower seeds")
    args = parser.parse_args()
    rows = {
        "any groups": (random_scenario, 1),
        "first group weak": (partial(random_scenario, weak_first=True), 1),
        "estimates up to 30% off": (partial(random_scenario, error=0.3), 1),
        "uneven speeds, first run": (partial(random_scenario, uneven_speeds=True), 1),
        "uneven speeds, third run": (partial(random_scenario, uneven_speeds=True), 3),
        "varied sizes": (partial(varied_scenario, short_of_memory=False), 1),
        "varied, short of memory": (partial(varied_scenario, short_of_memory=True), 1),
    }
    print(f"Simulated, {args.clusters} clusters a row: geometric mean (worst) of adaptive's")
    print(f"{'':26}{'gain on ltfg-un':>17}{'gain on best of 4':>19}{'time over bound':>17}")
    for title, (make, rounds) in rows.items():
        ratios = []
        for seed in range(args.first_seed, args.first_seed + args.clusters):
            scenario = make(seed)
            times = makespans(scenario, rounds)
            ours, stock = times.pop("adaptive"), times.get("ltfg-un", math.nan)  # It may abort.
            ratios.append(
                (stock / ours, min(times.values()) / ours, ours / lower_bound_s(scenario))
            )
        cells = [
            f"{statistics.geometric_mean(column):.2f} ({worst(column):.2f})"
            if not any(map(math.isnan, column))
            else "it aborts"
            for column, worst in zip(zip(*ratios, strict=True), (min, min, max), strict=True)
        ]
        print(f"{title:26}{cells[0]:>17}{cells[1]:>19}{cells[2]:>17}", flush=True)


if __name__ == "__main__":
    main()
