"""A layer or a nested network as a flat `Model`, which is what most formats can hold."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache

from eltwise.arrays.ndarray import Array
from eltwise.formats import limits
from eltwise.formats.model import LOADED_OUTPUTS, Model, Names, Step
from eltwise.layers import Component, Context, Layer, Network, Source
from eltwise.layers.parameters import Parameter
from eltwise.plan.layout import Layout


def flattened(component: Component) -> Model:
    """Step names are distinct, as are tensor names; those inside a nested network are dotted.

    A result is called after its step, unless the network was loaded with names for its outputs.
    """
    steps: list[Step] = []
    names = Names(component.inputs)
    value_of = cache(_fetched)  # steps are tied by holding the same array object

    def visit(part: Component, path: list[str], inputs: Sequence[str]) -> tuple[str, ...]:
        limits.NESTING.check(len(path))
        if isinstance(part, Layer):
            steps.append(_step(part, ".".join(path) or part.name, inputs, names, value_of))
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
    if isinstance(component, Network) and (wanted := _names_in_file(component, outputs)):
        return _with_output_names(model, wanted)
    return model


def built_inputs(component: Component) -> list[Layout]:
    """The shapes and types that it is built for, for formats that state them. Empty if unbuilt."""
    return list(component.input_layouts) if component.is_built else []


def _fetched(parameter: Parameter) -> Array:
    """A new object, since assigning can leave two parameters with one array."""
    array = Context.download(parameter.array)
    return array.astype(array.dtype.newbyteorder("="), copy=False).view()


def _step(
    layer: Layer,
    wanted: str,
    inputs: Sequence[str],
    names: Names,
    value_of: Callable[[Parameter], Array],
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
        {key: value_of(item) for key, item in layer.bound_parameters.items()},
        layer.metadata,
        layer.inputs,
    )


def _names_in_file(network: Network, own: Sequence[str]) -> list[str]:
    """What its file called each output. A name stays with its result while that is an output,
    and otherwise goes to the one that took its place. Empty if it was not loaded."""
    sources = list(map(str, network.outputs))
    match network.metadata.get("tensors"), network.metadata.get(LOADED_OUTPUTS, sources):
        case {"outputs": [*names]}, [*loaded] if len(names) == len(loaded):
            before = list(map(str, loaded))
        case _:
            return []
    by_source, kept = dict(zip(before, names, strict=True)), set(sources)
    vacated = {n: names[n] for n, source in enumerate(before) if source not in kept}
    if len(before) != len(sources):
        vacated.clear()
    found = (by_source.get(source, vacated.get(n)) for n, source in enumerate(sources))
    return [name if isinstance(name, str) else old for name, old in zip(found, own, strict=True)]


def _with_output_names(model: Model, wanted: list[str]) -> Model:
    new = {name: name for step in model.steps for name in step.outputs}
    settled = set(model.inputs)
    for old, name in zip(model.outputs, wanted, strict=True):
        if name not in settled and new.get(old, old) not in settled:
            # Another tensor may have the name, as in a chain that ran in place. The two then swap.
            new |= {other: new[old] for other, own in new.items() if own == name} | {old: name}
            settled.add(name)

    def renamed(tensors: Sequence[str]) -> tuple[str, ...]:
        return tuple(new.get(name, name) for name in tensors)

    steps = [
        dataclasses.replace(step, inputs=renamed(step.inputs), outputs=renamed(step.outputs))
        for step in model.steps
    ]
    metadata = {**model.metadata, "tensors": {**model.metadata["tensors"], "outputs": wanted}}
    return dataclasses.replace(
        model, outputs=renamed(model.outputs), steps=steps, metadata=metadata
    )
