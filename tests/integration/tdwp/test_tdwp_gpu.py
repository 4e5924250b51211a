from dataclasses import replace

import numpy as np
import pytest

from nican_clients import Session
from nican_monitors.probes.gpus import usable_gpus
from nican_tdwp.driver import propagate
from nican_tdwp.engine import sizes
from nican_tdwp.engine.settings import EngineSettings
from tdwp_dense import assert_same_history, toy_problem
from tdwp_programs import check_along_columns, check_along_rows
from tdwp_ranks import on_ranks

pytestmark = pytest.mark.skipif(
    not (sizes.has_gpu_libraries(required=False) and usable_gpus()),
    reason="needs an NVIDIA GPU and the gpu extra",
)


def run(problem, device, checkpoint=None):
    return propagate(problem, Session.alone(), EngineSettings(device=device), checkpoint)


@pytest.mark.parametrize("check", [check_along_columns, check_along_rows])
@pytest.mark.parametrize("largest", [1, 3, 14, 150])
def test_the_cards_kernels_do_what_the_stages_define(check, largest):
    from nican_tdwp.engine.kernels.gpu.backend import GpuKernels

    for seed in range(12):
        check(GpuKernels(0, 1), seed, largest)


@pytest.mark.parametrize(
    "case",
    [
        {"atoms": 3, "J": 2, "L": 2, "R": (45, 22)},
        {"atoms": 4, "J": 1, "L": 1},
        {"L": 1, "splitting": "paper"},
        {"L": 1, "angles": (4, 4, 6), "spectators": (2, 2)},
    ],
    ids=str,
)
def test_the_card_gives_the_cpus_result(case):
    problem = toy_problem(**case)
    outcome = run(problem, "gpu")
    assert outcome.details["devices"] == ["gpu 0"]
    assert_same_history(outcome.history, run(problem, "cpu").history)


@pytest.mark.parametrize("kept", [0, 1, 2])
def test_what_does_not_fit_is_streamed_from_the_host(monkeypatch, kept):
    import cupy

    from nican_tdwp.engine.kernels.gpu import backend

    problem = toy_problem(L=1)
    arrays = sizes.memory(sizes.Shape.of(problem))
    limit = backend.GPU_WORK_BYTES + sum(list(arrays.values())[:kept])
    monkeypatch.setattr(backend, "_PIECE_BYTES", 20_000)
    cupy.get_default_memory_pool().set_limit(size=limit)
    try:
        outcome = run(problem, "gpu")
    finally:
        cupy.get_default_memory_pool().set_limit(size=0)
    assert outcome.details["streamed_from_host"] == sorted(list(arrays)[kept:])
    assert_same_history(outcome.history, run(problem, "cpu").history)


def test_checkpoints_move_between_the_cpu_and_the_card(tmp_path):
    problem = toy_problem(L=1, steps=60)
    for steps, device in [(13, "cpu"), (31, "gpu"), (60, "cpu")]:
        outcome = run(replace(problem, steps=steps), device, tmp_path / "state.h5")
    assert_same_history(outcome.history, run(problem, "cpu").history)


def on_cards(comm, folder):
    problem = toy_problem(L=1)
    outcome = propagate(
        problem, Session.unmanaged(comm, None), EngineSettings(device="gpu", kcol=16)
    )
    assert outcome.details["exchange"] == "two-sided"
    assert_same_history(outcome.history, run(problem, "cpu").history)
    assert np.all(outcome.history.norm > 0.5)


def test_ranks_on_cards_exchange_through_the_host(tmp_path):
    on_ranks(2, on_cards, tmp_path)
