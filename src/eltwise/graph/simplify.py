"""Rewrites made as nodes are built.

None changes a result, even for NaN, infinity or -0, and none drops an array, whose shape counts.
"""

import math
import operator
from collections.abc import Callable, Hashable

from eltwise.graph.dtypes import BOOL, NUMBER, DType
from eltwise.graph.node import Node, constant, node

_FOLDED: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "not": operator.not_,
}


def simplified(op: str, args: tuple[Node, ...], dtype: DType, attr: Hashable = None) -> Node:
    """The node for this operation, or a cheaper one with the same value."""
    if op in _FOLDED and all(arg.op == "constant" and arg.dtype in (NUMBER, BOOL) for arg in args):
        return constant(_FOLDED[op](*(arg.attr for arg in args)), dtype)
    rule = _RULES.get(op)
    return (rule(dtype, *args) if rule else None) or node(op, args, dtype, attr)


def _mul(dtype: DType, a: Node, b: Node) -> Node | None:
    for factor, other in ((a, b), (b, a)):
        if factor.is_constant(1):
            return other
        if factor.is_constant(-1):
            return simplified("neg", (other,), dtype)
    return None


def _div(dtype: DType, a: Node, b: Node) -> Node | None:
    if b.op != "constant":
        return None
    if dtype is NUMBER and a.op == "constant" and b.attr != 0:
        return constant(a.attr / b.attr)
    fraction, exponent = math.frexp(b.attr)
    if abs(fraction) == 0.5 and abs(exponent) < 100:  # a power of two has an exact reciprocal
        return simplified("mul", (a, constant(1 / b.attr, dtype)), dtype)
    return None


def _involution(op: str) -> Callable[[DType, Node], Node | None]:
    return lambda _, x: x.args[0] if x.op == op else None


def _abs(dtype: DType, x: Node) -> Node | None:
    return simplified("abs", x.args, dtype) if x.op in ("neg", "abs") else None


def _where(dtype: DType, condition: Node, if_true: Node, if_false: Node) -> Node | None:
    if condition.op == "not":
        return simplified("where", (condition.args[0], if_false, if_true), dtype)
    return None


def _convert(dtype: DType, x: Node) -> Node | None:
    if x.dtype is dtype:
        return x
    if x.op == "where" and x.dtype is NUMBER and all(arg.op == "constant" for arg in x.args[1:]):
        return node("where", (x.args[0], *(constant(arg.attr, dtype) for arg in x.args[1:])), dtype)
    return constant(x.attr, dtype) if x.op == "constant" and x.dtype in (NUMBER, BOOL) else None


def _cast(dtype: DType, x: Node) -> Node | None:
    return constant(dtype.round(x.attr), dtype) if x.op == "constant" else None


def _bitcast(dtype: DType, x: Node) -> Node | None:
    return x.args[0] if x.op == "bitcast" and x.args[0].dtype is dtype else None


_RULES: dict[str, Callable[..., Node | None]] = {
    "mul": _mul,
    "div": _div,
    "neg": _involution("neg"),
    "not": _involution("not"),
    "abs": _abs,
    "where": _where,
    "convert": _convert,
    "cast": _cast,
    "bitcast": _bitcast,
}
