"""A layer or a network to an archive."""

from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from eltwise.calls.formula import trace_key
from eltwise.errors import FormatError
from eltwise.formats import limits, zips
from eltwise.formats.archive import reader, schema
from eltwise.formats.archive.capture import captured
from eltwise.formats.archive.formulas import SavedFormula, can_name_setting
from eltwise.formats.model import Names
from eltwise.formats.reading import within
from eltwise.layers import Component, Context, Layer, Network
from eltwise.layers.parameters import Parameter
from eltwise.layers.wiring import Applied
from eltwise.locking import COMPILE_LOCK
from eltwise.op import CATALOGUE


def write(component: Layer | Network, path: Path) -> bytes:
    writer = _Writer()
    with COMPILE_LOCK:
        root = writer.entry(component, [])
    device = component.device or "cpu"
    manifest = schema.Manifest("eltwise", schema.VERSION, root, writer.formulas, device)
    try:
        entries = {schema.MANIFEST: msgspec.json.encode(manifest)}
    except ValueError as error:
        raise FormatError(f"its metadata cannot be written as JSON ({error}).") from None
    limits.TEXT_BYTES.check(len(entries[schema.MANIFEST]))
    limits.FILE_BYTES.check(sum(tensor.nbytes for tensor in writer.tensors.values()))
    reader.check_loads(entries[schema.MANIFEST].decode(), writer.tensors)
    if writer.tensors:
        entries[schema.PARAMETERS] = safetensors.numpy.save(writer.tensors)
        limits.FILE_BYTES.check(len(entries[schema.PARAMETERS]))
    return zips.packed(entries)


class _Writer:
    def __init__(self) -> None:
        self.formulas: list[schema.Formula] = []
        self.tensors: dict[str, Any] = {}
        self._formula_positions: dict[Hashable, int] = {}
        self._tensor_names: dict[Parameter, str] = {}  # so that tied parameters stay tied
        self._names = Names(["__metadata__"])  # which safetensors keeps for itself

    def entry(self, component: Component, path: list[str]) -> schema.Layer | schema.Network:
        limits.NESTING.check(len(path))
        kind = "layer" if isinstance(component, Layer) else "network"
        with within(f"{kind} {component.name!r}"):
            with within("metadata"):
                metadata = schema.to_json(component.metadata)
            if isinstance(component, Layer):
                op, settings = self._op(component)
                inputs, parameters = list(component.inputs), self._parameters(component, path)
                return schema.Layer(component.name, op, inputs, settings, parameters, metadata)
            assert isinstance(component, Network)
            steps = [
                schema.Step(self.entry(part, [*path, part.name]), list(sources))
                for part, sources in component
            ]
            inputs, outputs = list(component.inputs), list(component.outputs)
            return schema.Network(component.name, inputs, steps, outputs, metadata)

    def _op(self, layer: Layer) -> tuple[str | int, dict[str, Any]]:
        op, names = layer.op, (*layer.inputs, *layer.bound_parameters)
        settings = _settings_as_json(layer)
        if CATALOGUE.get(op.__name__) is op and len(settings) == len(layer.settings):
            return op.__name__, settings
        key: Hashable = (op, names, len(layer.inputs), trace_key(dict(layer.settings)))
        try:
            hash(key)
        except TypeError:
            key = id(layer)
        if key not in self._formula_positions:
            formula = _formula(layer, names)
            text = msgspec.json.encode(formula)  # which tells 0.0 from -0.0, as == does not
            if text not in self._formula_positions:
                self._formula_positions[text] = len(self.formulas)
                self.formulas.append(formula)
            self._formula_positions[key] = self._formula_positions[text]
        return self._formula_positions[key], settings

    def _parameters(self, layer: Layer, path: list[str]) -> dict[str, str]:
        names = {}
        for name, parameter in layer.bound_parameters.items():
            if parameter not in self._tensor_names:
                self._tensor_names[parameter] = new = self._names.new(".".join([*path, name]))
                # safetensors copies memory as it lies, whatever the strides.
                self.tensors[new] = np.asarray(Context.download(parameter.array), order="C")
            names[name] = self._tensor_names[parameter]
        return names


def _settings_as_json(layer: Layer) -> dict[str, Any]:
    """One that JSON cannot hold, such as a function, lives on in the formula's graph alone."""
    settings = {}
    for name in filter(can_name_setting, layer.settings):
        with suppress(FormatError):
            settings[name] = schema.to_json(layer.settings[name], 1)
    return settings


def _formula(layer: Layer, names: tuple[str, ...]) -> schema.Formula:
    function = layer.op.formula.function
    if isinstance(function, SavedFormula) and function.names == names:
        return function.formula
    limits.ARGUMENTS.check(len(names))
    whole = Applied(layer.op, names, layer.settings)
    return captured(layer.op.__name__, whole, len(layer.inputs), len(names))
