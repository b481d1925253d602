"""Slopes at kinks against PyTorch, and second derivatives against mpmath."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional

import eltwise as ew
from tools.accuracy.cases import CASES
from tools.accuracy.maths import mp
from tools.accuracy.peers import run_torch, torch_function

DIFFERENTIABLE = [label for label, case in CASES.items() if case.slopes]
KINKS = [-3.0, -1.0, -0.5, -0.0, 0.0, 0.5, 1.0, 3.0, 6.0]
WITH_KINKS = """abs sign copysign maximum minimum fmax fmin clamp hypot atan2 logaddexp fmod
    remainder relu relu6 leaky_relu prelu hardtanh hardsigmoid hardswish hardshrink
    softshrink elu selu celu softplus logsigmoid softsign silu gelu mish tanhshrink
    floor ceil trunc round where"""


@pytest.mark.parametrize(
    "label",
    [label for label, c in CASES.items() if c.name in WITH_KINKS.split() and torch_function(c)],
)
def test_slopes_at_kinks_are_pytorchs(label):
    case = CASES[label]
    args = list(np.array(list(itertools.product(KINKS, repeat=len(case.arguments)))).T.copy())
    value, *slopes = run_torch(torch_function(case), args)
    for got, expected in zip(case.run(*args)[1:], slopes, strict=True):
        has_slope = ~np.isnan(value + expected)
        np.testing.assert_allclose(got[has_slope], expected[has_slope], rtol=1e-7, atol=1e-14)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("threshold", (0.5, 7.0)),
        ("hardtanh", (-0.5, 3.0)),
        ("hardshrink", (1.0,)),
        ("softshrink", (1.0,)),
        ("softshrink", (0.0,)),
        ("leaky_relu", (0.3,)),
        ("elu", (0.3,)),
        ("celu", (0.3,)),
        ("softplus", (2.0,)),
        ("clamp", (-0.5, 3.0)),
        ("clamp", (1.0, 1.0)),
    ],
)
def test_slopes_at_kinks_that_settings_move_are_pytorchs(name, settings):
    x, namesake = np.array(KINKS), getattr(functional, name, None) or getattr(torch, name)
    value, slope = run_torch(lambda x: namesake(x, *settings), [x])
    np.testing.assert_allclose(getattr(ew, name)(x, *settings), value, rtol=1e-7)
    np.testing.assert_allclose(ew.grad(getattr(ew, name))(x, *settings), slope, rtol=1e-6)


def _difference(case, point, position, step):
    """One-sided slopes, in one argument, of the reference's slopes. NaN where there are none."""
    exact = [mp.mpf(number) for number in point]
    moved = [number + step * (index == position) for index, number in enumerate(exact)]
    try:
        before, after = case.reference(*exact), case.reference(*moved)
    except ZeroDivisionError:
        return np.full(len(point), np.nan)
    changes = [float((mp.mpf(b) - a) / step) for a, b in zip(before, after, strict=True)]
    return np.array(changes[1:]) if mp.isfinite(before[0]) else np.full(len(point), np.nan)


def _points(case):
    """Ordinary points, and those where an abs or a maximum inside a formula changes sides."""
    count = len(case.arguments)
    firsts = [0, 1, -1, 0.3, -0.3, 0.5, 0.8, 1.7, -2, -2.6, 5.5, -9, 25, -25]
    others = [[0.7, 0.9, 0.4], [-1.3, 0.6, 1.1], [1, 1, 2], [0.25, 2, 0.5], [0, 1.5, 0.3]]
    points = {(x, *rest[: count - 1]) for x in firsts for rest in others}
    inside = {name: case.ranges.get(name, (-np.inf, np.inf)) for name in case.arguments}
    return [
        point
        for point in sorted(points)
        if all(low < x < high for x, (low, high) in zip(point, inside.values(), strict=True))
        and (case.name != "hardtanh" or point[1:2] <= point[2:])
    ]


@pytest.mark.parametrize("label", DIFFERENTIABLE)
def test_second_derivatives_match_differences_of_the_reference(label):
    case, step = CASES[label], mp.mpf(2) ** -70
    names, points = case.arguments, _points(CASES[label])
    pairs = [ew.grad(ew.grad(case.op, inner), outer) for outer in names for inner in names]

    @ew.fuse
    def hessian(*args):
        named = dict(zip(names, args, strict=True), **case.options)
        return tuple(op(**named) for op in pairs)

    got = np.reshape(hessian(*np.array(points, float).T.copy()), (len(names), len(names), -1))
    checked = 0
    for index, point in enumerate(points):
        right, left = (
            np.array([_difference(case, point, position, side) for position in range(len(names))])
            for side in (step, -step)
        )
        # At a kink the two sides differ, or both show a jump.
        if (abs(right) < 1e18).all() and np.allclose(right, left, rtol=1e-12, atol=1e-15):
            np.testing.assert_allclose(got[..., index], right, 1e-11, 1e-14, err_msg=str(point))
            checked += 1
    assert checked >= 3
