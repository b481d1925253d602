"""Reverse-mode differentiation, from graph to graph.

Each adjoint carries a *live* mask, false wherever every path to the outputs is selected away. The
mask is applied only where adjoints are summed, so that a dead path gives exactly zero whatever
infinities and NaNs it has met: `where(x > 0, sqrt(x), 0)` has slope 0 at -1.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

from eltwise.graph.dtypes import BOOL, promote
from eltwise.graph.node import Node, constant, node, rewrite, substitute, topological, with_args
from eltwise.graph.primitives import PRIMITIVES, as_float, shaped_like
from eltwise.graph.symbol import Symbol, UntraceableError, Value, as_node, convert, where

_ALWAYS = Symbol(constant(True, BOOL))


class _Adjoint(NamedTuple):
    value: Symbol
    live: Symbol

    def masked(self) -> Symbol:
        return self.value if self.live.node is _ALWAYS.node else where(self.live, self.value, 0)


def gradients(
    seeds: Iterable[tuple[Node, Node]], wanted: Sequence[Node], *, from_output: bool = False
) -> Mapping[Node, Node]:
    """The gradient of each wanted node, given (output, gradient at that output) pairs.

    A node that no gradient reaches is left out. With `from_output`, an operation that is itself
    one of the outputs uses only its result if it can.
    """
    arriving: dict[Node, list[_Adjoint]] = {}
    for output, seed in seeds:
        arriving.setdefault(output, []).append(_Adjoint(Symbol(seed), _ALWAYS))
    outputs = set(arriving)
    order = topological(arriving, _differentiable_args)

    useful = set(wanted)
    for item in order:
        if item.dtype.is_float and any(arg in useful for arg in _differentiable_args(item)):
            useful.add(item)

    found: dict[Node, Node] = {}
    for item in reversed(order):
        if item not in useful or item not in arriving:
            continue
        adjoint = _total(arriving.pop(item))
        if item in wanted:
            found[item] = adjoint.masked().node
            continue
        partials = _partials(item, from_output and item in outputs)
        for arg, partial in zip(_differentiable_args(item), partials, strict=True):
            slope = as_node(partial)
            if arg in useful and not slope.is_constant(0):
                arriving.setdefault(arg, []).append(_through(adjoint, slope))
    return found


def _differentiable_args(item: Node) -> Sequence[Node]:
    if item.op == "with_slopes":
        return item.args[1::2]
    return item.args[:1] if item.op in ("shaped_like", "per_channel") else item.args


def _partials(item: Node, from_output: bool) -> Sequence[Value]:
    if item.op == "with_slopes":
        return [Symbol(slope) for slope in item.args[2::2]]
    if item.op in ("shaped_like", "per_channel", "variable"):
        return [1]
    if item.op == "part":
        raise UntraceableError(
            "takes the per-element derivative through ew.split",
            "The pieces have separate derivatives: use backward, or pass them as two arguments.",
        )
    primitive = PRIMITIVES[item.op]
    rule = primitive.from_output if from_output else primitive.partials
    return rule(*map(Symbol, item.args), Symbol(item))


def _through(adjoint: _Adjoint, slope: Node) -> _Adjoint:
    value, live = adjoint
    while slope.op == "where" and any(branch.is_constant(0) for branch in slope.args[1:]):
        condition, if_true, if_false = slope.args
        taken = if_false.is_constant(0)
        selected = Symbol(condition) if taken else ~Symbol(condition)
        live = selected if live.node in (_ALWAYS.node, selected.node) else live & selected
        slope = if_true if taken else if_false
    if slope.op == "div" and slope.args[0].is_constant(1):  # one rounding, and no early overflow
        return _Adjoint(value / Symbol(slope.args[1]), live)
    return _Adjoint(value * Symbol(slope), live)


def _total(adjoints: list[_Adjoint]) -> _Adjoint:
    live = adjoints[0].live
    if all(adjoint.live.node is live.node for adjoint in adjoints):
        return _Adjoint(reduce(Symbol.__add__, (adjoint.value for adjoint in adjoints)), live)
    return _Adjoint(
        reduce(Symbol.__add__, (adjoint.masked() for adjoint in adjoints)),
        reduce(_either, (adjoint.live for adjoint in adjoints)),
    )


def _either(a: Symbol, b: Symbol) -> Symbol:
    if _ALWAYS.node in (a.node, b.node) or (~a).node is b.node:
        return _ALWAYS
    return a if a.node is b.node else a | b


@lru_cache(maxsize=256)
def values_only(roots: tuple[Node, ...], *, keep_detach: bool = False) -> tuple[Node, ...]:
    """The graph without the notes that only shapes and derivatives need.

    A host that may differentiate the result by its own rules must still be told of a `detach`.
    """
    notes = ("with_slopes", "shaped_like", *(() if keep_detach else ("detach",)))
    return rewrite(roots, lambda old, args: args[0] if old.op in notes else with_args(old, args))


def derivative(formula: Callable[[Symbol], Any], at: Value) -> Symbol | tuple[Symbol, ...]:
    """The per-element slope of each of a formula's results in its argument, at a traced point."""
    point = as_float(at).node
    # A stand-in, so that other uses of the same point inside the formula count as constants.
    variable = node("variable", (point,), point.dtype, object())
    slopes = []
    results = formula(Symbol(variable))
    for result in results if isinstance(results, tuple) else [results]:
        output = as_node(result)
        slope = gradients([(output, constant(1))], [variable]).get(variable, constant(0))
        typed = convert(Symbol(slope), promote(slope.dtype, output.dtype, point.dtype))
        slopes.append(shaped_like(typed, result).node)
    found = tuple(map(Symbol, substitute(slopes, {variable: point})))
    return found if isinstance(results, tuple) else found[0]
