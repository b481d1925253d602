"""An archive to a layer or a network."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from eltwise.arrays.ndarray import numpy_type
from eltwise.errors import EltwiseError, FormatError
from eltwise.formats import json_text, limits, zips
from eltwise.formats.archive import formulas, schema
from eltwise.formats.model import Nested
from eltwise.formats.reading import within
from eltwise.graph.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT, UINT
from eltwise.layers import Layer, Network
from eltwise.layers.definition import Device
from eltwise.op import CATALOGUE, Op

_TENSOR_TYPES = {
    "F64": FLOAT64,
    "F32": FLOAT32,
    "F16": FLOAT16,
    "BF16": BFLOAT16,
    "BOOL": BOOL,
    **{f"I{bits}": dtype for bits, dtype in INT.items()},
    **{f"U{bits}": dtype for bits, dtype in UINT.items()},
}
_LAYER_KEYWORDS = ("device", "parameters", "inputs")
_Entry = schema.Layer | schema.Network


def read(path: Path) -> Nested:
    with zips.opened(path) as entries:
        manifest = _manifest_in(entries.text(schema.MANIFEST))
        has_tensors = schema.PARAMETERS in entries.names
        tensors = _tensors(entries.data(schema.PARAMETERS)) if has_tensors else {}
    return Nested(_Maker(manifest, tensors).make, manifest.device)


def check_loads(text: str, tensors: Mapping[str, Any]) -> None:
    """A file that would not load must not replace one that does."""
    for name, array in tensors.items():
        _check_booleans(name, array)
    _Maker(_manifest_in(text), tensors).make(None)


def _manifest_in(text: str) -> schema.Manifest:
    """Parsed and within the limits, with formulas that are well formed."""
    with within(schema.MANIFEST):
        version = json_text.parsed(text, schema.Header).version
        if version != schema.VERSION:
            remedy = " Upgrade eltwise." if version > schema.VERSION else ""
            raise FormatError(
                f"its version is {version}, and this release reads {schema.VERSION}.{remedy}"
            )
        manifest = json_text.parsed(text, schema.Manifest)
    _check_limits(manifest)
    for formula in manifest.formulas:
        with within(f"formula {formula.name!r}"):
            formulas.check(formula)
    return manifest


def _check_limits(manifest: schema.Manifest) -> None:
    sizes = [list(map(_size, formula.graphs)) for formula in manifest.formulas]
    limits.STORED_NODES.check(sum(map(sum, sizes)))
    costs: dict[int | str, int] = {}
    for position, formula in enumerate(manifest.formulas):
        costs[position] = max(sizes[position], default=0) + len(formula.variants) // 16
        limits.ARGUMENTS.check(max((len(item.types) for item in formula.variants), default=0))
    operations = characters = 0
    for count, (entry, depth, prefix) in enumerate(_walk(manifest.component, 0, 0)):
        limits.STEPS.check(count)
        if isinstance(entry, schema.Layer):
            limits.ARGUMENTS.check(len(entry.inputs) + len(entry.parameters))
            limits.SETTINGS.check(len(entry.settings))
            # Each layer traces its formula afresh, and each network around it names its parameters.
            limits.NODES.check(operations := operations + costs.get(entry.op, 0))
            lengths = (prefix + len(name) for name in ("", *entry.parameters))
            limits.NAMES.check(characters := characters + depth * sum(lengths))


def _size(graph: schema.Graph) -> int:
    """In operations, of which a long list of operands or results counts as several."""
    results = 1 if isinstance(graph.results, int) else len(graph.results)
    return results + sum(1 + len(item.operands) // 4 for item in graph.operations)


def _walk(entry: _Entry, depth: int, prefix: int) -> Iterator[tuple[_Entry, int, int]]:
    """Each entry with its depth, and the length of its dotted name."""
    limits.NESTING.check(depth)
    yield entry, depth, prefix
    if isinstance(entry, schema.Network):
        for step in entry.steps:
            yield from _walk(step.component, depth + 1, prefix + len(step.component.name) + 1)


def _tensors(data: bytes) -> dict[str, Any]:
    with within(schema.PARAMETERS):
        limits.TEXT_BYTES.check(min(int.from_bytes(data[:8], "little"), len(data)))
        try:
            # Not safetensors.numpy, which lacks bfloat16.
            found = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
        except safetensors.SafetensorError as error:
            raise FormatError(f"it is damaged ({error}).") from None
        return {name: _array(name, **tensor) for name, tensor in found}


def _array(name: str, dtype: str, shape: list[int], data: bytearray) -> Any:
    if dtype not in _TENSOR_TYPES:
        raise FormatError(f"{name!r} has the type {dtype}, which no kernel takes.")
    try:
        array = np.frombuffer(data, numpy_type(_TENSOR_TYPES[dtype])).reshape(shape)
    except ValueError as error:
        raise FormatError(f"{name!r} cannot be made an array ({error}).") from None
    _check_booleans(name, array)
    return array


def _check_booleans(name: str, array: Any) -> None:
    if array.dtype == bool and array.view(np.uint8).max(initial=0) > 1:
        raise FormatError(f"{name!r} holds booleans that are neither 0 nor 1.")


class _Maker:
    def __init__(self, manifest: schema.Manifest, tensors: Mapping[str, Any]) -> None:
        self._root = manifest.component
        self._formulas = manifest.formulas
        self._tensors = tensors
        self._ops: dict[tuple[int, tuple[str, ...], str], Op] = {}

    def make(self, device: Device) -> Layer | Network:
        component = self._component(self._root)
        if device is not None:
            component.set_context(device)  # last, so that a tied parameter moves once
        return component

    def _component(self, entry: _Entry) -> Layer | Network:
        component: Layer | Network
        with within(f"{type(entry).__name__.lower()} {entry.name[:100]!r}"):
            if isinstance(entry, schema.Layer):
                component = self._layer(entry)
            else:
                component = Network(entry.name, entry.inputs)
                for step in entry.steps:
                    component.add(self._component(step.component), *step.sources)
                if tuple(entry.outputs) != component.outputs:  # else they go on following `add`
                    component.outputs = entry.outputs
                _ = component.result_count  # which checks them
            component.metadata.update(schema.from_json(entry.metadata))
        return component

    def _layer(self, entry: schema.Layer) -> Layer:
        settings = schema.from_json(entry.settings, tuple)
        op = self._op(entry, settings)
        for name in entry.settings:
            if name not in op.formula.named or name in _LAYER_KEYWORDS:
                raise FormatError(f"{op.__name__} has no setting {name!r}.")
        for name in entry.parameters.values():
            if name not in self._tensors:
                raise FormatError(f"its parameter {name!r} is not in {schema.PARAMETERS}.")
        parameters = {key: self._tensors[name] for key, name in entry.parameters.items()}
        try:
            return Layer(entry.name, op, parameters=parameters, inputs=entry.inputs, **settings)
        except EltwiseError:
            raise
        except (TypeError, ValueError, ArithmeticError) as error:  # such as dim="last"
            raise FormatError(f"{op.__name__} cannot take its settings ({error}).") from None

    def _op(self, entry: schema.Layer, settings: Mapping[str, Any]) -> Op:
        if isinstance(entry.op, str):
            if entry.op not in CATALOGUE:
                raise FormatError(f"{entry.op!r} is not a built-in op of this release.")
            return CATALOGUE[entry.op]
        if not 0 <= entry.op < len(self._formulas):
            raise FormatError(f"it refers to formula {entry.op}, which the file does not have.")
        key = (entry.op, (*entry.inputs, *entry.parameters), repr(settings))
        if key not in self._ops:
            formula = self._formulas[entry.op]
            function = formulas.SavedFormula(formula, key[1], settings)
            self._ops[key] = Op(function, formula.name, static=list(settings))
        return self._ops[key]
