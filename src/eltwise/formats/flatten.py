"""A layer or a nested network as a flat `Model`, which is what most formats can hold."""

import dataclasses
from collections.abc import Mapping, Sequence

from eltwise.arrays.ndarray import Array
from eltwise.formats import limits
from eltwise.formats.model import Model, Names, Step
from eltwise.layers import Component, Context, Layer, Network, Source
from eltwise.plan.layout import Layout


def flattened(component: Component) -> Model:
    """Step names are distinct, as are tensor names; those inside a nested network are dotted.

    A result is called after its step, unless the network was loaded with names for its outputs.
    """
    steps: list[Step] = []
    names = Names(component.inputs)
    # Each is fetched once, so that a tied parameter is still one array.
    values = {id(array): Context.download(array) for array in component.parameters.values()}

    def visit(part: Component, path: list[str], inputs: Sequence[str]) -> tuple[str, ...]:
        limits.NESTING.check(len(path))
        if isinstance(part, Layer):
            steps.append(_step(part, ".".join(path) or part.name, inputs, names, values))
            return steps[-1].outputs
        assert isinstance(part, Network)
        tensors: dict[Source, str] = dict(zip(part.inputs, inputs, strict=True))
        for child, sources in part:
            results = visit(child, [*path, child.name], [tensors[source] for source in sources])
            tensors[child.name] = results[0]
            tensors.update(((child.name, index), name) for index, name in enumerate(results))
        return tuple(tensors[source] for source in part.outputs)

    outputs = visit(component, [], component.inputs)
    limits.STEPS.check(len(steps))
    is_layer = isinstance(component, Layer)
    model = Model(component.name, component.inputs, outputs, steps, is_layer, component.metadata)
    return _with_file_names(model)


def built_inputs(component: Component) -> list[Layout]:
    """The shapes and types that it is built for, for formats that state them. Empty if unbuilt."""
    return list(component.input_layouts) if component.is_built else []


def _step(
    layer: Layer, wanted: str, inputs: Sequence[str], names: Names, values: Mapping[int, Array]
) -> Step:
    name, count = names.new(wanted), layer.result_count
    outputs = [name] if count == 1 else [names.new(f"{name}.{index}") for index in range(count)]
    return Step(
        name,
        layer.op.__name__,
        tuple(inputs),
        tuple(outputs),
        layer.op,
        dict(layer.settings),
        {key: values[id(array)] for key, array in layer.bound_arrays.items()},
        layer.metadata,
        layer.inputs,
    )


def _with_file_names(model: Model) -> Model:
    match model.metadata.get("tensors"):
        case {"outputs": [*wanted]} if len(wanted) == len(model.outputs):
            pass
        case _:
            return model
    new = {name: name for step in model.steps for name in step.outputs}
    settled = set(model.inputs)
    for old, name in zip(model.outputs, wanted, strict=True):
        if isinstance(name, str) and name not in settled and new.get(old, old) not in settled:
            # Another tensor may have the name, as in a chain that ran in place. The two then swap.
            new |= {other: new[old] for other, own in new.items() if own == name} | {old: name}
            settled.add(name)

    def renamed(tensors: Sequence[str]) -> tuple[str, ...]:
        return tuple(new.get(name, name) for name in tensors)

    steps = [
        dataclasses.replace(step, inputs=renamed(step.inputs), outputs=renamed(step.outputs))
        for step in model.steps
    ]
    return dataclasses.replace(model, outputs=renamed(model.outputs), steps=steps)
