"""Losses and scores of each element. None takes a mean or a sum."""

from eltwise.graph import primitives as prim
from eltwise.graph.primitives import only_where, with_slopes
from eltwise.graph.symbol import Symbol, Value, where
from eltwise.ops.define import Bound, builtin, scaled


@builtin(Bound.ACTIVATION)
def binary_cross_entropy(x: Symbol, target: Symbol, *, min_log: Value = -100.0) -> Symbol:
    """`-target ln(x) - (1 - target) ln(1 - x)`, each logarithm being at least `min_log`.

    Where that floor applies, the slope is PyTorch's `(x - target) * 1e12`. `min_log=-inf` lifts it.
    """
    logs = prim.log(x), prim.log1p(-x)
    if_one, if_zero = (prim.maximum(logarithm, min_log) for logarithm in logs)
    is_floored = (logs[0] < min_log) | (logs[1] < min_log)
    spread = abs(x * (1 - x))
    # A right answer at 0 or 1 is 0/0 here, and its limit is ±1.
    slope = where((x == target) & (spread == 0), 1 - 2 * x, (x - target) / spread)
    weights = only_where(logs[0] < min_log, target) + only_where(logs[1] < min_log, 1 - target)
    return with_slopes(
        scaled(target, -if_one) + scaled(1 - target, -if_zero),
        (x, where(is_floored, (x - target) * 1e12, slope)),
        (target, if_zero - if_one),
        (min_log, -weights),
    )


@builtin(Bound.ACTIVATION)
def binary_cross_entropy_with_logits(x: Symbol, target: Symbol) -> Symbol:
    """`binary_cross_entropy(sigmoid(x), target)` with no floor, accurate for any x."""
    value = scaled(where(x < 0, -target, 1 - target), x) + prim.softplus_excess(x)
    slope = (1 - target) * prim.sigmoid(x) - target * prim.sigmoid_complement(x)
    return with_slopes(value, (x, slope), (target, -x))


@builtin(Bound.EXACT)
def boolean_accuracy(x: Symbol, target: Symbol) -> Symbol:
    """Whether `x >= 0.5` agrees with `target >= 0.5`."""
    return ~((x >= 0.5) ^ (target >= 0.5))


@builtin(Bound.EXACT)
def boolean_false_negative(x: Symbol, target: Symbol) -> Symbol:
    """Whether `target >= 0.5` although not `x >= 0.5`."""
    return ~(x >= 0.5) & (target >= 0.5)


@builtin(Bound.EXACT)
def boolean_false_positive(x: Symbol, target: Symbol) -> Symbol:
    """Whether `x >= 0.5` although not `target >= 0.5`."""
    return (x >= 0.5) & ~(target >= 0.5)
