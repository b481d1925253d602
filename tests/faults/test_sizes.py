"""Counts and distances that do not fit in 32 bits, in little real memory."""

import mmap

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import eltwise as ew
from tests.helpers import normal


@pytest.mark.parametrize("pitch", [2**27 + 4096, 2**32 + 4096, -(2**31) - 4096])
@pytest.mark.parametrize("columns", [3, 40])
def test_rows_that_lie_far_apart(tmp_path, rng, pitch, columns):
    rows = 35
    reach = (rows - 1) * abs(pitch)
    memory = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=reach + 4 * columns)
    far = np.ndarray((rows, columns), np.float32, memory, reach * (pitch < 0), (pitch, 4))
    x, other = normal(rng, rows, columns), normal(rng, columns, rows).T
    far[:] = x
    assert_array_equal(ew.add(other, far, out=np.empty_like(other)), other + x)
    assert_array_equal(ew.add(far[:, 0], 1), x[:, 0] + 1)
    assert_array_equal(ew.add(other, other, out=far), 2 * other)
    assert_array_equal(ew.add(far, x[:, :1], out=far), 2 * other + x[:, :1])


def test_a_sum_of_more_than_2_to_the_32_terms():
    rows, columns = np.ones((2**16 + 1, 1), np.float32), np.ones(2**16, np.float32)
    (total,) = ew.parse("a * b * c").backward(rows, columns, 1.0, grad=1.0, wrt="c")
    assert total == 2**32 + 2**16


def test_a_tensor_of_more_than_2_to_the_31_elements():
    """Pages that are only read take no memory."""
    pages = mmap.mmap(-1, 2**31 + 2**20, access=mmap.ACCESS_COPY)
    flags = torch.frombuffer(pages, dtype=torch.bool).view(-1, 2**20)
    flags[-1, -3:] = True
    weights = torch.ones(len(flags), 1)
    (counts,) = ew.multiply.backward(flags, weights, grad=1.0, wrt="other")
    assert counts.flatten().tolist() == [0] * 2**11 + [3]
