"""Every element gets each half of a step once, in any number of rounds."""

import time
from itertools import product

import numpy as np

from nican_tdwp.engine.exchange import EXCHANGES, WaveFunction
from nican_tdwp.engine.exchange_kinds import SQUARE_BYTES
from nican_tdwp.engine.kernels.cpu.backend import CpuKernels
from nican_tdwp.engine.layout import LANES, TileLayout
from nican_tdwp.engine.operators.stages import Scale
from tdwp_programs import noise
from tdwp_ranks import on_ranks

ROW_TILES = 19
STEPS = 3
FACTORS = np.linspace(0.8, 1.2, ROW_TILES * LANES)


def stepped(comm, name, bits, values):
    """Each row is scaled, and then the columns move on by one. Some rank is always late."""
    kernels = CpuKernels(1)
    layout = TileLayout.of(ROW_TILES, values.shape[1] // LANES, [1] * comm.size)
    state = WaveFunction(comm, layout, [comm.rank], kernels)
    own = layout.rows[comm.rank]
    state.own[:] = values[own.start : own.stop]
    program = kernels.prepare([Scale(np.arange(len(FACTORS)), FACTORS)], len(FACTORS))
    random = np.random.default_rng(comm.rank)

    def angular(parts, block, poll):
        time.sleep(random.choice([0, 0, 0.002]))
        potential = np.zeros((len(block), 1, LANES), np.float32)
        kernels.along_columns(program, parts, block.start, potential, None, poll)

    def radial(rows, poll):
        state.own[rows] = np.roll(state.own[rows], 1, axis=1)

    exchange = EXCHANGES[name](state, LANES, bits)
    for _ in range(STEPS):
        exchange.step(angular, radial)
    exchange.close()
    found = np.concatenate(comm.allgather(state.own))
    state.close()
    return found


def any_number_of_rounds(comm, folder):
    for name, bits, rounds in product(("two-sided", "one-sided"), SQUARE_BYTES, (1, 2, 3, 7)):
        values = noise(np.random.default_rng(0), ROW_TILES, (3 * rounds - 1) * LANES, LANES)
        values[:, : 2 * LANES] = 0  # These are not sent, until the amplitude moves in.
        wanted = np.roll(values, STEPS, axis=1) * FACTORS.reshape(-1, 1, LANES) ** STEPS
        tolerance = 3 * STEPS * (2.0**-bits + 2.0**-22) * np.abs(wanted).max()
        assert np.abs(stepped(comm, name, bits, values) - wanted).max() <= tolerance


def test_any_number_of_rounds_in_any_bits(tmp_path):
    on_ranks(3, any_number_of_rounds, tmp_path)
