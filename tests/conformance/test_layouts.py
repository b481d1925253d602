"""Indexing and sums. The values are small integers, so every result is exact."""

import os

import numpy as np
import pytest

import eltwise as ew
from tests.conformance.backends import NARROW
from tests.helpers import assert_same_bits, normal, snake

SEEDS = range(int(os.environ.get("ELTWISE_TEST_SEEDS", "16")))
TYPES = [np.float32, np.float64, NARROW[0], NARROW[-1]]
affine = ew.fuse(lambda x, scale, shift: x * scale + shift)


def integers(rng, *shape, dtype=np.float32):
    return np.asarray(rng.integers(-3, 4, shape)).astype(dtype)


def summed_to(values, like):
    padded = (1,) * (values.ndim - like.ndim) + like.shape
    total = values.sum(tuple(n for n, extent in enumerate(padded) if extent == 1))
    return np.asarray(total).reshape(like.shape).astype(like.dtype)


def check_affine(backend, x, scale, shift, g):
    wide = [item.astype(float) for item in (x, scale, shift, g)]
    np.testing.assert_array_equal(
        backend.run(affine, x, scale, shift).astype(float), wide[0] * wide[1] + wide[2], strict=True
    )
    terms = np.broadcast_arrays(wide[3] * wide[1], wide[3] * wide[0], wide[3])
    found = backend.run(affine.backward, x, scale, shift, grad=g)
    for gradient, term, like in zip(found, terms, (x, scale, shift), strict=True):
        assert gradient.dtype == like.dtype
        np.testing.assert_array_equal(gradient.astype(float), summed_to(term, like).astype(float))


PATTERNS = {
    "flat": [(70_001,)] * 3,
    "0-d": [()] * 3,
    "scalar sums": [(300_007,), (), (1,)],
    "columns": [(517, 256), (256,), (256,)],
    "odd columns": [(517, 131), (131,), (131,)],
    "three columns": [(40_000, 3), (3,), (3,)],
    "rows": [(131, 520), (131, 1), (131, 1)],
    "short rows": [(5001, 3), (5001, 1), (5001, 1)],
    "channels": [(6, 5, 64, 48), (5, 1, 1), (5, 1, 1)],
    "odd channels": [(300, 5, 7, 7), (5, 1, 1), (5, 1, 1)],
    "columns and a scalar": [(517, 256), (256,), ()],
    "rows and columns": [(150, 260), (150, 1), (260,)],
    "outer product": [(150, 1), (260,), ()],
    "empty": [(0, 5), (5,), ()],
}


@pytest.mark.parametrize("name", PATTERNS)
def test_broadcasts_and_their_sums(backend, rng, name):
    dtype = TYPES[list(PATTERNS).index(name) % 4]
    arrays = [integers(rng, *shape, dtype=dtype) for shape in PATTERNS[name]]
    shape = np.broadcast_shapes(*PATTERNS[name])
    check_affine(backend, *arrays, integers(rng, *shape, dtype=dtype))


VIEWS = {
    "transposed": lambda x: x[:, :96].T,
    "offset": lambda x: x.reshape(-1)[1 : 1 + 96 * 96].reshape(96, 96),
    "rows with gaps": lambda x: x[:, 8:104],
    "reversed": lambda x: x[::-1, 95::-1],
    "every second": lambda x: x[:, ::2],
}


@pytest.mark.parametrize("name", VIEWS)
def test_views_are_read_and_written_in_place(backend, rng, name):
    view, whole = VIEWS[name], np.full((96, 192), 9, np.float32)
    x, y = view(integers(rng, 96, 192)), integers(rng, 96, 96)
    check_affine(backend, x, y, integers(rng, 96), x)

    a, b, out, all_of_it = backend.put(x, y, view(whole), whole)
    assert ew.add(a, b, out=out) is out
    view(whole)[...] = x + y
    assert_same_bits(backend.get(all_of_it), whole)


def test_rows_that_end_in_part_of_a_vector(backend, rng):
    x, g = (integers(rng, 70, 112)[:, :101] for _ in range(2))
    check_affine(backend, x, integers(rng, 70, 1), integers(rng, 101), g)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_shapes_strides_and_types(backend, seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 7, 8, 16, 33, 64, 200, 1024], rng.integers(1, 5))
    while shape.prod() > 300_000:
        shape = shape[1:]
    usual = TYPES[rng.integers(4)]
    steps = [1] * 12 + [2, 3] + [-1] * ("torch" not in backend.name)

    def array(own):
        dtype = usual if rng.random() < 0.8 else TYPES[rng.integers(4)]
        order = rng.permutation(len(own)) if rng.random() < 0.2 else np.arange(len(own))
        cuts = [slice(None, None, rng.choice(steps)) for _ in own]
        whole = integers(rng, *(own[n] * abs(cuts[n].step) for n in order), dtype=dtype)
        return whole.transpose(np.argsort(order))[(..., *cuts)]

    shapes = [np.where(rng.random(len(shape)) < chance, 1, shape) for chance in (0.1, 0.4, 0.4)]
    check_affine(backend, *map(array, shapes), array(np.broadcast_shapes(*map(tuple, shapes))))


def test_a_packed_gradient_is_written_in_place(backend, rng):
    product = ew.fuse(lambda packed: ew.multiply(*ew.split(packed, 2)))
    packed, g = integers(rng, 9, 3420), integers(rng, 9, 1710)
    (found,) = backend.run(product.backward, packed, grad=g)
    assert_same_bits(found, np.hstack([g * packed[:, 1710:], g * packed[:, :1710]]))


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_sums_do_not_stall(backend, dtype):
    x, b = np.ones((4096, 1), dtype), np.ones(1, dtype)
    assert backend.run(ew.add.backward, x, b, grad=x)[1] == 4096


def test_long_sums_do_not_stall(backend):
    if "simulated" in backend.name:
        pytest.skip("too long for the simulator")
    x, b = np.broadcast_to(np.ones(1, np.float32), (20_000_000, 2)), np.ones(2, np.float32)
    scaled = ew.fuse(lambda x, b: x * b)
    (total,) = backend.run(scaled.backward, x, b, grad=x, wrt="b")
    assert total.tolist() == [2e7, 2e7]


def test_bits_depend_on_neither_position_nor_alignment(backend, rng):
    values, alpha = normal(rng, 64, 1024), normal(rng, 64, 1)
    shifted = np.empty(values.size + 1, np.float32)[1:].reshape(values.shape)
    shifted[...] = values
    expected = (
        backend.run(snake, values, alpha),
        *backend.run(snake.backward, values, alpha, grad=values),
    )
    again = (
        backend.run(snake, shifted, alpha),
        *backend.run(snake.backward, shifted, alpha, grad=shifted),
    )
    for a, b in zip(expected, again, strict=True):
        assert_same_bits(a, b)
    assert_same_bits(backend.run(snake, values[:, :1021].copy(), alpha), expected[0][:, :1021])


def test_offsets_past_31_bits(backend):
    if not backend.is_real_gpu:
        pytest.skip("needs a GPU's memory; tests/gpu covers 64-bit indices on small arrays")
    rows = np.arange(2**16 + 3).astype(np.float32)[:, None] % 5
    a, b = backend.put(rows.astype(np.float16), np.ones(2**15, np.float16))
    wide = ew.add(a, b)
    assert backend.get(wide[-2:, -1]).tolist() == (rows[-2:, 0] + 1).tolist()
    (sums,) = ew.multiply.backward(wide, backend.put(rows), grad=1.0, wrt="other")
    assert_same_bits(backend.get(sums), (rows + 1) * 2**15)
