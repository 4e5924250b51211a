from dataclasses import replace
from itertools import product

import pytest

from nican.base import cache
from nican.errors import InputError, Relayout
from nican.protocol.work import Advice, Slot
from nican_clients import Session
from nican_tdwp.driver import propagate
from nican_tdwp.engine.kernels.cpu import backend
from nican_tdwp.engine.settings import EngineSettings
from tdwp_dense import assert_same_history, toy_problem
from tdwp_ranks import on_ranks


def slots(nodes, shares=(1, 1, 1), threads=(1, 1, 1)):
    return tuple(
        Slot(node=node, host="here", share=share / sum(shares), threads=count)
        for node, share, count in zip(nodes, shares, threads, strict=True)
    )


def placed(comm, *where):
    return Session(comm, slots(*where), None, None)


def every_layout(comm, folder):
    backend._SMALLEST_PIECE = 1
    # The second has one tile of rows, so two ranks have none.
    for problem in (toy_problem(L=1, J=1, steps=6), toy_problem(atoms=3, steps=6)):
        alone = propagate(problem, Session.alone()).history
        layouts = [("aaa",), ("aba", (5, 1, 2), (2, 1, 3)), ("abc", (1, 0, 2))]
        for where, exchange, kcol in product(layouts, [None, "two-sided", "one-sided"], [8, 20]):
            outcome = propagate(
                problem, placed(comm, *where), EngineSettings("cpu", kcol, exchange)
            )
            usual = "shared" if where == ("aaa",) else "two-sided"
            assert outcome.details["exchange"] == (exchange or usual)
            assert_same_history(outcome.history, alone, 1e-12)
        for exchange in ("two-sided", "one-sided"):
            where = layouts[1]
            settings = EngineSettings("cpu", 8, exchange)
            sent = propagate(problem, placed(comm, *where), settings).details["sent_bytes"]
            for bits, tolerance in ((16, 1e-3), (20, 6e-5), (24, 1e-5)):
                rounded = propagate(problem, placed(comm, *where), replace(settings, bits=bits))
                assert rounded.rounded_steps == {bits: 6}
                assert_same_history(rounded.history, alone, tolerance)
                assert rounded.details["sent_bytes"] == pytest.approx(sent * bits / 32, rel=0.05)
    with pytest.raises(InputError, match="needs one node"):
        propagate(problem, placed(comm, "abc"), EngineSettings(exchange="shared"))


def test_any_ranks_threads_shares_and_exchange_give_one_result(tmp_path):
    on_ranks(3, every_layout, tmp_path)


class Script:
    """A tuner that gives each of these in turn, and then keeps to the last."""

    def __init__(self, *advice):
        self.advice, *self.later = advice

    def report(self, seconds, busy_seconds):
        assert 0 < busy_seconds <= seconds
        self.advice = self.later.pop(0) if self.later else self.advice
        return self.advice


def advised(exchange, kcol, *where, relayout=False):
    choice = {"exchange": exchange, "kcol": kcol}
    return Advice(choice=choice, slots=slots("aab", *where), reason="", steps=3, relayout=relayout)


def changing_advice(comm, folder):
    cache._WORTH_KEEPING_S, cache._DISK_BYTES_PER_SECOND = 0, 1e99
    problem, path = toy_problem(L=1, steps=25), folder / "state.h5"
    alone = propagate(problem, Session.alone()).history
    session = placed(comm, "aab")
    session.tuner = lambda *_: Script(
        advised("two-sided", 16),
        advised("one-sided", 8),
        advised("one-sided", 8, (1, 1, 4), (1, 2, 1)),
        advised("two-sided", 24, (1, 1, 4)),
    )
    outcome = propagate(problem, session, EngineSettings(), path)
    assert outcome.details["rows"] == [8, 8, 32]
    assert_same_history(outcome.history, alone, 1e-12)

    path = folder / "moved.h5"
    session.tuner = lambda *_: Script(
        advised("two-sided", 8), advised("two-sided", 8, relayout=True)
    )
    with pytest.raises(Relayout):
        propagate(problem, session, EngineSettings(), path)
    pair = comm.Split(comm.rank // 2)
    if comm.rank < 2:
        propagate(replace(problem, steps=11), Session.unmanaged(pair, None), EngineSettings(), path)
    if comm.rank == 0:
        outcome = propagate(problem, Session.alone(), EngineSettings(), path)
        assert outcome.details["potential_cached"]
        assert_same_history(outcome.history, alone, 1e-6)


def test_settings_shares_and_ranks_can_change_during_a_run(tmp_path):
    on_ranks(3, changing_advice, tmp_path)
