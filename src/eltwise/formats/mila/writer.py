"""A layer to a Mila component's archive, or a network to a network's."""

import json
import re
import time
from pathlib import Path
from typing import Any

from msgspec import structs

from eltwise.errors import FormatError
from eltwise.formats import zips
from eltwise.formats.flatten import built_inputs, flattened
from eltwise.formats.matching import as_float32, built_in_name, settings_of
from eltwise.formats.mila import components
from eltwise.formats.mila.components import (
    ACTIVATIONS,
    DEVICES,
    VERSION,
    Activation,
    Config,
    Gelu,
    Residual,
    Swiglu,
    Wiring,
)
from eltwise.formats.model import Model, Step
from eltwise.formats.reading import within
from eltwise.graph.dtypes import promote
from eltwise.layers import Layer, Network

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9._-]{0,127}")
_FUNCTIONS = {ours: theirs for theirs, ours in ACTIVATIONS.items()}

_Files = dict[str, dict[str, Any]]


def write(
    component: Layer | Network, path: Path, *, template_device: str | None = None, dtype: Any = None
) -> bytes:
    """Mila fixes a component's device and type in its archive.

    They come from the options, or else the component's build, or else the file it was loaded from.
    """
    model = flattened(component)
    own_device = (component.device or "cpu").partition(":")[0].upper()
    if built := built_inputs(component):
        template_device = template_device or own_device
        dtype = promote(*(item.dtype for item in built)) if dtype is None else dtype
    files = {} if model.is_layer else _network_files(model)
    for step in model.steps:
        notes = step.metadata.get("mila", {})
        with within(f"layer {step.name!r}"):
            name = model.name if model.is_layer else step.name
            device = template_device or notes.get("template_device", own_device)
            precision = notes.get("dtype", "float32") if dtype is None else dtype
            own = _component_files(step, name, device, precision)
        folder = "" if model.is_layer else f"components/{step.name}/"
        files |= {folder + entry: values for entry, values in own.items()}
    return zips.packed(
        {
            name: json.dumps(value, indent=2, sort_keys=True).encode()
            for name, value in files.items()
        }
    )


def _network_files(model: Model) -> _Files:
    count = {"num_components": len(model.steps)}
    steps = [(step.name, step.inputs, step.outputs[0]) for step in model.steps]
    files: _Files = {
        "network/meta.json": {
            "export_time": int(time.time()),
            "format_version": VERSION,
            "mode": "Checkpoint",
            "name": _checked(model.name),
            **count,
        },
        "network/architecture.json": count,
        components.WIRING: structs.asdict(Wiring(model.inputs, model.outputs, steps)),
    }
    for index, name in enumerate(sorted(step.name for step in model.steps)):
        entry = {"index": index, "name": name, "path": f"components/{name}"}
        files[f"network/component_{name}.json"] = entry
    return files


def _component_files(step: Step, name: str, device: str, dtype: Any) -> _Files:
    if device not in DEVICES:
        raise FormatError(
            f"Mila has no device {device!r}. Pass template_device=, one of {', '.join(DEVICES)}."
        )
    config = _config(step)
    config.meaning()  # which checks it
    meta = {
        "name": _checked(name),
        "template_device": device,
        "template_precision": components.precision_of(dtype),
        "type": type(config).__name__,
        "version": VERSION,
    }
    if isinstance(config, Activation):
        meta["template_function"] = config.activation_type
    return {"meta.json": meta, "config.json": structs.asdict(config)}


def _config(step: Step) -> Config:
    if step.parameters:
        raise FormatError("Mila's element-wise components have no parameters.")
    name, settings = built_in_name(step), settings_of(step)
    match name, step.arguments, settings:
        case "gelu", ("x",), {"approximate": "tanh"}:
            was_activation = step.metadata.get("mila", {}).get("type") == "Activation"
            return Activation("GELU") if was_activation else Gelu()
        case "gelu", _, _:
            raise FormatError("Mila's GELU has only the form approximate='tanh'.")
        case "swiglu", ("x",), {"up": None, "limit": None, "dim": -1, "interleaved": False}:
            return Swiglu()
        case "add", ("x", "other"), {"alpha": alpha}:
            return Residual(as_float32("alpha", 1 if alpha is None else alpha))
        case "leaky_relu", ("x",), {"negative_slope": slope}:
            return Activation("LeakyReLU", as_float32("negative_slope", slope))
        case _, ("x",), _ if name in _FUNCTIONS:
            return Activation(_FUNCTIONS[name])
    raise FormatError(f"Mila has no component for {step.kind} with these arguments.")


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise FormatError(
            f"Mila does not allow the name {name!r}. Start with a letter, and use at most 128 "
            "letters, digits, dots, dashes and underscores."
        )
    return name
