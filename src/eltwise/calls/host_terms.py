"""Takes the terms of numbers alone out of a GPU's loops, to be computed on the CPU.

They are float64, which some GPUs lack and most are slow at, and every thread would repeat them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from eltwise.arrays import entry
from eltwise.arrays.ndarray import NUMPY
from eltwise.calls.call import Call, Operand, Request
from eltwise.calls.executable import compile_call
from eltwise.calls.formula import frozen_formula
from eltwise.calls.forward import plan_forward
from eltwise.graph.dtypes import BOOL, FLOAT64
from eltwise.graph.node import Node, leaves, substitute, topological
from eltwise.graph.symbol import Symbol, convert
from eltwise.plan.nest import Loop


class HostTerms:
    """`loops` are the call's, with a new number (in `slots`) in place of each such term."""

    def __init__(self, call: Call) -> None:
        loops = call.loops()
        self._call = call
        self._terms = largest_terms([item.value for loop in loops for item in loop.assignments])
        self.sources = [leaf.attr for leaf in leaves(self._terms, "number")]
        self.slots = [call.add(Operand(), "term") for _ in self._terms]
        numbers = (Symbol(call.leaf(call.operands[slot])) for slot in self.slots)
        self._stand_ins = {
            term: (
                convert(n, call.compute) != 0 if term.dtype is BOOL else convert(n, term.dtype)
            ).node
            for term, n in zip(self._terms, numbers, strict=True)
        }
        self.loops = list(map(self._without_terms, loops))

    def _without_terms(self, loop: Loop) -> Loop:
        values = substitute([item.value for item in loop.assignments], self._stand_ins)
        pairs = zip(loop.assignments, values, strict=True)
        return loop._replace(assignments=tuple(item._replace(value=new) for item, new in pairs))

    def compile(self) -> Callable[..., Sequence[Any]]:
        """From the numbers in `sources` to the terms."""
        if not self._terms:
            return lambda: ()
        formula = frozen_formula(self._call.name, self._terms, leaves(self._terms, "number"))
        numbers = tuple(Operand(None, position) for position in range(len(self.sources)))
        own = plan_forward(formula, Request(numbers, {}, {"dtype": FLOAT64}, NUMPY))
        own.float_types = {self._call.compute}  # so that they round as in a CPU's kernel
        return entry.execute(compile_call(own, len(numbers)))


def largest_terms(roots: Sequence[Node]) -> list[Node]:
    """Those that read no array, and are used by something that does or are roots themselves."""
    order = topological(roots)
    on_device: set[Node] = set()
    for item in order:
        if item.op == "array" or not on_device.isdisjoint(item.args):
            on_device.add(item)
    used = (*roots, *(arg for item in order if item in on_device for arg in item.args))
    return [item for item in dict.fromkeys(used) if item not in on_device and not _is_given(item)]


def _is_given(item: Node) -> bool:
    return not item.args or (item.op == "convert" and item.args[0].op == "number")
