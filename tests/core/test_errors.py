"""Bad input names the op, the argument and the remedy, and nothing is written."""

import math

import numpy as np
import pytest

import eltwise as ew
from tests.helpers import snake

X = np.ones((2, 3), np.float32)
READ_ONLY = X.copy()
READ_ONLY.flags.writeable = False


class Foreign:
    shape = (3,)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: snake(X, np.ones(2)), ValueError, r"snake: .*`x` \(2, 3\).*`alpha` \(2,\).*None"),
        (lambda: ew.exp(X.astype(complex)), TypeError, "exp: `x` has type complex128.*astype"),
        (lambda: ew.exp(["a"]), TypeError, "exp: `x` has type <U1"),
        (lambda: ew.exp([[1], [1, 2]]), TypeError, "exp: `x` is not a rectangular"),
        (lambda: ew.exp((1.0, 2.0)), TypeError, "exp: `x` is a tuple. Pass an array"),
        (lambda: ew.exp(None), TypeError, "exp: `x` is a NoneType"),
        (lambda: ew.exp({}), TypeError, "exp: `x` is a dict"),
        (lambda: ew.exp(1j), TypeError, "exp: `x` is a complex"),
        (lambda: ew.exp(Foreign()), TypeError, r"exp: `x` is a .*Foreign.*numpy.asarray\(x\)"),
        (lambda: ew.add(X, 10**400), TypeError, "add: `other` is an integer too large"),
        (lambda: ew.exp(), TypeError, r"exp: missing .*'x'.*exp\(x\)"),
        (lambda: ew.relu(X, inplace=True), TypeError, r"relu: .*'inplace'.*relu\(x\)"),
        (lambda: ew.gelu(X, approximate="fast"), ValueError, "gelu: `approximate` is 'fast'.*tanh"),
        (lambda: ew.combine(X, X, op="min"), ValueError, "combine: `op` is 'min'.*'prod'"),
        (lambda: ew.combine(X, X, coeffs=(1,)), ValueError, "combine: `coeffs` must be a pair"),
        (lambda: ew.clamp(X, 2, 1), ValueError, "clamp: .*exceeds"),
        (lambda: ew.clamp(1.0, 2, 1), ValueError, "clamp: .*exceeds"),
        (lambda: ew.parse("clamp(x, a, 1)")(X, 2), ValueError, "formula: .*exceeds"),
        (lambda: ew.hardtanh(X, 2), ValueError, "hardtanh: `min_val` exceeds"),
        (lambda: ew.softshrink(X, -1), ValueError, "softshrink: `lambd` is negative"),
        (lambda: ew.glu(X, 0), TypeError, "glu: .*write dim="),
        (lambda: ew.clamp(X), ValueError, "clamp: .*at least one bound"),
        (lambda: ew.exp(X, dtype="int32"), TypeError, "exp: `dtype` is 'int32'.*float32"),
        (lambda: ew.exp(X, dtype="f8", out=X), ValueError, "exp: `dtype` is float64 but `out`"),
        (lambda: ew.exp(X, out=READ_ONLY), ValueError, "exp: `out`.*read-only.*copy"),
        (lambda: ew.exp(X, out=X[0]), ValueError, r"exp: `out` has shape \(3,\).*\(2, 3\)"),
        (lambda: ew.exp(X, out=X.astype(int)), TypeError, "exp: `out` has type int64"),
        (lambda: ew.exp(X, out=[[0.0] * 3] * 2), TypeError, "exp: `out` is a float.*NumPy array"),
        (lambda: ew.exp(X, out=np.broadcast_to(X[0], (2, 3))), ValueError, "exp: `out`.*broadcast"),
        (lambda: ew.swiglu(X), ValueError, r"swiglu: `x` \(2, 3\) cannot be split into 2"),
        (lambda: ew.exp.backward(X, grad=X.T), ValueError, r"exp: `grad` has shape \(3, 2\)"),
        (lambda: ew.exp.backward(X, grad=None), TypeError, "exp: `grad` is None"),
        (lambda: ew.exp.backward(X, grad=X, wrt="y"), ValueError, r"exp: `wrt` holds 'y'.*\['x'\]"),
        (lambda: ew.exp.backward(X, grad=X, accumulate=1), ValueError, "`accumulate` needs `out`"),
        (lambda: ew.add.backward(X, X, grad=X, out=(X,)), ValueError, "`out` must be a tuple of 2"),
        (lambda: ew.add.backward(X, 1, grad=X, out=(None, X)), ValueError, "gets no gradient"),
        (lambda: ew.add.backward(X, X, grad=1, out=(X, X)), ValueError, "add: .*share memory"),
        (
            lambda: ew.silu.backward(grad=X, output=X),
            ValueError,
            "silu: .*`output` alone. Pass `x`",
        ),
        (
            lambda: ew.exp.backward(X, grad=X, output=X.T),
            ValueError,
            "`output` must be the forward",
        ),
        (lambda: ew.fuse(lambda x, out: x), ValueError, "`out` collides.*Rename"),
        (lambda: ew.fuse(lambda x: x, static=["n"]), ValueError, "`static` names 'n'"),
        (lambda: ew.fuse(lambda x, n: x, static="n")(X, [1]), TypeError, "`n` is static.*hashable"),
        (lambda: ew.fuse(lambda x, w=X: x * w)(X), TypeError, "default of `w` is an array"),
        (lambda: ew.fuse(3), TypeError, "fuse needs a function"),
        (lambda: ew.grad(snake, "beta"), ValueError, r"snake has no argument 'beta'.*'alpha'"),
        (lambda: ew.set_num_threads(0), ValueError, "from 1 up"),
        (lambda: ew.fuse(lambda *xs: sum(xs))(*[X] * 600), ValueError, "limit is 512"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert isinstance(caught.value, ew.EltwiseError)
    assert (X == 1).all()


def test_a_call_that_worked_is_still_checked_the_next_time():
    out = np.zeros_like(X)
    ew.clamp(X, 0, 0, out=out)
    with pytest.raises(ew.ArgumentError, match="exceeds"):
        ew.clamp(X, 2, 1, out=out)
    out.flags.writeable = False
    with pytest.raises(ew.ArgumentError, match="read-only"):
        ew.clamp(X, 0, 1, out=out)
    assert not out.any()


def test_nothing_is_written_if_a_later_output_is_bad():
    first = np.zeros_like(X)
    with pytest.raises(ew.ArgumentError, match="result 1"):
        ew.fuse(lambda x: (x + 1, x + 2))(X, out=(first, READ_ONLY))
    assert not first.any()


def test_a_python_branch_names_the_line_and_the_remedy():
    @ew.fuse
    def leaky(x, slope):
        if x > 0:
            return x
        return slope * x

    with pytest.raises(ew.TraceError) as caught:
        leaky(X, 0.1)
    first, line, remedy = str(caught.value).splitlines()
    number = leaky.formula.function.__code__.co_firstlineno + 2
    assert first.startswith(f"leaky (test_errors.py:{number}) uses `if`")
    assert first.endswith("computed from `x`.")
    assert line == "    if x > 0:"
    assert "ew.where(x > 0, a, b)" in remedy


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x, n: max(x, 0), "ew.maximum"),
        (lambda x, n: (x > 0) and (x < 1), "&"),
        (lambda x, n: 0 < x < 1, "&"),
        (lambda x, n: x > 0 & x < 1, "bind tighter"),
        (lambda x, n: x if n else -x, "static"),
        (lambda x, n: sum(x for _ in range(n)), "static"),
        (lambda x, n: x in {1, 2}, "Python number"),
        (lambda x, n: math.exp(x), "ew.exp for math.exp"),
        (lambda x, n: x * X, "array that is not one of its arguments"),
        (lambda x, n: X * x, "array that is not one of its arguments"),
        (lambda x, n: x + ew.exp(X), "array that is not one of its arguments"),
        (lambda x, n: x[0], "ew.split"),
        (lambda x, n: np.asarray(x), "one element at a time"),
        (lambda x, n: x / x.sum(), r"\.sum"),
        (lambda x, n: x - np.mean(x), "np.mean"),
        (lambda x, n: np.exp(x, out=x), "out="),
        (lambda x, n: x.astype(int), "trunc"),
        (lambda x, n: None, "Return a value"),
        (lambda x, n: ew.exp.backward(x, grad=x), "ew.grad"),
    ],
)
def test_untraceable_code(formula, message):
    with pytest.raises(ew.TraceError, match=message):
        ew.fuse(formula)(X, 2)
