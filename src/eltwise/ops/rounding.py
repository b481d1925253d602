"""Rounding to whole numbers."""

import math

from eltwise.errors import ArgumentError
from eltwise.graph import primitives as prim
from eltwise.graph.symbol import Symbol, where
from eltwise.ops.define import Bound, builtin


@builtin(Bound.EXACT)
def floor(x: Symbol) -> Symbol:
    """`⌊x⌋`. The slope is 0."""
    return prim.floor(x)


@builtin(Bound.EXACT)
def ceil(x: Symbol) -> Symbol:
    """`⌈x⌉`. The slope is 0."""
    return prim.ceil(x)


@builtin(Bound.EXACT, "fix")
def trunc(x: Symbol) -> Symbol:
    """`x` without its fraction. The slope is 0."""
    return prim.trunc(x)


@builtin(Bound.EXACT, "rint", "around", static=("decimals",))
def round(x: Symbol, decimals: int = 0) -> Symbol:
    """The nearest multiple of `10 ** -decimals`, halves to even. The slope is 0.

    With `decimals`, x is scaled, rounded and scaled back, as in NumPy, and each step rounds.
    """
    if decimals not in range(-308, 309):
        raise ArgumentError("`decimals` must be a whole number from -308 to 308.")
    scale = 10.0 ** max(decimals, -decimals)
    if decimals <= 0:
        return prim.rint(x / scale) * scale
    return prim.detach(where(abs(x * scale) < math.inf, prim.rint(x * scale) / scale, x))


@builtin(Bound.EXACT)
def round_away(x: Symbol) -> Symbol:
    """The nearest whole number, halves away from zero. The slope is 0."""
    whole = prim.trunc(x)
    return prim.detach(where(abs(x - whole) >= 0.5, whole + prim.copysign(1, x), whole))
