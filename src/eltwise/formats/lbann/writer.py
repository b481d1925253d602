"""A layer or a network as LBANN's messages."""

from typing import Any

import numpy as np

from eltwise.errors import FormatError
from eltwise.formats import limits
from eltwise.formats.flatten import built_inputs, flattened
from eltwise.formats.graphs import step_graph
from eltwise.formats.lbann import schema
from eltwise.formats.lbann.operators import OPERATORS, check_bounds
from eltwise.formats.lbann.reader import RELATIVES
from eltwise.formats.lbann.translation import Translation, as_it_is, translated, typed
from eltwise.formats.model import Model, Names, Step
from eltwise.formats.reading import within
from eltwise.graph.dtypes import DType, stored_type
from eltwise.graph.node import Node, placeholders, topological
from eltwise.layers import Component

_MESSAGES = ("operator", "layer", "model")


def message_for(component: Component, message: str | None, dtype: Any) -> Any:
    if message not in (None, *_MESSAGES):
        raise FormatError(f"`message` is {message!r}. Choose {' or '.join(map(repr, _MESSAGES))}.")
    flat = flattened(component)
    data_type = _data_type(component, dtype)
    names = Names([*flat.inputs, *(name for step in flat.steps for name in step.outputs)])
    layers = []
    for step in flat.steps:
        with within(f"layer {step.name!r}"):
            layers += _layers_for(step, data_type, names)

    is_lone = flat.is_layer and len(layers) == 1 and tuple(layers[0].parents) == flat.inputs
    if message == "model" or (message is None and not is_lone):
        return _whole_model(flat, layers, names, layers[0].datatype if layers else data_type)
    if not is_lone or (message == "operator" and not layers[0].HasField("operator_layer")):
        raise FormatError(
            f"{component.name!r} is not one LBANN {message} on its inputs in order. "
            'Pass message="model".'
        )
    if message == "operator":
        return layers[0].operator_layer.ops[0]
    facts = flat.metadata.get("lbann", {})
    for key in RELATIVES:
        if facts.get(key):
            getattr(layers[0], key)[:] = facts[key]
    if flat.name not in layers[0].parents:  # it gave way to an input's name, which has now gone
        layers[0].name = flat.name
    return schema.new("Model", layer=layers)


def _data_type(component: Component, dtype: Any) -> str | None:
    """The one that was asked for or built with, if any."""
    built = built_inputs(component)
    if len({layout.shape for layout in built}) > 1:
        shapes = " and ".join(str(layout.shape) for layout in built)
        raise FormatError(
            f"LBANN does not broadcast, but {component.name!r} is built for {shapes}."
        )
    wanted = [dtype] if dtype is not None else list(dict.fromkeys(item.dtype for item in built))
    if not wanted:
        return None
    for name, real in schema.REAL_TYPES.items():
        if [stored_type(item) for item in wanted] == [real]:
            return name
    raise FormatError(
        f"LBANN cannot express {component.name!r} on {' with '.join(map(str, wanted))}: a layer "
        "has one type. Pass dtype= float32, float64 or float16."
    )


def _whole_model(flat: Model, layers: list[Any], names: Names, datatype: Any) -> Any:
    result = schema.new("LbannPB")
    model = result.model
    model.name = flat.name
    fields = flat.metadata.get("lbann", {}).get("data_fields", {})
    for name in flat.inputs:
        model.layer.add(name=name, datatype=datatype).input.data_field = fields.get(name, name)
    model.layer.extend(layers)
    # Dummy layers keep the order of the outputs, and those that other layers read too.
    outputs: list[str] = []
    for name in flat.outputs:
        if name in (*flat.inputs, *outputs):
            copy = model.layer.add(name=names.new(name), parents=[name], datatype=datatype)
            copy.identity.SetInParent()
            name = copy.name
        outputs.append(name)
    read = {parent for layer in model.layer for parent in layer.parents}
    if outputs != [
        layer.name for layer in model.layer[len(flat.inputs) :] if layer.name not in read
    ]:
        for name in outputs:
            model.layer.add(name=names.new(f"{name}_output"), parents=[name]).dummy.SetInParent()
    return result


def _layers_for(step: Step, data_type: str | None, names: Names) -> list[Any]:
    """Usually one layer; a formula takes one for each of its operations."""
    op, arguments = step.op, step.arguments
    assert op is not None
    assert arguments is not None
    if step.parameters:
        raise FormatError(
            f"LBANN's operators hold no parameters, but it has {', '.join(step.parameters)}. "
            "Make them inputs or settings."
        )
    if not step.inputs:
        raise FormatError("LBANN has no operator without inputs.")
    facts = step.metadata.get("lbann", {})
    placement = {key: facts.get(key, "") for key in ("device_allocation", "data_layout")}
    placement["datatype"] = data_type or facts.get("datatype", "FLOAT")
    dtype = schema.REAL_TYPES[placement["datatype"]]
    if plan := as_it_is(step):
        return [_layer(step.outputs[0], list(step.inputs), plan, placement)]

    leaves = placeholders([dtype] * len(step.inputs))
    results = step_graph(step, dict(zip(arguments, leaves, strict=True)))
    limits.NODES.check(len(topological(results)))
    plans: dict[Node, Translation] = {}
    stand_ins: dict[Node, Node] = {}

    def settled(item: Node) -> Node:
        """The node that is really written for this one."""
        start = item
        while item not in stand_ins and item not in plans and item not in leaves:
            found = translated(item, op, leaves[0])
            if isinstance(found, Node):
                item = found
            else:
                plans[item] = found
        stand_ins[start] = stand_ins.get(item, item)
        return stand_ins[start]

    def operands(item: Node) -> list[Node]:
        return [settled(arg) for arg in plans[item].operands] if item in plans else []

    roots = [settled(typed(result, dtype) if _is_loose(result) else result) for result in results]
    if any(root.dtype is not dtype for root in roots):
        raise FormatError("LBANN cannot express a change of type within a layer.")
    wanted = dict(zip(roots[::-1], step.outputs[::-1], strict=True))
    tensors = dict(zip(leaves, step.inputs, strict=True))
    layers = []
    for item in topological(roots, operands):
        if item not in tensors:
            tensors[item] = wanted.get(item) or names.new(f"{step.name}_{plans[item].kind.lower()}")
            parents = [tensors[arg] for arg in operands(item)]
            layers.append(_layer(tensors[item], parents, plans[item], placement))
    for root, name in zip(roots, step.outputs, strict=True):
        if tensors[root] != name:
            layers.append(_layer(name, [tensors[root]], Translation("identity", (), {}), placement))
    return layers


def _is_loose(result: Node) -> bool:
    return result.dtype.name in ("bool", "number")


def _layer(name: str, parents: list[str], plan: Translation, placement: dict[str, str]) -> Any:
    layer = schema.new("Layer", name=name, parents=parents, **placement)
    dtype = schema.REAL_TYPES[placement["datatype"]]
    fields = {
        key: value if "constant_if" in key else _shortest(value, dtype)
        for key, value in plan.fields.items()
    }
    if plan.kind not in OPERATORS:
        options = getattr(layer, plan.kind)
        options.SetInParent()
        options.MergeFrom(type(options)(**fields))
        return layer
    if plan.kind == "Clamp":
        check_bounds(fields["min"], fields["max"])
    operator = layer.operator_layer.ops.add(
        input_datatype=layer.datatype,
        output_datatype=layer.datatype,
        device_allocation=layer.device_allocation.upper() or "DEFAULT_DEVICE",
    )
    operator.parameters.Pack(schema.new(f"{plan.kind}Operator", **fields))
    return layer


def _shortest(value: Any, dtype: DType) -> Any:
    """0.1 for 0.10000000149: LBANN rounds a number to the layer's type."""
    if isinstance(value, tuple):
        return [_shortest(item, dtype) for item in value]
    return float(np.format_float_scientific(dtype.dtype.type(dtype.round(value))))
