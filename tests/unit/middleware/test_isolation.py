"""One program's options and learnt costs never reach another program's job."""

import pytest

from corekit import Kit, assigned, task
from nican.base.units import MIB
from nican.protocol import requests
from nican.protocol.policy_file import PolicyFile
from nican.protocol.work import Candidate


def end(kit, job):
    kit.ask(requests.End(job=job, outcome="done"))
    del kit.specs[job]


def test_a_jobs_own_limits_bind_only_the_jobs_that_brought_them():
    kit = Kit()
    kit.node("a", cores=8, mib=1000)
    own = PolicyFile(policy="dsqf", nodes={"*": {"cores": 2, "memory_mib": 300}})
    assert sum(job.cores for job in kit.submit("j", "k", policy=own)) == 2
    assert kit.core.nodes["a"].spare_bytes("j") == 300 * MIB
    assert kit.submit("large", policy=own, demand={"shared_bytes": 400 * MIB}).state == "refused"
    other = kit.submit("other", demand={"shared_bytes": 900 * MIB})
    assert (other.policy, other.cores) == ("adaptive", 6)


def test_a_job_may_lower_the_default_headroom_but_not_one_that_the_manager_states():
    own = PolicyFile(memory={"headroom_mib": 0})
    for memory, state in (({}, "running"), ({"headroom_mib": 128}, "refused")):
        kit = Kit(memory=memory)
        kit.node("a", mib=1000)
        assert kit.submit("j", policy=own, demand={"shared_bytes": 950 * MIB}).state == state


def test_monitors_report_faster_only_while_a_job_asks_for_it():
    kit = Kit()
    kit.node("a")
    kit.submit("j", policy=PolicyFile(timeouts={"sample_s": 0.1}))
    assert kit.node("a").sample_s == 0.1
    end(kit, "j")
    assert kit.node("a").sample_s == 1


@pytest.mark.parametrize(("program", "implementation"), [("first", 1), ("second", 0)])
def test_learnt_memory_stays_with_its_program(program, implementation):
    kit = Kit()
    kit.node("a", cores=1, mib=1000)
    kit.submit("j", program="first")
    kit.add([task("x", mib=600, lean_mib=10)])
    kit.next(0, kit.next(0), peak_bytes=1200 * MIB)
    end(kit, "j")
    kit.submit("k", program=program)
    kit.add([task("x", mib=600, lean_mib=10)], job="k")
    assert kit.next(0, job="k").implementation == implementation


def test_learnt_times_and_speeds_stay_with_their_program():
    kit = Kit()
    for name in "ab":
        kit.node(name, cores=1)
    kit.submit("j", program="first")
    kit.add([task(str(n)) for n in range(500)])
    replies = [kit.next(0), kit.next(1)]
    for _ in range(20):
        replies = [kit.next(rank, replies[rank], seconds=5 + 15 * rank) for rank in (0, 1)]
    kit.submit("same", program="first")
    kit.submit("other", program="second")
    same, other = (kit.core.tenants[name].costs for name in ("same", "other"))
    assert same.rate("task") > 3 and same.speed("a") > 2 * same.speed("b")
    assert (other.rate("task"), other.speed("a"), other.speed("b")) == (1, 1, 1)


def test_a_tuned_setting_stays_with_its_program():
    kit = Kit()
    kit.node("a")
    candidates = [Candidate(choice={"block": n}) for n in (1, 2)]
    kit.submit("j", program="first")
    advice = kit.ask(requests.Tune(job="j", key="shape", candidates=candidates)).advice
    for number in range(5):
        step_s = 1 / advice.choice["block"]
        timings = requests.Timings(job="j", round=number, seconds_per_step=step_s, busy_s=())
        advice = kit.ask(timings).advice
    assert (advice.choice, advice.trial) == ({"block": 2}, False)
    end(kit, "j")
    kit.submit("k", program="second")
    assert kit.ask(requests.Tune(job="k", key="shape", candidates=candidates)).advice.trial


def learn_that_tasks_are_tiny(kit):
    kit.node("a", cores=1)
    kit.submit("j", program="same")
    kit.add([task(str(n)) for n in range(5000)])
    reply = kit.next(0)
    for _ in range(3):
        reply = kit.next(0, reply, seconds=1e-4 * len(reply.tasks))
    assert len(reply.tasks) >= 100
    return reply


def test_a_quick_trial_run_does_not_put_the_real_runs_tasks_in_batches():
    kit = Kit()
    learn_that_tasks_are_tiny(kit)
    end(kit, "j")
    kit.submit("k", program="same")
    kit.add([task(str(n)) for n in range(5000)], job="k")
    first = kit.next(0, job="k")
    assert assigned(first) == (0,)
    assert assigned(kit.next(0, first, seconds=0.6, job="k")) == (1,)


def test_the_rest_of_a_batch_that_proves_slow_waits_again():
    kit = Kit()
    batch = learn_that_tasks_are_tiny(kit)
    queued = kit.job().queued
    for _ in range(2):
        kit.ask(requests.GiveBack(job="j", phase=1, rank=0, assignment=batch.id, keep=2))
        assert kit.job().queued == queued + len(batch.tasks) - 2
    assert assigned(kit.next(0, batch, seconds=60)) == (batch.tasks[2],)
