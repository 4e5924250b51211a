"""Random programs of every kind of stage, to try kernels against the stages' definition."""

import numpy as np

from nican_tdwp.engine.copying import on_host
from nican_tdwp.engine.kernels import arrays
from nican_tdwp.engine.layout import LANES
from nican_tdwp.engine.operators.stages import (
    Blocks,
    KineticPhase,
    Mix,
    PotentialPhase,
    Probe,
    Scale,
)


def noise(random, *shape):
    return (random.normal(size=(*shape, 2)) @ [1, 1j]).astype(np.complex64)


def random_mix(random, entries, lanes, largest):
    left, blocks, variants = random.permutation(entries), [], random.integers(1, 4)
    while len(left) > entries // 8:
        size = random.integers(1, min(largest, len(left)) + 1)
        sets = random.integers(1, len(left) // size + 1)
        matrices = noise(random, variants, size, size) / np.sqrt(size)
        source, left = left[: sets * size].reshape(sets, size), left[sets * size :]
        blocks.append(Blocks(source, matrices.real if random.random() < 0.5 else matrices))
    variant = np.repeat(random.integers(variants, size=lanes // LANES), LANES)
    return Mix(blocks, variant if variants > 1 else None)


def assert_close(found, wanted):
    np.testing.assert_allclose(on_host(found), wanted, atol=2e-5 * np.abs(wanted).max())


def check_along_columns(kernels, seed, largest):
    random, put = np.random.default_rng(seed), kernels.library.asarray
    row_tiles, tiles, first = random.integers(1, 30), random.integers(1, 12), random.integers(3)
    rows, lanes = row_tiles * LANES, (first + tiles) * LANES
    used, terms = rows - random.integers(LANES), random.integers(1, 3)
    program = [
        PotentialPhase(random.integers(5, size=used), 3.0),
        random_mix(random, used, lanes, largest),
        KineticPhase(random.normal(size=(terms, used)), random.normal(size=(terms, lanes))),
        random_mix(random, used, lanes, largest),
        Scale(random.permutation(used)[:3], random.random(3)[:used]),
    ]
    whole, potential = noise(random, rows, lanes), noise(random, 5, lanes).real
    whole[used:] = 0
    state = put(whole.reshape(row_tiles, LANES, lanes).swapaxes(1, 2).copy())
    tiled = put(potential.reshape(5, -1, LANES).swapaxes(0, 1)[first:].copy())
    cut = random.integers(row_tiles + 1)
    parts = [state[:cut, first * LANES :], state[cut:, first * LANES :]]
    kcol = int(random.integers(1, 70))
    kernels.along_columns(kernels.prepare(program, rows), parts, int(first), tiled, kcol, None)

    wanted = whole.astype(complex)
    arrays.run(program, wanted, potential)
    wanted[:, : first * LANES] = whole[:, : first * LANES]
    assert_close(state.swapaxes(1, 2).reshape(rows, lanes), wanted)


def check_along_rows(kernels, seed, largest):
    random, put = np.random.default_rng(seed), kernels.library.asarray
    tiles, columns, energies = random.integers(1, 7), random.integers(1, 30) * LANES, 3
    source = random.integers(columns, size=(4, random.integers(1, 30)))
    probe = Probe(Blocks(source, noise(random, 1, 2, source.shape[1])), 1)
    mixes = [random_mix(random, columns, tiles * LANES, largest) for _ in range(2)]
    program = [mixes[0], probe, mixes[1]]
    whole, phases = noise(random, columns, tiles * LANES), noise(random, energies)
    sums = noise(random, energies, 2, 6, tiles * LANES)

    def in_tiles(array):
        return np.moveaxis(array.reshape(*array.shape[:-1], tiles, LANES), -2, 0).copy()

    state, tiled_sums = put(in_tiles(whole)), put(in_tiles(sums))
    kernels.along_rows(kernels.prepare(program, columns), state, tiled_sums, phases)
    whole, sums = whole.astype(complex), sums.astype(complex)
    arrays.run(program, whole, sums=sums, phases=phases)
    assert_close(state, in_tiles(whole))
    assert_close(tiled_sums, in_tiles(sums))
    assert_close(kernels.densities(state), (np.abs(whole) ** 2).sum(axis=1))
    currents, marked = (sums[:, 0].conj() * sums[:, 1]).imag, random.random(sums.shape[2:]) < 0.5
    wanted = [currents.sum(axis=2), (marked * currents).sum(axis=2)]
    assert_close(kernels.currents(tiled_sums, in_tiles(marked)), wanted)
