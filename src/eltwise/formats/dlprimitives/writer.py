"""A layer to an operator's JSON, or a network to a network's."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct, structs

from eltwise.errors import FormatError
from eltwise.formats.dlprimitives import operators
from eltwise.formats.dlprimitives.operators import (
    Abs,
    Activation,
    Elementwise,
    Hardtanh,
    Options,
    Threshold,
)
from eltwise.formats.dlprimitives.reader import Input
from eltwise.formats.flatten import built_inputs, flattened
from eltwise.formats.json_text import converted
from eltwise.formats.matching import as_float32, built_in_name, computes_the_same, settings_of
from eltwise.formats.model import Model, Step
from eltwise.formats.reading import within
from eltwise.graph.dtypes import stored_type
from eltwise.layers import Layer, Network

_OTHER_SLOPES = {
    "abs": "its Abs has the slope 1 at 0",
    "hardtanh": "its Hardtanh has the slope 1 at a bound, as clamp does",
    "maximum": "its max gives a tie to the first input, as combine(op='max') does",
    "threshold": "its Threshold is a step from 0 to 1",
}
_TYPE_NAMES = {"float32": "float", "float16": "half"}


class _Notes(Struct):
    inputs: list[dict[str, Any]] = []
    loss_weights: dict[str, float] = {}
    tensors: dict[str, list[str]] = {}  # of a lone operator


def write(
    component: Layer | Network,
    path: Path,
    *,
    shapes: Sequence[Sequence[int]] | None = None,
    dtype: Any = None,
) -> bytes:
    """A network's file states each input's shape and type.

    They come from the options, or else the network's build, or else the file it was loaded from.
    """
    model = flattened(component)
    entries = [_entry(step) for step in model.steps]
    if model.is_layer:
        document = {
            "name": model.name,
            "type": entries[0]["type"],
            **_notes(model).tensors,
            "options": entries[0]["options"],
        }
    else:
        document = {
            "inputs": _inputs(model, component, shapes, dtype),
            "outputs": _outputs(model),
            "operators": entries,
        }
    return (json.dumps(document, indent=4, ensure_ascii=False) + "\n").encode()


def _notes(model: Model) -> _Notes:
    """What the reader kept of the file."""
    with within("metadata['dlprimitives']"):
        return converted(model.metadata.get("dlprimitives", {}), _Notes)


def _inputs(
    model: Model, component: Layer | Network, shapes: Sequence[Sequence[int]] | None, dtype: Any
) -> list[dict[str, Any]]:
    built = [{"shape": item.shape, "dtype": item.dtype.name} for item in built_inputs(component)]
    known: list[dict[str, Any]] = built or _notes(model).inputs
    if shapes is not None:
        if len(known) != len(model.inputs):
            known = [{} for _ in model.inputs]
        try:
            lengths = [np.ravel(shape).tolist() for shape in shapes]
        except (TypeError, ValueError):
            raise FormatError(f"`shapes` is {shapes!r}. Write one like [(8, 3), (3,)].") from None
        pairs = zip(known, lengths, strict=True) if len(lengths) == len(known) else ()
        known = [item | {"shape": shape} for item, shape in pairs]
    if len(known) != len(model.inputs):
        raise FormatError(
            f"dlprimitives needs a shape for each of the inputs {model.inputs}. Build the network "
            "first, or pass shapes=[...]."
        )
    entries = []
    for name, item in zip(model.inputs, known, strict=True):
        with within(f"input {name!r}"):
            own = str(item.get("dtype", "float") if dtype is None else stored_type(dtype) or dtype)
            entry = item | {"name": name, "dtype": _TYPE_NAMES.get(own, own)}
            entries.append(structs.asdict(converted(entry, Input)))
    return entries


def _outputs(model: Model) -> list[Any]:
    """A loss stays one, also where an operator in place has cost it its name."""
    if len(set(model.outputs)) < len(model.outputs):
        raise FormatError("dlprimitives cannot give the same output twice.")
    in_file = model.metadata.get("tensors", {}).get("outputs", ())
    before = in_file if len(in_file) == len(model.outputs) else model.outputs
    weights, entries = _notes(model).loss_weights, []
    for name, old in zip(model.outputs, before, strict=True):
        was_loss = old.startswith("loss")
        weight = weights.get(old, None if name.startswith("loss") == was_loss else float(was_loss))
        entries.append(name if weight is None else {"name": name, "loss_weight": weight})
    return entries


def _entry(step: Step) -> dict[str, Any]:
    with within(f"layer {step.name!r}"):
        options = _options(step)
        values = structs.asdict(options)
        return {
            "name": step.name,
            "type": type(options).__name__,
            "inputs": step.inputs,
            "outputs": step.outputs,
            "options": {k: v if type(v) is str else as_float32(k, v) for k, v in values.items()},
        }


def _options(step: Step) -> Options:
    if step.parameters:
        raise FormatError("dlprimitives' element-wise operators have no parameters.")
    name, settings = built_in_name(step), settings_of(step)
    match name, step.arguments, settings:
        case "combine", ("a", "b"), {"op": operation, "coeffs": (one, other)}:
            return Elementwise(operation, one, other, settings["activation"])
        case (("add" | "subtract"), ("x", "other"), {"alpha": alpha}):
            return Elementwise(
                "sum", 1, (1 if name == "add" else -1) * (1 if alpha is None else alpha)
            )
        case "multiply", ("x", "other"), _:
            return Elementwise("prod")
        case (("relu" | "relu6" | "tanh" | "sigmoid" | "positive"), ("x",), _):
            return converted({"activation": name.replace("positive", "identity")}, Activation)
        case "clamp", ("x",), {"min": low, "max": high, "grad_at_bounds": True}:
            return Hardtanh(low, high)
    if step.op is operators.rising_abs:
        return Abs()
    if step.op is operators.step and step.arguments == ("x",):
        return Threshold(settings["threshold"])
    # After a stay in an archive, only the metadata tells what a formula was made from.
    match step.metadata.get("dlprimitives"):
        case {"type": str(kind), "options": values} if kind in operators.OPERATORS:
            with suppress(FormatError):
                options = converted(values, operators.OPERATORS[kind])
                if computes_the_same(step, *options.meaning()):
                    return options
    reason = f": {_OTHER_SLOPES[name]}" if name in _OTHER_SLOPES else " with these arguments"
    raise FormatError(f"dlprimitives has no operator for {step.kind}{reason}.")
