"""Exponentials, logarithms, powers and roots."""

import math

from eltwise.graph import primitives as prim
from eltwise.graph.primitives import only_where, with_slopes
from eltwise.graph.symbol import Symbol, where
from eltwise.ops.define import Bound, builtin, known_number

_MOST_MULTIPLIES = 64


@builtin(Bound.FUNCTION)
def exp(x: Symbol) -> Symbol:
    """`eˣ`."""
    return prim.exp(x)


@builtin(Bound.FUNCTION)
def exp2(x: Symbol) -> Symbol:
    """`2ˣ`."""
    return prim.exp2(x)


@builtin(Bound.FUNCTION)
def expm1(x: Symbol) -> Symbol:
    """`eˣ - 1`, accurate near 0."""
    return prim.expm1(x)


@builtin(Bound.FUNCTION)
def log(x: Symbol) -> Symbol:
    """`ln x`."""
    return prim.log(x)


@builtin(Bound.FUNCTION)
def log2(x: Symbol) -> Symbol:
    """`log₂ x`."""
    return prim.log2(x)


@builtin(Bound.FUNCTION)
def log10(x: Symbol) -> Symbol:
    """`log₁₀ x`."""
    return prim.log10(x)


@builtin(Bound.FUNCTION)
def log1p(x: Symbol) -> Symbol:
    """`ln(1 + x)`, accurate near 0."""
    return prim.log1p(x)


@builtin(Bound.EXACT)
def sqrt(x: Symbol) -> Symbol:
    """`√x`."""
    return prim.sqrt(x)


@builtin(Bound.FUNCTION)
def rsqrt(x: Symbol) -> Symbol:
    """`1 / √x`."""
    y = 1 / prim.sqrt(x)
    return with_slopes(y, (x, -0.5 * abs(y) / abs(x)))


@builtin(Bound.FUNCTION, "power", "float_power")
def pow(x: Symbol, exponent: Symbol) -> Symbol:
    """`x ** exponent`. A whole or ±0.5 exponent written in a formula is multiplies or a root."""
    constant = known_number(exponent)
    if constant in (0.5, -0.5):
        return prim.sqrt(x) if constant == 0.5 else rsqrt(x)
    if constant is not None and constant % 1 == 0 and abs(constant) <= _MOST_MULTIPLIES:
        return prim.integer_power(x, int(constant))
    return prim.exp2(exponent) if known_number(x) == 2 else prim.power(x, exponent)


@builtin(Bound.FUNCTION)
def hypot(x: Symbol, other: Symbol) -> Symbol:
    """`√(x² + other²)`, without overflow or underflow inside. The slope at the origin is 0."""
    return prim.hypot(x, other)


@builtin(Bound.ACTIVATION)
def logaddexp(x: Symbol, other: Symbol) -> Symbol:
    """`ln(eˣ + e^other)`."""
    gap = x - other
    gap = where((x == other) & (gap != gap), 0, gap)  # two equal infinities are not apart
    value = where(gap < 0, other, x) + prim.softplus_excess(gap)
    return with_slopes(value, (x, prim.sigmoid(gap)), (other, prim.sigmoid_complement(gap)))


@builtin(Bound.FUNCTION)
def xlogy(x: Symbol, other: Symbol) -> Symbol:
    """`x * ln(other)`, and 0 where x is 0 unless `other` is NaN."""
    logarithm = prim.log(other)
    is_defined = (x != 0) | ~((other <= 0) | (other == math.inf))
    return with_slopes(
        where((x == 0) & (other == other), 0, x * logarithm),
        (x, only_where(is_defined, logarithm)),
        (other, only_where(is_defined, x / (other + 0))),
    )
