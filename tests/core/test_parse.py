"""Formulas given as text."""

import inspect

import numpy as np
import pytest

import eltwise as ew
from tests.helpers import assert_same_bits, normal


def test_arguments_are_in_order_of_first_appearance(rng):
    op = ew.parse("silu(gate) * up + gate")
    assert list(inspect.signature(op).parameters) == ["gate", "up"]
    gate, up = normal(rng, 20), normal(rng, 20)
    assert_same_bits(op(gate, up=up), ew.silu(gate) * up + gate)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x ** 2 + 7 // x - 7 % x", -2),
        ("where((x > 1) & ~(x == 3), pi, inf)", np.pi),
        ("clamp(x, min=None, max=1.5, grad_at_bounds=False)", 1.5),
        ("combine(x, x, op='prod', coeffs=(2, -1))", -8),
        ("\ufeff  x +\r\n 1  # one more\r\n", 3),
        ("x + 1, x - 1", (3, 1)),
        ("(x + 1, x - 1)", (3, 1)),
        ("x * 9 ** 9 ** 9 ** 9", np.inf),
        ("x + 1 / 0", np.inf),
        (" + ".join(["x"] * 900), 1800),
    ],
    ids=lambda value: str(value)[:30],
)
def test_values(text, expected):
    assert ew.parse(text)(2.0) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "write an expression"),
        ("x +", "invalid syntax"),
        ("x] + [y", "write an expression"),
        ("x\0", "null bytes|not text"),
        ("gleu(x)", "Did you mean g"),
        ("max(x, 0)", "Did you mean maximum"),
        ("y = x + 1", r"\?$"),
        ("exp(x, y)", "calls exp wrongly"),
        ("exp(x, out=y)", "calls exp wrongly"),
        ("exp(**x)", "calls exp wrongly"),
        ("x if x > 0 else 0", "where"),
        ("0 < x < 1", "&"),
        ("x and y", "&"),
        ("np.exp(x)", "bare name"),
        ("__import__('os')", "unknown function"),
        ("x.__class__", "cannot hold"),
        ("x[0]", "cannot hold"),
        ("lambda: x", "cannot hold"),
        ("(y := x)", "cannot hold"),
        ("x << 2", "cannot hold"),
        ("x + 'a'", "cannot hold"),
        ("x * 1j", "cannot hold"),
        ("x + 1" + "0" * 400, "too large"),
        ("-" * 5000 + "x", "deep"),
        ("(" * 5000 + "x" + ")" * 5000, "nested"),
        ("x**" * 10_000 + "x", "deep"),
        ("x+" * 10**6, "limit is 50,000"),
    ],
    ids=lambda value: value[:20],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(ew.ParseError, match=message):
        ew.parse(text)
