"""Random formulas, shapes, strides and types, against float64 PyTorch. Each seed is one case."""

import os

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import eltwise as ew
from eltwise.calls import gradients
from eltwise.graph.primitives import PRIMITIVES

SEEDS = range(int(os.environ.get("ELTWISE_TEST_SEEDS", "120")))
TYPES = [np.float64, np.float32, np.float32, np.float16, ml_dtypes.bfloat16, ">f4", np.int8, bool]
UNARY = """sin cos tanh erf erfc atan asinh sigmoid silu gelu mish elu selu softplus softsign
    logsigmoid tanhshrink relu leaky_relu hardswish hardtanh abs"""
EXTENTS = [1, 2, 3, 5, 7, 16, 17, 33, 64, 130]


def library(namespace):
    """Ours or PyTorch's function of a name."""
    return lambda name: getattr(namespace, name, None) or getattr(F, name)


# Each takes the library and two values, and keeps results near 1, so that errors stay comparable.
# Thresholds are exact in every type, since they are rounded to that of the value that they meet.
STEPS = [
    *(lambda f, a, b, name=name: f(name)(a) for name in UNARY.split()),
    lambda f, a, b: a + b,
    lambda f, a, b: a - 0.5 * b,
    lambda f, a, b: a * f("tanh")(b),
    lambda f, a, b: a / (1 + b * b),
    lambda f, a, b: f("exp")(-a * a),
    lambda f, a, b: f("expm1")(f("sin")(a)),
    lambda f, a, b: f("log")(1 + a**2),
    lambda f, a, b: f("log1p")(f("sigmoid")(a)),
    lambda f, a, b: f("sqrt")(2 + f("cos")(a)),
    lambda f, a, b: f("pow")(1.5 + f("sin")(a), f("sigmoid")(b) - 0.3),
    lambda f, a, b: f("hypot")(a, 2 + f("sin")(b)),
    lambda f, a, b: f("atan2")(a, 2 + f("sin")(b)),
    lambda f, a, b: f("logaddexp")(a, b),
    lambda f, a, b: f("maximum")(a, b + 0.3),
    lambda f, a, b: f("where")(a > 0.125, b, -a),
    lambda f, a, b: f("clamp")(a, -0.75, 0.875),
]


def random_formula(rng):
    program = [
        (rng.integers(len(STEPS)), *rng.integers(3 + n, size=1)) for n in range(rng.integers(2, 9))
    ]

    def formula(f, a, b, c):
        values = [c * 1.0, b * 1.0, a * 1.0]
        for step, other in program:
            values.append(STEPS[step](f, values[-1], values[other]))
        return values[-1] * f("cos")(0.3 * b) + 0.1 * a * c

    return formula


def random_array(rng, shape, dtype):
    """Values in a random view: transposed, stepped, reversed and offset."""
    steps = rng.choice([1, 1, 1, 1, 2, 3, -1, -2], len(shape))
    order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
    whole = rng.standard_normal([shape[axis] * abs(steps[axis]) for axis in order])
    stored = np.asarray(whole > 0 if dtype is bool else whole * 1.5).astype(dtype)
    return stored.transpose(np.argsort(order))[(..., *(slice(None, None, step) for step in steps))]


def random_arrays(rng):
    shape = rng.choice(EXTENTS, rng.integers(0, 5))
    while shape.prod() > 200_000:
        shape = shape[1:]
    arrays = []
    for index in range(3):
        own = np.where(rng.random(len(shape)) < 0.3, 1, shape)[rng.integers(2) :]
        choices = TYPES[: 6 if index == 0 else None]  # the first is differentiated twice
        arrays.append(random_array(rng, own, choices[rng.integers(len(choices))]))
    return arrays


def assert_near(actual, expected, scale, compute_eps):
    stored = ml_dtypes.finfo(actual.dtype.newbyteorder("="))
    expected = expected.detach().numpy()
    assert actual.shape == expected.shape
    ulp = float(stored.eps) * np.maximum(abs(expected), float(stored.tiny))
    allowed = ulp + 100 * compute_eps * scale.detach().numpy()
    assert (abs(actual.astype(float) - expected) <= allowed).all()


def check_case(seed):
    rng = np.random.default_rng(seed)
    formula, arrays = random_formula(rng), random_arrays(rng)
    op = ew.fuse(lambda a, b, c: formula(library(ew), a, b, c))
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    g = random_array(rng, shape, np.float32)
    eps = np.finfo(float if any(array.dtype == float for array in arrays) else np.float32).eps

    # Expanded, so that autograd gives each element's derivative.
    tensors = [torch.tensor(x.astype(float)).expand(shape).requires_grad_() for x in arrays]
    y = formula(library(torch), *tensors)
    slopes = torch.autograd.grad(y.sum(), tensors, create_graph=True)
    curvatures = torch.autograd.grad(slopes[0].sum(), tensors, materialize_grads=True)
    scale = 1 + sum(item.abs() for item in (y, *tensors, *slopes, *curvatures))

    assert_near(op(*arrays), y, scale, eps)
    weights = torch.tensor(g.astype(float))
    for array, actual, slope in zip(arrays, op.backward(*arrays, grad=g), slopes, strict=True):
        if array.dtype.kind in "ib":
            assert actual is None
            continue
        expected, bound = (
            x.sum_to_size(array.shape) for x in (slope * weights, scale * weights.abs())
        )
        assert_near(actual, expected, bound, eps)
    index = rng.integers(3)
    assert_near(ew.grad(ew.grad(op, "a"), "abc"[index])(*arrays), curvatures[index], scale, eps)


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_two_derivatives(seed):
    check_case(seed)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_many_sums_of_large_arrays_are_exact(seed):
    """Small integers, so that any order of summing gives the same, and no term can go missing."""
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet([1.5] * rng.integers(2, 5))
    shape = np.maximum(10 ** (rng.uniform(3, 6) * shares), 2).astype(int)

    def integers(shape):
        view = random_array(rng, shape, np.float32) if rng.random() < 0.3 else np.empty(shape, "f4")
        view[...] = rng.integers(-2, 3, shape)
        return view

    x, g = integers(shape), integers(shape)
    others = [integers(np.where(rng.random(len(shape)) < 0.4, 1, shape)) for _ in range(4)]
    dx, *sums = ew.parse("x * (a + b + c + d)").backward(x, *others, grad=g)
    assert np.array_equal(dx, g * sum(others))
    for actual in sums:
        axes = tuple(np.flatnonzero(actual.shape != shape))
        assert np.array_equal(actual, (g * x).sum(axes, keepdims=True))


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("div", lambda a, b, y: [1 / b, -y / b * 1.001]),
        ("atan", lambda x, y: [1 / (1 + y * y)]),
        ("sech_squared", lambda x, y: [-y * ew.tanh(x)]),  # which only a second derivative meets
    ],
)
def test_a_planted_wrong_rule_is_caught(monkeypatch, name, wrong):
    monkeypatch.setattr(PRIMITIVES[name], "partials", wrong)
    monkeypatch.setattr(gradients, "_graphs", gradients._graphs.__wrapped__)
    with pytest.raises(AssertionError):
        list(map(check_case, range(120)))
