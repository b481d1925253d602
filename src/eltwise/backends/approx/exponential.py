"""Exponentials and hyperbolic functions.

e**x is 2**n times a polynomial in what is left. The polynomial is doubled and the power halved, so
that the product is normal, infinite or exactly zero: results below 1.5 times the smallest normal
number underflow early, and nothing is ever subnormal.
"""

import math

from eltwise.backends.approx import coefficients
from eltwise.backends.approx.toolkit import (
    Table,
    bits,
    expands,
    fraction_bits,
    horner,
    muladd,
    odd_series,
    polynomial,
    rational,
    reinterpret,
    rounding_shift,
    series_square,
    shift_left,
)
from eltwise.graph.primitives import copysign, maximum, minimum
from eltwise.graph.symbol import Symbol, Value, as_node, convert, where

LN2 = math.log(2)


def split_power(x: Symbol, rate: Value, lowered: int = 0) -> tuple[Symbol, Symbol]:
    """n, the integer nearest `rate * x`, and 2**(n - 1 - lowered), a normal, 0 or inf."""
    shift = rounding_shift(x.dtype) + x.dtype.max_exponent - 1 - lowered
    shifted = x + shift if as_node(rate).is_constant(1) else muladd(x, rate, shift)
    return shifted - shift, reinterpret(shift_left(bits(shifted), fraction_bits(x.dtype)), x.dtype)


def doubled_exp2(fraction: Symbol, table: Table, times: float = 2) -> Symbol:
    return horner(fraction, [times * c for c in (1, *table[fraction.dtype.bits])])


def in_range(x: Symbol, unit: float, lowered: int = 0) -> Symbol:
    """x, kept between where the result is exactly zero and where it is infinite."""
    top = x.dtype.max_exponent + lowered
    return minimum(maximum(x, (1 + 2 * lowered - top) * unit), (top + 2) * unit)


def _reduced(x: Symbol, n: Symbol, closely: bool = True) -> Symbol:
    """x - n ln 2. Unless taken `closely`, it errs by as much as rounding x would."""
    if not closely:
        return muladd(n, -LN2, x)
    high, low = coefficients.LN2[x.dtype.bits]
    return muladd(n, -low, muladd(n, -high, x))


@expands("exp")
def exp(x: Symbol, tail: Symbol | None = None, lowered: int = 0) -> Symbol:
    """exp(x + tail) / 2**lowered, for a small tail."""
    return exp_in_range(in_range(x, LN2, lowered), tail, lowered)


def exp_in_range(x: Symbol, tail: Symbol | None = None, lowered: int = 0) -> Symbol:
    n, half_power = split_power(x, 1 / LN2, lowered)
    rest = _reduced(x, n) if tail is None else _reduced(x, n) + tail
    series = (1, 1, *coefficients.EXPM1[x.dtype.bits])
    return horner(rest, [2 * c for c in series]) * half_power


@expands("exp2")
def _exp2(x: Symbol) -> Symbol:
    x = in_range(x, 1)
    n, half_power = split_power(x, 1)
    return doubled_exp2(x - n, coefficients.EXP2) * half_power


def _half_expm1(x: Symbol, closely: bool = True) -> tuple[Symbol, Symbol]:
    """(e**x - 1) / 2 for x in range, and (e**x - 1 - x) / x for |x| < ln(2)/2.

    The half keeps 2**n finite to the very top.
    """
    n, half_power = split_power(x, 1 / LN2)
    rest = _reduced(x, n, closely)
    bend = rest * polynomial(rest, coefficients.EXPM1)
    return muladd(muladd(bend, rest, rest), half_power, half_power - 0.5), bend


def _expm1_terms(x: Symbol) -> tuple[Symbol, Symbol]:
    overflowing = (x.dtype.max_exponent + 1.25) * LN2
    return _half_expm1(minimum(maximum(x, -40), overflowing))


@expands("expm1")
def _expm1(x: Symbol) -> Symbol:
    half, _ = _expm1_terms(x)
    return copysign(half + half, x)


def _tanh_terms(x: Symbol) -> tuple[Symbol, Symbol]:
    """h, for which tanh|x| = h / (h + 1), and whether x is so large that it was cut off."""
    reach = (x.dtype.max_exponent - 1) * LN2 / 2
    a = minimum(abs(x), reach)
    return _half_expm1(a + a, closely=False)[0], abs(x) > reach


@expands("tanh")
def _tanh(x: Symbol) -> Symbol:
    half, _ = _tanh_terms(x)
    return copysign(half / (half + 1), x)


@expands("sech_squared")
def _sech_squared(x: Symbol) -> Symbol:
    half, is_far = _tanh_terms(x)
    below_one = where(is_far, 0, convert(1, x.dtype)) / (half + 1)
    return below_one * (2 - below_one)


@expands("expm1_minus_x")
def _expm1_minus_x(x: Symbol) -> Symbol:
    half, bend = _expm1_terms(x)
    factor = where(abs(x) < 2 * math.sqrt(x.dtype.tiny), 0, x)  # or the result is subnormal
    return where(abs(x) < 0.999 * LN2 / 2, bend * factor, muladd(half, 2, -minimum(x, 1000)))


@expands("tanhshrink")
def _tanhshrink(x: Symbol) -> Symbol:
    z = series_square(x)
    ratio = rational(z, coefficients.TANHSHRINK, coefficients.TANHSHRINK_DENOMINATOR)
    return where(abs(x) < 1, x * x * ratio * x, x - _tanh(x))


def _half_exps(x: Symbol) -> tuple[Symbol, Symbol]:
    """e**|x| / 2 and e**-|x| / 2, the second only for as long as it counts beside the first."""
    rising = exp(abs(x), lowered=1)
    return rising, 0.25 / minimum(rising, 2.0**40)


@expands("cosh")
def _cosh(x: Symbol) -> Symbol:
    rising, falling = _half_exps(x)
    return rising + falling


@expands("sinh")
def _sinh(x: Symbol) -> Symbol:
    rising, falling = _half_exps(x)
    near_zero = odd_series(abs(x), series_square(x), coefficients.SINH)
    return copysign(where(abs(x) < 1, near_zero, rising - falling), x)
