"""The loops that compute a formula's gradients, and the places that those go to."""

import itertools
from collections.abc import Sequence
from typing import Any

from eltwise.arrays.program import Template
from eltwise.calls.call import Call, Operand, Request
from eltwise.calls.formula import Formula
from eltwise.calls.gradients import Gradients, Term
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.derive import values_only
from eltwise.graph.dtypes import FLOAT64
from eltwise.graph.node import Node, View, constant
from eltwise.plan.layout import Layout, dense
from eltwise.plan.nest import Assignment


def plan_backward(formula: Formula, request: Request) -> Call:
    return place_gradients(Gradients(formula, request))


def place_gradients(gradients: Gradients) -> Call:
    call, terms = gradients.call, gradients.terms()

    def place(wanted: Any, out: Any, keep: Any) -> Template:
        if type(wanted) is tuple:
            outs, keeps = (
                _entries("out", out, len(wanted)),
                _entries("accumulate", keep, len(wanted)),
            )
            return tuple(map(place, wanted, outs, keeps))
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
        _assign(call, slot, terms[wanted.slot], _factor(call, None if out is None else keep))
        return slot

    out = gradients.options["out"]
    outs = (out,) if isinstance(out, Operand) else out
    call.result = place(tuple(gradients.wanted), outs, gradients.options["accumulate"])
    return call


def _factor(call: Call, keep: Any) -> Node | None:
    if keep is None:
        return None
    if not isinstance(keep, Operand) or keep.layout is not None:
        raise ArgumentTypeError("`accumulate` must be a number, or one for each gradient.")
    if keep not in call.operands:
        call.add(keep, "accumulate")
    return call.leaf(keep)


def _assign(call: Call, slot: int, terms: Sequence[Term], keep: Node | None) -> None:
    layout, zero = call.layouts[slot], constant(0)
    terms = [term for term in terms if 0 not in term.shape]
    values = values_only(tuple(term.value for term in terms))
    cuts = {tuple(step.siblings() for step in term.path) for term in terms}
    paths = {term.path for term in terms}
    if len(cuts) == 1 and len(paths) == len(terms):  # each element is written at most once
        for (shape, path, _), value in zip(terms, values, strict=True):
            call.assign(shape, Assignment(View(slot, path), value, keep))
        for path in itertools.product(*cuts.pop()):
            if path not in paths:
                call.assign(layout.piece(path).shape, Assignment(View(slot, path), zero, keep))
        return
    call.assign(layout.shape, Assignment(View(slot), zero, keep))
    for turn, ((shape, path, _), value) in enumerate(zip(terms, values, strict=True), 1):
        call.assign(shape, Assignment(View(slot, path), value, constant(1)), turn)


def _entries(name: str, value: Any, count: int) -> tuple[Any, ...]:
    """An option with one entry for each gradient; None, or one `accumulate`, stands for all."""
    if value is None or (name == "accumulate" and type(value) is not tuple):
        return (value,) * count
    if type(value) is not tuple or len(value) != count:
        raise ArgumentError(
            f"`{name}` must be a tuple of {count}, one entry for each that backward returns."
        )
    return value
