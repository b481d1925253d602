"""Reuse of large results, and the size of temporaries."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import eltwise as ew
from eltwise.arrays import pool

LARGE = np.ones(1 << 20, np.float32)


@pytest.fixture
def traced_bytes():
    ew.release_memory()
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


def test_the_memory_of_a_dead_result_is_used_again():
    assert len({ew.relu(LARGE).ctypes.data for _ in range(5)}) == 1


@pytest.mark.parametrize(
    "hold",
    [
        lambda y: y,
        lambda y: y[5:9].reshape(2, 2).T,
        lambda y: y.view(np.uint32)[:3].view(np.float32),
        memoryview,
        lambda y: np.from_dlpack(y[::2]),
        lambda y: np.ma.array(y),
    ],
)
def test_memory_that_can_still_be_reached_is_never_reused(hold):
    held = hold(ew.multiply(LARGE, 2))
    for _ in range(3):
        ew.multiply(LARGE, 5)
    assert (np.asarray(held) == 2).all()


def test_the_pool_is_bounded_and_can_be_emptied(monkeypatch, traced_bytes):
    monkeypatch.setattr(pool, "MAX_BYTES", 20 << 20)
    results = [ew.relu(LARGE) for _ in range(12)]
    del results
    assert 15 << 20 < traced_bytes()[0] < 21 << 20
    ew.release_memory()
    assert traced_bytes()[0] < 1 << 20


@pytest.mark.parametrize(
    "shapes",
    [((2, 4_000_000), (4_000_000,)), ((8000, 1000), (1000,)), ((100, 80_000), (80_000,))],
    ids=str,
)
def test_sums_need_no_large_temporary(traced_bytes, shapes):
    x, b = (np.ones(shape, np.float32) for shape in shapes)
    out = np.empty_like(x), np.empty_like(b)
    ew.multiply.backward(x, b, grad=x, out=out)
    ew.release_memory()
    tracemalloc.reset_peak()
    ew.multiply.backward(x, b, grad=x, out=out)
    assert traced_bytes()[1] - 2 * (x.nbytes + b.nbytes) < max(1 << 20, 0.02 * 2 * x.nbytes)


def test_calls_leak_no_references():
    x, out, scale = np.ones(9), np.ones(9), 1.25

    def calls():
        ew.combine.backward(x, x, grad=x, coeffs=(scale, 2), out=(out, None))
        ew.add(x, x[::-1], out=x)
        with pytest.raises(ew.ArgumentError):
            ew.clamp(x, scale, 0)

    def counts():
        gc.collect()
        return [sys.getrefcount(item) for item in (x, out, scale, x.dtype)]

    calls()
    before = counts()
    for _ in range(200):
        calls()
    assert all(abs(a - b) < 20 for a, b in zip(counts(), before, strict=True))


def test_running_out_of_memory_leaves_the_library_usable():
    with pytest.raises(MemoryError):
        ew.relu(np.broadcast_to(np.float32(1), (1 << 48,)))
    assert ew.relu(LARGE).all()
