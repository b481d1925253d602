"""Outputs, accumulation, overlap and refusals."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eltwise as ew
from eltwise.graph.dtypes import FLOAT32
from eltwise.plan.layout import dense
from tests.helpers import assert_same_bits, normal

scaled = ew.fuse(lambda x, scale: x * scale)


def test_the_result_is_of_the_inputs_kind_and_order(backend, rng):
    x = backend.put(normal(rng, 40, 48).T)
    y = ew.relu(x, dtype="float16")
    assert type(y) is type(x)
    assert backend.place.layout(y, "y").strides == (2, 96)


@pytest.mark.parametrize("rows", [3, 3000])
def test_gradients_accumulate_and_zero_overwrites_nan(backend, rows):
    x, scale = backend.put(np.full((rows, 32), 2, np.float32), np.full(32, 3, np.float32))
    out = tuple(backend.put(*(np.full(item.shape, np.nan, np.float32) for item in (x, scale))))
    for keep, times in ((0.0, 1), (1.0, 2), ((0.5, 0.5), 2)):
        scaled.backward(x, scale, grad=1.0, out=out, accumulate=keep)
        dx, dscale = backend.get(out)
        assert (dx == 3 * times).all()
        assert (dscale == 2 * rows * times).all()


def test_a_number_gets_a_gradient_on_request(backend):
    (total,) = backend.run(scaled.backward, np.ones(500, np.float32), 2.0, grad=0.5, wrt="scale")
    assert (total.shape, total.dtype, total) == ((), np.float64, 250)


OVERLAPS = {
    "in place": lambda a: (a, a, a),
    "transposed": lambda a: (a, a.T, a),
    "shifted": lambda a: (a[:-1], a[:-1], a[1:]),
    "reversed": lambda a: (a[::-1], a, a),
    "interleaved": lambda a: (a[:, ::2], a[:, ::2], a[:, 1::2]),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_an_output_may_overlap_the_inputs(backend, rng, name):
    views = OVERLAPS[name](normal(rng, 96, 96))
    a, b, out = backend.put(*views)
    assert_same_bits(backend.get(ew.add(a, b, out=out)), views[0] + views[1])


def test_bad_outputs_are_refused_before_anything_is_written(backend):
    ones = np.ones((4, 8), np.float32)
    x, repeated = backend.put(ones, np.broadcast_to(ones[0], (4, 8)))
    with pytest.raises(ew.ArgumentError, match="broadcast"):
        ew.exp(x, out=repeated)
    with pytest.raises(ew.ArgumentError, match="share memory"):
        ew.fuse(lambda x: (x + 1, x + 2))(x, out=(x, x))
    ew.clamp(x, 0.0, 1.0, out=x)
    for _ in range(2):
        with pytest.raises(ew.ArgumentError, match="min"):
            ew.clamp(x, 3.0, 2.0, out=x)
    assert_same_bits(backend.get(x), ones)


def test_a_changed_global_is_followed(backend):
    settings = {"factor": 2.0}
    op, x = ew.fuse(lambda x: x * (settings["factor"] + 1)), backend.put(np.ones(3, np.float32))
    for factor in (2.0, 3.0, 4.0):
        settings["factor"] = factor
        assert backend.get(op(x)).tolist() == [factor + 1] * 3


def test_threads_that_call_at_once_keep_their_arguments(backend):
    def repeat(number):
        x = backend.put(np.full(100, number, np.float32))
        return all((backend.get(scaled(x, float(n))) == number * n).all() for n in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(repeat, range(8)))


def test_reserved_memory_is_reused_only_when_nothing_can_reach_it(backend):
    block, layout = backend.place.block(64), dense((4, 4), FLOAT32)
    view = ew.negative(backend.put(np.ones((4, 4), np.float32)), out=block(layout))[1:]
    assert block(layout) is None
    assert (backend.get(view) == -1).all()
    del view
    assert block(layout).shape == (4, 4)


def test_explain_names_the_device(backend):
    x = backend.put(np.ones((64, 8), np.float32))
    assert f"kernel on {backend.place.device}" in ew.gelu.explain(x)


def test_sums_of_several_patterns_accumulate_into_their_own_inputs(backend, rng):
    shapes = (6, 50, 40), (50, 1), (40,), ()
    x, a, b, s = (np.asarray(rng.integers(-2, 3, shape), np.float32) for shape in shapes)
    expected = x + a * s, a + (x * s).sum((0, 2))[:, None], b + 300, s + (x * a).sum()
    given = tuple(backend.put(x, a, b, s))
    op = ew.fuse(lambda x, a, b, s: x * a * s + b)
    found = backend.get(op.backward(*given, grad=1.0, out=given, accumulate=1.0))
    assert [item.tolist() for item in found] == [item.tolist() for item in expected]
