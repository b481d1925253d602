"""The ways in and out: `save`, `load`, `load_regions` and `survey`."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from eltwise.errors import ArgumentTypeError, DeviceError
from eltwise.formats import assemble, atomic
from eltwise.formats.flatten import flattened
from eltwise.formats.model import Model, Nested, Step
from eltwise.formats.reading import within
from eltwise.formats.regions import Dataflow
from eltwise.formats.table import module_for
from eltwise.layers import Context, Layer, Network
from eltwise.layers.definition import Device

FilePath = str | os.PathLike[str]
SAVED = "saved"  # the device that the file names, or else the CPU


def save(
    component: Layer | Network, path: FilePath, *, format: str | None = None, **options: Any
) -> None:
    """Write a layer or a network, in the format that the suffix or `format` names.

    The file is replaced in one step, so a failure leaves it as it was. `options` are the format's.
    """
    if not isinstance(component, Layer | Network):
        raise ArgumentTypeError(
            f"save takes a Layer or a Network and then a path, not a {type(component).__name__}. "
            "To save an op, wrap it: Layer(name, op)."
        )
    path = _as_path(path)
    write = module_for(path, format).write
    _check_options(write, options, path)
    with within(path):
        data = write(component, path, **options)
    with atomic.replacing(path) as stream:
        stream.write(data)


def load(
    path: FilePath, *, format: str | None = None, device: Device = SAVED, **options: Any
) -> Layer | Network:
    """The layer or network in a file, not yet built. Nothing in a file is ever executed.

    It goes to the device that it was saved from, or the CPU if the file names none, unless `device`
    says otherwise. With `device=None` it has no context, and so can be added to a network.
    """
    path = _as_path(path)
    found = _read(path, format, options)
    device = _device(device, found, path)
    with within(path):
        if isinstance(found, Nested):
            return found.make(device)
        return assemble.component_of(found, device)


def load_regions(
    path: FilePath, *, format: str | None = None, device: Device = SAVED, **options: Any
) -> dict[str, Network]:
    """The connected element-wise parts of a model, each under the name of its first layer.

    No path leaves a part and comes back to it, so each can run as a unit, in the order given.
    `network.metadata["tensors"]` has the file's names for its "inputs" and "outputs".
    """
    path = _as_path(path)
    model = _read_model(path, format, options)
    device = _device(device, model, path)
    with within(path):
        return assemble.networks_of(model, device)


class Part(NamedTuple):
    """What `load_regions` would make one network of. The names are the file's."""

    steps: tuple[Step, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Survey(NamedTuple):
    name: str
    regions: dict[str, Part]
    foreign: tuple[Step, ...]


def survey(path: FilePath, *, format: str | None = None, **options: Any) -> Survey:
    """A file's element-wise regions and its other layers. Each step has a `name` and a `kind`."""
    path = _as_path(path)
    model = _read_model(path, format, options)
    with within(path):
        regions = assemble.named_regions(Dataflow(model))
    parts = {
        name: Part(
            tuple(model.steps[position] for position in region.steps),
            tuple(tensor.name for tensor in region.inputs),
            tuple(tensor.name for tensor in region.outputs),
        )
        for name, region in regions.items()
    }
    return Survey(model.name, parts, tuple(step for step in model.steps if step.op is None))


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"`path` must be a string or a path, not a {type(path).__name__}.")
    return Path(path)


def _device(wanted: Device, found: Model | Nested, path: Path) -> Device:
    if wanted is None or isinstance(wanted, Context):
        return wanted
    if not isinstance(wanted, str) or wanted != SAVED:
        return Context(wanted)
    try:
        return Context(found.device).device
    except DeviceError as error:
        raise DeviceError(
            f"{path} was saved from {found.device!r}. To load it elsewhere, pass a device such as "
            f"device='cpu'. ({error})"
        ) from None


def _read(path: Path, format: str | None, options: Mapping[str, Any]) -> Model | Nested:
    read = module_for(path, format).read
    _check_options(read, options, path)
    with within(path):
        return read(path, **options)  # type: ignore[no-any-return]


def _read_model(path: Path, format: str | None, options: Mapping[str, Any]) -> Model:
    found = _read(path, format, options)
    if isinstance(found, Model):
        return found
    with within(path):
        return dataclasses.replace(flattened(found.make(None)), device=found.device)


def _check_options(function: Callable[..., Any], options: Mapping[str, Any], path: Path) -> None:
    parameters = inspect.signature(function).parameters.values()
    known = [item.name for item in parameters if item.kind is item.KEYWORD_ONLY]
    for name in options:
        if name not in known:
            hint = f"Choose among {', '.join(known)}." if known else "It has none."
            raise ArgumentTypeError(f"{path}: `{name}` is not an option of this format. {hint}")
