"""What the policies decide, by hand on the core and in the simulator."""

import json
import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corekit import Kit, assigned, run, scenario, task
from nican.base.units import MIB
from nican.cli.progress import position
from nican.core.history import Costs, History
from nican.core.node import Node
from nican.core.policies import adaptive
from nican.protocol.replies import Refusal
from nican.protocol.requests import Attach, Process, in_messages
from nican.simulation.bound import lower_bound_s
from nican.simulation.scenario import load_scenario

PAPER = ("ltfg-un", "ltbg-hn", "dsql", "dsqf")


@pytest.mark.slow
def test_the_reference_schedules(shared):
    folder = shared / "cases" / "schedule"
    for case in json.loads((folder / "expected.json").read_text()).values():
        outcome, rule = (
            run(load_scenario(folder / case["file"]), case["options"][1]),
            case["expect"][0],
        )
        assert bool(outcome.aborted) == (rule["path"] == "aborted")
        if "at_most" in rule:
            assert outcome.makespan_s <= rule["at_most"]
        elif not outcome.aborted:
            assert outcome.makespan_s == pytest.approx(rule["value"], abs=rule["abs"])


def test_the_first_group_or_the_best_gets_the_largest_task():
    tasks = [{"work_s": w, "parallel_fraction": 1} for w in (10, 80)]
    uneven = scenario([{"cores": 1}, {"cores": 4}], tasks)
    assert [run(uneven, name).makespan_s for name in PAPER] == [80, 20, 20, 20]


def test_groups_that_fall_idle_together_are_served_by_strength():
    tasks = [{"work_s": w} for w in (10, 10)] + [{"work_s": 8, "parallel_fraction": 1}]
    assert run(scenario([{"cores": 1}, {"cores": 4}], tasks), "ltbg-hn").makespan_s == 12


@pytest.mark.parametrize("plans", [True, False])
@pytest.mark.parametrize("works_s", [[400] * 3, [400, 380, 360, 340], [400] * 7, [400]])
def test_tasks_that_a_network_slows_get_a_node_each_unless_one_is_alone(
    monkeypatch, works_s, plans
):
    if not plans:
        monkeypatch.setattr(adaptive, "MOST_PLANNED", 0)
    tasks = [{"work_s": s, "parallel_fraction": 0.99, "network_slowdown": 2} for s in works_s]
    outcome = run(scenario([{"cores": 20, "nodes": 4}], tasks, regroup=True), "adaptive")
    nodes = [len({rank // 5 for rank in each.ranks}) for each in outcome.assignments]
    assert nodes == ([4] if len(tasks) == 1 else [1] * len(tasks))
    assert outcome.makespan_s <= (203 if len(tasks) > 4 else 84)


def test_a_missed_task_is_tried_last_or_first():
    group = {"cores": 1, "memory_mib": 10, "memory_changes": [[0.5, 100]]}
    short = scenario([group], [{"work_s": 5, "memory_mib": 50}, {"work_s": 2}, {"work_s": 1}])
    order = {name: [p.task for p in run(short, name).assignments] for name in ("dsql", "dsqf")}
    assert order == {"dsql": ["t1", "t2", "t0"], "dsqf": ["t1", "t0", "t2"]}
    assert run(short, "ltbg-hn").aborted


groups = st.lists(
    st.fixed_dictionaries(
        {"cores": st.integers(1, 6)}, optional={"memory_mib": st.integers(100, 400)}
    ),
    min_size=1,
    max_size=4,
)
tasks = st.lists(
    st.fixed_dictionaries(
        {
            "work_s": st.floats(20, 500),
            "parallel_fraction": st.floats(0, 1),
            "memory_mib": st.integers(0, 100),
        }
    ),
    min_size=1,
    max_size=12,
)


@settings(max_examples=40)
@given(groups, tasks, st.booleans())
def test_adaptive_is_valid_and_no_longer_than_the_papers_policies(groups, tasks, regroup):
    case = scenario(groups, tasks, regroup)
    ours = run(case, "adaptive")
    assert not ours.aborted
    assert sorted(p.task for p in ours.assignments) == sorted(f"t{i}" for i in range(len(tasks)))
    for rank in range(sum(group["cores"] for group in groups)):
        own = sorted((p.start_s, p.end_s) for p in ours.assignments if rank in p.ranks)
        assert all(end <= start + 1e-6 for (_, end), (start, _) in pairwise(own))
    best = min(run(case, name).makespan_s for name in PAPER)
    assert lower_bound_s(case) <= ours.makespan_s <= best * (1 + 1e-9)


@pytest.mark.parametrize("size", [0.001, 1000], ids=["greedy", "planned"])
def test_a_shortage_picks_the_leaner_implementation_and_memory_is_reserved_at_once(size):
    kit = Kit()
    kit.node("a", cores=2, mib=1000)
    kit.submit("j")
    kit.add([task("huge", size, mib=2000, lean_mib=10), task("large", size, mib=900, lean_mib=10)])
    chosen = {reply.tasks: reply.implementation for reply in (kit.next(0), kit.next(1))}
    assert chosen == {(0,): 1, (1,): 0}
    assert kit.core.nodes["a"].spare_bytes() == 90 * MIB


@pytest.mark.parametrize("size", [0.001, 1000], ids=["greedy", "planned"])
def test_nodes_pool_their_memory_for_a_task_that_divides(size):
    kit = Kit()
    for name in "ab":
        kit.node(name, cores=1, mib=600, total_mib=600)
    kit.submit("j")
    kit.add([task("huge", size, mib=1000, parallel=0.01)])
    assert kit.next(0).ranks == (0, 1)
    assert isinstance(kit.add([task("whole", mib=1000)], phase=2), Refusal)


def test_small_tasks_do_not_starve_another_jobs_large_one():
    kit = Kit()
    kit.node("a", cores=4, mib=1000)
    kit.submit("j", "k")
    kit.add([task(str(n), mib=400) for n in range(500)])
    small = [kit.next(rank) for rank in (0, 1)]
    kit.now = 1
    kit.add([task("large", size=500, mib=900)], job="k")
    assert assigned(kit.next(0, job="k")) is None
    for rank in (0, 1):
        kit.wait()
        assert assigned(kit.next(rank, small[rank])) is None
    kit.wait()
    assert (0,) in [assigned(kit.next(rank, job="k")) for rank in (0, 1)]


def test_tasks_that_are_still_arriving_wait_for_placement():
    kit = Kit()
    kit.node("a")
    kit.submit("j")
    [first_part] = in_messages("j", 1, "tasks", [task("first")], then="hold")
    kit.ask(first_part)
    assert assigned(kit.next(0)) is None
    assert position(kit.job()).endswith("(waits for placement)")


def test_a_job_that_can_start_nothing_says_why_and_gives_up_in_the_end():
    kit = Kit(timeouts={"memory_wait_s": 5})
    kit.node("a", mib=100)
    kit.submit("j")
    kit.add([task("large", mib=900)])
    assert "900 MiB" in kit.job().waits_for
    kit.wait(6)
    assert "900 MiB" in kit.next(0).text


def test_tiny_tasks_go_in_batches_once_their_time_is_learnt():
    kit = Kit()
    kit.node("a", cores=1)
    kit.submit("j")
    kit.add([task(str(n)) for n in range(5000)])
    reply = kit.next(0)
    assert len(reply.tasks) == 1
    for _ in range(3):
        reply = kit.next(0, reply, seconds=1e-4 * len(reply.tasks))
    assert len(reply.tasks) >= 100


@pytest.mark.parametrize("size", [0.03, 100], ids=["greedy", "planned"])
def test_a_task_returns_to_the_rank_that_ran_it_before(size):
    kit = Kit()
    kit.node("a", cores=2)
    kit.submit("j")
    kit.core.jobs["j"].homes = {"x": 1, "y": 0}
    kit.add([task("x", size), task("y", size)])
    assert [assigned(kit.next(rank)) for rank in (0, 1)] == [(1,), (0,)]


def test_speeds_rates_and_speed_up_are_learnt():
    history = Costs(History(), "program", {name: Node(name, 0) for name in ("fast", "slow")})
    for _ in range(60):
        for node, speed in (("fast", 2.0), ("slow", 0.5)):
            for cores in (1, 4):
                history.learn_time("k", node, 10, 0.9, cores, 70 * (0.3 + 0.7 / cores) / speed)
    assert history.speed("fast") / history.speed("slow") == pytest.approx(4, rel=0.05)
    assert history.rate("k") / history.speed("fast") == pytest.approx(3.5, rel=0.05)
    assert history.serial_fraction("k", 0.9) == pytest.approx(0.3, abs=0.03)


def test_memory_beyond_the_declared_is_learnt():
    kit = Kit()
    kit.node("a", cores=1, mib=1000)
    kit.submit("j")
    kit.add([task(name, 0.001, mib=600, lean_mib=10) for name in "xy"][:1])
    kit.next(0, kit.next(0), peak_bytes=1200 * MIB)
    kit.add([task("y", 0.001, mib=600, lean_mib=10)], phase=2)
    assert kit.next(0, phase=2).implementation == 1


def test_a_first_run_knows_which_node_is_slow():
    case = scenario(
        [{"cores": 1, "speed": 0.25}, {"cores": 1}], [{"work_s": w} for w in (100, 20, 5, 5, 5)]
    )
    assert run(case, "adaptive").makespan_s == pytest.approx(110)


@pytest.mark.parametrize("work_s", [1, 1000], ids=["greedy", "planned"])
def test_pooling_memory_is_preferred_to_a_slow_implementation(work_s):
    direct = [{"name": "direct", "slowdown": 5}]
    large = {"work_s": work_s, "parallel_fraction": 0.9, "memory_mib": 100, "alternatives": direct}
    small = [{"work_s": work_s / 10}] * 30
    case = scenario([{"cores": 2, "memory_mib": 70}] * 3, [large, *small], regroup=True)
    outcome = run(case, "adaptive")
    assert {p.implementation for p in outcome.assignments} == {"default"}
    assert outcome.makespan_s < 1.15 * lower_bound_s(case)


def test_what_was_planned_for_a_frozen_rank_runs_on_the_last_one_left():
    kit = Kit()
    kit.node("a", cores=2)
    kit.submit("j")
    kit.ask(Attach(job="j", pids=(7, 8)))
    kit.add([task(str(n), size=100) for n in range(4)])
    kit.node("a", cores=2, processes=[Process(pid=7, state="stopped"), Process(pid=8)])
    kit.wait(11)
    reply, ran = kit.next(1), set()
    while assigned(reply):
        ran.update(reply.tasks)
        reply = kit.next(1, reply, seconds=100)
    assert ran == {0, 1, 2, 3}


@pytest.mark.slow
def test_a_long_queue_on_nodes_short_of_memory_ends_sooner_than_under_dsqf():
    rng = random.Random(1)
    tasks = [{"work_s": rng.uniform(1, 3), "memory_mib": rng.randint(10, 900)} for _ in range(600)]
    case = scenario([{"cores": 8, "memory_mib": 2000}] * 4, tasks, regroup=True)
    ours = run(case, "adaptive")
    assert len(ours.assignments) == 600 and ours.makespan_s < run(case, "dsqf").makespan_s


def test_in_a_long_queue_a_task_that_scales_badly_leaves_cores_to_the_rest():
    tasks = [{"work_s": 400, "parallel_fraction": 0.6}, *[{"work_s": 4}] * 500]
    case = scenario([{"cores": 8}] * 2, tasks, regroup=True)
    assert run(case, "adaptive").makespan_s < 1.1 * lower_bound_s(case)


@pytest.mark.slow
def test_cores_that_a_tasks_memory_would_idle_help_it():
    tasks = [{"work_s": 100, "parallel_fraction": 0.99, "memory_mib": 2000}] * 500
    case = scenario([{"cores": 16, "memory_mib": 4000}], tasks, regroup=True)
    ours = run(case, "adaptive")
    assert ours.assignments[0].cores == 8
    assert ours.makespan_s < run(case, "dsqf").makespan_s


@pytest.mark.slow
def test_a_small_node_works_while_large_tasks_go_to_another():
    large = [{"work_s": 500, "parallel_fraction": 0.5, "memory_mib": 4000}] * 5
    small = [{"work_s": 20, "memory_mib": 100}] * 500
    nodes = [{"cores": 4, "memory_mib": 400}, {"cores": 2, "memory_mib": 4000}]
    ours = run(scenario(nodes, large + small, regroup=True), "adaptive")
    assert {p.ranks for p in ours.assignments if p.start_s == 0} >= {(0,), (1,), (2,), (3,)}


@pytest.mark.parametrize("count", [45, 450], ids=["planned", "greedy"])
def test_fewer_tasks_than_cores_divide_them_evenly(count):
    tasks = [{"work_s": 1 + n / count, "parallel_fraction": 0.95} for n in range(count)]
    case = scenario([{"cores": count}] * 6, tasks, regroup=True)
    assert run(case, "adaptive").makespan_s < 1.2 * lower_bound_s(case)


@pytest.mark.parametrize(("free_mib", "chosen"), [(1000, "default"), (300, "direct")])
def test_a_task_that_would_run_lean_waits_for_memory_while_others_fill_the_cores(free_mib, chosen):
    direct = [{"name": "direct", "slowdown": 4, "memory_mib": 50}]
    large = {"work_s": 30, "parallel_fraction": 0.98, "memory_mib": 350, "alternatives": direct}
    node = {"cores": 2, "memory_mib": 300, "memory_changes": [[10, free_mib]]}
    case = scenario([node], [large, *[{"work_s": 2}] * 30], regroup=True)
    outcome = run(case, "adaptive")
    assert next(p.implementation for p in outcome.assignments if p.task == "t0") == chosen
    assert outcome.makespan_s < (47 if chosen == "default" else 93)
