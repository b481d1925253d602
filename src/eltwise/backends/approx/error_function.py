"""erf, its complement and its inverse."""

import math

from eltwise.backends.approx import coefficients
from eltwise.backends.approx.exponential import doubled_exp2, exp, split_power
from eltwise.backends.approx.toolkit import (
    bits,
    expands,
    for_type,
    fraction_bits,
    muladd,
    polynomial,
    reinterpret,
    series_square,
    two_sum,
)
from eltwise.graph.primitives import copysign, fma, log, minimum, sqrt
from eltwise.graph.symbol import Symbol, convert, where


@expands("erf")
def _erf(x: Symbol) -> Symbol:
    a = minimum(abs(x), for_type(x, 4, 6))
    near_zero = muladd(a, polynomial(series_square(a), coefficients.ERF_NEAR_ZERO), a)
    exponent = polynomial(a - 1, coefficients.ERF_NEAR_ONE)
    n, half_power = split_power(exponent, 1)
    near_one = muladd(
        doubled_exp2(exponent - n, coefficients.EXP2_FOR_ACTIVATIONS, -2), half_power, 1
    )
    return copysign(where(a < 1, near_zero, near_one), x)


@expands("erfc")
def _erfc(x: Symbol) -> Symbol:
    """What the square and the divisor lose to rounding is made up for in the exponent."""
    dtype, centre = x.dtype, for_type(x, 2, 4)
    underflowing = for_type(x, 9.19, 26.54)
    a = minimum(abs(x), underflowing)
    excess = polynomial(muladd(a / (a + centre), 2, -1), coefficients.ERFC)
    square = series_square(a)
    divisor, divisor_low = two_sum(a + a, convert(1, dtype))
    near_inverse = reinterpret(
        (2 * dtype.max_exponent << fraction_bits(dtype)) - bits(divisor), dtype
    )
    lost = muladd(-divisor_low, near_inverse, fma(-a, a, square))
    falling = exp(-square, lost)
    positive = where(abs(x) > underflowing, 0, muladd(falling, excess, falling)) / divisor
    return where(x < 0, 2 - positive, where(x == 0, 1, positive))


@expands("erfinv")
def _erfinv(x: Symbol) -> Symbol:
    a = abs(x)
    w = -log(fma(-a, a, 1))
    middle = muladd(a, polynomial(w - 2, coefficients.ERFINV_MIDDLE), a)
    root = sqrt(w)
    tail = a * (root + polynomial(root - 3.5, coefficients.ERFINV_TAIL))
    return copysign(where(w < 6.25, middle, where(a == 1, math.inf, tail)), x)
