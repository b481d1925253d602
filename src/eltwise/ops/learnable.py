"""Activations with parameters that are usually trained. They broadcast like any other argument."""

import math

from eltwise.graph import primitives as prim
from eltwise.graph.primitives import bounded, with_slopes
from eltwise.graph.symbol import Symbol, Value, where
from eltwise.ops.define import Bound, builtin, scaled


def _phase(x: Symbol, alpha: Symbol) -> tuple[Symbol, Symbol]:
    """x and alpha * x, both kept finite, so that the wave stays a small term beside a huge x."""
    finite = where(abs(x) == math.inf, 0, x)
    return finite, bounded(alpha * finite, 1e38)


@builtin(Bound.ACTIVATION)
def snake(x: Symbol, alpha: Symbol) -> Symbol:
    """`x + sin²(alpha * x) / alpha`, and x where alpha is 0."""
    finite, phase = _phase(x, alpha)
    sine, cosine = prim.sin(phase), prim.cos(phase)
    wave = where(abs(phase) <= 1e-15, finite, sine / alpha)  # in float16 that limit is 0
    rise = sine + cosine  # its square is 1 + sin(2 alpha x), without the cancellation
    by_alpha = 2 * (wave * prim.fma(finite, cosine, -0.5 * wave))
    return with_slopes(prim.fma(sine, wave, x), (x, rise * rise), (alpha, by_alpha))


@builtin(Bound.ACTIVATION)
def snake_beta(x: Symbol, alpha: Symbol, beta: Symbol) -> Symbol:
    """`x + sin²(alpha * x) / beta`."""
    finite, phase = _phase(x, alpha)
    sine, cosine = prim.sin(phase), prim.cos(phase)
    wave, swing = sine / beta, 2 * sine * cosine
    return with_slopes(
        prim.fma(sine, wave, x),
        (x, 1 + alpha * swing / beta),
        (alpha, finite * swing / beta),
        (beta, -wave * wave),
    )


@builtin(Bound.ACTIVATION)
def xielu(x: Symbol, alpha_p: Value = 0.8, alpha_n: Value = 0.8, beta: Value = 0.5) -> Symbol:
    """`alpha_p x² + beta x` if x > 0, else `alpha_n (eˣ - 1 - x) + beta x`.

    The coefficients are the effective ones: apply any softplus to a raw parameter first.
    """
    growth = scaled(prim.as_float(alpha_p), x, 1)
    positive, positive_slope = x * (growth + beta), (growth + growth) + beta
    negative = prim.fma(alpha_n, prim.expm1_minus_x(x), beta * x)
    # Far out the two linear terms are joined first, or they would cancel, to NaN at -inf.
    far = prim.fma(alpha_n, prim.expm1(x), scaled(prim.as_float(beta) - alpha_n, x, -1))
    return with_slopes(
        where(x > 0, positive, where(x < -2, far, negative)),
        (x, where(x > 0, positive_slope, prim.fma(alpha_n, prim.expm1(x), beta))),
        (alpha_p, prim.only_where(x > 0, x * x)),
        (alpha_n, prim.only_where(~(x > 0), prim.expm1_minus_x(x))),
        (beta, x),
    )
