"""Reuse of large results, the size of temporaries, and running out of memory."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest
import torch

import eltwise as ew
from eltwise.arrays import pool
from tests.helpers import run_python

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


@pytest.mark.parametrize("side", [2**24, 2**31, 2**40])
@pytest.mark.parametrize("kind", ["array", "tensor", "recorded tensor"])
def test_running_out_of_memory_leaves_the_library_usable(side, kind):
    one = torch.ones(1, 1, requires_grad=kind == "recorded tensor")
    library, one = (np, one.numpy()) if kind == "array" else (torch, one)
    with pytest.raises(MemoryError):
        ew.add(library.broadcast_to(one, (side, 1)), library.broadcast_to(one, (1, side)))
    assert ew.add(one, one) == 2


def test_pytorchs_own_handlers_catch_it_too():
    with pytest.raises(torch.OutOfMemoryError, match="allocate"):
        ew.relu(torch.ones(1).expand(2**48))


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_the_pool_gives_way_when_memory_is_short():
    output = run_python("""
        import resource
        ew.set_num_threads(1)
        def megabytes(count):
            return ew.relu(np.broadcast_to(1.0, count << 17))
        megabytes(1)
        with open("/proc/self/statm") as status:
            cap = int(status.read().split()[0]) * resource.getpagesize() + (100 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        ew.release_memory()
        megabytes(60)
        held = megabytes(80)
        try:
            megabytes(80)
        except MemoryError:
            print(held.min(), megabytes(1).min())
    """)
    assert output == "1.0 1.0"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's mmap")
def test_kernels_load_when_the_nearest_free_pages_lie_gigabytes_apart():
    output = run_python("""
        import mmap
        from ctypes import CDLL, c_int, c_size_t, c_void_p
        libc, page, apart = CDLL(None), mmap.PAGESIZE, 1 << 32
        libc.mmap.restype = c_void_p
        libc.mmap.argtypes = [c_void_p, c_size_t, c_int, c_int, c_int, c_size_t]

        def reserve(size):
            return libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

        x = np.linspace(0, 1, 100)
        ew.relu(x)
        base = reserve(64 * apart)
        while reserve(page) > base:  # until no other hole is left above
            pass
        for hole in range(1, 64):
            libc.munmap(c_void_p(base + hole * apart), page)
        print(np.allclose(ew.exp(x), np.exp(x)), np.allclose(ew.sin(x), np.sin(x)))
    """)
    assert output == "True True"
