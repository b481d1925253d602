"""Extrema, remainders and other exact operations, and stand-ins for instructions that SSE lacks."""

import math

from eltwise.backends.approx.toolkit import (
    bits,
    expands,
    exponent_mask,
    for_type,
    fraction_bits,
    muladd,
    reinterpret,
    repeat_while,
    sign_bit,
    two_sum,
)
from eltwise.graph.dtypes import FLOAT32, FLOAT64, DType
from eltwise.graph.primitives import copysign, fma, rint, sqrt, trunc
from eltwise.graph.symbol import Symbol, convert, where


@expands("maximum")
def _maximum(a: Symbol, b: Symbol) -> Symbol:
    a, b = _steadier_first(a, b)
    return _keeping_nan(a, where(a > b, a, b))


@expands("minimum")
def _minimum(a: Symbol, b: Symbol) -> Symbol:
    a, b = _steadier_first(a, b)
    return _keeping_nan(a, where(a < b, a, b))


def _steadier_first(a: Symbol, b: Symbol) -> tuple[Symbol, Symbol]:
    """A selection passes on its second operand's NaN for free; the first needs its own test."""
    return (a, b) if b.node.varies else (b, a)


def _keeping_nan(x: Symbol, result: Symbol) -> Symbol:
    is_number = x.node.op == "constant" and not math.isnan(x.node.attr)
    return result if is_number else where(x != x, x, result)


@expands("rint")
def _rint(x: Symbol) -> Symbol:
    whole = 1 / x.dtype.eps  # from here on, every float is an integer
    return where(abs(x) < whole, copysign((abs(x) + whole) - whole, x), x)


@expands("floor")
def _floor(x: Symbol) -> Symbol:
    return where(rint(x) > x, rint(x) - 1, rint(x))


@expands("ceil")
def _ceil(x: Symbol) -> Symbol:
    return -_floor(-x)


@expands("trunc")
def _trunc(x: Symbol) -> Symbol:
    return copysign(_floor(abs(x)), x)


def round_to_odd(rounded: Symbol, lost: Symbol) -> Symbol:
    """The neighbour of `rounded + lost` whose last bit is set, unless nothing was lost.

    A later rounding to fewer bits then gives what rounding the exact value would have.
    """
    overshot = (lost < 0) ^ (copysign(1, rounded) < 0)
    odd = where(overshot, bits(rounded) - 1, bits(rounded)) | 1
    return where(abs(lost) > 0, reinterpret(odd, rounded.dtype), rounded)


@expands("fma")
def _fma(a: Symbol, b: Symbol, c: Symbol) -> Symbol:
    """Correctly rounded, unless a float64 product underflows."""
    if a.dtype is FLOAT32:
        product = convert(a, FLOAT64) * convert(b, FLOAT64)
        return convert(round_to_odd(*two_sum(product, convert(c, FLOAT64))), FLOAT32)
    # Keep clear of overflow: shrink the larger factor, and make that up in the other or the result.
    large, small = where(abs(a) > abs(b), a, b), where(abs(a) > abs(b), b, a)
    is_large, is_huge, room = abs(large) > 2.0**500, abs(a * b) > 2.0**1000, 2.0**64
    result = _moderate_fma(
        where(is_large, large / room, large),
        where(is_large & ~is_huge, small * room, small),
        where(is_huge & (abs(c) > 1), c / room, c),
    )
    return where(is_huge, result * room, result)


def _moderate_fma(a: Symbol, b: Symbol, c: Symbol) -> Symbol:
    product = a * b
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    product_lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, total_lost = two_sum(product, c)
    correction = round_to_odd(*two_sum(total_lost, product_lost))
    return where(abs(correction) > 0, total + correction, total)


def halves(x: Symbol) -> tuple[Symbol, Symbol]:
    """A float64 as the sum of two with 26 bits each, whose products are exact."""
    high = reinterpret((bits(x) + (1 << 26)) & ((1 << 64) - (1 << 27)), x.dtype)
    return high, x - high


@expands("fmod")
def _fmod(a: Symbol, b: Symbol) -> Symbol:
    dtype = a.dtype

    def remainder(dividend: Symbol, divisor: Symbol) -> Symbol:
        rest = fma(-trunc(dividend / divisor), divisor, dividend)
        return where(rest < 0, rest + divisor, rest)  # the quotient was rounded up

    def is_far(dividend: Symbol, divisor: Symbol) -> Symbol:
        """Whether the quotient has more bits than a float."""
        return (dividend >= divisor / dtype.eps) & (divisor > 0) & (dividend < math.inf)

    def come_closer(dividend: Symbol, divisor: Symbol) -> tuple[Symbol, Symbol]:
        normal = where(divisor < dtype.tiny, divisor / dtype.eps, divisor)
        digits = bits(normal) & ((1 << fraction_bits(dtype)) - 1)
        multiple = reinterpret(digits | (bits(dividend) & exponent_mask(dtype)), dtype)
        return remainder(dividend, multiple * (4 * dtype.eps)), divisor

    near, _ = repeat_while(is_far, come_closer, abs(a), abs(b))
    return copysign(where(near < abs(b), near, remainder(near, abs(b))), a)


@expands("hypot")
def _hypot(a: Symbol, b: Symbol) -> Symbol:
    large, small = _maximum(abs(a), abs(b)), where(abs(a) < abs(b), abs(a), abs(b))
    edge, factor = for_type(a, (2.0**48, 2.0**96), (2.0**400, 2.0**700))
    is_huge, is_tiny = large > edge, large < 1 / edge
    scale = where(
        is_huge, convert(1 / factor, a.dtype), where(is_tiny, convert(factor, a.dtype), 1)
    )
    inverse = where(
        is_huge, convert(factor, a.dtype), where(is_tiny, convert(1 / factor, a.dtype), 1)
    )
    large = large * scale
    small = (
        where(small * for_type(a, 2.0**13, 2.0**28) < _maximum(abs(a), abs(b)), 0, small) * scale
    )
    length = sqrt(muladd(large, large, small * small)) * inverse
    return where((abs(a) == math.inf) | (abs(b) == math.inf), math.inf, length)


@expands("integer_power")
def _integer_power(x: Symbol, exponent: int) -> Symbol:
    """By squaring. Beyond a few factors the lost digits are carried along, to keep the bound."""
    # The reciprocal comes first, since a positive power could be subnormal and have few digits.
    base = x if exponent > 0 else 1 / x
    base_low = None if exponent > 0 else fma(-base, x, 1) * base
    high, low = base, base_low
    for digit in f"{abs(exponent):b}"[1:]:
        square = high * high
        lost = fma(high, high, -square)
        high, low = square, lost if low is None else muladd(high + high, low, lost)
        if digit == "1":
            product = high * base
            low = muladd(low, base, fma(high, base, -product))
            high, low = product, low if base_low is None else muladd(high, base_low, low)
    if low is None or -2 <= exponent <= 4:
        return high
    return where(abs(low) < abs(high), high + low, high)


@expands("nextafter")
def _nextafter(x: Symbol, towards: Symbol, stored: DType | None = None) -> Symbol:
    stored = stored or x.dtype
    start, goal = bits(convert(x, stored)), bits(convert(towards, stored))
    stepped = where((towards > x) ^ (x < 0), start + 1, start - 1)
    moved = where(x == towards, goal, where(x == 0, (goal & sign_bit(stored)) | 1, stepped))
    is_number = (x == x) & (towards == towards)
    return convert(reinterpret(where(is_number, moved, sign_bit(stored) - 1), stored), x.dtype)
