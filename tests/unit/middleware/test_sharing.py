"""Jobs on nodes: who gets which cores and memory."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from corekit import Kit, assigned, task
from nican.base.units import MIB
from nican.core.jobs.layouts import Room, deal, divide, lay_out
from nican.protocol import requests
from nican.protocol.requests import Gpu, JobSpec, Process
from nican.protocol.work import Demand

rooms = st.lists(
    st.tuples(st.integers(0, 40), st.integers(0, 4000), st.floats(0.3, 3)), min_size=1, max_size=5
).map(lambda rs: [Room(f"n{i}", "h", c, mib * MIB, s) for i, (c, mib, s) in enumerate(rs)])
specs = st.builds(
    JobSpec,
    id=st.just("j"),
    name=st.just("j"),
    ranks=st.none() | st.integers(1, 12),
    threads=st.none() | st.integers(1, 4),
    demand=st.builds(
        Demand,
        max_cores=st.integers(1, 100),
        threaded=st.booleans(),
        rank_bytes=st.integers(0, 500 * MIB),
        shared_bytes=st.integers(0, 5000 * MIB),
        task_bytes=st.integers(0, 1000 * MIB),
    ),
)


@given(specs, rooms, st.integers(1, 100))
def test_a_layout_keeps_within_each_nodes_room_and_the_users_counts(spec, rooms, cores):
    layout = lay_out(spec, rooms, cores, 16)
    ranks = spec.ranks or 1
    all_bytes = ranks * spec.demand.rank_bytes + spec.demand.shared_bytes
    usable = [room for room in rooms if room.cores]
    if layout is None:
        # With room for the whole job on every usable node, there is no excuse.
        assert not usable or min(room.bytes for room in usable) <= all_bytes
        return
    assert sum(room.bytes for room in usable) >= all_bytes
    assert sum(slot.share for slot in layout.slots) == pytest.approx(1)
    assert len(layout.slots) == (spec.ranks or len(layout.slots))
    assert {slot.threads for slot in layout.slots} == {spec.threads} or spec.threads is None
    for room in rooms:
        assert layout.cores.get(room.node, 0) <= room.cores
        assert layout.base_bytes.get(room.node, 0) <= room.bytes
    assert min(layout.cores.values()) >= 1


@given(st.integers(0, 1000), st.lists(st.floats(0.01, 100), min_size=1, max_size=9))
def test_dealing_is_whole_and_proportional(count, weights):
    dealt = deal(count, weights)
    assert sum(dealt) == count
    assert all(abs(n - count * w / sum(weights)) <= 1 for n, w in zip(dealt, weights, strict=True))


def test_shares_follow_power_until_memory_caps_them():
    assert divide([3, 1], [100, 100], 100) == [0.75, 0.25]
    assert divide([3, 1], [40, 100], 100) == pytest.approx([0.4, 0.6])
    assert divide([3, 1], [40, 50], 100) is None


def test_threaded_jobs_get_a_rank_a_node_and_others_a_rank_a_core():
    kit = Kit()
    kit.node("a", cores=6)
    kit.node("b", cores=2)
    slots = kit.submit("t", demand={"threaded": True}).slots
    assert [(s.node, s.threads, s.share) for s in slots] == [("a", 6, 0.75), ("b", 2, 0.25)]
    kit.ask(requests.End(job="t", outcome="done"))
    assert [slot.threads for slot in kit.submit("j").slots] == [1] * 8


def test_little_memory_means_fewer_ranks():
    kit = Kit()
    kit.node("a", cores=8, mib=1000)
    assert kit.submit("j", demand={"rank_bytes": 200 * MIB, "task_bytes": 350 * MIB}).ranks == 3


def test_a_job_waits_for_memory_that_another_was_promised():
    kit = Kit()
    kit.node("a", cores=4, mib=1000)
    first, second = kit.submit("j", "k", demand={"shared_bytes": 700 * MIB})
    assert (first.state, second.state) == ("running", "waiting")
    assert "memory" in second.reason
    kit.ask(requests.End(job="j", outcome="done"))
    assert kit.job("k").state == "running"


def test_memory_that_a_job_holds_is_not_counted_against_it_twice():
    kit = Kit()
    kit.node("a", cores=1, mib=1000)
    kit.submit("j", demand={"shared_bytes": 600 * MIB})
    kit.ask(requests.Attach(job="j", pids=(7,)))
    kit.node("a", cores=1, mib=400, processes=[Process(pid=7, memory_bytes=600 * MIB)])
    assert kit.core.nodes["a"].spare_bytes("j") == kit.core.nodes["a"].spare_bytes() == 400 * MIB


def test_a_running_job_gives_cores_to_a_newcomer_only_once_they_are_idle_and_gets_them_back():
    kit = Kit()
    kit.node("a", cores=4)
    kit.submit("j")
    kit.add([task(str(n)) for n in range(500)])
    running = [kit.next(rank) for rank in range(4)]
    assert kit.submit("k").state == "waiting"
    kit.wait()
    assert kit.job("k").state == "waiting"
    assert [assigned(kit.next(rank, running[rank])) for rank in (2, 3)] == [None, None]
    kit.wait(2)
    assert (kit.job("j").cores, kit.job("k").cores) == (2, 2)
    kit.ask(requests.End(job="k", outcome="done"))
    assert kit.job("j").cores == 4 and assigned(kit.next(3))


def test_a_long_job_is_restarted_to_take_cores_that_fell_free():
    kit = Kit()
    kit.node("a", cores=4)
    kit.submit("j", "k")
    kit.add([task(str(n), size=100) for n in range(50)])
    kit.ask(requests.End(job="k", outcome="done"))
    kit.wait(40)
    assert kit.next(0).then == "relayout"
    kit.ask(requests.Restart(job="j", attempt=0, crashed=False))
    assert kit.job().ranks == 4


def test_the_policy_limits_nodes_by_pattern():
    kit = Kit(nodes={"login*": {"cores": 0}, "*": {"cores": 3, "memory_mib": 500}})
    kit.node("login1", cores=64)
    kit.node("n1", cores=64)
    assert {slot.node for slot in kit.submit("j").slots} == {"n1"} and kit.job().cores == 3
    assert kit.submit("k", demand={"shared_bytes": 600 * MIB}).state == "refused"


def test_gpus_are_promised_once_and_only_with_enough_memory():
    kit = Kit()
    cards = [Gpu(index=i, name="card", free_memory_bytes=m * MIB) for i, m in enumerate((10, 900))]
    kit.node("a", cores=8, gpus=cards)
    wish = {"threaded": True, "gpu_bytes": 500 * MIB, "max_cores": 2}
    assert [slot.gpu for slot in kit.submit("first", demand=wish).slots] == [1]
    assert [slot.gpu for slot in kit.submit("second", demand=wish).slots] == [None]
    assert kit.submit("third", demand={**wish, "needs_gpu": True}).state == "waiting"
    refused = kit.submit("large", demand={"gpu_bytes": 1000 * MIB, "needs_gpu": True})
    assert refused.state == "refused" and "900 MiB" in refused.reason


def test_a_silent_node_is_noticed_within_15_s_and_a_deserted_job_frees_its_cores():
    kit = Kit()
    kit.node("a")
    kit.submit("j")
    kit.core.tick(14.9)
    assert not kit.core.nodes["a"].alive
    kit.core.tick(60)
    assert not kit.core.jobs and not kit.core.nodes["a"].promises


def test_ranks_of_several_cores_get_whole_ones():
    kit = Kit()
    kit.node("a", cores=10)
    kit.node("b", cores=3)
    slots = kit.submit("j", demand={"rank_cores": 4}).slots
    assert [(slot.node, slot.threads) for slot in slots] == [("a", 4), ("a", 4)]
    assert kit.submit("k", demand={"rank_cores": 4}).state == "waiting"
    refused = kit.submit("wide", demand={"rank_cores": 11})
    assert refused.state == "refused" and "no node has more than 10" in refused.reason
    kit.add([task(str(n)) for n in range(500)])
    first, second = kit.next(0), kit.next(1)
    kit.wait()
    assert assigned(kit.next(0, first)) and not assigned(kit.next(1, second))
    kit.wait(4)
    assert (kit.job("j").cores, kit.job("k").cores) == (4, 4)


def test_nodes_of_nearly_one_speed_get_equal_shares_and_a_slow_one_less():
    kit = Kit()
    for name, speed in (("a", 1.05), ("b", 0.96), ("c", 0.525)):
        kit.node(name, speed=speed)
    slots = kit.submit("j", demand={"threaded": True}).slots
    assert [slot.share for slot in slots] == pytest.approx([0.4, 0.4, 0.2])
