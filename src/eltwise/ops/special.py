"""The error function and its relatives."""

from eltwise.graph import primitives as prim
from eltwise.graph.symbol import Symbol
from eltwise.ops.define import Bound, builtin


@builtin(Bound.FUNCTION)
def erf(x: Symbol) -> Symbol:
    """`erf x`."""
    return prim.erf(x)


@builtin(Bound.FUNCTION)
def erfc(x: Symbol) -> Symbol:
    """`1 - erf x`, accurate in the tail."""
    return prim.erfc(x)


@builtin(Bound.FUNCTION)
def erfinv(x: Symbol) -> Symbol:
    """The inverse of `erf`."""
    return prim.erfinv(x)
