"""Inputs of the kinds that have broken other libraries."""

import math
from functools import partial

import numpy as np
import pytest

import eltwise as ew
from tools.accuracy.cases import CASES
from tools.accuracy.errors import Judge
from tools.accuracy.inputs import TYPES

single = partial(np.array, dtype=np.float32)


def slope(op, x, **settings):
    return op.backward(x, grad=np.ones_like(x), **settings)[0]


def is_within_bounds(label, *args):
    return all(
        worst.is_within for worst in Judge(CASES[label], args).worst(CASES[label].run(*args))
    )


@pytest.mark.parametrize("approximate", ["none", "tanh", "sigmoid"])
def test_limits(approximate):
    x = single([np.inf, -np.inf, np.nan])
    np.testing.assert_array_equal(ew.gelu(x, approximate), [np.inf, 0, np.nan])
    np.testing.assert_array_equal(slope(ew.gelu, x, approximate=approximate), [1, 0, np.nan])
    assert ew.silu(single([-np.inf, -1e30])).tolist() == [0, 0]


def test_tails():
    expected = [-1.0444259e-7, -5.9195259e-9, -7.6198530e-23]
    np.testing.assert_allclose(ew.gelu(single([-5.5, -6, -10])), expected, rtol=5e-6)
    np.testing.assert_allclose(ew.sigmoid(single([-18])), 1.5229980e-8, rtol=1e-6)


@pytest.mark.parametrize("x", [single([10.5, 1e20]), np.array([256], np.float16)])
def test_tanh_gelu_does_not_overflow_inside(x):
    np.testing.assert_array_equal(ew.gelu(x, "tanh"), x)
    np.testing.assert_array_equal(slope(ew.gelu, x, approximate="tanh"), 1)


def test_nothing_else_overflows_inside():
    assert ew.softplus(single([100])) == 100
    assert slope(ew.softplus, single([100])) == 1
    np.testing.assert_allclose(ew.asinh(single([3e22])), 52.448631, rtol=2e-7)
    np.testing.assert_allclose(ew.sinh(single([-89])), -2.2448064e38, rtol=2e-7)


def test_subnormal_input():
    np.testing.assert_allclose(ew.log(single([2.0**-149])), -103.27893, rtol=1e-7)
    assert float("1e-323") * 1.0 != 0


def test_no_false_kinks():
    for op in (ew.softplus, ew.logsigmoid, ew.silu):
        assert slope(op, single([0, -0.0])).tolist() == [0.5, 0.5]


def test_small_slope():
    np.testing.assert_allclose(slope(ew.elu, np.array([-40.0])), 4.248354255e-18, rtol=1e-9)


def test_body_and_tail_of_the_loop_give_the_same_bits():
    results = [ew.softplus(np.full(n, -1.1052913665771484, np.float32)) for n in (15, 16, 1000)]
    assert len(np.unique(np.concatenate(results).view(np.uint32))) == 1


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_huge_angles(name):
    # The first of each is the value of its type that lies closest to a multiple of π/2.
    doubles = [math.ldexp(6381956970095103, 797), 1e22, 2.0**40, 2.0**40 + 1, 1.7e308, 0.5]
    singles = [math.ldexp(16367173, 72), 1e22, 2.0**20, 2.0**20 + 1, 3.4e38, 0.5]
    for x in (np.array(doubles), single(singles)):
        assert is_within_bounds(f"{name}(x)", np.concatenate([x, -x]))


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_angles_next_to_multiples_of_half_pi(name, dtype):
    multiples = np.rint(np.geomspace(1, 2.0**45, 150)) * (np.pi / 2)
    # Numerators of convergents of π/2, which come closer than any smaller whole number.
    convergents = [11, 344, 355, 51819, 52174, 260515, 573204, 5419351, 214112296, 21053343141]
    assert is_within_bounds(f"{name}(x)", np.array([*multiples, *convergents], dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["fmod", "remainder"])
def test_remainders_of_huge_quotients_are_exact(name, dtype, rng):
    info = np.finfo(dtype)
    a = np.append(np.exp2(rng.uniform(0, info.maxexp - 1, 2000)), [info.max] * 2).astype(dtype)
    b = np.exp2(rng.uniform(info.minexp - info.nmant, 30, 2000))
    b = np.append(b, [3 * info.smallest_subnormal, 0.1]).astype(dtype)
    for x, y in ((a, b), (-a, b), (a, -b)):
        np.testing.assert_array_equal(getattr(ew, name)(x, y), getattr(np, name)(x, y))


@pytest.mark.parametrize("dtype", TYPES.values(), ids=TYPES)
def test_nextafter_moves_one_bit_pattern(dtype):
    x = np.array([0, 1e-7, 1, 3.5, 1000], dtype)
    for sign in (1, -1):
        start = (x * sign).astype(dtype)
        outward = ew.nextafter(start, np.full(5, sign * np.inf, dtype))
        unsigned = f"u{dtype.itemsize}"
        np.testing.assert_array_equal(outward.view(unsigned), start.view(unsigned) + 1)
        np.testing.assert_array_equal(ew.nextafter(outward, np.zeros(5, dtype)), start)


def test_settings_that_round_twice_do_so_as_numpy_does(rng):
    a, b = rng.normal(0, 100, (2, 1000))
    np.testing.assert_array_equal(ew.add(a, b, alpha=0.3), a + 0.3 * b)
    np.testing.assert_array_equal(ew.subtract(a, b, alpha=0.3), a - 0.3 * b)
    np.testing.assert_array_equal(ew.divide(a, b, rounding_mode="trunc"), np.trunc(a / b))
    np.testing.assert_array_equal(ew.divide(a, b, rounding_mode="floor"), a // b)
    for decimals in (-1, 2):
        np.testing.assert_array_equal(ew.round(a, decimals), np.round(a, decimals))
