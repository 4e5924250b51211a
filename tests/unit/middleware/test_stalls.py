"""Nothing waits in silence or for ever, and a crash gets its true cause."""

import pytest

from corekit import Kit, task
from nican.protocol.requests import Attach, Process, Restart


def one_rank_job(*nodes, **more):
    kit = Kit(timeouts={"silent_s": 3, "stalled_s": 4, "memory_wait_s": 100})
    for name in nodes:
        kit.node(name, cores=1, oom_kills=0)
    assert kit.submit("j", demand={"max_cores": 1}, **more).slots[0].node == "a"
    return kit


def start_a_task(kit):
    kit.ask(Attach(job="j", pids=(7,)))
    kit.add([task("x"), task("y")])
    kit.next(0)


def test_a_job_whose_only_node_freezes_moves_to_another():
    kit = one_rank_job("a", "b")
    start_a_task(kit)
    del kit.samples["a"]
    kit.wait(5)
    assert kit.job().order == "restart"
    kit.ask(Restart(job="j", attempt=0, crashed=True))
    kit.wait(5)
    assert [slot.node for slot in kit.job().slots] == ["b"]


def test_a_job_whose_only_rank_freezes_is_restarted():
    kit = one_rank_job("a")
    start_a_task(kit)
    kit.node("a", cores=1, processes=[Process(pid=7, state="stopped")])
    kit.wait(5)
    assert kit.job().order == "restart"


@pytest.mark.parametrize(("nodes", "more"), [("a", {}), ("ab", {"rank_nodes": ["a"]})])
def test_a_frozen_job_that_cannot_move_says_so_and_fails_in_the_end(nodes, more):
    kit = one_rank_job(*nodes, **more)
    start_a_task(kit)
    del kit.samples["a"]
    kit.wait(5)
    assert "1 rank on a fell silent" in kit.job().notes[0] and kit.job().order is None
    kit.wait(100)
    assert kit.job().state == "failed" and "fell silent" in kit.job().reason


def test_a_job_that_is_suspended_with_its_launcher_is_left_alone():
    kit = one_rank_job("a", "b")
    start_a_task(kit)
    kit.node("a", cores=1, processes=[Process(pid=7, state="stopped")])
    spec = kit.specs.pop("j")
    kit.wait(500)
    kit.specs["j"] = spec
    kit.wait(1)  # The launcher may wake a moment before the monitor sees the rank run.
    assert (kit.job().state, kit.job().order) == ("running", None)


def test_ranks_that_never_attach_are_reported_then_restarted_with_more_patience():
    kit = one_rank_job("a")
    kit.wait(5)
    assert "not all started" in kit.job().notes[0] and kit.job().order is None
    kit.wait(10)
    assert kit.job().order == "restart"
    kit.ask(Restart(job="j", attempt=0, crashed=True))
    kit.wait(20)
    assert (kit.job().state, kit.job().order) == ("running", None)
    kit.wait(15)
    assert kit.job().order == "restart"


def test_a_waiting_job_names_who_holds_the_cores_and_started_ranks_give_up():
    kit = one_rank_job("a")
    start_a_task(kit)
    kit.submit("queued")
    assert kit.submit("started", rank_nodes=["a"]).reason.endswith("cores it needs: j (j)")
    kit.wait(102)
    assert kit.job("queued").state == "waiting"
    assert kit.job("started").state == "failed" and "nican cancel" in kit.job("started").reason


@pytest.mark.parametrize(("outlived_s", "ours"), [(0, True), (2, False)])
def test_an_out_of_memory_kill_that_our_ranks_outlived_is_not_ours(outlived_s, ours):
    kit = one_rank_job("a")
    start_a_task(kit)
    kit.node("a", cores=1, oom_kills=1, processes=[Process(pid=7)])
    kit.wait(outlived_s)
    kit.ask(Restart(job="j", attempt=0, crashed=True))
    kit.wait(3)
    assert ("ran out of memory" in kit.job().adaptations[-1]) == ours
