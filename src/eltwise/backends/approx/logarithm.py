"""Logarithms, powers and inverse hyperbolic functions.

x is 2**k (1 + f) with 1 + f within a factor √2 of 1. Then log(1 + f) = 2 atanh(f / (2 + f)).
"""

import math

from eltwise.backends.approx import coefficients
from eltwise.backends.approx.exponential import LN2, exp
from eltwise.backends.approx.toolkit import (
    bits,
    expands,
    flip_sign,
    fraction_bits,
    muladd,
    ordered_two_sum,
    polynomial,
    reinterpret,
    series_square,
    shift_left,
    shift_right,
)
from eltwise.graph.primitives import copysign, fma, minimum, sqrt, trunc
from eltwise.graph.symbol import Symbol, convert, where


def _exponent_and_mantissa(x: Symbol) -> tuple[Symbol, Symbol]:
    """The exponent field of 2**k, and 1 + f, for a positive normal x."""
    width = fraction_bits(x.dtype)
    one = x.dtype.max_exponent << width
    below_one = int((2 - math.sqrt(2)) * (1 << width))  # from the bits of √½ to those of 1
    shifted = bits(x) + below_one
    mantissa = (shifted & ((1 << width) - 1)) + (one - below_one)
    return shift_right(shifted, width), reinterpret(mantissa, x.dtype)


def _unbiased(field: Symbol, like: Symbol) -> Symbol:
    """The exponent as a float, without an instruction that only some processors have."""
    dtype, width = like.dtype, fraction_bits(like.dtype)
    offset = reinterpret(field | ((dtype.max_exponent + width) << width), dtype)
    return offset - (2.0**width + dtype.max_exponent)


def _decompose(x: Symbol) -> tuple[Symbol, Symbol]:
    """k and f, subnormal x included."""
    is_subnormal = x < x.dtype.tiny
    field, mantissa = _exponent_and_mantissa(where(is_subnormal, x / x.dtype.eps, x))
    k = _unbiased(field, x)
    return where(is_subnormal, k - fraction_bits(x.dtype), k), mantissa - 1


def _shortfall(f: Symbol) -> tuple[Symbol, Symbol]:
    """Two factors of f - log(1 + f). As a small correction to f, their errors hardly count."""
    s = f / (f + 2)
    z = series_square(s)
    return s, muladd(-z, polynomial(z, coefficients.LOG), f)


def _natural(k: Symbol, f: Symbol) -> Symbol:
    s, factor = _shortfall(f)
    return muladd(k, LN2, muladd(-s, factor, f))


def _with_limits(x: Symbol, result: Symbol) -> Symbol:
    outside = where(x == 0, -math.inf, where(x > 0, x, math.nan))
    return where((x > 0) & (x < math.inf), result, outside)


@expands("log")
def _log(x: Symbol) -> Symbol:
    return _with_limits(x, _natural(*_decompose(x)))


def _in_base(x: Symbol, log_of_e: tuple[float, ...], log_of_2: tuple[float, ...]) -> Symbol:
    """Small terms first, so that powers of the base come out as whole numbers."""
    k, f = _decompose(x)
    s, factor = _shortfall(f)
    small = muladd(s * factor, -log_of_e[0], muladd(f, log_of_e[1], k * log_of_2[1]))
    return _with_limits(x, muladd(k, log_of_2[0], muladd(f, log_of_e[0], small)))


@expands("log2")
def _log2(x: Symbol) -> Symbol:
    return _in_base(x, coefficients.LOG2_OF_E[x.dtype.bits], (1, 0))


@expands("log10")
def _log10(x: Symbol) -> Symbol:
    return _in_base(x, coefficients.LOG10_OF_E[x.dtype.bits], coefficients.LOG10_OF_2[x.dtype.bits])


@expands("log1p")
def log1p(x: Symbol) -> Symbol:
    field, mantissa = _exponent_and_mantissa(x + 1)
    # f = (1 + x) / 2**k - 1, formed from x itself while the 1 still costs it digits.
    inverse = reinterpret(
        shift_left(2 * x.dtype.max_exponent - field, fraction_bits(x.dtype)), x.dtype
    )
    f = where(x < 1 / x.dtype.eps, muladd(x, inverse, inverse - 1), mantissa - 1)
    return copysign(_with_limits(x + 1, _natural(_unbiased(field, x), f)), x)


def _log_in_two_parts(x: Symbol) -> tuple[Symbol, Symbol]:
    """log(x) with about ten more bits than a float holds."""
    size = x.dtype.bits
    k, f = _decompose(x)
    divisor, divisor_low = ordered_two_sum(convert(2, x.dtype), f)
    inverse = 1 / divisor
    s = f * inverse
    s_low = muladd(-s, divisor_low, fma(-s, divisor, f)) * inverse
    z = s * s
    cube = z * s
    cube_low = muladd(fma(s, s, -z), s, fma(z, s, -cube))
    thirds, thirds_low = coefficients.TWO_THIRDS[size]
    cubic = cube * thirds
    cubic_low = muladd(cube_low, thirds, fma(cube, thirds, -cubic))
    series = muladd(cube, muladd(z, polynomial(z, coefficients.LOG_FOR_POW), thirds_low), cubic_low)
    ln2, ln2_low = coefficients.LN2[size]
    linear, linear_low = ordered_two_sum(k * ln2, s + s)
    total, total_low = ordered_two_sum(linear, cubic)
    small = muladd(s_low, muladd(z, 2, 2), muladd(k, ln2_low, linear_low + total_low))
    return ordered_two_sum(total, series + small)


@expands("pow")
def _pow(x: Symbol, y: Symbol) -> Symbol:
    high, low = _log_in_two_parts(abs(x))
    high = _with_limits(abs(x), high)
    product = y * high
    tail = where(abs(product) < 1000, muladd(y, low, fma(y, high, -product)), 0)
    magnitude = exp(product, tail)
    is_whole = trunc(y) == y
    is_odd = is_whole & (trunc(y * 0.5) != y * 0.5)
    signed = where(is_odd, flip_sign(magnitude, bits(x)), magnitude)
    result = where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)
    is_one = (y == 0) | (x == 1) | ((x == -1) & (abs(y) == math.inf))
    return where(is_one, 1, where(y == 2, x * x, result))


def _log1p_or_doubled(excess: Symbol, moderate: Symbol) -> Symbol:
    """log1p(moderate), or log(2 + 2 * excess) once the square in `moderate` could overflow."""
    is_huge = excess > 1 / excess.dtype.eps
    result = log1p(where(is_huge, excess, moderate))
    return where(is_huge, result + LN2, result)


@expands("asinh")
def _asinh(x: Symbol) -> Symbol:
    a = minimum(abs(x), 2 / x.dtype.eps)
    return copysign(_log1p_or_doubled(abs(x), muladd(a, a / (1 + sqrt(muladd(a, a, 1))), a)), x)


@expands("acosh")
def _acosh(x: Symbol) -> Symbol:
    t = x - 1
    return where(x < 1, math.nan, _log1p_or_doubled(t, t + sqrt(muladd(t, t, t + t))))


@expands("atanh")
def _atanh(x: Symbol) -> Symbol:
    a = abs(x)
    # 2a / (1 - a), arranged so that for small a the division only makes a correction.
    ratio = muladd(a + a, a / (1 - a), a + a)
    return where(a > 1, math.nan, copysign(0.5 * log1p(ratio), x))
