"""The tuning service, on the core."""

import random

import pytest

from corekit import Kit
from nican.base.units import MIB
from nican.core.history import History
from nican.manager.history_file import HistoryFile
from nican.protocol import requests
from nican.protocol.work import Candidate

CANDIDATES = tuple(Candidate(choice={"kcol": k}, rank_bytes=k * MIB) for k in (256, 64, 16, 4))
STEP_S = {256: 1.3, 64: 1.0, 16: 1.02, 4: 2.0}


def start(history=None, nodes="a", mib=1000, shared_mib=0, **policy):
    kit = Kit(history, **policy)
    for name in nodes:
        kit.node(name, mib=mib)
    kit.submit("j", demand={"threaded": True, "shared_bytes": shared_mib * MIB})
    kit.advice = kit.ask(requests.Tune(job="j", key="shape", candidates=CANDIDATES)).advice
    kit.round = 0
    return kit


def steps(kit, count, speeds=(1, 1)):
    for _ in range(count):
        step_s = STEP_S[kit.advice.choice["kcol"]]
        busy = [
            s.share * step_s / speed for s, speed in zip(kit.advice.slots, speeds, strict=False)
        ]
        timings = requests.Timings(job="j", round=kit.round, seconds_per_step=step_s, busy_s=busy)
        kit.advice, kit.round = kit.ask(timings).advice, kit.round + 1
    return kit.advice


def test_it_settles_on_the_fastest_and_the_next_run_starts_there(tmp_path):
    stored = HistoryFile(tmp_path / "history.json")
    settled = steps(start(stored.history), 14)
    assert (settled.choice, settled.trial) == ({"kcol": 64}, False)
    stored.save()
    again = start(HistoryFile(tmp_path / "history.json").history).advice
    assert (again.choice, again.trial) == ({"kcol": 64}, False)


def test_two_managers_keep_each_others_history(tmp_path):
    first, second = (HistoryFile(tmp_path / "history.json") for _ in range(2))
    for stored, key in ((first, "a"), (second, "b")):
        stored.history.tuned[key] = {"kcol": 1}
        stored.save()
    assert HistoryFile(tmp_path / "history.json").history.tuned.keys() == {"a", "b"}


def test_the_choice_follows_the_free_memory_down_and_up():
    kit = start(History())
    steps(kit, 14)
    kit.node("a", mib=20)
    assert steps(kit, 1).choice == {"kcol": 16} and "memory" in kit.advice.reason
    kit.node("a", mib=1000)
    assert steps(kit, 1).choice == {"kcol": 64}


def test_a_job_that_no_longer_fits_gets_a_new_layout():
    kit = start(shared_mib=500)
    kit.node("b", mib=1000)
    kit.node("a", mib=100)
    assert not steps(kit, 1).relayout and steps(kit, 3).relayout
    kit.ask(requests.Restart(job="j", attempt=0, crashed=False))
    assert {slot.node: slot.share for slot in kit.job().slots} == pytest.approx(
        {"b": 0.8, "a": 0.2}
    )


def test_a_slow_node_gets_a_smaller_share():
    kit = start(nodes="ab")
    assert [slot.share for slot in steps(kit, 20).slots] == [0.5, 0.5]
    shares = [slot.share for slot in steps(kit, 25, speeds=(1, 0.25)).slots]
    assert shares == pytest.approx([0.8, 0.2])


def test_noise_does_not_keep_the_shares_moving():
    kit, rng = start(nodes="ab"), random.Random(1)
    shares = {steps(kit, 1, (rng.uniform(0.6, 1.4), 1)).slots[0].share for _ in range(600)}
    assert len(shares) < 20


def test_a_node_short_of_memory_gets_a_smaller_share():
    kit = start(nodes="ab", shared_mib=1000)
    steps(kit, 20)
    kit.node("b", mib=204)
    assert [slot.share for slot in steps(kit, 3).slots] == pytest.approx([0.8, 0.2])
    assert not steps(kit, 9).relayout


def test_the_policy_bounds_the_candidates():
    assert start(tuner={"bounds": {"KCOL": [4, 20]}}).advice.choice == {"kcol": 16}
    assert "kcl bounds nothing" in start(tuner={"bounds": {"kcl": [4, 20]}}).job().notes[0]
    assert steps(start(tuner={"max_trials": 0}), 9).choice == {"kcol": 256}
