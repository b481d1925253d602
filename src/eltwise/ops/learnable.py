"""Activations with parameters that are usually trained. They broadcast like any other argument."""

from eltwise.graph import primitives as prim
from eltwise.graph.primitives import bounded, with_slopes
from eltwise.graph.symbol import Symbol, Value, where
from eltwise.ops.define import Bound, builtin, scaled


def _phase(x: Symbol, alpha: Symbol) -> Symbol:
    """alpha * x, short of overflow, so that the wave stays a small term beside a huge x."""
    return bounded(scaled(alpha, x), 1e38)


@builtin(Bound.ACTIVATION)
def snake(x: Symbol, alpha: Symbol) -> Symbol:
    """`x + sin²(alpha * x) / alpha`, and x where alpha is 0."""
    phase = _phase(x, alpha)
    sine, cosine = prim.sin(phase), prim.cos(phase)
    near = bounded(x, 1e38)
    wave = where(abs(phase) < 1e-15, near, sine / alpha)
    rise = sine + cosine  # its square is 1 + sin(2 alpha x), without the cancellation
    by_alpha = wave * prim.fma(near + near, cosine, -wave)
    return with_slopes(prim.fma(sine, wave, x), (x, rise * rise), (alpha, by_alpha))


@builtin(Bound.ACTIVATION)
def snake_beta(x: Symbol, alpha: Symbol, beta: Symbol) -> Symbol:
    """`x + sin²(alpha * x) / beta`."""
    return x + prim.integer_power(prim.sin(_phase(x, alpha)), 2) / beta


@builtin(Bound.ACTIVATION)
def xielu(x: Symbol, alpha_p: Value = 0.8, alpha_n: Value = 0.8, beta: Value = 0.5) -> Symbol:
    """`alpha_p x² + beta x` if x > 0, else `alpha_n (eˣ - 1 - x) + beta x`.

    The coefficients are the effective ones: apply any softplus to a raw parameter first.
    """
    positive = x * (scaled(prim.as_float(alpha_p), x) + beta)
    negative = alpha_n * prim.expm1_minus_x(x) + beta * x
    # Far out the two linear terms are joined first, or they would cancel, to NaN at -inf.
    far = scaled(prim.as_float(beta) - alpha_n, x) + alpha_n * prim.expm1(x)
    return with_slopes(
        where(x > 0, positive, where(x < -2, far, negative)),
        (x, where(x > 0, scaled(2 * prim.as_float(alpha_p), x), alpha_n * prim.expm1(x)) + beta),
        (alpha_p, prim.only_where(x > 0, x * x)),
        (alpha_n, prim.only_where(~(x > 0), prim.expm1_minus_x(x))),
        (beta, x),
    )
