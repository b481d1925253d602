"""The loops that compute a formula's gradients."""

import itertools
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from eltwise.arrays.program import Template
from eltwise.calls.call import Call, Operand, Request, operands_in
from eltwise.calls.formula import Formula
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.derive import gradients, values_only
from eltwise.graph.dtypes import FLOAT64
from eltwise.graph.node import Node, Path, View, constant, leaves, substitute
from eltwise.graph.symbol import Symbol, where
from eltwise.plan.layout import Layout, Shape, broadcast, dense
from eltwise.plan.nest import Assignment
from eltwise.plan.shapes import arrays_read

Needs = Literal["nothing", "inputs", "output"]
# `hidden` is internal: for each output, where masked arrays take an element out of the result.
OPTIONS = ("grad", "wrt", "out", "accumulate", "output", "hidden")


class _Term(NamedTuple):
    """What the outputs of one shape add to the gradient of one array, or of a piece of it."""

    shape: Shape
    path: Path
    value: Node


class Backward:
    """The gradients of a call, as graph. `plan` then gives them places and loops."""

    def __init__(self, formula: Formula, request: Request) -> None:
        self._options = options = request.options
        self._absent = _absent_inputs(formula, request)
        by_position = [self._absent[name] for name in formula.positional if name in self._absent]
        named = {
            name: item for name, item in self._absent.items() if name not in formula.positional
        }
        args, kwargs = (*request.args, *by_position), {**request.kwargs, **named}
        self.call = call = Call(formula, request._replace(args=args, kwargs=kwargs))
        if options["wrt"] is None:
            self.wanted = [_float_arrays(item) for item in request.args or by_position]
        else:
            self.wanted = _named(call, options["wrt"])
        self._seeds = self._add_seeds()
        self._saved = self._add_saved_outputs()

    def _add_seeds(self) -> list[tuple[Shape, Node, Node]]:
        call, seeds = self.call, []
        if self._options["grad"] is None:
            raise ArgumentTypeError("`grad` is None. Pass the gradient of the result, or 1.0.")
        grads, masks = (call.per_output(name, self._options[name]) for name in ("grad", "hidden"))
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
            call.add(grad, "grad")
            seed = call.symbol(grad).node
            call.float_types |= {seed.dtype} if seed.dtype.is_float else set()
            if mask is not None:
                call.add(mask, "mask")
                output = where(call.symbol(mask), 0, Symbol(output)).node
            if output.dtype.is_float and 0 not in shape:
                seeds.append((shape, output, seed))
        return seeds

    def _add_saved_outputs(self) -> dict[Node, Node]:
        call, saved = self.call, {}
        given = call.per_output("output", self._options["output"])
        for value, shape, operand in zip(
            values_only(call.outputs), call.shapes, given, strict=True
        ):
            if operand is None:
                continue
            if (
                not isinstance(operand, Operand)
                or not operand.layout
                or operand.layout.shape != shape
            ):
                raise ArgumentError(
                    f"`output` must be the forward result, an array of shape {shape}."
                )
            call.add(operand, "output")
            saved[value] = call.symbol(operand).node
            call.float_types |= {saved[value].dtype} if saved[value].dtype.is_float else set()
        return saved

    def terms(self, saved: Mapping[Node, Node]) -> dict[int, list[_Term]]:
        """By the slot of each wanted operand, using the saved outputs wherever they serve."""
        slots = frozenset(item.slot for item in operands_in(tuple(self.wanted)))
        terms: dict[int, list[_Term]] = {slot: [] for slot in sorted(slots)}
        for shape in dict.fromkeys(shape for shape, _, _ in self._seeds):
            seeds = tuple((output, seed) for own, output, seed in self._seeds if own == shape)
            for view, value in _gradient_graphs(seeds, slots, tuple(saved.items())):
                terms[view.slot].append(_Term(shape, view.path, value))
        return terms

    def inputs_read(self, terms: Mapping[int, list[_Term]]) -> list[int]:
        """The slots of the formula's arrays that these terms read."""
        arguments = {item.slot for item in operands_in(self.call.arguments)}
        values = [term.value for group in terms.values() for term in group]
        return sorted({leaf.attr.slot for leaf in arrays_read(*values)} & arguments)

    def needs(self) -> Needs:
        if not self.inputs_read(self.terms({})):
            return "nothing"
        saved = {value: constant(0.5) for value in values_only(self.call.outputs)}
        return "inputs" if self.inputs_read(self.terms(saved)) else "output"

    def plan(self) -> Call:
        call, count = self.call, len(self.wanted)
        terms = self.terms(self._saved)
        absent = {operand.slot for operand in self._absent.values()}
        if missing := [
            f"`{call.names[slot]}`" for slot in self.inputs_read(terms) if slot in absent
        ]:
            raise ArgumentError(
                f"the gradient does not follow from `output` alone. Pass {' and '.join(missing)}."
            )
        outs, keeps = self._options["out"], self._options["accumulate"]
        if isinstance(keeps, Operand):
            call.add(keeps, "accumulate")
        outs = _entries("out", (outs,) if isinstance(outs, Operand) else outs, count)
        entries = zip(self.wanted, outs, _entries("accumulate", keeps, count), strict=True)
        call.result = tuple(self._place(item, out, keep, terms) for item, out, keep in entries)
        return call

    def _place(
        self, wanted: Any, out: Any, keep: Any, terms: Mapping[int, list[_Term]]
    ) -> Template:
        call = self.call
        if type(wanted) is tuple:
            outs, keeps = (
                _entries("out", out, len(wanted)),
                _entries("accumulate", keep, len(wanted)),
            )
            return tuple(map(self._place, wanted, outs, keeps, itertools.repeat(terms)))
        if wanted is None:
            if out is not None:
                raise ArgumentError(
                    "`out` has an array for an argument that gets no gradient. Put None there; a "
                    "number gets a gradient only when `wrt` names it."
                )
            return None
        layout = wanted.layout or Layout((), (), FLOAT64)
        name = f"the gradient of `{call.names[wanted.slot]}`"
        slot = call.place(out, name, dense(layout.shape, layout.dtype, [layout]))
        factor = None
        if keep is not None:
            if not isinstance(keep, Operand) or keep.layout is not None:
                raise ArgumentTypeError("`accumulate` must be a number, or one for each gradient.")
            if keep.slot < 0:
                call.add(keep, "accumulate")
            factor = None if out is None else call.leaf(keep)
        self._assign(slot, terms[wanted.slot], factor)
        return slot

    def _assign(self, slot: int, terms: Sequence[_Term], keep: Node | None) -> None:
        call, layout = self.call, self.call.layouts[slot]
        cuts = {tuple(step.siblings() for step in term.path) for term in terms}
        paths = {term.path for term in terms}
        if len(cuts) == 1 and len(paths) == len(terms):  # each element is written at most once
            for term in terms:
                call.assign(term.shape, Assignment(View(slot, term.path), term.value, keep))
            for path in itertools.product(*cuts.pop()):
                if path not in paths:
                    call.assign(
                        layout.piece(path).shape, Assignment(View(slot, path), constant(0), keep)
                    )
            return
        call.assign(layout.shape, Assignment(View(slot), constant(0), keep))
        for turn, term in enumerate(terms, 1):
            call.assign(
                term.shape, Assignment(View(slot, term.path), term.value, constant(1)), turn
            )


def plan_backward(formula: Formula, request: Request) -> Call:
    return Backward(formula, request).plan()


@lru_cache(maxsize=256)
def _gradient_graphs(
    seeds: tuple[tuple[Node, Node], ...],
    slots: frozenset[int],
    saved: tuple[tuple[Node, Node], ...],
) -> list[tuple[View, Node]]:
    outputs = [output for output, _ in seeds]
    views = {leaf: leaf.attr for leaf in leaves(outputs, "array")}
    views |= {leaf: View(leaf.attr) for leaf in leaves(outputs, "number")}
    wanted = [leaf for leaf, view in views.items() if view.slot in slots]
    found = gradients(seeds, wanted, from_output=bool(saved))
    values = substitute(values_only(tuple(found.values())), dict(saved))
    return list(zip((views[leaf] for leaf in found), values, strict=True))


def _absent_inputs(formula: Formula, request: Request) -> dict[str, Operand]:
    """Stand-ins, shaped like the output, for the inputs that `output=` lets a caller leave out."""
    output = request.options["output"]
    model = output[0] if type(output) is tuple and output else output
    if request.args or not isinstance(model, Operand):
        return {}
    return {name: Operand(model.layout) for name in formula.required if name not in request.kwargs}


def _float_arrays(value: Any, *, numbers_too: bool = False) -> Any:
    """The argument with None for whatever in it gets no gradient."""
    if type(value) is tuple:
        entries = tuple(_float_arrays(item, numbers_too=numbers_too) for item in value)
        return entries if any(entries) else None
    if not isinstance(value, Operand):
        return None
    return value if (value.layout.dtype.is_float if value.layout else numbers_too) else None


def _named(call: Call, wrt: Any) -> list[Any]:
    names = wrt if type(wrt) is tuple else (wrt,)
    known = [name for name, value in call.arguments.items() if operands_in(value)]
    for name in names:
        if name not in known:
            shown = repr(name) if isinstance(name, str) else "something that is not a name"
            raise ArgumentError(
                f"`wrt` holds {shown}. Choose among the arrays and numbers: {known}."
            )
    return [_float_arrays(call.arguments[name], numbers_too=True) for name in names]


def _entries(name: str, value: Any, count: int) -> tuple[Any, ...]:
    """An option with one entry for each gradient; None, or one `accumulate`, stands for all."""
    if value is None or (name == "accumulate" and type(value) is not tuple):
        return (value,) * count
    if type(value) is not tuple or len(value) != count:
        raise ArgumentError(
            f"`{name}` must be a tuple of {count}, one entry for each that backward returns."
        )
    return value
