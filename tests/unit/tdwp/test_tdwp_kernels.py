import math
import mmap
from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nican_tdwp.engine.kernels import arrays, encoding
from nican_tdwp.engine.kernels.cpu.backend import CpuKernels
from nican_tdwp.engine.kernels.gpu import passes
from nican_tdwp.engine.layout import LANES, LINE_BYTES, MESSAGE_BYTES, TileLayout, deal
from nican_tdwp.engine.operators.stages import Blocks, Mix, Scale
from tdwp_programs import assert_close, check_along_columns, check_along_rows, noise, random_mix

seeds, sizes = st.integers(0, 10**6), st.sampled_from([1, 3, 7, 14, 60])
shares = st.lists(st.floats(0.01, 1), min_size=1, max_size=9)


@pytest.mark.parametrize("check", [check_along_columns, check_along_rows])
@settings(max_examples=60)
@given(seed=seeds, largest=sizes, threads=st.integers(1, 3))
def test_compiled_tiles_do_what_the_stages_define(check, seed, largest, threads):
    kernels = CpuKernels(threads)
    check(kernels, seed, largest)
    kernels.close()


@pytest.mark.parametrize("sets", [2, 9])
def test_large_complex_blocks_go_in_pairs_with_the_same_result(sets):
    random, size, kernels = np.random.default_rng(sets), 50, CpuKernels(1)
    source = random.permutation(sets * size).reshape(sets, size)
    program = [Mix([Blocks(source, noise(random, 1, size, size))])]
    code = kernels.prepare(program, source.size)
    assert code.table[0, 0] == encoding.PAIRED
    state = noise(random, 1, source.size, LANES)
    wanted = state[0].astype(complex)
    kernels.along_rows(code, state, noise(random, 1, 1, 2, 1, LANES), noise(random, 1))
    arrays.run(program, wanted)
    assert_close(state[0], wanted)


def run_products(part, work):
    """What a card does with a pass of products that have one variant."""
    for bundle, (start, stop) in enumerate(zip(part.bounds, part.bounds[1:], strict=False)):
        slots = work[part.loaded[start:stop]]
        for left, (_, first_item, _, firsts, _) in enumerate(part.table, 1 - len(part.table)):
            items = part.integers[first_item:]
            before, slots = slots, np.full_like(slots, np.nan) if left else work
            for item in range(*part.integers[firsts + bundle :][:2]):
                slot, size, column, _, *targets = items[item * passes.ITEM :][: passes.ITEM]
                height = -(-abs(size) * (1 + (size < 0)) // passes.PANEL) * passes.PANEL
                places = np.add.outer(height * np.arange(abs(size)), np.arange(passes.PANEL))
                panel = part.numbers[column + places].view("c8" if size < 0 else "f4")
                for target, row in zip(targets, panel.T, strict=False):
                    if target >= 0:
                        slots[target] = row @ before[slot : slot + abs(size)]


@settings(max_examples=25)
@given(seed=seeds, largest=sizes)
def test_a_cards_passes_hold_the_same_products(seed, largest):
    random = np.random.default_rng(seed)
    mixes = (random_mix(random, 300, LANES, largest) for _ in range(30))
    program = [mix for mix in mixes if mix.variant is None][:3]
    found = noise(random, 300, 2)
    wanted = found.copy()
    for part in passes.in_passes(program, 300):
        run_products(part, found)
    arrays.run(program, wanted)
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@given(count=st.integers(0, 10**10), shares=shares)
def test_shares_cover_everything_once_and_in_proportion(count, shares):
    runs = deal(count, shares)
    assert [run.start for run in runs] == [0, *(run.stop for run in runs[:-1])]
    assert runs[-1].stop == count
    for run, share in zip(runs, shares, strict=True):
        assert abs(len(run) - count * share / sum(shares)) <= 1.001


@given(
    rows=st.integers(1, 10**6), columns=st.integers(1, 300), shares=shares, kcol=st.integers(1, 999)
)
def test_blocks_cover_the_columns_in_step_and_fit_in_a_message(rows, columns, shares, kcol):
    layout = TileLayout.of(rows, columns, shares)
    blocks = layout.blocks(kcol)
    assert list(chain(*chain(*blocks))) == list(range(columns))
    assert len({len(own) for own in blocks}) == 1
    widest = max(map(len, chain(*blocks)))
    assert widest * LANES < kcol + LANES
    assert widest * max(map(len, layout.rows)) * LANES * LINE_BYTES <= MESSAGE_BYTES


def test_addresses_pass_2_to_the_31_elements():
    shape = (300, 2**20, LANES)
    try:  # Only the pages that are touched take memory.
        memory = mmap.mmap(-1, 8 * math.prod(shape), mmap.MAP_PRIVATE)
    except OSError:
        pytest.skip("19 GiB of addresses cannot be had here")
    state = np.frombuffer(memory, np.complex64).reshape(shape)
    assert state.size > 2**31
    last, kernels, rows = state[:, -LANES:], CpuKernels(1), np.arange(300 * LANES)
    last[:] = 1
    program = kernels.prepare([Scale(rows, rows)], len(rows))
    kernels.along_columns(program, [last], 0, np.zeros((1, 1, LANES), np.float32), LANES, None)
    np.testing.assert_array_equal(last[:, 0].ravel(), rows)
