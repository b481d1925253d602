"""Activations made of straight or quadratic pieces. At kinks they have PyTorch's slopes."""

from eltwise.graph import primitives as prim
from eltwise.graph.primitives import as_float, only_where, per_channel, with_slopes
from eltwise.graph.symbol import Symbol, Value, rounded_like, where
from eltwise.graph.trace import require_order
from eltwise.ops.define import Bound, builtin, scaled


@builtin(Bound.EXACT)
def relu(x: Symbol) -> Symbol:
    """`max(x, 0)`. The slope at 0 is 0."""
    y = prim.maximum(x, 0)
    return with_slopes(y, (x, only_where(~(y <= 0))))


@builtin(Bound.EXACT)
def relu6(x: Symbol) -> Symbol:
    """`min(max(x, 0), 6)`. The slope at 0 and 6 is 0."""
    y = prim.minimum(prim.maximum(x, 0), 6)
    return with_slopes(y, (x, only_where(~((y <= 0) | (y >= 6)))))


@builtin(Bound.EXACT)
def squared_relu(x: Symbol) -> Symbol:
    """`max(x, 0)²`."""
    return prim.integer_power(relu(x), 2)


@builtin(Bound.ACTIVATION)
def leaky_relu(x: Symbol, negative_slope: Symbol = 0.01) -> Symbol:  # type: ignore[assignment]
    """`x` if x > 0, else `negative_slope * x`. The slope at 0 is `negative_slope`."""
    return with_slopes(
        where(x > 0, x, scaled(negative_slope, x, -1)),
        (x, where(x > 0, 1, negative_slope)),
        (negative_slope, only_where(~(x > 0), x)),
    )


@builtin(Bound.EXACT)
def prelu(x: Symbol, weight: Symbol) -> Symbol:
    """`x` if x > 0, else `weight * x`, a 1-D weight along axis 1. Its slope at 0 is `weight`."""
    return leaky_relu(x, per_channel(weight, x))  # type: ignore[no-any-return]


@builtin(Bound.EXACT)
def hardtanh(x: Symbol, min_val: Value = -1.0, max_val: Value = 1.0) -> Symbol:
    """`x` limited to `[min_val, max_val]`. The slope at a bound is 0."""
    require_order(min_val, max_val, "`min_val` exceeds `max_val`. Swap them.")
    low, high = rounded_like(min_val, x), rounded_like(max_val, x)
    y = prim.minimum(prim.maximum(x, low), high)
    inside = ~((y <= low) | (y >= high))
    return with_slopes(
        y, (x, only_where(inside)), (min_val, only_where(x < low)), (max_val, only_where(x > high))
    )


@builtin(Bound.ACTIVATION)
def hardsigmoid(x: Symbol) -> Symbol:
    """`relu6(x + 3) / 6`. The slope at ±3 is 0."""
    return with_slopes(relu6(x + 3) * (1 / 6), (x, only_where(abs(x) < 3, 1 / 6)))


@builtin(Bound.ACTIVATION)
def hardswish(x: Symbol) -> Symbol:
    """`x * hardsigmoid(x)`. The slope is 0 at -3 and 1 at 3."""
    slope = only_where(~(x <= -3), where(x >= 3, 1, (x + 1.5) * (1 / 3)))
    return with_slopes(prim.maximum(x, -3) * hardsigmoid(x), (x, slope))


@builtin(Bound.EXACT)
def hardshrink(x: Symbol, lambd: Value = 0.5) -> Symbol:
    """`x` if |x| > lambd, else 0. The slope at ±lambd is 0."""
    return where(abs(x) <= lambd, 0, x)


@builtin(Bound.ACTIVATION)
def softshrink(x: Symbol, lambd: Value = 0.5) -> Symbol:
    """`x` moved towards 0 by `lambd`, but not past it. The slope at ±lambd is 0."""
    require_order(0, lambd, "`lambd` is negative. Pass a number from 0 up.")
    return where(abs(x) <= lambd, 0, x - prim.copysign(1, x) * lambd)


@builtin(Bound.EXACT)
def threshold(x: Symbol, threshold: Symbol, value: Symbol) -> Symbol:
    """`x` if x > threshold, else `value`. The slope at the threshold is 0."""
    return where(x <= threshold, value, as_float(x))
