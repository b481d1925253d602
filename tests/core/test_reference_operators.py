"""The rules of LBANN's clamp and select, and of dlprimitives' Elementwise."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eltwise as ew

NAN = np.nan


def test_clamp_has_either_slope_at_a_bound():
    x = np.array([-1, 0, 0.5, 1, 2])
    assert_array_equal(ew.clamp(x, 0, 1), [0, 0, 0.5, 1, 1])
    assert_array_equal(ew.clamp.backward(x, min=0, max=1, grad=1), [[0, 1, 1, 1, 0]])
    strict = ew.clamp.backward(x, min=0, max=1, grad_at_bounds=False, grad=1)
    assert_array_equal(strict, [[0, 0, 1, 0, 0]])


@pytest.mark.parametrize("arrays", list(itertools.product([True, False], repeat=2)), ids=str)
def test_select_in_all_four_forms(arrays):
    cond = np.array([2, 2.25, 2.5, NAN, np.inf], np.float32)
    taken = np.array([1, 1, 0, 0, 0], bool)
    # NaN in the branch that is not taken must not leak.
    if_true = np.where(taken, 7, NAN).astype(np.float32) if arrays[0] else 7
    if_false = np.where(taken, NAN, 9).astype(np.float32) if arrays[1] else 9
    y = ew.select(cond, if_true, if_false, value=2, epsilon=0.5)
    assert (y.dtype, y.tolist()) == (np.float32, [7, 7, 9, 9, 9])
    dcond, *branches = ew.select.backward(cond, if_true, if_false, value=2, epsilon=0.5, grad=3)
    assert not dcond.any()
    for gradient, is_array, mask in zip(branches, arrays, (taken, ~taken), strict=True):
        assert gradient.tolist() == (3 * mask).tolist() if is_array else gradient is None


def test_select_tests_strictly_and_in_the_type_of_the_condition():
    assert ew.select([0.0, 9e-6, 1e-5], 1, 0).tolist() == [1, 1, 0]
    assert ew.select([0.0], 1, 0, epsilon=0) == 0
    assert ew.select([np.inf], 1, 0, value=np.inf) == 0
    assert ew.select(np.array([0.1], np.float16), 1, 0, value=0.1) == 1


def test_a_tie_in_max_goes_to_the_first_input():
    da, db = ew.combine.backward([2.0, 1, 3], [1.0, 1, 1], op="max", coeffs=(1, 2), grad=1)
    assert (da.tolist(), db.tolist()) == ([1, 0, 1], [0, 2, 0])


def test_relu6_in_combine_has_no_slope_at_its_corners():
    da, _ = ew.combine.backward([0.0, 3, 6], [0.0], activation="relu6", grad=1)
    assert da.tolist() == [0, 1, 0]
