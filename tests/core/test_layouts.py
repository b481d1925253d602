"""Strides, broadcasts, overlap and memory order."""

import itertools
import mmap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eltwise as ew
from eltwise.backends.cpu import launch
from tests.helpers import assert_same_bits, normal, run_python

POLYNOMIAL = ew.fuse(lambda a, b: a * b + a)
BROADCASTS = [
    ((1000, 3), (3,)),
    ((1000, 7), (1000, 1)),
    ((50_000, 4), (4,)),
    ((5, 300, 2), (5, 1, 2)),
    ((700, 333), (333,)),
    ((333, 700), (333, 1)),
    ((3, 100_001), (100_001,)),
    ((100_001, 2), (100_001, 1)),
    ((6, 17, 23, 29), (17, 1, 1)),
    ((64, 9, 2, 2), (9, 1, 1)),
    ((40, 2, 3000), (40, 1, 3000)),
    ((900, 1), (1, 800)),
    ((150, 140, 1), (1, 140, 130)),
    ((2, 1, 9000), (1, 3, 9000)),
    ((300_007,), ()),
    ((2, 3, 2, 3, 2, 3, 2), (3, 1, 3, 1, 3, 1)),
]


@pytest.mark.parametrize("shapes", BROADCASTS, ids=str)
def test_broadcasts_and_their_sums_for_any_thread_count(rng, threads, shapes):
    a, b = (normal(rng, *shape) for shape in shapes)
    g = normal(rng, *np.broadcast_shapes(*shapes))
    assert_same_bits(POLYNOMIAL(a, b), a * b + a)
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(POLYNOMIAL.backward(a, b, grad=g))
    for actual, other, last, terms in zip(*results, (g + g * b, g * a), strict=True):
        assert_same_bits(other, actual)
        assert_same_bits(last, actual)
        padded = (1,) * (g.ndim - actual.ndim) + actual.shape
        axes = tuple(axis for axis, extent in enumerate(padded) if extent == 1)
        error = abs(actual - terms.sum(axes, float).reshape(actual.shape))
        assert (error <= 2e-7 * abs(terms).sum(axes, float).reshape(actual.shape)).all()


def test_three_gradients_summed_over_three_different_axes(rng):
    a, b, c = normal(rng, 200, 210, 1), normal(rng, 1, 210, 220), normal(rng, 200, 1, 220)
    da, db, dc = ew.parse("a * b * c").backward(a, b, c, grad=1.0)
    assert_allclose(da, (b * c).sum(2, float, keepdims=True), atol=1e-4)
    assert_allclose(db, (a * c).sum(0, float, keepdims=True), atol=1e-4)
    assert_allclose(dc, (a * b).sum(1, float, keepdims=True), atol=1e-4)


VIEWS = {
    "half": lambda x: x[:, 171:],
    "reversed": lambda x: x[::-1, ::-1],
    "every second": lambda x: x[:, ::2],
    "every third": lambda x: x[1::2, ::-3],
    "transposed": lambda x: x.T,
    "column": lambda x: x[:, 5],
    "narrow": lambda x: x[:, :3],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_bits_do_not_depend_on_layout(rng, view, dtype):
    x, whole = view(normal(rng, 130, 342, dtype=dtype)), np.zeros((130, 342), dtype)
    expected = ew.gelu(x.copy())
    assert_same_bits(ew.gelu(x), expected)
    assert_same_bits(ew.gelu(x.copy(), out=view(whole)), expected)
    view(whole)[...] = 0
    assert not whole.any()
    (dx,) = ew.gelu.backward(x.copy(), grad=x)
    assert_same_bits(dx, ew.gelu.backward(x.copy(), grad=x.copy())[0])


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8"])
@pytest.mark.parametrize("shape", [(1, 16, 16), (3, 70, 131), (1, 1500, 1100)])
def test_operands_in_opposite_orders(rng, dtype, shape):
    op = ew.fuse(lambda a, b, row, flag: ew.where(flag, a * b, row))
    a, b, g, old = (rng.integers(-4, 4, shape).astype(dtype) for _ in range(4))
    row, flag = a[0, 0], g > 0

    def turned(x):
        return x.mT.copy().mT

    assert_array_equal(op(a, turned(b), row, turned(flag)), np.where(flag, a * b, row))
    out = old.copy(), turned(old), np.zeros(shape[-1])
    op.backward(a, turned(b), row, flag=flag, grad=g, out=out, accumulate=2)
    assert_array_equal(out[:2], 2 * old + flag * g * np.array([b, a]))
    assert_array_equal(out[2], (~flag * g).sum((0, 1), float))


SHORT_ROWS = {
    "one gap": lambda x, n: x.reshape(-1)[: len(x) * (n + 1)].reshape(-1, n + 1)[:, 1:],
    "far apart": lambda x, n: x[:, :n],
    "upside down": lambda x, n: x[::-1, :n],
    "mirrored": lambda x, n: x.reshape(-1)[: len(x) * n].reshape(-1, n)[:, ::-1],
    "every second": lambda x, n: x.reshape(-1)[: len(x) * 2 * n].reshape(-1, 2 * n)[:, ::2],
    "transposed": lambda x, n: x.reshape(-1, len(x))[:n].T,
}
ROW_LENGTHS = [*range(2, 19), 31, 33, 64, 69, 130, 257]


@pytest.mark.parametrize("dtype", ["f2", ">f4", "f8"])
@pytest.mark.parametrize("view", SHORT_ROWS.values(), ids=SHORT_ROWS)
def test_short_rows_are_read_and_written_in_place(rng, view, dtype):
    for length, rows in zip(ROW_LENGTHS, itertools.cycle([701, 2, 19, 150, 5])):
        whole = rng.integers(1, 9, (rows, 2 * length + 20)).astype(dtype)
        x, flag = view(whole, length), view(whole > 4, length)
        dense = np.ascontiguousarray(x)
        assert_array_equal(ew.where(flag, x, dense[::-1].copy()), np.where(flag, x, x[::-1]))
        expected = whole.copy()
        view(expected, length)[...] = 2 * x + dense * dense
        ew.multiply.backward(dense, dense, grad=dense, wrt="x", out=x, accumulate=2)
        assert_array_equal(whole, expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_broadcast_and_sum_of_short_rows(rng, dtype):
    """Small integers, so that every sum is exact."""
    op = ew.parse("x * (row + column + plane + single + line)")
    for length, rows in zip(ROW_LENGTHS, itertools.cycle([1301, 2, 19, 150, 5])):
        shapes = [
            (3, rows, length),
            (length,),
            (rows, 1),
            (rows, length),
            (3, 1, 1),
            (3, 1, length),
        ]
        x, *others = (rng.integers(-3, 4, shape).astype(dtype) for shape in shapes)
        g = rng.integers(-3, 4, x.shape).astype(dtype)
        assert_array_equal(op(x, *others), x * sum(others))
        dx, *sums = op.backward(x, *others, grad=g)
        assert_array_equal(dx, g * sum(others))
        for actual, axes in zip(sums, [(0, 1), (0, 2), 0, (1, 2), 1], strict=True):
            assert_array_equal(actual.ravel(), (g * x).sum(axes).ravel())


def test_rows_that_overlap_in_memory(rng):
    x = normal(rng, 900)
    for window in (3, 9, 70):
        rows = np.lib.stride_tricks.sliding_window_view(x, window)
        assert_same_bits(POLYNOMIAL(rows, rows[0]), rows * rows[0] + rows)


@pytest.mark.parametrize("other", [(), (1201,), (37, 1), (5, 1, 1), (37, 1201)], ids=str)
def test_the_bits_of_a_sum_do_not_depend_on_addresses(rng, other):
    x, b = normal(rng, 5, 37, 1201), normal(rng, *other)
    memory = np.empty(x.size + 16, np.float32)
    sums = set()
    for start in range(16):
        out = memory[start : start + x.size].reshape(x.shape), np.empty_like(b)
        sums.add(POLYNOMIAL.backward(x, b, grad=x, out=out)[1].tobytes())
    assert len(sums) == 1


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_streamed_stores_write_exactly_their_rows(monkeypatch, rng, dtype):
    monkeypatch.setattr(launch, "_STREAMING_BYTES", 0)
    monkeypatch.setattr(launch, "_PREFETCHING_BYTES", 0)
    op = ew.fuse(lambda a, b: (a + b, a * b))
    for length, gap in itertools.product((69, 128, 601), (0, 5)):
        a, b = normal(rng, 37, length, dtype=dtype), normal(rng, length, dtype=dtype)
        memory = np.zeros((2, 39, length + gap), dtype)
        expected = memory.copy()
        expected[:, 1:-1, gap:] = a + b, a * b
        op(a, b, out=tuple(memory[:, 1:-1, gap:]))
        assert_same_bits(memory, expected)


def test_bits_do_not_depend_on_position():
    for op in (ew.softplus, ew.gelu, ew.sin):
        x = np.full(1000, -1.1052913665771484, np.float32)
        assert len({bits for size in (1, 15, 16, 1000) for bits in op(x[:size]).view("u4")}) == 1


def test_nan_is_kept_at_every_position():
    for size in range(1, 71):
        for x in np.where(np.eye(size), np.nan, 0.5).astype(np.float32):
            assert_array_equal(ew.relu(x), x)
            assert_array_equal(ew.clamp(x, 0, 1), x)


def test_the_result_follows_the_inputs_memory_order(rng):
    channels_last = normal(rng, 2, 5, 6, 3).transpose(0, 3, 1, 2)
    bias = normal(rng, 3, 1, 1)
    assert POLYNOMIAL(bias, channels_last).strides == channels_last.strides
    assert ew.relu(normal(rng, 4, 5).T).flags.f_contiguous
    assert ew.relu(normal(rng, 4, 5)[::-1, ::2]).flags.c_contiguous
    dx, _ = POLYNOMIAL.backward(channels_last, bias, grad=channels_last.copy())
    assert dx.strides == channels_last.strides


def test_an_out_that_overlaps_an_input_gives_the_same_result(rng):
    a = np.array([[0.0, 1], [2, 3]])
    ew.add(a, a.T.copy().T.copy().T, out=a.copy())  # the same plan, without overlap
    assert ew.add(a, a.T, out=a).tolist() == [[0, 3], [3, 6]]
    for inputs, out in [
        (lambda x: (x, x), lambda x: x),
        (lambda x: (x[:-1], x[1:]), lambda x: x[1:]),
        (lambda x: (x[::-1], x), lambda x: x),
        (lambda x: (x, x[0]), lambda x: x),
        (lambda x: (x[:, ::2], x[:, 1::2]), lambda x: x[:, ::2]),
    ] * 2:
        x = normal(rng, 300, 300)
        expected = POLYNOMIAL(*inputs(x))
        assert_same_bits(POLYNOMIAL(*inputs(x), out=out(x)), expected)


def test_gradients_may_overwrite_their_inputs_or_share_a_buffer(rng):
    x, bias, g = normal(rng, 3000, 40), normal(rng, 40), normal(rng, 3000, 40)
    dx, dbias = POLYNOMIAL.backward(x, bias, grad=g)
    POLYNOMIAL.backward(x, bias, grad=g, out=(g, bias))
    assert_same_bits(g, dx)
    assert_same_bits(bias, dbias)
    packed = np.empty((3000, 80), np.float32)
    ew.multiply.backward(x, g, grad=1.0, out=(packed[:, :40], packed[:, 40:]))
    assert_array_equal(packed, np.hstack([g, x]))
    expected = ew.swiglu.backward(packed, grad=x)[0]
    assert_same_bits(ew.swiglu.backward(packed, grad=x, out=packed)[0], expected)


def test_strides_and_sizes_beyond_32_bits(tmp_path):
    memory = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=16 * 2**31 + 4)
    far = np.ndarray(17, np.float32, memory, 0, (2**31,))
    far[:] = np.arange(17) - 8
    assert_array_equal(ew.relu(far, out=far), np.maximum(np.arange(17) - 8, 0))

    size = 2**31 + 100
    flags = np.frombuffer(mmap.mmap(-1, size), bool)
    flags[-1] = True
    (count,) = ew.multiply.backward(flags, np.ones(1, np.float32), grad=3.0, wrt="other")
    assert count == 3
    assert ew.logical_not(flags, out=flags)[[0, 2**31, -2, -1]].tolist() == [1, 1, 1, 0]


def test_no_byte_outside_an_array_is_touched():
    """Each array lies against a page that faults, first at its start and then at its end."""
    output = run_python("""
        import ctypes, itertools, mmap
        from numpy.lib.stride_tricks import sliding_window_view
        page = mmap.PAGESIZE
        def guarded(count, dtype, at_end):
            memory = np.frombuffer(mmap.mmap(-1, 4 * page), np.uint8)
            for start in (0, 3 * page):
                address = ctypes.c_void_p(memory.ctypes.data + start)
                assert not ctypes.CDLL(None).mprotect(address, page, 0)
            inner = memory[page : 3 * page].view(dtype)
            return inner[len(inner) - count :] if at_end else inner[:count]
        views = [lambda x: x, lambda x: x[::-1], lambda x: x[::2], lambda x: x[::-3]]
        calls = 0
        for dtype, at_end, rows in itertools.product(("f2", "f4", "f8"), (0, 1), (1, 7, 43, 193)):
            x, y = (guarded(3 * rows, dtype, at_end) for _ in range(2))
            for view in views:
                ew.negative(view(x), out=view(y))
                ew.negative(view(x), out=guarded(len(view(x)), dtype, not at_end))
            a, b = (guarded(19 * min(rows, 43), dtype, at_end) for _ in range(2))
            ew.negative(a.reshape(19, -1).T, out=b.reshape(-1, 19))
            ew.add(a.reshape(19, -1), a.reshape(19, -1), out=b.reshape(-1, 19).T)
            x, y = x.reshape(rows, 3), y.reshape(rows, 3)
            for shape in ((3,), (rows, 1)):
                b, db = (guarded(shape[0], dtype, at_end).reshape(shape) for _ in range(2))
                ew.multiply.backward(x, b, grad=x, out=(y, db), accumulate=1.0)
                calls += 1
        from eltwise.backends.cpu import staging
        staging._is_faster_flat = lambda *_: True  # or so few rows would not reach the movers
        for dtype, at_end, n in itertools.product(("f2", "f4", "f8"), (0, 1), (2, 3, 7, 9, 17)):
            for rows, pitch in itertools.product((2, 21, 40), (n, n + 1, n + 8)):
                def rows_with_gaps():
                    memory = guarded((rows - 1) * pitch + n, dtype, at_end)
                    return sliding_window_view(memory, n, writeable=True)[::pitch]
                x, y, column = rows_with_gaps(), rows_with_gaps(), guarded(rows, dtype, at_end)
                ew.add(x[:, ::-1], column[:, None], out=y)
                ew.add(x, guarded(rows * n, dtype, at_end).reshape(n, rows).T, out=y)
                calls += 1
        print(calls)
    """)
    assert output == "318"
