"""Calls that every host must answer as NumPy's arrays are answered, which other tests hold to
independent references."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import eltwise as ew
from eltwise.calls.formula import leaves_of, map_leaves
from tests.helpers import normal, snake


@ew.fuse
def several(x, scale, shift):
    return x * scale, ew.exp(scale), x > 0, shift * 2


@ew.fuse
def overlapping(x):
    a, b = ew.split(x, 2)
    even, _ = ew.split(x, 2, interleaved=True)
    return a * ew.sin(b) + even, x * x


@ew.fuse
def quarter(x, weight):
    top, _ = ew.split(x * weight, 2, axis=0)
    return ew.tanh(ew.split(top, 3)[1])


@ew.fuse(static="n")
def power_sum(terms, n=2, *, scale=1.0):
    return sum(term**n for term in terms) * ew.sqrt(1 - scale / 3)


class Case(NamedTuple):
    op: Any
    args: tuple  # a list stands for a float32 array of that shape
    kwargs: dict = {}  # noqa: RUF012
    wrt: Any = None

    def arguments(self, rng):
        def array(item):
            return normal(rng, *item) if isinstance(item, list) else item

        return map_leaves(array, (self.args, self.kwargs))


_RAMP = np.linspace(-3, 3, 72).reshape(6, 12)
CASES = {
    "plain": Case(ew.gelu, ([6, 12],), {"approximate": "tanh"}),
    "broadcast": Case(snake, ([4, 6, 12], [6, 1])),
    "both broadcast": Case(ew.multiply, ([6, 1], [12])),
    "0-d": Case(ew.multiply, ([6, 12], [])),
    "only 0-d": Case(ew.silu, ([],)),
    "empty": Case(ew.multiply, ([0, 12], [12])),
    "constant slope": Case(ew.add, ([6, 12], [12])),
    "flat": Case(ew.floor, ([6, 12],)),
    "number": Case(ew.leaky_relu, ([6, 12], 0.2), wrt=("negative_slope", "x")),
    "default number": Case(ew.elu, ([6, 12],), wrt="alpha"),
    "keyword": Case(ew.clamp, ([6, 12],), {"min": [12], "max": 5.0}, wrt=("min",)),
    "per channel": Case(ew.prelu, ([4, 6, 12], [6])),
    "packed": Case(ew.swiglu, ([6, 12],)),
    "interleaved": Case(ew.geglu, ([6, 12],), {"interleaved": True}),
    "packed rows": Case(ew.glu, ([6, 12],), {"dim": 0}),
    "interleaved rows": Case(ew.glu, ([6, 12],), {"dim": 0, "interleaved": True}),
    "overlapping views": Case(overlapping, ([6, 12],)),
    "piece of a piece": Case(quarter, ([6, 12], [12])),
    "several results": Case(several, ([6, 12], [12], 1.5)),
    "tuple and static": Case(power_sum, (([6, 12], [12], 2.0), 3), {"scale": 0.5}),
    "condition": Case(ew.where, (_RAMP > 0, [6, 12], [12])),
    "bytes": Case(ew.multiply, (_RAMP.astype(np.int8), [12])),
    "float16": Case(snake, (_RAMP.astype(np.float16), np.float16([1.5] * 12))),
    "bfloat16": Case(ew.multiply, (_RAMP.astype(ml_dtypes.bfloat16), [12])),
    "derivative": Case(ew.grad(snake, "alpha"), ([6, 12], np.linspace(1, 2, 12, dtype="f"))),
    "text": Case(ew.parse("silu(gate) * up"), ([6, 12], [6, 12])),
}


def check(case, wrap, unwrap, ulps, seed=0):
    """`wrap` makes the host's array of one of NumPy's, and `unwrap` checks and undoes that."""
    rng = np.random.default_rng(seed)
    args, kwargs = case.arguments(rng)

    def wrapped(value):
        return map_leaves(lambda x: wrap(x) if isinstance(x, np.ndarray) else x, value)

    def compare(function, **options):
        expected = function(*args, **kwargs, **options)
        actual = function(*wrapped(args), **wrapped(kwargs | options))
        assert map_leaves(_is_none, actual) == map_leaves(_is_none, expected)
        for ours, theirs in zip(leaves_of(actual), leaves_of(expected), strict=True):
            if theirs is not None:
                assert_close(unwrap(ours), theirs, ulps)
        return expected

    def grad_like(y):
        return None if y.dtype == bool else normal(rng, *y.shape)

    results = compare(case.op)
    compare(case.op, dtype=np.dtype("float16"))
    compare(case.op.backward, grad=map_leaves(grad_like, results), wrt=case.wrt)
    compare(case.op.backward, grad=map_leaves(lambda _: 1.0, results), wrt=case.wrt)


def _is_none(value):
    return value is None


def assert_close(actual, expected, ulps):
    assert actual.shape == expected.shape
    # A number's gradient is float64, or as near to that as the host has.
    assert actual.dtype == expected.dtype or (expected.shape, expected.dtype) == ((), float)
    if expected.dtype == bool:
        assert (actual == expected).all()
        return
    is_narrow = expected.dtype.itemsize == 2
    tolerance = float(ml_dtypes.finfo(expected.dtype).eps) if is_narrow else ulps * 2.0**-23
    actual, expected = actual.astype(float), expected.astype(float)
    scale = abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
