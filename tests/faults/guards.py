"""Random calls on arrays that lie against pages which fault when touched. Each seed is one case.

It runs as a program, `python -m tests.faults.guards FIRST STOP`, since a failure kills it.
"""

import ctypes
import faulthandler
import mmap
import sys
from contextlib import nullcontext
from unittest import mock

import ml_dtypes
import numpy as np

import eltwise as ew
from eltwise.backends.cpu import launch

FLOATS = ["f4", "f4", "f4", "f4", "f8", "f8", "f2", ml_dtypes.bfloat16, ">f4"]
TYPES = [*FLOATS, "?", "i1", "i8"]
# Around every vector width, and the sizes at which rows are packed, blocked or transposed.
EXTENTS = [*range(1, 10), 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 129, 257, 1030, 5000]
FILLER = 1  # a byte that is valid in every type
_mprotect = ctypes.CDLL(None).mprotect


@ew.fuse
def product(a, b):
    return a * b + a


@ew.fuse
def heavy(a, b):
    """Enough arithmetic to change which way of sweeping pays."""
    return ew.tanh(a) * ew.sigmoid(b)


@ew.fuse
def two_results(a, b):
    return a - b, a > b


@ew.fuse
def halves(packed, interleaved):
    gate, up = ew.split(packed, 2, interleaved=interleaved)
    return gate * up


def guarded_bytes(size, at_end, holes=()):
    """Memory with a guard right after its last byte, or right before its first.

    `holes` are the offsets of pages inside it that are guards too.
    """
    inner = size + -size % mmap.PAGESIZE
    reach = 16 * mmap.PAGESIZE  # a stray access may be a whole row away
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * reach), np.uint8)
    start = reach + (inner - size if at_end else 0)
    pages[start : start + size] = FILLER
    guards = [(0, reach), (reach + inner, reach), *((start + at, mmap.PAGESIZE) for at in holes)]
    for offset, length in guards:
        assert not _mprotect(ctypes.c_void_p(pages.ctypes.data + offset), length, 0)
    return pages[start : start + size]


def random_strides(rng, shape, size):
    """Dense, or transposed, stepped, reversed, with gaps between rows, or off its alignment."""
    order = list(range(len(shape)))
    if rng.random() < 0.3:
        order = rng.permutation(order) if rng.random() < 0.5 else order[:-2] + order[:-3:-1]
    strides, span = [0] * len(shape), size
    is_plain = rng.random() < 0.3
    for depth, axis in enumerate(reversed(order)):
        step = 1 if is_plain else int(rng.choice([1] * 8 + [-1, -1, 2, 2, 3, -2]))
        gap = 0 if is_plain or not depth else int(rng.choice([0, 0, 1, 2, 5, 16])) * size
        strides[axis] = (span + gap + (rng.random() < 0.02)) * step
        span = abs(strides[axis]) * shape[axis]
    return strides


def guarded_like(values, strides, at_end):
    """A copy of the values with these strides, and all the memory that it spans."""
    reaches = [stride * (extent - 1) for stride, extent in zip(strides, values.shape, strict=True)]
    memory = guarded_bytes(sum(map(abs, reaches)) + values.itemsize, at_end)
    first = -sum(reach for reach in reaches if reach < 0)
    array = np.ndarray(values.shape, values.dtype, memory, first, strides)
    array[...] = values
    return array, memory


def rows_between_guards(values, at_end):
    """A copy of a matrix in which every row lies against a guard of its own."""
    (rows, columns), pitch = values.shape, 2 * mmap.PAGESIZE
    row = columns * values.itemsize
    first_hole = row if at_end else mmap.PAGESIZE
    holes = range(first_hole, first_hole + (rows - 1) * pitch, pitch)
    memory = guarded_bytes((rows - 1) * pitch + row, at_end, holes)
    array = np.ndarray(values.shape, values.dtype, memory, 0, (pitch, values.itemsize))
    array[...] = values
    return array, None


def random_placing(rng, values):
    """A function that copies the values into one random layout, against either guard."""
    if values.ndim == 2 and max(values.shape) <= 257 and rng.random() < 0.15:
        if rng.random() < 0.3:
            return lambda at_end: (rows_between_guards(values.T, at_end)[0].T, None)
        return lambda at_end: rows_between_guards(values, at_end)
    strides = random_strides(rng, values.shape, values.itemsize)
    return lambda at_end: guarded_like(values, strides, at_end)


def random_call(rng):
    """Dense operands, a call on them, and how many of the last ones it writes.

    The values are small whole numbers, so that a sum is the same in any order.
    """
    shape = rng.choice(EXTENTS, rng.choice([1, 2, 2, 2, 2, 3, 3, 4]))
    while shape.prod() > 300_000:
        shape[rng.integers(len(shape))] = rng.integers(1, 5)
    usual = FLOATS[rng.integers(len(FLOATS))]

    def values(shape, choices=FLOATS):
        dtype = usual if rng.random() < 0.85 else choices[rng.integers(len(choices))]
        return rng.integers(-2, 3, shape).astype(dtype)

    other = np.where(rng.random(len(shape)) < 0.35, 1, shape)
    a, b, y = values(shape), values(other), values(shape)
    packed, interleaved = values((*shape[:-1], 2 * shape[-1])), bool(rng.integers(2))
    op, keep = (product, heavy)[rng.integers(2)], float(rng.integers(2))
    calls = [
        ([a, y], lambda a, y: ew.relu(a, out=y), 1),
        ([values(other, TYPES), a, y], lambda b, a, y: op(a, b, out=y), 1),
        ([values(shape, TYPES), b, y], lambda a, b, y: op(a, b, out=y), 1),
        ([b, a], lambda b, a: op(a, b, out=a), 1),
        ([a, b, y, y > 0], lambda a, b, *out: two_results(a, b, out=out), 2),
        ([packed, y], lambda x, y: halves(x, interleaved, out=y), 1),
        ([y, packed], lambda g, x: halves.backward(x, interleaved, grad=g, out=(x, None)), 1),
        (
            [a, b, y, values(shape), values(other)],
            lambda a, b, g, *out: product.backward(a, b, grad=g, out=out, accumulate=keep),
            2,
        ),
        (
            [a, b, y, values(other)],
            lambda a, b, g, db: product.backward(a, b, grad=g, wrt="b", out=(db,), accumulate=keep),
            1,
        ),
    ]
    return calls[rng.integers(len(calls))]


def check_case(seed):
    rng = np.random.default_rng(seed)
    operands, call, written = random_call(rng)
    placings = [random_placing(rng, values) for values in operands]
    expected = [values.copy() for values in operands]
    call(*expected)
    assert all(map(np.array_equal, expected[:-written], operands))
    ew.set_num_threads(int(rng.integers(1, 4)))
    for at_end in (False, True):
        placed = [place(at_end) for place in placings]
        call(*(array for array, _ in placed))
        for (array, memory), right in zip(placed, expected, strict=True):
            assert np.array_equal(array, right), "a wrong value"
            array[...] = np.full(array.itemsize, FILLER, np.uint8).view(array.dtype)[0]
            assert memory is None or (memory == FILLER).all(), "a gap was written"


if __name__ == "__main__":
    faulthandler.enable()
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, flush=True)
        as_if_huge = mock.patch.multiple(launch, _STREAMING_BYTES=0, _PREFETCHING_BYTES=0)
        with as_if_huge if seed % 3 == 0 else nullcontext():
            check_case(seed)
