"""The values that are hard to get right."""

import numpy as np
import pytest

import eltwise as ew
from tests.conformance.backends import NARROW
from tests.helpers import assert_same_bits, normal


def floats(*values):
    return np.array(values, np.float32)


def test_limits_and_tails(backend):
    x = floats(np.inf, -np.inf, np.nan, -10)
    np.testing.assert_allclose(backend.run(ew.gelu, x), [np.inf, 0, np.nan, -7.619853e-23], 1e-4)
    np.testing.assert_array_equal(backend.run(ew.gelu.backward, x, grad=1.0)[0][:3], [1, 0, np.nan])


def test_nan_is_never_hidden(backend):
    limited = ew.fuse(lambda x: (ew.relu(x), ew.clamp(x, 0, 1), ew.maximum(1 - x, x)))
    x = np.where(np.eye(70), np.nan, -1).astype(np.float32)
    for result in backend.run(limited, x):
        np.testing.assert_array_equal(np.isnan(result), np.isnan(x))


def test_subnormal_inputs_count(backend):
    np.testing.assert_allclose(backend.run(ew.log, floats(2**-149)), [-103.27893], 1e-6)


def test_an_untaken_branch_adds_nothing(backend):
    root = ew.fuse(lambda x: ew.where(x > 0, ew.sqrt(x), x) + ew.sqrt(ew.relu(x)))
    assert backend.run(root.backward, floats(-4, 4), grad=1.0)[0].tolist() == [1, 0.5]


def test_nothing_is_contracted(backend, rng):
    a = normal(rng, 1000)
    assert not backend.run(ew.fuse(lambda a, b: ew.sqrt(a * a - b * b)), a, a.copy()).any()


def test_division_and_roots_are_correctly_rounded(backend, rng):
    a, b = abs(normal(rng, 5000)), normal(rng, 5000)
    assert_same_bits(backend.run(ew.fuse(lambda a, b: ew.sqrt(a) / b), a, b), np.sqrt(a) / b)


def test_terms_of_numbers_are_float64(backend):
    decay = ew.fuse(lambda x, beta: ew.where(beta > 0.5, x * (1 - beta), x * beta))
    x = backend.put(floats(1))
    for beta in (0.9999, 0.25, 0.9999, -0.0, 0.0):
        expected = floats(1 - beta if beta > 0.5 else beta)
        assert_same_bits(backend.get(decay(x, beta)), expected)


def test_numbers_meet_narrow_arrays(backend):
    x = np.array([0.1, 1], np.float16)
    assert backend.run(ew.fuse(lambda x, n: x == n), x, 0.1).tolist() == [True, False]
    assert_same_bits(backend.run(ew.clamp, x, max=185208), x)


def test_booleans_and_integers_take_part(backend):
    mixed = ew.fuse(lambda keep, count, x: ew.where(keep, count * x, -1))
    keep, count = np.arange(100) % 3 == 0, np.arange(-50, 50, dtype=np.int16)
    x = np.full(100, 0.5, np.float32)
    assert_same_bits(backend.run(mixed, keep, count, x), np.where(keep, count * x, -1))


@pytest.mark.parametrize("dtype", NARROW)
def test_every_16_bit_value_is_read_and_ties_round_to_even(backend, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float32) * np.float32(1.5)).astype(dtype)
    found = backend.run(ew.multiply, x, 1.5)
    np.testing.assert_array_equal(found.astype(np.float32), expected.astype(np.float32))


def test_nextafter_takes_two_conditions(backend):
    y = backend.run(ew.nextafter, np.array([True, True]), np.array([False, True]))
    assert y.tolist() == [np.nextafter(y.dtype.type(1), 0), 1]
