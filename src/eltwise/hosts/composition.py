"""A call as steps on immutable arrays: views by the host, flat graphs, then the host's joins.

Everything that depends only on shapes and types is decided once, in `Composition`.
"""

import operator
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any, ClassVar, NamedTuple

from eltwise.calls.call import Call, Request
from eltwise.calls.dispatch import FORWARD, Args, Direction, Dispatcher, Kwargs
from eltwise.calls.formula import Formula, leaves_of, map_leaves
from eltwise.calls.gradients import Gradients
from eltwise.calls.numbering import refuse
from eltwise.errors import ArgumentError
from eltwise.graph.dtypes import FLOAT64, DType
from eltwise.graph.node import NewAxes, Node, Part, Path
from eltwise.hosts.flat import FlatGraph
from eltwise.hosts.plans import Plans, Shapes
from eltwise.plan.layout import Layout, Shape


class Target(NamedTuple):
    """A result of a step. Where its shape is smaller than the step's, it is a sum."""

    shape: Shape
    dtype: DType


class Step(NamedTuple):
    graph: Any  # the host's kind of `FlatGraph`
    leaves: Sequence[Node]  # the call's, one for each of the graph's
    shape: Shape
    targets: Sequence[Target]
    numbers: Sequence[int]  # of the targets, among all the call's

    def summed_axes(self, target: Target) -> tuple[int, ...]:
        """The axes along which a target is summed, or which it lacks."""
        lacking = len(self.shape) - len(target.shape)
        axes = enumerate(self.shape)
        return tuple(
            axis for axis, n in axes if axis < lacking or target.shape[axis - lacking] != n
        )


class Composition:
    """A host subclasses this with its graphs, and with the methods that raise here."""

    graph_type: ClassVar[type[FlatGraph]]
    call: Call

    def evaluate(self, step: Step, inputs: Sequence[Any], operands: Sequence[Any]) -> Sequence[Any]:
        """The step's targets. `inputs` are its leaves' values, and `operands` the whole call's."""
        raise NotImplementedError

    def piece(self, array: Any, part: Part) -> Any:
        raise NotImplementedError

    def join(self, pieces: Sequence[Any], part: Part) -> Any:
        """The array of which these are all the pieces."""
        raise NotImplementedError

    def zeros(self, target: Target, like: Any = None) -> Any:
        """`like` is an array of that shape, if one is at hand."""
        raise NotImplementedError

    def as_gradient_of(self, total: Any, argument: Any, dtype: DType) -> Any:
        return total

    def as_array(self, given: Any) -> Any:
        return given

    def as_number(self, given: Any) -> Any:
        return float(given)

    def __init__(self, formula: Formula, direction: Direction, request: Request) -> None:
        self.is_backward = direction is not FORWARD
        self.gradients = Gradients(formula, request) if self.is_backward else None
        if self.gradients is None:
            self.call = call = FORWARD.plan(formula, request)
            layouts = [call.layouts[slot] for slot in leaves_of(call.result)]
            targets = [Target(layout.shape, layout.dtype) for layout in layouts]
            self._steps = self.steps(call.outputs, call.shapes, targets)
            return
        self.call = call = self.gradients.call
        self._terms = self.gradients.terms()
        terms, targets = [], []
        for slot, group in self._terms.items():
            layout = self._layout(slot)
            dtype = layout.dtype if len(group) == 1 else call.compute  # so that sums round once
            terms += group
            targets += [Target(layout.piece(term.path).shape, dtype) for term in group]
        self._steps = self.steps([t.value for t in terms], [t.shape for t in terms], targets)

    def _layout(self, slot: int) -> Layout:
        return self.call.layouts.get(slot) or Layout((), (), FLOAT64)

    def steps(
        self, values: Sequence[Node], shapes: Sequence[Shape], targets: Sequence[Target]
    ) -> list[Step]:
        """One for the values of each shape."""
        steps = []
        for shape in dict.fromkeys(shapes):
            numbers = [n for n, own in enumerate(shapes) if own == shape]
            own = [targets[n] for n in numbers]
            types = tuple(self.call.compute if item.dtype.is_float else item.dtype for item in own)
            graph, leaves = self.graph_type.of(tuple(values[n] for n in numbers), types)
            steps.append(Step(graph, leaves, shape, own, numbers))
        return steps

    def run(self, operands: Sequence[Any]) -> Any:
        for lower, upper, complaint in self.call.orders:
            if self._read(lower, operands) > self._read(upper, operands):
                refuse(complaint)
        found: dict[int, Any] = {}
        for step in self._steps:
            inputs = [self._read(leaf, operands) for leaf in step.leaves]
            found.update(zip(step.numbers, self.evaluate(step, inputs, operands), strict=True))
        values = (found[n] for n in range(len(found)))
        if self.gradients is None:
            return tuple(values) if self.call.returns_tuple else next(values)

        totals = {}
        for slot, group in self._terms.items():
            layout, argument = self._layout(slot), self.given(slot, operands)
            total = self._total(layout, [(term.path, next(values)) for term in group])
            if total is None:
                total = self.zeros(Target(layout.shape, layout.dtype), argument)
            totals[slot] = self.as_gradient_of(total, argument, layout.dtype)
        return map_leaves(lambda item: item and totals[item.slot], tuple(self.gradients.wanted))

    def given(self, slot: int, operands: Sequence[Any]) -> Any:
        operand = self.call.operands[slot]
        return operand.value if operand.position is None else operands[operand.position]

    def _read(self, leaf: Node, operands: Sequence[Any]) -> Any:
        if leaf.op != "array":
            is_constant = leaf.op == "constant"
            return leaf.attr if is_constant else self.as_number(self.given(leaf.attr, operands))
        array = self.as_array(self.given(leaf.attr.slot, operands))
        for step in leaf.attr.path:
            if isinstance(step, Part):
                array = self.piece(array, step)
            else:
                array = array[(..., *[None] * step.added)]
        return array

    def _total(self, layout: Layout, terms: Sequence[tuple[Path, Any]]) -> Any:
        """The sum of the gradients of some views of an array; None if there are none."""
        addends = [value for path, value in terms if not path]
        for steps in dict.fromkeys(path[0].siblings() for path, _ in terms if path):
            first, inner = steps[0], layout.piece(steps[:1])
            pieces = [
                self._total(inner, [(path[1:], v) for path, v in terms if path[:1] == (step,)])
                for step in steps
            ]
            if isinstance(first, NewAxes):
                addends.append(pieces[0][(..., *[0] * first.added)])
                continue
            model = next(piece for piece in pieces if piece is not None)
            blank = Target(inner.shape, layout.dtype)
            pieces = [self.zeros(blank, model) if piece is None else piece for piece in pieces]
            addends.append(self.join(pieces, first))
        return reduce(operator.add, addends) if addends else None


class ComposedRoute:
    """A host subclasses this with the attributes below, and with `plain`."""

    library: ClassVar[Shapes]
    composition_type: ClassVar[type[Composition]]
    instead_of_kernels: ClassVar[str]
    why_no_out: ClassVar[str]

    def plain(self, name: str, value: Any) -> Any:
        """An argument as one of the host's arrays, a number or a setting."""
        raise NotImplementedError

    def setting(self) -> Hashable:
        """Whatever a plan depends on besides the call."""
        return None

    def __init__(self) -> None:
        self._plans = Plans(self.composition_type)

    def _request(self, dispatcher: Dispatcher, *arguments: Any) -> tuple[Request, list[Any]]:
        return dispatcher.request(self.library, *dispatcher.each_leaf(self.plain, *arguments))

    def describe(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> Request:
        request, _ = self._request(dispatcher, args, kwargs)
        return request._replace(instead_of_kernels=self.instead_of_kernels)

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        with dispatcher.formula.naming_errors():
            refuse_out(dispatcher, args, kwargs, self.why_no_out)
            request, operands = self._request(dispatcher, args, kwargs)
            return self._plans.get(dispatcher, request, self.setting()).run(operands)


def refuse_out(dispatcher: Dispatcher, args: Args, kwargs: Kwargs, reason: str) -> None:
    outs = (value for name, value in dispatcher.named_leaves(args, kwargs) if name == "out")
    if any(value is not None for value in outs):
        raise ArgumentError(f"`out` cannot be used, since {reason}. Use the result instead.")
