"""An ONNX graph as steps."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from eltwise.arrays.ndarray import numpy_type
from eltwise.errors import FormatError
from eltwise.formats import limits
from eltwise.formats.model import Model, Step
from eltwise.formats.onnx import operators
from eltwise.formats.onnx.nodes import VIEWS, Reading, is_standard, reading_of
from eltwise.formats.onnx.steps import holder, step_for
from eltwise.formats.onnx.tensors import Tensors, constant_of
from eltwise.formats.reading import read_bytes, within
from eltwise.graph.dtypes import STORED


def read(path: Path) -> Model:
    model, opset = _parsed(read_bytes(path))
    graph = model.graph
    tensors = Tensors(graph, path.parent)
    inputs = [info.name for info in graph.input if info.name not in tensors.constants]
    inputs += [sparse.values.name for sparse in graph.sparse_initializer]
    outputs = tuple(info.name for info in graph.output)
    used = {*outputs, *(name for node in graph.node for name in _reads(node))}

    nodes: list[tuple[Any, Reading | None]] = []
    defined = {*inputs, *tensors.constants}
    for node in graph.node:
        with within(f"node {_label(node)!r}"):
            for name in filter(None, node.output):
                if name in defined:
                    raise FormatError(f"its output {name!r} has the name of another tensor.")
                defined.add(name)
            reading = reading_of(node, opset, tensors, used)
            if not _becomes_constant(node, reading, tensors):
                nodes.append((node, reading))
    steps = list(_steps(_without_idle(nodes, tensors), tensors, inputs))
    steps += [holder(name, tensors.value(name)) for name in outputs if name in tensors.constants]
    name = graph.name if graph.name.strip() else path.stem
    return Model(name, tuple(inputs), outputs, steps, metadata=tensors.notes(inputs))


def _parsed(data: bytes) -> tuple[Any, int]:
    """The model with the types of its tensors inferred, and its opset. No other file is opened."""
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise FormatError("it is damaged, or is not an ONNX model.") from error
    opset = max((entry.version for entry in model.opset_import if is_standard(entry)), default=None)
    if opset is None or not model.HasField("graph"):
        raise FormatError("it is cut short, or is not an ONNX model: it lacks a graph or an opset.")
    newest = onnx.defs.onnx_opset_version()
    if not 1 <= opset <= newest:
        raise FormatError(f"its opset is {opset}, but the installed onnx knows 1 to {newest}.")
    graph: Any = model.graph
    limits.STEPS.check(len(graph.node))
    names = [item.name for item in (graph, *graph.input, *graph.output, *graph.initializer)]
    for node in graph.node:
        names += [node.name, node.op_type, node.domain, *_reads(node), *node.output]
        names += [attribute.name for attribute in node.attribute]
    if not all(isinstance(name, str) for name in names):  # protobuf gives bytes for those
        raise FormatError("it is damaged: one of its names is not UTF-8.")
    model.ClearField("functions")  # calls of them are foreign, and inference would expand them
    try:
        return onnx.shape_inference.infer_shapes(model), opset
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise FormatError(f"its types do not check: {str(error).strip()[:500]}") from error


def _label(node: Any) -> str:
    return str(node.name or next(iter(node.output), "") or node.op_type)


def _reads(node: Any, depth: int = 0) -> Iterator[str]:
    """Its inputs, and every name in its subgraphs, which can see the tensors around them."""
    limits.NESTING.check(depth)
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (info.name for info in graph.output)
            for inner in graph.node:
                yield from _reads(inner, depth + 1)


def _becomes_constant(node: Any, reading: Reading | None, tensors: Tensors) -> bool:
    """Record the node's result if it is a constant, a copy of one, or follows from numbers."""
    tensor = None
    if is_standard(node) and node.op_type == "Constant" and len(node.output) == 1:
        tensor = constant_of(node)
    elif reading is None or node.op_type in VIEWS:
        return False
    elif reading.op is operators.identity:
        tensor = tensors.constants.get(node.input[0])
    elif all(map(tensors.is_number, reading.operands.values())):
        numbers = {argument: tensors.value(name) for argument, name in reading.operands.items()}
        if reading.op is operators.cast:
            with np.errstate(over="ignore"):
                value = numbers["x"].astype(numpy_type(STORED[reading.settings["to"]]))
        elif node.op_type in operators.VARIADIC:
            value = np.asarray(reading.op(*numbers.values()))
        else:
            value = np.asarray(reading.op(**numbers, **reading.settings))
        tensor = onnx.numpy_helper.from_array(value)
    if tensor is not None:
        tensors.define(node.output[0], tensor)
    return tensor is not None


def _without_idle(
    nodes: list[tuple[Any, Reading | None]], tensors: Tensors
) -> list[tuple[Any, Reading | None]]:
    """Views and work on weights alone are ours only if no foreign node needs their results."""
    steady = set(tensors.constants)
    for _, reading in nodes:
        if reading and steady.issuperset(reading.operands.values()):
            steady.update(reading.outputs)
    foreign_reads: set[str] = set()
    kept = []
    for node, reading in reversed(nodes):
        is_idle = reading and (node.op_type in VIEWS or reading.outputs[0] in steady)
        if reading is None or (is_idle and foreign_reads.intersection(node.output)):
            foreign_reads.update(_reads(node))
            reading = None
        kept.append((node, reading))
    return kept[::-1]


def _steps(
    nodes: list[tuple[Any, Reading | None]], tensors: Tensors, inputs: list[str]
) -> Iterator[Step]:
    known = set(inputs)
    for node, reading in nodes:
        label = _label(node)
        if reading is None:
            # Of the names in a subgraph, only those that are known out here count.
            reads = [name for name in _reads(node) if name in known or name in node.input]
            sources = tuple(name for name in reads if name not in tensors.constants)
            kind = node.op_type if is_standard(node) else f"{node.domain}.{node.op_type}"
            step = Step(label, kind, sources, tuple(filter(None, node.output)))
        else:
            with within(f"node {label!r}"):
                step = step_for(label, node.op_type, reading, tensors)
        known.update(step.outputs)
        yield step
