"""Makes layers and networks of a model's steps."""

import copy
from collections import Counter

from eltwise.errors import FormatError
from eltwise.formats.model import LOADED_OUTPUTS, Model, Names, Step
from eltwise.formats.reading import within
from eltwise.formats.regions import Dataflow, Region, Tensor
from eltwise.layers import Layer, Network, Source
from eltwise.layers.definition import Device
from eltwise.layers.names import MAX_NAME_LENGTH

_MOST_LISTED = 10


def component_of(model: Model, device: Device) -> Layer | Network:
    flow = Dataflow(model)
    _refuse_foreign([step for step in model.steps if step.op is None])
    if not model.is_wired:
        raise FormatError(
            "it does not say how its layers are connected. load_regions gives each on its own."
        )
    if not model.steps:
        raise FormatError("it has no layers.")
    if not model.outputs:
        raise FormatError("it has no outputs.")
    if model.is_layer:
        return _layer(model.steps[0], _label(model.steps[0]), device)
    network = _network(model.name, flow, flow.whole(), device)
    network.metadata.update(copy.deepcopy(model.metadata))
    return network


def named_regions(flow: Dataflow) -> dict[str, Region]:
    """Each is called after its first step."""
    names = Names()
    return {names.new(_label(flow.steps[part.steps[0]])): part for part in flow.regions()}


def networks_of(model: Model, device: Device) -> dict[str, Network]:
    flow = Dataflow(model)
    return {name: _network(name, flow, part, device) for name, part in named_regions(flow).items()}


def _refuse_foreign(steps: list[Step]) -> None:
    if not steps:
        return
    counts, examples = Counter(step.kind for step in steps), {s.kind: s.name for s in steps[::-1]}
    kinds = [
        f"{kind} ({examples[kind]!r}{f' and {count - 1} more' if count > 1 else ''})"
        for kind, count in counts.most_common(_MOST_LISTED)
    ]
    rest = " and other kinds" if len(counts) > _MOST_LISTED else ""
    raise FormatError(
        f"it has layers that are not element-wise: {', '.join(kinds)}{rest}. "
        "load_regions gives its element-wise parts."
    )


def _label(step: Step) -> str:
    return _printable(step.name or step.kind)


def _printable(name: str) -> str:
    """A file may hold any name, and a network may not. There is room left for a number."""
    kept = "".join(c if c.isprintable() else "_" for c in name[: MAX_NAME_LENGTH - 16])
    return kept if kept.strip() else "_"


def _layer(step: Step, name: str, device: Device = None) -> Layer:
    assert step.op is not None
    with within(f"layer {name!r}"):
        free = [n for n in step.op.formula.named if n not in {*step.settings, *step.parameters}]
        arguments = free[: len(step.inputs)] if step.arguments is None else step.arguments
        if len(arguments) != len(step.inputs):
            raise FormatError(f"{step.kind} cannot take {len(step.inputs)} inputs.")
        layer = Layer(
            name,
            step.op,
            device=device,
            parameters=step.parameters,
            inputs=arguments,
            **step.settings,
        )
        if layer.result_count != len(step.outputs):
            raise FormatError(
                f"it has {len(step.outputs)} outputs, but {step.kind} gives {layer.result_count}."
            )
    layer.metadata.update(copy.deepcopy(step.metadata))
    return layer


def _network(name: str, flow: Dataflow, region: Region, device: Device) -> Network:
    names = Names()  # a network has one set of names for what a file keeps apart
    inputs = [names.new(_printable(tensor.name)) for tensor in region.inputs]
    sources: dict[Tensor, Source] = dict(zip(region.inputs, inputs, strict=True))
    layers = {}
    for position in region.steps:
        step, results = flow.steps[position], flow.writes[position]
        layer = layers[position] = _layer(step, names.new(_label(step)))
        for tensor in results:
            sources[tensor] = layer.name if len(results) == 1 else (layer.name, tensor.result)
    network = Network(_printable(name), inputs, [sources[tensor] for tensor in region.outputs])
    for position, layer in layers.items():
        network.add(layer, *(sources[tensor] for tensor in flow.reads[position]))
    network.metadata["tensors"] = {
        "inputs": [tensor.name for tensor in region.inputs],
        "outputs": [tensor.name for tensor in region.outputs],
    }
    network.metadata[LOADED_OUTPUTS] = list(map(str, network.outputs))
    if device is not None:
        network.set_context(device)  # last, so that a parameter of several layers moves once
    return network
