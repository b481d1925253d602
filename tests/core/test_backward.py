"""Gradients: which are returned, where they go, and what they are."""

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import eltwise as ew
from tests.helpers import assert_same_bits, normal, snake


def autograd(function, arrays, grads):
    tensors = [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
    outputs = function(*tensors)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    total = sum((y * torch.tensor(g)).sum() for y, g in zip(outputs, grads, strict=True))
    return [item.numpy() for item in torch.autograd.grad(total, tensors, materialize_grads=True)]


def assert_all_close(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert one.shape == other.shape
        assert_allclose(one, other, rtol=1e-11, atol=1e-12)


def test_there_is_one_entry_for_each_positional_argument(rng):
    op = ew.fuse(lambda x, n, flag, k, w, unused: ew.where(flag, x * n, k * w))
    x, flag, k = normal(rng, 4), np.array([1, 0, 1, 0], bool), np.arange(4, dtype=np.int8)
    dx, *none, dw, unused = op.backward(x, 3.0, flag, k, x.astype(np.float16), x, grad=x)
    assert none == [None] * 3
    assert_same_bits(dx, np.where(flag, x * 3, 0))
    assert_same_bits(dw, np.where(flag, 0, x * k).astype(np.float16))
    assert_same_bits(unused, np.zeros(4, np.float32))
    assert len(snake.backward(x, alpha=x, grad=x)) == 1


def test_wrt_chooses_and_orders_and_gives_numbers_a_gradient(rng):
    x, g = normal(rng, 3, 50, dtype=float), normal(rng, 3, 50, dtype=float)
    dx, dalpha = autograd(lambda x, a: x + (a * x).sin() ** 2 / a, (x, 1.5), [g])
    assert_all_close(snake.backward(x, 1.5, grad=g, wrt=["alpha", "x"]), [dalpha, dx])
    (dslope,) = ew.leaky_relu.backward(x, grad=g, wrt="negative_slope")
    assert_allclose(dslope, (np.minimum(x, 0) * g).sum())


def test_an_unwanted_gradient_costs_nothing():
    assert ew.multiply.needs(1.0, wrt="other") == "nothing"
    assert ew.multiply.needs(wrt="other") == "inputs"


@pytest.mark.parametrize("rows", [1, 3, 70_000])
def test_accumulate(rng, rows):
    x, alpha, g = normal(rng, rows, 5, dtype=float), rng.uniform(1, 2, 5), normal(rng, rows, 5)
    dx, dalpha = snake.backward(x, alpha, grad=g)
    out = np.full_like(x, np.nan), np.full_like(alpha, np.nan)
    returned = snake.backward(x, alpha, grad=g, out=out, accumulate=0)
    assert all(a is b for a, b in zip(returned, out, strict=True))
    assert_all_close(out, (dx, dalpha))
    snake.backward(x, alpha, grad=g, out=out, accumulate=(0.5, -1))
    assert_all_close(out, (1.5 * dx, 0 * dalpha))
    snake.backward(x, alpha, grad=g, wrt=("alpha",), out=(out[1],), accumulate=1.0)
    assert_all_close(out, (1.5 * dx, dalpha))


def test_backward_leaves_its_arguments_alone(rng):
    arrays = [normal(rng, 100) for _ in range(3)]
    before = np.array(arrays)
    first, second = (
        np.array(ew.combine.backward(*arrays[:2], grad=arrays[2], activation="tanh"))
        for _ in range(2)
    )
    assert_same_bits(first, second)
    assert_same_bits(np.array(arrays), before)


@pytest.mark.parametrize("op", [ew.sigmoid, ew.tanh, ew.relu, ew.exp, ew.sqrt, ew.relu6])
def test_backward_from_the_output_alone(rng, op):
    x, g = rng.uniform(0.1 if op is ew.sqrt else -3, 3, 50), normal(rng, 50, dtype=float)
    assert op.needs() == "output"
    assert_all_close(op.backward(grad=g, output=op(x)), op.backward(x, grad=g))


def test_backward_from_the_output_is_exact_for_the_rounded_output(rng):
    y, g = ew.sigmoid(normal(rng, 99) * 8), normal(rng, 99)
    assert_same_bits(ew.sigmoid.backward(grad=g, output=y)[0], g * (y * (1 - y)))


def test_an_op_reports_what_its_backward_needs():
    assert [op.needs() for op in (ew.add, ew.floor, ew.greater)] == ["nothing"] * 3
    assert [op.needs() for op in (ew.silu, ew.gelu, ew.multiply, ew.swiglu)] == ["inputs"] * 4
    assert ew.parse("relu(a + b)").needs() == "output"
    assert ew.combine.needs(activation="relu") == "output"
    assert ew.combine.needs(op="prod", activation="relu") == "inputs"


@pytest.mark.parametrize(
    ("text", "x", "grad", "slope"),
    [
        ("where(x > 0, sqrt(x), x)", -4, 1, 1),
        ("where(x > 0, sqrt(x), 0)", -1, 1, 0),
        ("sqrt(relu(x))", -1, 1, 0),
        ("relu(x)", -1, np.inf, 0),
        ("log(clamp(x, 0, 1)) + x", -2, 1, 1),
        ("where(x != 0, sin(x) / x, 1)", 0, 1, 0),
        ("maximum(1 / x, 5) * 2", -0.0, 1, 0),
        ("x * detach(x)", 3, 1, 3),
    ],
)
def test_what_is_selected_away_contributes_exactly_zero(text, x, grad, slope):
    op, x = ew.parse(text), np.array([x], np.float32)
    assert op.backward(x, grad=grad) == (slope,)
    assert ew.grad(op)(x) == slope
    assert np.isfinite(ew.grad(ew.grad(op))(x))


def test_a_product_has_the_right_gradients_at_zero():
    assert ew.parse("a * b * c").backward([0.0], [2.0], [3.0], grad=1) == (6, 0, 0)


def test_grad_to_any_order_and_in_any_argument(rng):
    x, y = normal(rng, 4, 1, dtype=float), normal(rng, 5, dtype=float)
    op = ew.parse("sin(x * y)")
    for _ in range(4):
        op = ew.grad(op, "x")
    assert_allclose(op(x, y), y**4 * np.sin(x * y), rtol=1e-12)
    mixed = ew.grad(ew.grad(lambda x, y: x * x * y + y, "x"), "y")
    assert_array_equal(mixed(x, y), np.broadcast_to(2 * x, (4, 5)))
    assert_same_bits(ew.grad(ew.add)(x, y), np.ones((4, 5)))
    assert ew.grad(ew.prelu, "weight")(np.ones((2, 3, 4)), np.ones(3)).shape == (2, 3, 4)


def test_grad_inside_a_formula_holds_the_other_arguments_still():
    partial = ew.grad(lambda x, y: x * y * y, "x")
    op = ew.fuse(lambda t: partial(t, t))
    assert (op(3.0), ew.grad(op)(3.0)) == (9, 6)
    assert ew.grad(lambda x: (x * x, 3 * x))(2.0) == (4, 3)


@pytest.mark.parametrize(
    ("formula", "reference", "shapes"),
    [
        (lambda a, b: (a * a, a * b), None, [(4, 1), (5,)]),
        (
            lambda a, b: (a * b, a / b, a > b),
            lambda a, b: (a * b, a / b, 0 * a * b),
            [(4, 5), (5,)],
        ),
        (
            lambda a, b: ew.swiglu(a + b),
            lambda a, b: torch.nn.functional.silu((a + b)[..., :35]) * (a + b)[..., 35:],
            [(9, 70), (70,)],
        ),
        (
            lambda a, b: ew.glu(a * b, interleaved=True),
            lambda a, b: (a * b)[..., ::2] * (a * b)[..., 1::2].sigmoid(),
            [(9, 70), (9, 1)],
        ),
        (lambda a, b: ew.split(a, 3)[1] * b, lambda a, b: a[:, 2:4] * b, [(5, 6), (2,)]),
        (
            lambda a, b: (a * a, ew.split(a, 2)[0] * ew.split(b, 4)[3]),
            lambda a, b: (a * a, a[:, :3] * b[9:]),
            [(5, 6), (12,)],
        ),
        (lambda a, b: ew.split(a, 2)[0] * a * b, lambda a, b: a[:, :1] * a * b, [(5, 2), ()]),
    ],
)
def test_tuples_and_pieces_against_autograd(rng, formula, reference, shapes):
    op, arrays = ew.fuse(formula), [normal(rng, *shape, dtype=float) for shape in shapes]
    outputs = op(*arrays)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    grads = tuple(normal(rng, *output.shape, dtype=float) for output in outputs)
    expected = autograd(reference or formula, arrays, grads)
    assert_all_close(op.backward(*arrays, grad=grads), expected)
    out = tuple(np.ones_like(array) for array in arrays)
    op.backward(*arrays, grad=grads, out=out, accumulate=2)
    assert_all_close(out, [item + 2 for item in expected])


def test_an_output_may_have_no_gradient():
    assert ew.fuse(lambda x: (x * 2, x * 3)).backward([1.0], grad=(None, 1.0)) == (3,)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sums_of_16_bit_gradients_are_wide(dtype):
    x = np.ones((4096, 1), dtype)
    (db,) = ew.add.backward(x, x[0], grad=x, wrt="other")
    assert_same_bits(db, np.array([4096], dtype))


@pytest.mark.parametrize("shape", [(20_000_000, 2), (2, 20_000_000), (40_000_000, 1)])
def test_long_sums_do_not_stall(shape):
    x = np.ones(shape, np.float32)
    bias = np.ones([1 if extent > 2 else extent for extent in shape], np.float32)
    (db,) = ew.add.backward(x, bias, grad=x, wrt="other")
    assert (db == max(shape)).all()


def test_an_empty_batch_gives_a_bias_gradient_of_zeros():
    x, bias = np.empty((0, 5), np.float32), np.ones(5, np.float32)
    dx, db = ew.multiply.backward(x, bias, grad=x)
    assert (dx.shape, db.tolist()) == ((0, 5), [0] * 5)
    ew.multiply.backward(x, bias, grad=x, wrt="other", out=db.fill(3) or db, accumulate=2)
    assert db.tolist() == [6] * 5
