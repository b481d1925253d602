"""Forms of our building blocks that give XLA less to do, with the same limits and tails.

JAX never differentiates these, so only their values count.
"""

import math

from eltwise.graph import primitives as prim
from eltwise.graph.node import Node, with_args
from eltwise.graph.symbol import Symbol


def cheaper(old: Node, args: tuple[Node, ...]) -> Node:
    """A rule for `rewrite`."""
    found = _form_of(old, *map(Symbol, args))
    return with_args(old, args) if found is None else found.node


def _form_of(old: Node, *args: Symbol) -> Symbol | None:
    def inner(value: Symbol) -> Symbol:
        return Symbol(value.node.args[0])

    if old.op == "softplus_excess":
        return prim.log1p(prim.exp(-abs(args[0])))
    if old.op == "sech_squared":
        return 4 * _sigmoid_slope(prim.exp(-2 * abs(args[0])))
    if old.op == "bell":  # as XLA spells the exponential in `normal_cdf`, so that it is shared
        scaled = args[0] * -math.sqrt(0.5)
        return prim.exp(-(scaled * scaled))
    if _is_sigmoid_slope(old):
        return _sigmoid_slope(prim.exp(-abs(inner(args[0]))))
    if _is_gated_slopes_factor(old):
        # Beside that 1 the complement's tail is lost anyway, so it needs no second exponential.
        return prim.fma(args[0], 1 - prim.sigmoid(inner(args[1])), 1)
    if old.op == "gate" and _is_gated_slopes_factor(old.args[0]):  # finite, so it needs no guard
        return args[0] * prim.sigmoid(args[1])
    if old.op == "le" and args[0].node.op == "maximum" and args[0].node.args[1] is args[1].node:
        return Symbol(with_args(old, args[0].node.args))  # ReLU's mask
    return None


def _sigmoid_slope(decay: Symbol) -> Symbol:
    """At x, given exp(-|x|)."""
    return decay / ((1 + decay) * (1 + decay))


def _is_sigmoid_slope(item: Node) -> bool:
    is_product = item.op == "mul" and {x.op for x in item.args} == {"sigmoid", "sigmoid_complement"}
    return is_product and item.args[0].args == item.args[1].args


def _is_gated_slopes_factor(item: Node) -> bool:
    """The `1 + bounded * (1 - sigmoid)` in the slope of SiLU and its like."""
    is_fma = item.op == "fma"
    return is_fma and item.args[1].op == "sigmoid_complement" and item.args[2].is_constant(1)
