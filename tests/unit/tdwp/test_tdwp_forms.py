"""What the forms of a message keep, and what they leave out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nican_tdwp.engine.exchange.forms import Form, Parcel
from nican_tdwp.engine.exchange_kinds import ROUNDED_BITS, SQUARE_BYTES
from nican_tdwp.engine.kernels.cpu import backend
from nican_tdwp.engine.layout import LANES, aligned_zeros
from nican_tdwp.engine.operators.stages import Scale
from tdwp_programs import noise


def boxed(form, values, cut=0):
    """The rows before and after `cut` as two parcels, in boxes that hold something else."""
    slabs = [rows for rows in (values[:cut], values[cut:]) if len(rows)]
    sizes = [rows.size // LANES**2 * form.square_bytes for rows in slabs]
    boxes = [np.full(size, 0x7F, np.uint8) for size in sizes]
    return [Parcel(0, rows, box, 0) for rows, box in zip(slabs, boxes, strict=True)]


def there_and_back(bits, values, threads=1, cut=0):
    """Returns what came, and the bytes that were sent."""
    kernels = backend.CpuKernels(threads)
    form = Form(bits, kernels, values.size)
    found = np.full_like(values, np.nan)
    sent = boxed(form, values, cut)
    arrived = boxed(form, found, cut)
    sizes = form.pack(sent)
    for source, target, size in zip(sent, arrived, sizes, strict=True):
        target.box[:size] = source.box[:size]
    form.unpack(arrived, sizes)
    kernels.close()
    return found, sum(sizes)


def squares(values):
    """[row tile, column tile, real number]"""
    return np.ascontiguousarray(values).view(np.float32).reshape(len(values), -1, 2 * LANES**2)


@settings(max_examples=60, deadline=None)
@given(
    st.sampled_from(ROUNDED_BITS),
    st.integers(1, 9),
    st.integers(1, 40),
    st.integers(1, 3),
    st.integers(0, 2**30),
)
def test_each_number_is_kept_to_half_a_unit_of_its_square(bits, rows, columns, threads, seed):
    random = np.random.default_rng(seed)
    wider = noise(random, rows, (columns + 2) * LANES, LANES)
    sizes = 10.0 ** random.uniform(-7, 0, (rows, columns + 2, 1))
    wider *= np.repeat(sizes, LANES, axis=1).astype(np.float32)
    values = wider[:, LANES:-LANES]
    found, _ = there_and_back(bits, values, threads, cut=seed % rows)
    wanted = squares(values).astype(float)
    errors = np.abs(squares(found) - wanted).max(axis=2) / np.abs(wanted).max(axis=2)
    # Two factors and two products are each rounded to single precision as well.
    assert errors.max() <= 1 / (2**bits - 4) + 4 * 2**-24


@pytest.mark.parametrize("bits", ROUNDED_BITS)
def test_the_largest_number_of_a_square_never_wraps_round(bits):
    largest = np.random.default_rng(0).uniform(-1, 1, (50, 100, 1)).astype(np.float32)
    values = np.repeat(largest, 2 * LANES**2, axis=2).view(np.complex64).reshape(50, -1, LANES)
    np.testing.assert_allclose(there_and_back(bits, values)[0], values, rtol=4e-7)


@pytest.mark.parametrize("bits", SQUARE_BYTES)
def test_the_most_that_can_be_left_out_is_under_the_stated_norm(bits):
    values = np.full((3, 4 * LANES, LANES), 1 - 1j, np.complex64)
    values *= Form(bits, None, values.size).dropped_norm / np.linalg.norm(values)
    found, size = there_and_back(bits, 0.98 * values)
    assert not found.any()
    assert size == 0
    found, size = there_and_back(bits, 1.01 * values)
    np.testing.assert_allclose(found, 1.01 * values, rtol=1e-6)
    assert size / values.nbytes == pytest.approx(bits / 32, abs=0.008)


@pytest.mark.parametrize("bits", SQUARE_BYTES)
@pytest.mark.parametrize("number", [-1e-6, np.nan])
def test_a_lone_amplitude_or_a_nan_is_never_lost(bits, number):
    values = np.zeros((5, 3 * LANES, LANES), np.complex64)
    values[3, 9, 1] = number
    found, _ = there_and_back(bits, values)
    np.testing.assert_allclose(found[3, 9, 1], number, rtol=1e-6)


@pytest.mark.parametrize("bits", SQUARE_BYTES)
def test_a_block_is_worked_on_in_its_box(bits):
    values = noise(np.random.default_rng(bits), 5, 3 * LANES, LANES)
    factors = np.linspace(-1, 1, 5 * LANES)
    wanted = values * factors.reshape(5, 1, LANES)
    kernels = backend.CpuKernels(1)
    form = Form(bits, kernels, values.size)
    lent = boxed(form, values[2:])
    sizes = form.pack(lent)
    parts = [values[:2], form.as_part(lent[0].box, 3, 3)]
    program = kernels.prepare([Scale(np.arange(5 * LANES), factors)], 5 * LANES)
    kernels.along_columns(program, parts, 0, aligned_zeros((3, 1, LANES), np.float32), None, None)
    form.unpack(lent, sizes)
    tolerance = (2 ** (1 - bits) + 2**-21) * np.abs(values).max()
    np.testing.assert_allclose(
        squares(values), squares(wanted.astype("c8")), rtol=0, atol=tolerance
    )


@pytest.mark.parametrize("bits", ROUNDED_BITS)
def test_rounding_does_not_drift_the_norm(bits):
    random = np.random.default_rng(0)
    values = noise(random, 200, 200 * LANES, LANES)
    values *= np.repeat(2 ** random.uniform(0, 1, (200, 200, 1)), LANES, axis=1).astype("f4")
    wanted = squares(values).astype(float)
    changes = (squares(there_and_back(bits, values)[0]) - wanted) * wanted
    growth = changes.sum(axis=2) / (wanted**2).sum(axis=2)
    assert abs(growth.mean()) < 4 * growth.std() / 200
