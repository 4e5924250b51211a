"""Rounding between nodes never moves P by over a tenth of its error, unless the job asks for it."""

import numpy as np
import pytest

from nican.protocol.work import Slot
from nican_clients import Session
from nican_tdwp.compute import compute
from nican_tdwp.driver import propagate
from nican_tdwp.engine.exchange_kinds import ROUNDED_BITS
from nican_tdwp.engine.settings import EngineSettings
from nican_tdwp.reactant.spectrum import initial_level
from nican_tdwp.scattering import rounding
from nican_tdwp.scattering.collision import Collision
from tdwp_dense import toy_problem
from tdwp_jobs import h3, study
from tdwp_ranks import on_ranks


def on_two_nodes(comm, folder):
    slots = tuple(Slot(node=node, host="here", share=0.5) for node in "ab")

    def solved(energies_ev, **parallel):
        session, notes = Session(comm, slots, None, None), []
        session.note = notes.append
        parallel["kcol"] = 4096  # One round a step is the quickest here.
        job = h3(energies_ev=energies_ev, accuracy="draft", pilot=False, parallel=parallel)
        result = comm.bcast(compute(study(job), session))
        used = [bits for bits in ROUNDED_BITS if f"steps_in_{bits}_bits" in result["engine"]]
        found = (np.array(result[key]) for key in ("probability", "probability_error"))
        return *found, used, any("starts over" in note for note in notes)

    for energies_ev, offered in (([0.6, 0.7], [16]), ([0.15, 0.3], [20])):
        exact, error, *_ = solved(energies_ev, bits=32)
        tuned, _, used, restarted = solved(energies_ev)
        assert used == offered
        assert not restarted
        assert (np.abs(tuned - exact) < error / 10).all()

    deep = [0.12, 0.3]
    exact, error, used, restarted = solved(deep, bits=32)
    assert exact[0] < 1e-4
    assert not used and not restarted

    for bits in ROUNDED_BITS:
        asked, wider, used, restarted = solved(deep, bits=bits)
        assert used == [bits]
        assert not restarted
        assert (asked != exact).any()
        assert (np.abs(asked - exact) < wider - error).all()

    rounding.fewest_bits = lambda *_: 16
    again, _, used, restarted = solved(deep)
    assert restarted and not used
    np.testing.assert_array_equal(again, exact)


@pytest.mark.parametrize(
    ("changes", "bits"),
    [
        ({}, 16),
        ({"energies_ev": [0.4, 0.7]}, 20),
        ({"energies_ev": [0.04, 0.3]}, 24),
        ({"energies_ev": [0.04, 0.3], "accuracy": "high"}, 32),
        ({"initial": {"J": 30}}, 32),
        ({"convergence": True}, 32),
    ],
)
def test_the_less_that_reacts_the_more_bits_are_offered(changes, bits):
    found = study(h3(**{"energies_ev": [0.6, 0.7], "accuracy": "draft", "pilot": False} | changes))
    collision = Collision(found.resolved[0], found.reactant)
    level = initial_level(collision.job, found.reactant, found.modes, lambda *_: None)
    channel = collision.stated_channel(level.reflection)
    analysis = collision.flux_analysis(channel, level)
    problem = collision.problem(channel, level, analysis)
    assert rounding.fewest_bits(collision, problem, analysis) == bits


def resuming(comm, folder):
    """A run keeps count of each rounding, and never goes back to fewer bits than it has had."""
    slots = tuple(Slot(node=node, host="here", share=0.5) for node in "ab")
    notes = []

    def up_to(steps, **settings):
        session = Session(comm, slots, None, None)
        session.note = notes.append
        options = EngineSettings(**settings)
        return propagate(toy_problem(steps=steps), session, options, folder / "a.h5").rounded_steps

    assert up_to(3, bits=16) == {16: 3}
    assert up_to(5, bits=None, fewest_bits=24) == {16: 3, 24: 2}
    assert up_to(9, bits=None, fewest_bits=20) == {16: 3, 24: 6}
    assert "Earlier steps" not in " ".join(notes)
    assert up_to(10, bits=32) == {16: 3, 24: 6}
    assert "Earlier steps took 16 bits" in notes[-1]
    assert up_to(12, bits=None) == {16: 3, 24: 6}


def asking_for_more_bits(comm, folder):
    slots = tuple(Slot(node=node, host="here", share=0.5) for node in "ab")

    def solved(energies_ev, out, **parallel):
        session, notes = Session(comm, slots, folder / out, None), []
        session.note = notes.append
        parallel["kcol"] = 4096
        job = h3(energies_ev=energies_ev, accuracy="draft", pilot=False, parallel=parallel)
        result, notes = comm.bcast((compute(study(job), session), notes))
        used = [bits for bits in ROUNDED_BITS if f"steps_in_{bits}_bits" in result["engine"]]
        return used, " ".join(notes)

    deep = [0.12, 0.3]
    used, notes = solved(deep, "deep", bits=16)
    assert used == [16] and "parallel.bits = 16 adds over a tenth" in notes
    assert solved(deep, "deep", bits=16) == ([16], "")
    used, notes = solved(deep, "deep", bits=24)
    assert used == [24] and "starts over in 24" in notes

    assert solved([0.6, 0.7], "above", bits=16)[0] == [16]
    assert solved([0.6, 0.7], "above", bits=32) == ([16], "")


def test_a_finished_run_is_repeated_in_more_bits_only_if_its_own_did_harm(tmp_path):
    for name in ("deep", "above"):
        (tmp_path / name).mkdir()
    on_ranks(2, asking_for_more_bits, tmp_path)


def test_a_resumed_run_remembers_its_rounding(tmp_path):
    on_ranks(2, resuming, tmp_path)


def test_rounding_is_bounded_recorded_and_refused_where_it_harms(tmp_path):
    on_ranks(2, on_two_nodes, tmp_path)
