"""What backward computes, returns and keeps."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eltwise as ew
from tests.helpers import assert_same_bits
from tests.layers.helpers import LARGE, assert_close, on, scale, values


@pytest.fixture
def case(context, rng):
    layer = scale(context)
    layer.build(LARGE, training=True)
    x, g = on(context, rng, *LARGE), on(context, rng, *LARGE)
    dx = values(g) * layer.numpy_parameters()["other"]
    dw = (values(g).astype(np.float64) * values(x)).sum(0)
    return layer, x, g, dx, dw


def test_input_gradients_are_returned_and_parameter_gradients_kept(case):
    layer, x, g, dx, dw = case
    gradients = layer.gradients
    assert_same_bits(values(gradients["other"]), np.zeros(1024, np.float32))
    for _ in range(2):
        (found,) = layer.backward(x, grad=g)
        assert_close(found, dx)
        assert_close(gradients["other"], dw)
    layer.zero_gradients()
    assert not values(gradients["other"]).any()


def test_wrt_chooses_what_is_computed(case):
    layer, x, g, dx, dw = case
    assert layer.backward(x, grad=g, wrt=()) == ()
    assert_close(*layer.backward(x, grad=g, wrt="x"), dx)
    assert not values(layer.gradients["other"]).any()
    first, second = layer.backward(x, grad=g, wrt=["other", "x"])
    assert first is layer.gradients["other"]
    assert_close(first, dw)
    assert_close(second, dx)


def test_parameter_gradients_accumulate_and_a_held_one_is_left_alone(case):
    layer, x, g, dx, dw = case
    layer.backward(x, grad=g, accumulate=1)
    held = layer.gradients["other"]
    for _ in range(2):
        assert_close(*layer.backward(x, grad=g, accumulate=0.5), dx)
    assert_close(layer.gradients["other"], 1.75 * dw)
    layer.backward(x, grad=g)
    assert_close(layer.gradients["other"], dw)
    assert_close(held, dw)


def test_each_input_has_its_own_accumulate(context, rng):
    layer = ew.Layer("sum", ew.combine, coeffs=(2, 3), device=context)
    layer.build(LARGE, (1024,), training=True)
    a, b, g = on(context, rng, *LARGE), on(context, rng, 1024), on(context, rng, *LARGE)
    da, db = context.upload(np.full(LARGE, np.nan, np.float32)), on(context, rng, 1024)
    expected = 0.5 * values(db) + 3 * values(g).sum(0, np.float64)
    found = layer.backward(a, b, grad=g, out=(da, db), accumulate=(0, 0.5))
    assert found[0] is da
    assert found[1] is db
    assert_close(da, 2 * values(g))
    assert_close(db, expected)
    for _ in range(2):  # the second time, the buffer holds the first result
        assert_close(layer.backward(a, b, grad=g, out=(None, db), accumulate=1)[0], 2 * values(g))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"wrt": "w"}, r"`wrt` holds 'w'. Choose among \['x', 'other'\]"),
        ({"wrt": ("x", "x")}, "once each"),
        ({"out": (None, None)}, "`out` must have one entry for each of"),
        ({"accumulate": (1, 1)}, "`accumulate` must have one entry"),
        ({"accumulate": (1,)}, "needs an array in `out` for `x`"),
        ({"accumulate": 1, "wrt": "x"}, "needs an array in `out` for `x`"),
        ({"accumulate": "yes"}, "must be a number"),
        ({"accumulate": 1, "grad": np.ones(5, np.float32)}, "`grad` has shape"),
        ({"grad": None}, "`grad` is None"),
    ],
)
def test_a_bad_backward_changes_nothing(options, complaint):
    layer, x = scale("cpu", 4), np.ones(4, np.float32)
    layer.build(x, training=True)
    layer.backward(x, grad=x)
    with pytest.raises(ew.EltwiseError, match=complaint):
        layer.backward(x, **{"grad": x} | options)
    assert layer.gradients["other"].tolist() == [1] * 4


@pytest.mark.parametrize(
    ("op", "shapes", "needs"),
    [
        (ew.add, [(4, 8), (4, 8)], "nothing"),
        (ew.sigmoid, [(4, 8)], "output"),
        (ew.fuse(lambda a, b: ew.relu(a + b)), [(4, 8), (4, 8)], "output"),
        (ew.gelu, [(4, 8)], "inputs"),
        (ew.add, [(4, 8), (8,)], "inputs"),  # for their shapes
    ],
)
def test_what_backward_needs_is_enough_and_less_is_refused(context, rng, op, shapes, needs):
    layer = ew.Layer("layer", op, device=context)
    layer.build(*shapes, training=True)
    assert layer.needs() == needs
    inputs, g = [on(context, rng, *shape) for shape in shapes], on(context, rng, 4, 8)
    y = layer.forward(*inputs)
    if needs != "nothing":
        with pytest.raises(ew.ArgumentError, match="needs the inputs"):
            layer.backward(grad=g, output=y if needs == "inputs" else None)
    if needs != "inputs":
        found = layer.backward(grad=g, output=y if needs == "output" else None)
        for actual, expected in zip(found, layer.backward(*inputs, grad=g), strict=True):
            assert_close(actual, expected)


def test_the_inputs_are_needed_once_one_has_been_broadcast():
    layer, x = ew.Layer("sum", ew.add, device="cpu"), np.ones((4, 8), np.float32)
    layer.build(x, x, training=True)
    layer.backward(grad=x)
    layer.forward(x, x[0])
    with pytest.raises(ew.ArgumentError, match="needs the inputs"):
        layer.backward(grad=x)


def test_a_loop_of_ones_own_fits_a_parameter(context, rng):
    layer = ew.Layer("act", ew.prelu, parameters={"weight": np.zeros(8, np.float32)})
    x = on(context, rng, 64, 8)
    target = ew.leaky_relu(x, 0.25)
    for _ in range(60):
        layer.backward(x, grad=ew.subtract(layer(x), target), wrt="weight")
        weight = layer.parameters["weight"]
        ew.add(weight, layer.gradients["weight"], alpha=-0.02, out=weight)
    assert_close(weight, np.full(8, 0.25), 1e-3)


def test_a_gradient_can_be_scaled_or_replaced(case):
    layer, x, g, _, dw = case
    layer.backward(x, grad=g)
    layer.gradients["other"] *= 0.5
    assert_close(layer.gradients["other"], 0.5 * dw)
    layer.gradients["other"] = np.ones(1024, np.float32)
    layer.backward(x, grad=g, accumulate=1)
    assert_close(layer.gradients["other"], 1 + dw)
    with pytest.raises(ew.ArgumentError, match="gradient of `other` is float32"):
        layer.gradients["other"] = np.ones(1024)


def test_threads_that_accumulate_lose_nothing():
    layer, x = scale("cpu"), np.ones((256, 1024), np.float32)
    layer.build(x, training=True)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: layer.backward(x, grad=x, wrt="other", accumulate=1), range(200)))
    assert (layer.gradients["other"] == 200 * 256).all()
