"""Choosing and limiting values."""

from typing import Any

from eltwise.errors import ArgumentError
from eltwise.graph import primitives as prim
from eltwise.graph import symbol
from eltwise.graph.primitives import as_float, only_where, with_slopes
from eltwise.graph.symbol import Symbol, Value, rounded_like
from eltwise.graph.trace import require_order
from eltwise.ops.define import Bound, builtin


@builtin(Bound.EXACT)
def where(condition: Symbol, x: Symbol, other: Symbol) -> Symbol:
    """`x` where the condition is non-zero, else `other`. The branch not taken gets exactly 0."""
    return symbol.where(condition, x, other)


@builtin(Bound.EXACT)
def select(
    cond: Symbol, if_true: Symbol, if_false: Symbol, value: Value = 0.0, epsilon: Value = 1e-5
) -> Symbol:
    """`if_true` where `|cond - value| < epsilon` in the type of `cond`, else `if_false`."""
    cond = as_float(cond)
    distance = abs(cond - rounded_like(value, cond))
    return symbol.where(distance.astype(distance.dtype) < epsilon, as_float(if_true), if_false)


@builtin(Bound.EXACT)
def clamp(
    x: Symbol, min: Symbol | None = None, max: Symbol | None = None, *, grad_at_bounds: bool = True
) -> Symbol:
    """`x` limited to `[min, max]`. At a bound the slope is 1, or 0 without `grad_at_bounds`.

    Numbers with min > max are an error; where arrays cross, the result is `max`.
    """
    if min is None and max is None:
        raise ArgumentError("`min` and `max` are both None. Give at least one bound.")
    if min is not None and max is not None:
        require_order(min, max, "a lower bound `min` exceeds its `max`. Swap them.")
    value = as_float(x)
    tests = []
    slopes = []
    if min is not None:
        value = prim.maximum(value, min)
        raised = x < min if grad_at_bounds else x <= min
        tests.append(x >= min if grad_at_bounds else ~raised)
        slopes.append((min, only_where(raised if max is None else raised & (min < max))))
    if max is not None:
        value = prim.minimum(value, max)
        lowered = x > max if grad_at_bounds else x >= max
        tests.append(x <= max if grad_at_bounds else ~lowered)
        slopes.append((max, only_where(lowered if min is None else lowered | (max < min))))
    is_inside = tests[0] & tests[1] if len(tests) == 2 else tests[0]
    return with_slopes(value, (x, only_where(is_inside)), *slopes)


def clamp_like_hosts(x: Value, min: Value | None = None, max: Value | None = None) -> Any:
    """In NumPy and PyTorch crossed numbers are no error: the upper one wins."""
    # Only plain numbers are checked, and this no longer is one.
    return clamp(x, None if min is None else prim.shaped_like(min), max)
