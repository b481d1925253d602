"""The gradients that a backward call asks for, as graph."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from eltwise.calls.call import Call, Operand, Request, operands_in
from eltwise.calls.formula import Formula, leaves_of
from eltwise.calls.forward import plan_forward
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.derive import gradients, values_only
from eltwise.graph.node import Node, Path, View, constant, leaves, substitute
from eltwise.graph.symbol import Symbol, where
from eltwise.plan.layout import Shape, broadcast
from eltwise.plan.shapes import arrays_read

Needs = Literal["nothing", "inputs", "output"]
# `hidden` is internal: for each output, where masked arrays take an element out of the result.
OPTIONS = ("grad", "wrt", "out", "accumulate", "output", "hidden")


class Term(NamedTuple):
    """What the outputs of one shape add to the gradient of one array, or of a view of it."""

    shape: Shape
    path: Path
    value: Node


Terms = Mapping[int, list[Term]]  # by the slot of each wanted operand


class Gradients:
    """`wanted` has an entry for each of the results: an operand, None, or a tuple of those."""

    def __init__(self, formula: Formula, request: Request) -> None:
        self.options = options = request.options
        absent = _absent_inputs(formula, request)
        by_position = [absent.pop(name) for name in formula.positional if name in absent]
        args, kwargs = (*request.args, *by_position), {**request.kwargs, **absent}
        self.call = Call(formula, request._replace(args=args, kwargs=kwargs))
        if options["wrt"] is None:
            self.wanted = [_differentiable(item) for item in args]
        else:
            self.wanted = _named(self.call, options["wrt"])
        self._seeds = list(self._add_seeds())
        self._saved = dict(self._add_saved_outputs())

    def _add(self, operand: Operand, name: str) -> Node:
        self.call.add(operand, name)
        value = self.call.symbol(operand).node
        if value.dtype.is_float:
            self.call.float_types.add(value.dtype)
        return value

    def _add_seeds(self) -> Iterator[tuple[Shape, Node, Node]]:
        call = self.call
        if self.options["grad"] is None:
            raise ArgumentTypeError("`grad` is None. Pass the gradient of the result, or 1.0.")
        grads, masks = (call.per_output(name, self.options[name]) for name in ("grad", "hidden"))
        for output, shape, grad, mask in zip(call.outputs, call.shapes, grads, masks, strict=True):
            if grad is None:
                continue
            if not isinstance(grad, Operand):
                raise ArgumentTypeError(f"`grad` is {grad!r}. Pass an array or a number.")
            if grad.layout and broadcast([shape, grad.layout.shape]) != shape:
                raise ArgumentError(
                    f"`grad` has shape {grad.layout.shape}, but the result has shape {shape}. Pass "
                    "a gradient of that shape, or one that broadcasts to it."
                )
            seed = self._add(grad, "grad")
            if mask is not None:
                output = where(Symbol(self._add(mask, "mask")), 0, Symbol(output)).node
            if output.dtype.is_float:
                yield shape, output, seed

    def _add_saved_outputs(self) -> Iterator[tuple[Node, Node]]:
        call = self.call
        given = call.per_output("output", self.options["output"])
        for output, shape, operand in zip(call.outputs, call.shapes, given, strict=True):
            if operand is None:
                continue
            if not (
                isinstance(operand, Operand) and operand.layout and operand.layout.shape == shape
            ):
                raise ArgumentError(f"`output` must be the forward result, of shape {shape}.")
            yield output, self._add(operand, "output")

    def terms(self) -> Terms:
        """The terms, which use the outputs that were given wherever those serve."""
        terms = self._terms(self._saved, lossless=bool(self.options.get("lossless")))
        absent = [slot for slot in self.inputs_read(terms) if self.call.operands[slot].is_absent]
        if absent:
            names = " and ".join(f"`{self.call.names[slot]}`" for slot in absent)
            raise ArgumentError(f"the gradient does not follow from `output` alone. Pass {names}.")
        return terms

    def _terms(self, saved: Mapping[Node, Node], *, lossless: bool) -> Terms:
        slots = frozenset(item.slot for item in operands_in(tuple(self.wanted)))
        terms: dict[int, list[Term]] = {slot: [] for slot in sorted(slots)}
        shapes = [shape for shape, _, _ in self._seeds]  # which may be symbolic, and not hashable
        for shape in [shape for index, shape in enumerate(shapes) if shapes.index(shape) == index]:
            seeds = tuple((output, seed) for own, output, seed in self._seeds if own == shape)
            for view, value in _graphs(seeds, slots, tuple(saved.items()), lossless):
                terms[view.slot].append(Term(shape, view.path, value))
        return terms

    def inputs_read(self, terms: Terms) -> list[int]:
        """The slots of the formula's arrays that these terms read."""
        arguments = {item.slot for item in operands_in(self.call.arguments)}
        values = values_only(tuple(term.value for group in terms.values() for term in group))
        return sorted({leaf.attr.slot for leaf in arrays_read(*values)} & arguments)

    def follow_from_output(self, *, lossless: bool) -> bool:
        """Whether the outputs can stand in for all the inputs, if need be with no loss at all."""
        saved = {output: constant(0.5, output.dtype) for output in self.call.outputs}
        return not self.inputs_read(self._terms(saved, lossless=lossless))

    def needs(self) -> Needs:
        if not self.inputs_read(self.terms()):
            return "nothing"
        return "output" if self.follow_from_output(lossless=False) else "inputs"


def gradients_of(formula: Formula, request: Request, wrt: object = None) -> Gradients:
    """The gradients of a forward call (by default, of all its arrays), for grads like results."""
    call = plan_forward(formula, request)
    grads = tuple(Operand(call.layouts[slot]) for slot in leaves_of(call.result))
    if wrt is None:
        wrt = tuple(item for item in operands_in(call.arguments) if item.layout)
    options = dict.fromkeys(OPTIONS) | {"grad": grads, "wrt": wrt}
    return Gradients(formula, request._replace(options=options))


@lru_cache(maxsize=256)
def _graphs(
    seeds: tuple[tuple[Node, Node], ...],
    slots: frozenset[int],
    saved: tuple[tuple[Node, Node], ...],
    lossless: bool,
) -> list[tuple[View, Node]]:
    outputs = [output for output, _ in seeds]
    views = {leaf: leaf.attr for leaf in leaves(outputs, "array")}
    views |= {leaf: View(leaf.attr) for leaf in leaves(outputs, "number")}
    wanted = [leaf for leaf, view in views.items() if view.slot in slots]
    found = gradients(seeds, wanted, from_output=bool(saved) and not lossless)
    known = {}
    for output, leaf in saved:
        known[output] = leaf
        while output.op == "with_slopes":  # whose slopes refer to the value inside
            output = output.args[0]
            known[output] = leaf
    values = substitute(list(found.values()), known)
    return list(zip((views[leaf] for leaf in found), values, strict=True))


def _absent_inputs(formula: Formula, request: Request) -> dict[str, Operand]:
    """Stand-ins, shaped like the output, for the inputs that `output=` lets a caller leave out."""
    models = operands_in(request.options["output"])
    if request.args or not models:
        return {}
    missing = [name for name in formula.required if name not in request.kwargs]
    return {name: Operand(models[0].layout, is_absent=True) for name in missing}


def _differentiable(value: Any, *, numbers_too: bool = False) -> Any:
    """The argument with None for whatever in it gets no gradient."""
    if type(value) is tuple:
        entries = tuple(_differentiable(item, numbers_too=numbers_too) for item in value)
        return entries if any(entries) else None
    if not isinstance(value, Operand):
        return None
    return value if (value.layout.dtype.is_float if value.layout else numbers_too) else None


def _named(call: Call, wrt: Any) -> list[Any]:
    """Besides names, eltwise's own callers may give the very operands, or None."""
    known: dict[Any, Any] = {
        name: item
        for name, item in call.arguments.items()
        if type(item) is not dict and operands_in(item)
    }
    choices = known | {item: item for item in (*operands_in(call.arguments), None)}
    names = wrt if type(wrt) is tuple else (wrt,)
    for name in names:
        if name not in choices:
            shown = repr(name) if isinstance(name, str) else "something that is not a name"
            raise ArgumentError(
                f"`wrt` holds {shown}. Choose among the arrays and numbers: {[*known]}."
            )
    return [_differentiable(choices[name], numbers_too=True) for name in names]
