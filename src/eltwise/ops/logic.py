"""Comparisons, tests and logic. Their results are boolean, and have no gradient."""

import math

from eltwise.graph import primitives as prim
from eltwise.graph.symbol import Symbol, truth
from eltwise.ops.define import Bound, builtin


@builtin(Bound.EXACT)
def equal(x: Symbol, other: Symbol) -> Symbol:
    """`x == other`."""
    return x == other


@builtin(Bound.EXACT)
def not_equal(x: Symbol, other: Symbol) -> Symbol:
    """`x != other`."""
    return x != other


@builtin(Bound.EXACT)
def less(x: Symbol, other: Symbol) -> Symbol:
    """`x < other`."""
    return x < other


@builtin(Bound.EXACT)
def less_equal(x: Symbol, other: Symbol) -> Symbol:
    """`x <= other`."""
    return x <= other


@builtin(Bound.EXACT)
def greater(x: Symbol, other: Symbol) -> Symbol:
    """`x > other`."""
    return x > other


@builtin(Bound.EXACT)
def greater_equal(x: Symbol, other: Symbol) -> Symbol:
    """`x >= other`."""
    return x >= other


@builtin(Bound.EXACT)
def isnan(x: Symbol) -> Symbol:
    """Whether x is NaN."""
    return x != x


@builtin(Bound.EXACT)
def isinf(x: Symbol) -> Symbol:
    """Whether x is ±∞."""
    return abs(x) == math.inf


@builtin(Bound.EXACT)
def isfinite(x: Symbol) -> Symbol:
    """Whether x is neither NaN nor ±∞."""
    return abs(x) < math.inf


@builtin(Bound.EXACT)
def signbit(x: Symbol) -> Symbol:
    """Whether the sign bit of x is set, as it is for -0.0."""
    return prim.copysign(1, x) < 0


@builtin(Bound.EXACT)
def logical_not(x: Symbol) -> Symbol:
    """`x == 0`."""
    return ~truth(x)


@builtin(Bound.EXACT)
def logical_and(x: Symbol, other: Symbol) -> Symbol:
    """Whether both are non-zero. NaN is non-zero."""
    return truth(x) & truth(other)


@builtin(Bound.EXACT)
def logical_or(x: Symbol, other: Symbol) -> Symbol:
    """Whether either is non-zero."""
    return truth(x) | truth(other)


@builtin(Bound.EXACT)
def logical_xor(x: Symbol, other: Symbol) -> Symbol:
    """Whether just one is non-zero."""
    return truth(x) ^ truth(other)
