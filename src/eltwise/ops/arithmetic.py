"""Arithmetic, signs, remainders and extrema."""

import math

from eltwise.graph import primitives as prim
from eltwise.graph.dtypes import FLOAT32
from eltwise.graph.primitives import as_float, with_slopes
from eltwise.graph.symbol import Symbol, apply, convert, rounded_like, where
from eltwise.ops.define import Bound, builtin, choose


@builtin(Bound.EXACT)
def add(x: Symbol, other: Symbol, *, alpha: Symbol | None = None) -> Symbol:
    """`x + other`, or `x + alpha * other`, whose product is rounded first."""
    return x + (other if alpha is None else alpha * other)


@builtin(Bound.EXACT)
def subtract(x: Symbol, other: Symbol, *, alpha: Symbol | None = None) -> Symbol:
    """`x - other`, or `x - alpha * other`, whose product is rounded first."""
    return x - (other if alpha is None else alpha * other)


@builtin(Bound.EXACT)
def multiply(x: Symbol, other: Symbol) -> Symbol:
    """`x * other`."""
    return x * other


@builtin(Bound.EXACT)
def divide(x: Symbol, other: Symbol, *, rounding_mode: str | None = None) -> Symbol:
    """`x / other`, rounded to a whole number if `rounding_mode` is "trunc" or "floor".

    "trunc" truncates the rounded quotient, as PyTorch does, and "floor" is `floor_divide`.
    """
    modes = {
        None: Symbol.__truediv__,
        "trunc": lambda a, b: prim.trunc(a / b),
        "floor": floor_divide,
    }
    return choose("rounding_mode", rounding_mode, modes)(x, other)  # type: ignore[operator,no-any-return]


@builtin(Bound.EXACT)
def fma(x: Symbol, other: Symbol, addend: Symbol) -> Symbol:
    """`x * other + addend` with one rounding. Nothing else is ever contracted like this."""
    return prim.fma(x, other, addend)


@builtin(Bound.EXACT)
def negative(x: Symbol) -> Symbol:
    """`-x`."""
    return -x


@builtin(Bound.EXACT, "conjugate", "real", "copy")
def positive(x: Symbol) -> Symbol:
    """`+x`: a copy."""
    return as_float(x)


@builtin(Bound.EXACT)
def detach(x: Symbol) -> Symbol:
    """`x`, through which no gradient passes."""
    return prim.detach(x)


@builtin(Bound.EXACT, "absolute", "fabs")
def abs(x: Symbol) -> Symbol:
    """`|x|`. The slope at 0 is 0."""
    return apply("abs", x)


@builtin(Bound.EXACT)
def sign(x: Symbol) -> Symbol:
    """`-1`, `0` or `1`. The slope is 0."""
    return prim.detach(where(abs(x) > 0, prim.copysign(1, x), abs(x)))


@builtin(Bound.EXACT)
def copysign(x: Symbol, other: Symbol) -> Symbol:
    """`|x|` with the sign bit of `other`. The slope at x = 0 is 0."""
    return prim.copysign(x, other)


@builtin(Bound.EXACT)
def nextafter(x: Symbol, other: Symbol) -> Symbol:
    """The value next to `x` in its type, towards `other`. The slope in x is 1, or 0 at a tie."""
    return prim.nextafter(rounded_like(x, other), rounded_like(other, x))


@builtin(Bound.EXACT)
def square(x: Symbol) -> Symbol:
    """`x * x`."""
    return prim.integer_power(x, 2)


@builtin(Bound.FUNCTION)
def squared_difference(x: Symbol, other: Symbol) -> Symbol:
    """`(x - other)²`."""
    return prim.integer_power(x - other, 2)


@builtin(Bound.EXACT)
def reciprocal(x: Symbol) -> Symbol:
    """`1 / x`."""
    return 1 / x


@builtin(Bound.EXACT)
def safe_divide(x: Symbol, other: Symbol) -> Symbol:
    """`x / other` where that is finite in the result's type, and otherwise 0, with slope 0."""
    quotient = x / other
    dtype = quotient.dtype
    if dtype.bits > 16:
        return where(abs(quotient.astype(dtype)) < math.inf, quotient, 0)
    overflowing = math.ldexp(2 - dtype.eps / 2, dtype.max_exponent)  # cheaper than rounding twice
    return where(abs(convert(quotient, FLOAT32)) < overflowing, quotient, 0)


@builtin(Bound.EXACT)
def safe_reciprocal(x: Symbol) -> Symbol:
    """`1 / x` where that is finite in the result's type, and otherwise 0, with slope 0."""
    return safe_divide(1, x)  # type: ignore[no-any-return]


@builtin(Bound.EXACT)
def fmod(x: Symbol, other: Symbol) -> Symbol:
    """`x - trunc(x / other) * other`, which has the sign of x."""
    return prim.fmod(x, other)


def _floors_lower(rest: Symbol, other: Symbol) -> Symbol:
    """Whether the quotient's floor lies below its truncation, given what `fmod` leaves."""
    return rest * prim.copysign(1, other) < 0


@builtin(Bound.EXACT)
def remainder(x: Symbol, other: Symbol) -> Symbol:
    """`x - floor(x / other) * other`, which has the sign of `other`."""
    rest = prim.fmod(x, other)
    value = prim.copysign(where(_floors_lower(rest, other), rest + other, rest), other)
    return with_slopes(value, (x, 1), (other, -floor_divide(x, other)))


@builtin(Bound.FUNCTION)
def floor_divide(x: Symbol, other: Symbol) -> Symbol:
    """`floor(x / other)` of the exact quotient, as Python's `//` is. The slope is 0."""
    quotient = x / other
    whole = prim.floor(quotient)
    # If the division rounded up to a whole number, the exact remainder has the wrong sign.
    rest = where(whole == 0, x, prim.fma(-whole, other, x))
    return prim.detach(where(_floors_lower(rest, other), whole - 1, whole))


@builtin(Bound.EXACT)
def maximum(x: Symbol, other: Symbol) -> Symbol:
    """The larger, or NaN if either is. At a tie each gets half the gradient."""
    return prim.maximum(rounded_like(x, other), rounded_like(other, x))


@builtin(Bound.EXACT)
def minimum(x: Symbol, other: Symbol) -> Symbol:
    """The smaller, or NaN if either is. At a tie each gets half the gradient."""
    return prim.minimum(rounded_like(x, other), rounded_like(other, x))


@builtin(Bound.EXACT)
def fmax(x: Symbol, other: Symbol) -> Symbol:
    """The larger, ignoring a NaN. At a tie x gets the gradient."""
    return where((x >= other) | (other != other), as_float(x), other)


@builtin(Bound.EXACT)
def fmin(x: Symbol, other: Symbol) -> Symbol:
    """The smaller, ignoring a NaN. At a tie x gets the gradient."""
    return where((x <= other) | (other != other), as_float(x), other)
