"""The loops that compute a formula's value."""

from eltwise.calls.call import Call, Request
from eltwise.calls.formula import Formula
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.derive import values_only
from eltwise.graph.dtypes import BOOL, stored_type
from eltwise.graph.node import View
from eltwise.plan.nest import Assignment


def plan_forward(formula: Formula, request: Request) -> Call:
    call = Call(formula, request)
    asked = request.options.get("dtype")
    dtype = None if asked is None else stored_type(asked)
    if asked is not None and (dtype is None or not (dtype.is_float or dtype is BOOL)):
        raise ArgumentTypeError(
            f"`dtype` is {asked!r}. Choose float32, float64, float16, bfloat16 or bool."
        )
    slots = []
    outs = call.per_output("out", request.options.get("out"))
    for index, value in enumerate(values_only(call.outputs)):
        name = f"result {index}" if call.returns_tuple else "the result"
        slot = call.place(outs[index], name, call.output_layout(index, dtype))
        stored = call.layouts[slot].dtype
        if dtype not in (None, stored):
            raise ArgumentError(
                f"`dtype` is {dtype} but `out` has type {stored}. Give only one of them."
            )
        if stored.is_float:
            call.float_types.add(stored)
        call.assign(call.shapes[index], Assignment(View(slot), value))
        slots.append(slot)
    call.result = tuple(slots) if call.returns_tuple else slots[0]
    return call
