"""sin, cos and tan. They share one reduction to a quadrant and an angle within about π/4."""

import math

from eltwise.backends.approx import coefficients
from eltwise.backends.approx.arithmetic import halves
from eltwise.backends.approx.toolkit import (
    bits,
    expands,
    flip_sign,
    for_type,
    fraction_bits,
    lookup,
    muladd,
    odd_series,
    polynomial,
    reinterpret,
    repeat_while,
    rounding_shift,
    series_square,
    shift_left,
    shift_right,
    two_sum,
)
from eltwise.graph.dtypes import FLOAT64, UINT
from eltwise.graph.primitives import fma, rint
from eltwise.graph.symbol import Symbol, convert, where

_DIGIT_BITS = 16
# Digits to multiply by: 53 bits of x, up to 19 before the point, and 62 + 55 after it, since a
# float64 can lie within 2**-62 of a multiple of π/2. For a float32 it is 24, 19 and 30 + 26.
_DIGITS_USED = {32: 7, 64: 13}


def _reduce(x: Symbol) -> tuple[Symbol, Symbol]:
    """The angle that is left of |x|, and an integer whose low bits count the quadrants taken."""
    a, shift = abs(x), rounding_shift(x.dtype)
    shifted = fma(a, 2 / math.pi, shift)
    angle = a
    for piece in coefficients.HALF_PI[x.dtype.bits]:
        angle = fma(shifted - shift, -piece, angle)
    zero = convert(0, FLOAT64)
    limit = for_type(x, 2.0**20, 2.0**40)
    start = (a, angle, bits(shifted), convert(0, UINT[64]), zero, zero, zero)
    _, angle, quadrant, *_ = repeat_while(lambda a, *_: a > limit, _take_one_digit, *start)
    return angle, quadrant


def _take_one_digit(
    a: Symbol, _: Symbol, __: Symbol, taken: Symbol, whole: Symbol, high: Symbol, low: Symbol
) -> tuple[Symbol, ...]:
    """Payne and Hanek's reduction: add the product of `a` and one more digit of 2/π, modulo 4.

    Digits whose product is a multiple of 4 are skipped. The sum is whole + high + low.
    """
    wide = bits(convert(a, FLOAT64))
    width = fraction_bits(FLOAT64)
    exponent = shift_right(wide, width)
    first_skipping = FLOAT64.max_exponent + fraction_bits(a.dtype) + 2
    place = shift_right(where(exponent > first_skipping, exponent - first_skipping, 0), 4) + taken
    digit = convert(lookup(coefficients.TWO_OVER_PI_DIGITS, place), FLOAT64)
    scaled = reinterpret(wide - shift_left((place + 1) * _DIGIT_BITS, width), FLOAT64)
    for piece in halves(scaled) if a.dtype is FLOAT64 else [scaled]:
        product = piece * digit
        turns = product - 4 * rint(product * 0.25)
        high, lost = two_sum(high, turns - rint(turns))
        whole, high, low = whole + rint(turns) + rint(high), high - rint(high), low + lost
    half_pi, half_pi_low = coefficients.HALF_PI[64][:2]
    high_part, low_part = two_sum(high, low)
    angle = muladd(high_part, half_pi, muladd(low_part, half_pi, high_part * half_pi_low))
    return (
        where(taken + 1 < _DIGITS_USED[a.dtype.bits], a, 0),
        where(a < math.inf, convert(angle, a.dtype), math.nan),
        convert(bits(whole + rounding_shift(FLOAT64)), UINT[a.dtype.bits]),
        taken + 1,
        whole,
        high,
        low,
    )


def _sine_in_quadrant(angle: Symbol, quadrant: Symbol, turned: bool) -> Symbol:
    """sin(angle + quadrant π/2), or that of a quadrant further."""
    z = series_square(angle)
    pair = odd_series(angle, z, coefficients.SIN), muladd(z, polynomial(z, coefficients.COS), 1)
    value = where((quadrant & 1) == 0, *(pair[::-1] if turned else pair))
    return flip_sign(value, shift_left(quadrant + 1 if turned else quadrant, angle.dtype.bits - 2))


@expands("sin")
def _sin(x: Symbol) -> Symbol:
    return flip_sign(_sine_in_quadrant(*_reduce(x), turned=False), bits(x))


@expands("cos")
def _cos(x: Symbol) -> Symbol:
    return _sine_in_quadrant(*_reduce(x), turned=True)


@expands("tan")
def _tan(x: Symbol) -> Symbol:
    angle, quadrant = _reduce(x)
    tangent = odd_series(angle, series_square(angle), coefficients.TAN)
    return flip_sign(where((quadrant & 1) == 0, tangent, -1 / tangent), bits(x))
