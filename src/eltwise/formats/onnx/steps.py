"""Nodes as steps. A constant is a setting if it is a number, and otherwise a parameter."""

import math
from typing import Any

from eltwise.formats.model import Step
from eltwise.formats.onnx import operators
from eltwise.formats.onnx.nodes import Reading
from eltwise.formats.onnx.tensors import Tensors
from eltwise.graph.dtypes import BOOL


def step_for(name: str, kind: str, reading: Reading, tensors: Tensors) -> Step:
    settings, parameters, inputs = dict(reading.settings), {}, {}
    for argument, tensor in reading.operands.items():
        if tensor not in tensors.constants:
            inputs[argument] = tensor
        elif not tensors.is_number(tensor):
            parameters[argument] = tensors.value(tensor)
        elif kind in operators.VARIADIC:
            settings["numbers"] = (*settings.get("numbers", ()), float(tensors.value(tensor)))
        else:
            plain = bool if tensors.dtypes[tensor] is BOOL else float
            settings[argument] = plain(tensors.value(tensor))
    if kind == "Clip" and settings.get("min", -math.inf) > settings.get("max", math.inf):
        settings["min"] = settings["max"]  # which wins in ONNX
    sources, arguments = tuple(inputs.values()), tuple(inputs)
    notes = tensors.notes(sources)
    return Step(
        name, kind, sources, reading.outputs, reading.op, settings, parameters, notes, arguments
    )


def holder(name: str, value: Any) -> Step:
    """A step whose result is its parameter."""
    return Step(name, "Constant", (), (name,), operators.identity, parameters={"x": value})
