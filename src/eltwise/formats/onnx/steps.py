"""Nodes as steps. A constant is a setting if it is a number, and otherwise a parameter."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

from eltwise.formats.model import Model, Names, Step
from eltwise.formats.onnx import operators
from eltwise.formats.onnx.nodes import Reading
from eltwise.formats.onnx.tensors import Tensors
from eltwise.formats.regions import Dataflow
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


def with_tied_parameters(model: Model) -> Model:
    """An array that a region uses twice gets a step of its own, and so has one gradient."""
    names = Names([*model.inputs, *(name for step in model.steps for name in step.outputs)])
    groups = [[step] for step in model.steps]
    for region in Dataflow(model).regions():
        uses = Counter(id(v) for n in region.steps for v in model.steps[n].parameters.values())
        held: dict[int, str] = {}
        for position in region.steps:
            step, group = model.steps[position], groups[position]
            shared = {key: value for key, value in step.parameters.items() if uses[id(value)] > 1}
            for key, value in shared.items():
                if id(value) not in held:
                    held[id(value)] = names.new(f"{step.name}.{key}")
                    group.insert(-1, holder(held[id(value)], value))
            group[-1] = replace(
                step,
                inputs=(*step.inputs, *(held[id(value)] for value in shared.values())),
                arguments=(*(step.arguments or ()), *shared),
                parameters={k: v for k, v in step.parameters.items() if k not in shared},
            )
    return replace(model, steps=[step for group in groups for step in group])
