"""Attempts are given up or duplicated when that ends the phase sooner, and each counts once."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corekit import Kit, assigned, run, scenario, task
from nican.protocol import replies, requests

ALIKE = {"work_s": 100, "estimate_s": 100, "parallel_fraction": 0.95}


def with_a_straggler(**straggler):
    return scenario([{"cores": 4}] * 2, [*[ALIKE] * 7, ALIKE | straggler], regroup=True)


def test_a_straggler_ends_on_the_idle_cores():
    outcome = run(with_a_straggler(work_s=600), "adaptive")
    [counted] = [placed for placed in outcome.assignments if placed.task == "t7"]
    assert counted.cores >= 7 and outcome.makespan_s < 220
    assert {placed.task for placed in outcome.abandoned} == {"t7"}


def test_a_task_that_is_only_a_little_late_loses_nothing_by_its_duplicate():
    outcome = run(with_a_straggler(work_s=104), "adaptive")
    assert outcome.abandoned and outcome.makespan_s <= 105
    assert {placed.cores for placed in outcome.assignments} == {1}


def test_a_straggler_that_never_checks_runs_on():
    outcome = run(with_a_straggler(work_s=600, check_every_s=0), "adaptive")
    assert (outcome.makespan_s, outcome.abandoned) == (pytest.approx(600), [])


@pytest.mark.parametrize(
    ("returns_s", "way", "most_s"), [(5, "default", 108), (280, "direct", 301)]
)
@pytest.mark.parametrize("cores", [1, 2])
def test_a_lean_task_starts_again_if_memory_comes_back_soon_enough(cores, returns_s, way, most_s):
    lean = {"work_s": 100, "memory_mib": 500, "alternatives": [{"name": "direct", "slowdown": 3}]}
    node = {"cores": cores, "memory_mib": 100, "memory_changes": [[returns_s, 1000]]}
    outcome = run(scenario([node], [lean] * cores, regroup=True), "adaptive")
    assert {placed.implementation for placed in outcome.assignments} == {way}
    assert outcome.makespan_s < most_s


def test_a_task_moves_to_a_faster_node_once_that_has_the_memory():
    fast = {"cores": 1, "speed": 4, "memory_mib": 0, "memory_changes": [[10, 100]]}
    outcome = run(scenario([{"cores": 1}, fast], [{"work_s": 200, "memory_mib": 50}]), "adaptive")
    assert outcome.assignments[0].ranks == (1,) and outcome.makespan_s < 63


nodes = st.fixed_dictionaries(
    {
        "cores": st.integers(1, 4),
        "speed": st.sampled_from((0.4, 1)),
        "memory_mib": st.integers(0, 200),
    },
).map(lambda node: node | {"memory_changes": [[node["memory_mib"] / 4, 300]]})
tasks = st.fixed_dictionaries(
    {
        "work_s": st.floats(1, 200),
        "estimate_s": st.floats(1, 100),
        "parallel_fraction": st.sampled_from((0, 0.7, 1)),
        "memory_mib": st.integers(0, 250),
        "check_every_s": st.sampled_from((0, 1, 7)),
        "alternatives": st.sampled_from(([], [{"name": "direct", "slowdown": 3}])),
    }
)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.lists(nodes, min_size=1, max_size=3), st.lists(tasks, min_size=1, max_size=6), st.booleans()
)
def test_each_task_counts_once_and_no_core_runs_two_attempts(nodes, tasks, regroup):
    outcome = run(scenario(nodes, tasks, regroup), "adaptive")
    assert not outcome.aborted
    assert sorted(p.task for p in outcome.assignments) == [f"t{i}" for i in range(len(tasks))]
    assert all(tasks[int(placed.task[1:])]["check_every_s"] for placed in outcome.abandoned)
    attempts = outcome.assignments + outcome.abandoned
    for rank in range(sum(node["cores"] for node in nodes)):
        own = sorted((p.start_s, p.end_s) for p in attempts if rank in p.ranks)
        assert all(end <= start + 1e-6 for (_, end), (start, _) in pairwise(own))


def checking(kit, rank, attempt):
    message = requests.Checking(job="j", phase=1, rank=rank, assignment=attempt.id, every_s=0.1)
    return [send.reply for send in kit.core.handle(rank, message, kit.now)]


def late_on_one_of_two_nodes(**options):
    """A task that checks is very late, and the other node is idle. Returns its attempt too."""
    kit = Kit()
    for name in "ab":
        kit.node(name, cores=1)
    kit.submit("j")
    kit.add([task("late", 10).model_copy(update=options), task("quick", 9)])
    late, quick = kit.next(0), kit.next(1)
    assert (assigned(late), checking(kit, 0, late)) == ((0,), [])
    kit.wait(9)
    kit.next(1, quick, seconds=9)
    kit.wait(16)
    kit.core.think(kit.now, 0.1)
    return kit, late


@pytest.mark.parametrize("winner", [0, 1])
def test_the_first_twin_to_end_counts_and_the_other_is_told_until_it_obeys(winner):
    kit, late = late_on_one_of_two_nodes()
    attempts = [late, kit.next(1)]
    assert assigned(attempts[1]) == (0,)
    assert isinstance(kit.next(winner, attempts[winner]), replies.PhaseOver)
    loser = 1 - winner
    for _ in range(2):
        [order] = checking(kit, loser, attempts[loser])
        assert order == replies.GiveUp(phase=1, assignment=attempts[loser].id)
    kit.next(loser, attempts[loser])
    assert (kit.job().done, kit.job().total) == (2, 2)


def test_a_task_whose_twin_falls_silent_is_not_queued_a_third_time():
    kit, late = late_on_one_of_two_nodes()
    assert assigned(kit.next(1))
    del kit.samples["b"]
    kit.wait(11)
    assert kit.job().queued == 0
    assert isinstance(kit.next(0, late), replies.PhaseOver)


def test_a_task_that_stores_its_state_never_runs_twice_at_once():
    kit, _ = late_on_one_of_two_nodes(resumes=True)
    assert assigned(kit.next(1)) is None


def test_the_search_goes_on_while_tasks_run_and_then_rests():
    kit = Kit()
    kit.node("a", cores=23)
    kit.submit("j")
    kit.add([task(str(n), 10 + 37 * n % 29, parallel=0.5 + n / 70) for n in range(30)])
    for rank in range(23):
        if assigned(attempt := kit.next(rank)):
            checking(kit, rank, attempt)
    turns = 0
    while turns == 0 or kit.core.is_thinking:
        turns += 1
        kit.now += 0.005
        kit.core.think(kit.now, 0.004)
    assert 5 < turns < 400
