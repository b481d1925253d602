"""Trigonometric and hyperbolic functions, and their inverses."""

from eltwise.graph import primitives as prim
from eltwise.graph.symbol import Symbol
from eltwise.ops.define import Bound, builtin


@builtin(Bound.FUNCTION)
def sin(x: Symbol) -> Symbol:
    """`sin x`, for any size of x."""
    return prim.sin(x)


@builtin(Bound.FUNCTION)
def cos(x: Symbol) -> Symbol:
    """`cos x`, for any size of x."""
    return prim.cos(x)


@builtin(Bound.FUNCTION)
def tan(x: Symbol) -> Symbol:
    """`tan x`, for any size of x."""
    return prim.tan(x)


@builtin(Bound.FUNCTION, "arcsin")
def asin(x: Symbol) -> Symbol:
    """`arcsin x`."""
    return prim.asin(x)


@builtin(Bound.FUNCTION, "arccos")
def acos(x: Symbol) -> Symbol:
    """`arccos x`."""
    return prim.acos(x)


@builtin(Bound.FUNCTION, "arctan")
def atan(x: Symbol) -> Symbol:
    """`arctan x`."""
    return prim.atan(x)


@builtin(Bound.FUNCTION, "arctan2")
def atan2(x: Symbol, other: Symbol) -> Symbol:
    """The angle of the point `(other, x)`, from -π to π. The slope at the origin is 0."""
    return prim.atan2(x, other)


@builtin(Bound.FUNCTION)
def sinh(x: Symbol) -> Symbol:
    """`sinh x`."""
    return prim.sinh(x)


@builtin(Bound.FUNCTION)
def cosh(x: Symbol) -> Symbol:
    """`cosh x`."""
    return prim.cosh(x)


@builtin(Bound.FUNCTION)
def tanh(x: Symbol) -> Symbol:
    """`tanh x`."""
    return prim.tanh(x)


@builtin(Bound.FUNCTION, "arcsinh")
def asinh(x: Symbol) -> Symbol:
    """`arsinh x`."""
    return prim.asinh(x)


@builtin(Bound.FUNCTION, "arccosh")
def acosh(x: Symbol) -> Symbol:
    """`arcosh x`."""
    return prim.acosh(x)


@builtin(Bound.FUNCTION, "arctanh")
def atanh(x: Symbol) -> Symbol:
    """`artanh x`."""
    return prim.atanh(x)
