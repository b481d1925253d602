"""The LBANN operators that differ from our built-ins: in type, at a kink, or for NaN.

Where LBANN's devices disagree, these follow its CPU.
"""

import math

from eltwise.formats.variadic import summed
from eltwise.graph import primitives as prim
from eltwise.graph.dtypes import compute_type
from eltwise.graph.primitives import only_where, with_slopes
from eltwise.graph.symbol import Symbol, Value, convert, rounded_like, where
from eltwise.op import fuse
from eltwise.ops.losses import binary_cross_entropy_with_logits
from eltwise.ops.selection import clamp


def indicator(condition: Symbol, *inputs: Value) -> Symbol:
    """1 or 0 in the inputs' type: LBANN has no booleans."""
    return convert(condition, summed(*inputs).dtype)


def is_true(x: Symbol) -> Symbol:
    """Non-zero, and not NaN."""
    return abs(x) > 0


def _quiet_for_zero(x: Symbol, slope: Symbol) -> tuple[Symbol, Symbol]:
    """A pair for `with_slopes`, through which a zero gradient stays zero at an infinite slope.

    The infinity is applied as two finite factors, and so arises only from a non-zero gradient.
    """
    huge = compute_type(slope.dtype).max
    is_infinite = abs(slope) == math.inf
    inner = with_slopes(x, (x, where(is_infinite, huge, 1)))
    return inner, where(is_infinite, prim.copysign(huge, slope), slope)


@fuse
def logical_not(x: Symbol) -> Symbol:
    return indicator(~is_true(x), x)


@fuse
def sign(x: Symbol) -> Symbol:
    return prim.detach(where(is_true(x), prim.copysign(1, x), 0))


@fuse
def reciprocal(x: Symbol) -> Symbol:
    y = 1 / x
    return with_slopes(y, _quiet_for_zero(x, -y * y))


@fuse
def erfinv(x: Symbol) -> Symbol:
    return where(abs(x) >= 1, prim.copysign(math.inf, x), prim.erfinv(x))


@fuse
def sigmoid(x: Symbol) -> Symbol:
    y = prim.sigmoid(x)
    return clamp(y, y.dtype.eps, 1 - y.dtype.eps, grad_at_bounds=False)  # type: ignore[no-any-return]


@fuse
def power(x: Symbol, other: Symbol) -> Symbol:
    y = prim.power(x, other)
    return with_slopes(y, (x, other * prim.power(x, other - 1)), (other, prim.log(x) * y))


def _extremum(a: Value, b: Value, a_wins: Symbol, b_wins: Symbol) -> Symbol:
    """A tie or a NaN gives a, and half the gradient to each."""
    return with_slopes(
        where(b_wins, b, a),
        (a, only_where(~b_wins, where(a_wins, 1, 0.5))),
        (b, only_where(~a_wins, where(b_wins, 1, 0.5))),
    )


@fuse
def maximum(x: Symbol, other: Symbol) -> Symbol:
    return _extremum(x, other, x > other, x < other)


@fuse
def minimum(x: Symbol, other: Symbol) -> Symbol:
    return _extremum(x, other, x < other, x > other)


@fuse
def max_constant(x: Symbol, constant: Value = 0.0) -> Symbol:
    return _extremum(rounded_like(constant, x), x, x < constant, x > constant)


@fuse
def min_constant(x: Symbol, constant: Value = 0.0) -> Symbol:
    return _extremum(rounded_like(constant, x), x, x > constant, x < constant)


@fuse
def binary_cross_entropy(x: Symbol, target: Symbol) -> Symbol:
    log_yes, log_no = prim.log(x), prim.log1p(-x)
    value = where(target > 0, -target * log_yes, 0) + where(target < 1, (target - 1) * log_no, 0)
    by_x = where(target < 1, (1 - target) / (1 - x), 0) - where(target > 0, target / x, 0)
    # At a target of 0 or 1 LBANN drops a term, and so is not the one-sided derivative.
    by_target = where(target <= 1, log_no, 0) - where(target >= 0, log_yes, 0)
    return with_slopes(value, _quiet_for_zero(x, by_x), _quiet_for_zero(target, by_target))


@fuse
def sigmoid_binary_cross_entropy(x: Symbol, target: Symbol) -> Symbol:
    return binary_cross_entropy_with_logits(x, clamp(target, 0, 1))  # type: ignore[no-any-return]


@fuse
def weighted_sum(*terms: Value, scaling_factors: tuple[Value, ...]) -> Symbol:
    return summed(*(rounded_like(c, x) * x for c, x in zip(scaling_factors, terms, strict=True)))
