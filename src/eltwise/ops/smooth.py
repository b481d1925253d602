"""Activations built on the exponential and the normal distribution, accurate in their tails."""

import math

from eltwise.graph import primitives as prim
from eltwise.graph.primitives import (
    GAUSSIAN_REACH,
    bounded,
    gate,
    only_where,
    sigmoid_complement,
    with_slopes,
)
from eltwise.graph.symbol import Symbol, Value, where
from eltwise.ops.define import Bound, builtin, choose

_SIGMOID_REACH = 1000  # beyond it, a sigmoid has reached its limit in every type


@builtin(Bound.ACTIVATION, "expit")
def sigmoid(x: Symbol) -> Symbol:
    """`1 / (1 + e⁻ˣ)`."""
    return prim.sigmoid(x)


def _self_gated(x: Symbol, logit: Symbol, x_times_logit_slope: Symbol) -> Symbol:
    """x * sigmoid(logit). The sigmoid is the slope's last factor, so nothing underflows early."""
    slope = gate(prim.fma(x_times_logit_slope, sigmoid_complement(logit), 1), logit)
    return with_slopes(gate(x, logit), (x, slope))


@builtin(Bound.ACTIVATION)
def silu(x: Symbol) -> Symbol:
    """`x * sigmoid(x)`."""
    return _self_gated(x, x, bounded(x, _SIGMOID_REACH))


def _exact_gelu(x: Symbol) -> Symbol:
    cdf = prim.normal_cdf(x)
    slope = prim.fma(bounded(x, GAUSSIAN_REACH) * (1 / math.sqrt(2 * math.pi)), prim.bell(x), cdf)
    return with_slopes(prim.maximum(x, -GAUSSIAN_REACH) * cdf, (x, slope))


def _tanh_gelu(x: Symbol) -> Symbol:
    # (1 + tanh u) / 2 is sigmoid(2u), which does not cancel in the tail.
    linear = 2 * math.sqrt(2 / math.pi)
    cubic = 0.044715 * linear
    near = bounded(x, GAUSSIAN_REACH)
    square = prim.fma(near, near, 1e-30)  # never subnormal
    logit = near * prim.fma(square, cubic, linear)
    # Built on the rounded logit, so that its error mostly cancels in the slope.
    return _self_gated(x, logit, prim.fma(square, 2 * cubic * near, logit))


def _sigmoid_gelu(x: Symbol) -> Symbol:
    return _self_gated(x, 1.702 * x, bounded(1.702 * x, _SIGMOID_REACH))


@builtin(Bound.ACTIVATION)
def gelu(x: Symbol, approximate: str = "none") -> Symbol:
    """`x * Φ(x)`, where Φ is the normal distribution function.

    `approximate="tanh"` is `x (1 + tanh(√(2/π) (x + 0.044715 x³))) / 2`, and "sigmoid" is
    `x * sigmoid(1.702 x)`.
    """
    forms = {"none": _exact_gelu, "tanh": _tanh_gelu, "sigmoid": _sigmoid_gelu}
    return choose("approximate", approximate, forms)(x)


@builtin(Bound.ACTIVATION)
def softplus(x: Symbol, beta: Value = 1.0) -> Symbol:
    """`ln(1 + exp(beta * x)) / beta`. It needs no threshold."""
    z = beta * x
    near = bounded(z, _SIGMOID_REACH)
    # The kinks of its two terms cancel, which their own slopes at 0 would not show.
    entropy = with_slopes(
        gate(abs(near), -abs(near)) + prim.softplus_excess(z),
        (z, gate(-near * sigmoid_complement(z), z)),
    )
    by_beta = -entropy / beta / beta
    value = where(z < 0, 0, x) + prim.softplus_excess(z) / beta
    return with_slopes(value, (x, prim.sigmoid(z)), (beta, by_beta))


@builtin(Bound.ACTIVATION, "log_expit")
def logsigmoid(x: Symbol) -> Symbol:
    """`ln(sigmoid(x))`."""
    return with_slopes(where(x < 0, x, 0) - prim.softplus_excess(x), (x, sigmoid_complement(x)))


@builtin(Bound.ACTIVATION)
def mish(x: Symbol) -> Symbol:
    """`x * tanh(softplus(x))`."""
    return prim.mish(x)


@builtin(Bound.ACTIVATION)
def elu(x: Symbol, alpha: Value = 1.0) -> Symbol:
    """`x` if x > 0, else `alpha * (eˣ - 1)`. The slope at 0 is `alpha`."""
    return where(x > 0, x, alpha * prim.expm1(x))


@builtin(Bound.ACTIVATION)
def selu(x: Symbol) -> Symbol:
    """`1.0507 * elu(x, 1.6733)`, with the self-normalising constants. The slope at 0 is 1.7581."""
    scale, alpha = 1.0507009873554805, 1.6732632423543772
    return where(x > 0, scale * x, scale * alpha * prim.expm1(x))


@builtin(Bound.ACTIVATION)
def celu(x: Symbol, alpha: Value = 1.0) -> Symbol:
    """`x` if x > 0, else `alpha * (exp(x / alpha) - 1)`."""
    u = x / alpha
    growth, near = prim.exp(u), bounded(u, _SIGMOID_REACH)
    by_alpha = where(abs(u) < 1, -growth * prim.expm1_minus_x(-u), prim.fma(growth, 1 - near, -1))
    value = where(x > 0, x, alpha * prim.expm1(u))
    return with_slopes(value, (x, where(x > 0, 1, growth)), (alpha, only_where(~(x > 0), by_alpha)))


@builtin(Bound.ACTIVATION)
def softsign(x: Symbol) -> Symbol:
    """`x / (1 + |x|)`."""
    near = bounded(x, 1e18)
    return with_slopes(near / (1 + abs(near)), (x, 1 / prim.fma(abs(x), abs(x) + 2, 1)))


@builtin(Bound.ACTIVATION)
def tanhshrink(x: Symbol) -> Symbol:
    """`x - tanh(x)`, without the cancellation near 0."""
    return prim.tanhshrink(x)
