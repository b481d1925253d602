"""The graphs of steps and formulas, for writers that translate them node by node."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eltwise.formats.model import Step
from eltwise.graph.dtypes import NUMBER
from eltwise.graph.node import Node, constant, placeholders, rewrite, topological
from eltwise.graph.simplify import simplified
from eltwise.graph.symbol import Symbol, convert
from eltwise.graph.trace import trace
from eltwise.layers.wiring import Applied
from eltwise.locking import COMPILE_LOCK
from eltwise.op import Op


def graph_of(name: str, formula: Callable[..., Any], operands: Sequence[Node]) -> tuple[Node, ...]:
    """The results of a formula that is called on these nodes."""
    known = dict.fromkeys(topological(operands), "")
    with COMPILE_LOCK:
        return trace(name, lambda: formula(*map(Symbol, operands)), known).outputs


def step_graph(step: Step, arrays: Mapping[str, Node]) -> tuple[Node, ...]:
    """The results of a step, given a node for each of its inputs and parameters."""
    assert step.op is not None
    # On stand-ins, or a long chain of steps would be walked once for each of them.
    places = placeholders(item.dtype for item in arrays.values())
    results = graph_of(step.name, Applied(step.op, list(arrays), step.settings), places)
    return filled(results, dict(zip(places, arrays.values(), strict=True)))


def filled(roots: Sequence[Node], values: Mapping[Node, Node]) -> tuple[Node, ...]:
    """With these nodes for its placeholders, and simplified as if it had been traced on them."""

    def fill(old: Node, args: tuple[Node, ...]) -> Node:
        return simplified(old.op, args, old.dtype, old.attr) if args else values.get(old, old)

    return rewrite(roots, fill)


def evaluated(terms: Sequence[Node]) -> list[Node]:
    """Terms of numbers alone as constants, computed by the kernel that a call would use."""
    op = Op(lambda: tuple(convert(Symbol(term), NUMBER) for term in terms), "constants")
    values = op() if terms else ()
    return [constant(float(value), term.dtype) for term, value in zip(terms, values, strict=True)]
