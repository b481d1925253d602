"""Wires a model's layers together."""

from collections.abc import Iterable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from eltwise.errors import FormatError
from eltwise.formats.lbann.layers import kind_of, step_for
from eltwise.formats.lbann.messages import Parsed
from eltwise.formats.model import Model, Step
from eltwise.formats.reading import within

RELATIVES = ("parents", "children")
_OWN_RESULT_PER_CHILD = ("slice", "cross_grid_sum", "cross_grid_sum_slice", "external")


def model_from(parsed: Parsed, default_name: str) -> Model:
    message, outlines, is_fragment = parsed
    if not message.layer:
        raise FormatError("its model has no layers.")
    if is_fragment and len(message.layer) == 1:
        (layer,) = message.layer
        name = layer.name or default_name
        with within(f"layer {name!r}"):
            step = step_for(layer, outlines[0], name, _names(layer.parents, {}) or None)
        if step.op is not None and len(set(step.inputs)) == len(step.inputs):
            if layer.parents or layer.children:  # a layer has its op's names for them
                for key in RELATIVES:
                    step.metadata["lbann"][key] = list(_names(getattr(layer, key), {}))
            return Model.of_layer(step)

    layers: dict[str, Any] = {}
    for position, layer in enumerate(message.layer):
        name = layer.name or f"layer{position}"
        if layers.setdefault(name, layer) is not layer:
            raise FormatError(f"it has two layers called {name!r}.")
    spelt = dict(zip(layers, outlines, strict=True))
    kinds = {name: kind_of(layer, spelt[name]) for name, layer in layers.items()}
    parents, children = _relatives(layers, is_whole="input" in kinds.values())

    def tensor(parent: str, child: str) -> str:
        is_shared = parent not in layers or not _has_result_per_child(layers[parent], kinds[parent])
        return parent if is_shared else f"{parent} to {child}"

    def results(name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(tensor(name, child) for child in children[name])) or (name,)

    inputs = [
        result
        for name in children
        if kinds.get(name, "input") == "input"
        for result in results(name)
    ]
    steps: list[Step] = []
    for name in _running_order(parents):
        if kinds.get(name, "input") not in ("input", "dummy"):
            with within(f"layer {name!r}"):
                sources = tuple(tensor(parent, name) for parent in parents[name])
                step = step_for(layers[name], spelt[name], name, sources)
            steps.append(replace(step, outputs=results(name)))

    # A result is wanted if a dummy layer, the objective or a metric takes it, or if nothing does.
    outputs = [tensor(p, name) for name in layers if kinds[name] == "dummy" for p in parents[name]]
    outputs += [name for name in layers if not children[name] and kinds[name] != "dummy"]
    outputs += [term.layer for term in message.objective_function.layer_term]
    outputs += [metric.layer_metric.layer for metric in message.metric]
    computed = {result for step in steps for result in step.outputs}
    wanted = tuple(name for name in dict.fromkeys(outputs) if name in computed)
    fields = {name: item.input.data_field for name, item in layers.items() if item.input.data_field}
    notes = {"lbann": {"data_fields": fields}}
    return Model(message.name or default_name, tuple(inputs), wanted, steps, metadata=notes)


def _names(entries: Iterable[str], layers: dict[str, Any]) -> tuple[str, ...]:
    """Older files give several names in one string."""
    return tuple(name for text in entries for name in ([text] if text in layers else text.split()))


def _relatives(
    layers: dict[str, Any], *, is_whole: bool
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Each layer's parents and children. Either end of a connection may state it.

    Where there are no input layers, a parent that the file lacks is an input.
    """
    parents = {name: list(_names(layer.parents, layers)) for name, layer in layers.items()}
    children: dict[str, list[str]] = {name: [] for name in layers}
    stated = {(parent, name) for name in layers for parent in parents[name]}
    for name, layer in layers.items():
        for child in _names(layer.children, layers):
            if child not in layers and is_whole:
                raise FormatError(f"layer {name!r}: its child {child!r} is not in the model.")
            children[name].append(child)
            if child in layers and (name, child) not in stated:
                stated.add((name, child))
                parents[child].append(name)
    for name in layers:
        for parent in parents[name]:
            if parent not in layers and is_whole:
                raise FormatError(f"layer {name!r}: its parent {parent!r} is not in the model.")
            children.setdefault(parent, []).append(name)
    # A child outside a fragment takes its parent's result, which is then an output.
    return parents, {name: [c for c in own if c in layers] for name, own in children.items()}


def _has_result_per_child(layer: Any, kind: str) -> bool:
    if kind == "input":  # an older one gives samples to its first child, and labels to its second
        return not layer.input.data_field and len(_names(layer.children, {})) > 1
    return kind in _OWN_RESULT_PER_CHILD


def _running_order(parents: dict[str, list[str]]) -> list[str]:
    """The file's order, if every layer there follows its parents."""
    position = {name: index for index, name in enumerate(parents)}
    if all(position.get(p, -1) < position[name] for name, own in parents.items() for p in own):
        return list(parents)
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        raise FormatError(f"its layers form a cycle: {' -> '.join(error.args[1][:10])}.") from None
