"""Logarithms, powers and inverse hyperbolic functions.

x is 2**k (1 + f) with 1 + f from 3/4 to 3/2. Then log(1 + f) = 2 atanh(f / (2 + f)).
"""

import math

from eltwise.backends.approx import coefficients
from eltwise.backends.approx.exponential import LN2, exp
from eltwise.backends.approx.toolkit import (
    bits,
    expands,
    flip_sign,
    fraction_bits,
    instruction,
    muladd,
    offers,
    ordered_two_sum,
    polynomial,
    reinterpret,
    series_square,
    shift_right,
)
from eltwise.graph.primitives import copysign, fma, minimum, sqrt, trunc
from eltwise.graph.symbol import Symbol, convert, where


def _decompose(x: Symbol, may_be_subnormal: bool = True) -> tuple[Symbol, Symbol]:
    """k and 1 + f. Where the logarithm is infinite or NaN, k is that."""
    if offers("mantissa"):
        mantissa = instruction("mantissa", x)
        return instruction("exponent", x) - instruction("exponent", mantissa), mantissa
    if may_be_subnormal:
        is_subnormal = x < x.dtype.tiny
        k, mantissa = _decompose_normal(where(is_subnormal, x / x.dtype.eps, x))
        k = where(is_subnormal, k - fraction_bits(x.dtype), k)
    else:
        k, mantissa = _decompose_normal(x)
    outside = where(x == 0, -math.inf, where(x > 0, x, math.nan))
    return where((x > 0) & (x < math.inf), k, outside), mantissa


def _decompose_normal(x: Symbol) -> tuple[Symbol, Symbol]:
    dtype, width = x.dtype, fraction_bits(x.dtype)
    below_one = 1 << (width - 1)  # from the bits of 3/4 to those of 1
    shifted = bits(x) + below_one
    mantissa = (shifted & ((1 << width) - 1)) + ((dtype.max_exponent << width) - below_one)
    # The exponent as a float, without an instruction that only some processors have.
    biased = shift_right(shifted, width) | ((dtype.max_exponent + width) << width)
    k = reinterpret(biased, dtype) - (2.0**width + dtype.max_exponent)
    return k, reinterpret(mantissa, dtype)


def _shortfall(f: Symbol) -> tuple[Symbol, Symbol]:
    """Two factors of f - log(1 + f). As a small correction to f, their errors hardly count."""
    s = f / (f + 2)
    z = series_square(s)
    return s, muladd(-z, polynomial(z, coefficients.LOG), f)


def _log1p_near_zero(f: Symbol) -> Symbol:
    s, factor = _shortfall(f)
    return muladd(-s, factor, f)


@expands("log")
def _log(x: Symbol) -> Symbol:
    k, mantissa = _decompose(x)
    return muladd(k, LN2, _log1p_near_zero(mantissa - 1))


def _parts_in_base(x: Symbol, of_e: tuple[float, ...]) -> tuple[Symbol, Symbol, Symbol]:
    """k, f, and what the logarithm of 1 + f has beyond `f * of_e[0]`."""
    k, mantissa = _decompose(x)
    f = mantissa - 1
    s, factor = _shortfall(f)
    return k, f, muladd(s * factor, -of_e[0], f * of_e[1])


@expands("log2")
def _log2(x: Symbol) -> Symbol:
    of_e = coefficients.LOG2_OF_E[x.dtype.bits]
    k, f, small = _parts_in_base(x, of_e)
    head = muladd(f, of_e[0], small) + k
    # Once more with that estimate taken off k, to recover what the roundings lost.
    return where(abs(k) < math.inf, (muladd(f, of_e[0], k - head) + small) + head, k)


@expands("log10")
def _log10(x: Symbol) -> Symbol:
    """Small terms first, so that powers of ten come out as whole numbers."""
    of_e, of_2 = coefficients.LOG10_OF_E[x.dtype.bits], coefficients.LOG10_OF_2[x.dtype.bits]
    k, f, small = _parts_in_base(x, of_e)
    return muladd(k, of_2[0], muladd(f, of_e[0], muladd(k, of_2[1], small)))


def _unsigned_log1p(x: Symbol) -> Symbol:
    """log1p(x), but for the sign of a zero."""
    k, mantissa = _decompose(x + 1, may_be_subnormal=False)
    # f = (1 + x) / 2**k - 1, formed from x itself while the 1 still costs it digits.
    one = x.dtype.max_exponent << fraction_bits(x.dtype)
    inverse = reinterpret(bits(mantissa) + one - bits(x + 1), x.dtype)
    f = where(x < 1 / x.dtype.eps, muladd(x, inverse, inverse - 1), mantissa - 1)
    return muladd(k, LN2, _log1p_near_zero(f))


@expands("log1p")
def _log1p(x: Symbol) -> Symbol:
    return copysign(_unsigned_log1p(x), x)


def _log_in_two_parts(x: Symbol) -> tuple[Symbol, Symbol]:
    """log(x) with about ten more bits than a float holds."""
    size = x.dtype.bits
    k, mantissa = _decompose(x)
    f = mantissa - 1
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
    high, low = ordered_two_sum(total, series + small)
    return where(abs(k) < math.inf, high, k), low


def _positive_power(x: Symbol, y: Symbol) -> Symbol:
    high, low = _log_in_two_parts(x)
    product = y * high
    return exp(product, where(abs(product) < 1000, muladd(y, low, fma(y, high, -product)), 0))


@expands("pow")
def _pow(x: Symbol, y: Symbol) -> Symbol:
    magnitude = _positive_power(abs(x), y)
    is_whole = trunc(y) == y
    is_odd = is_whole & (trunc(y * 0.5) != y * 0.5)
    signed = where(is_odd, flip_sign(magnitude, bits(x)), magnitude)
    result = where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)
    is_one = (y == 0) | (x == 1) | ((x == -1) & (abs(y) == math.inf))
    return where(is_one, 1, where(y == 2, x * x, result))


def _log1p_or_doubled(excess: Symbol, moderate: Symbol) -> Symbol:
    """log1p(moderate), or log(2 + 2 * excess) once the square in `moderate` could overflow."""
    is_huge = excess > 1 / excess.dtype.eps
    result = _unsigned_log1p(where(is_huge, excess, moderate))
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
    return where(a > 1, math.nan, copysign(0.5 * _unsigned_log1p(ratio), x))
