"""A layer or a network as an ONNX model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onnx import helper, numpy_helper

from eltwise.arrays.ndarray import NUMPY
from eltwise.errors import FormatError
from eltwise.formats import limits
from eltwise.formats.flatten import built_inputs, flattened
from eltwise.formats.graphs import step_graph
from eltwise.formats.model import Model, Names, Step
from eltwise.formats.onnx.graph import GraphWriter
from eltwise.formats.onnx.spelling import OPSET, check_expressible
from eltwise.formats.onnx.tensors import ELEMENT_TYPES
from eltwise.formats.reading import within
from eltwise.graph.dtypes import FLOAT32, NUMBER, DType, compute_type, stored_type
from eltwise.graph.node import Node, leaves, topological
from eltwise.graph.precision import arithmetic_types
from eltwise.graph.symbol import Symbol, convert
from eltwise.layers import Component
from eltwise.locking import COMPILE_LOCK
from eltwise.plan.layout import Layout, dense

_IR_VERSION = 9  # that of the opset; onnx's default is often too new for runtimes


class _Input(NamedTuple):
    """Every axis of the file may have any length."""

    dtype: DType
    rank: int | None  # None for any

    @property
    def layout(self) -> Layout:
        return dense((1,) * (1 if self.rank is None else self.rank), self.dtype)


def write(component: Component, path: Path, *, rank: int | None = None, dtype: Any = None) -> bytes:
    """`rank` and `dtype` describe every input, in place of what the component was built for."""
    flat = flattened(component)
    inputs = _inputs(component, flat, rank, dtype)
    held = [NUMPY.layout(p, name) for step in flat.steps for name, p in step.parameters.items()]
    limits.FILE_BYTES.check(sum(layout.nbytes for layout in held))
    names = Names([*flat.inputs, *flat.outputs])
    writer = GraphWriter(names)
    with COMPILE_LOCK:
        traced = _traced(flat, inputs, held, writer)
        limits.NODES.check(len(topological(traced)))
        default = NUMPY.default_float([*(item.layout for item in inputs.values()), *held])
        compute = compute_type(*arithmetic_types(traced) - {NUMBER} or [default])
        dtypes = [_stored_type(root, default) for root in traced]
        roots = writer.without_views(traced, compute)
        results = writer.write(roots, dtypes, compute)

    outputs = _name_outputs(writer, results, flat, names)
    nodes, needed = [], set(outputs)
    for node in reversed(writer.nodes):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(node.input)
    graph = helper.make_graph(
        nodes[::-1],
        flat.name,
        [_info(name, *item) for name, item in inputs.items()],
        [_info(n, t, writer.rank(root)) for n, t, root in zip(outputs, dtypes, roots, strict=True)],
        [
            numpy_helper.from_array(v, name)
            for name, v in writer.parameters.items()
            if name in needed
        ],
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="eltwise",
    )
    return bytes(model.SerializeToString())


def _inputs(component: Component, flat: Model, rank: int | None, dtype: Any) -> dict[str, _Input]:
    """From the options, or else the build, or else the file that it was loaded from."""
    if rank is not None and not (isinstance(rank, int) and 0 <= rank <= 64):
        raise FormatError(f"`rank` is {rank!r}, and must be a number of axes from 0 to 64.")
    known: dict[str, tuple[Any, int | None]] = {}
    parts: list[Step | Model] = [*reversed(flat.steps), flat]
    for part in parts:
        notes = part.metadata.get("onnx", {})
        pairs = zip(notes.get("dtypes", ()), notes.get("ranks", ()), strict=False)
        known.update(zip(part.inputs, pairs, strict=False))
    built = ((item.dtype, len(item.shape)) for item in built_inputs(component))
    known.update(zip(flat.inputs, built, strict=False))
    inputs = {}
    for name in flat.inputs:
        own_type, own_rank = known.get(name, (FLOAT32, None))
        if (stored := stored_type(wanted := own_type if dtype is None else dtype)) is None:
            raise FormatError(f"input {name!r}: {wanted!r} is not a type that eltwise stores.")
        inputs[name] = _Input(stored, own_rank if rank is None else rank)
    return inputs


def _traced(
    flat: Model, inputs: Mapping[str, _Input], held: Sequence[Layout], writer: GraphWriter
) -> tuple[Node, ...]:
    """The whole model's graph, a layer at a time so that an error can name its layer."""
    arrays = [*(item.layout for item in inputs.values()), *held]

    def promoted(leaf: Node) -> Node:
        dtype = NUMPY.arithmetic_type(dense((), leaf.dtype), arrays)
        return convert(Symbol(leaf), dtype).node

    values = {name: promoted(writer.leaf(name, *item)) for name, item in inputs.items()}
    parameters: dict[int, Node] = {}
    for step in flat.steps:
        given = dict(zip(step.arguments or (), map(values.__getitem__, step.inputs), strict=True))
        for name, value in step.parameters.items():
            if id(value) not in parameters:  # a tied one is one initializer
                dtype = NUMPY.layout(value, name).dtype
                parameters[id(value)] = writer.parameter(f"{step.name}.{name}", value, dtype)
            given[name] = promoted(parameters[id(value)])
        with within(f"layer {step.name!r}"):
            results = step_graph(step, given)
            check_expressible(results, set(given.values()))
        values.update(zip(step.outputs, results, strict=True))
    return tuple(values[name] for name in flat.outputs)


def _stored_type(root: Node, default: DType) -> DType:
    if root.dtype is not NUMBER:
        return root.dtype
    own = [dense((), leaf.dtype) for leaf in leaves([root], "array") if leaf.dtype.is_float]
    return NUMPY.default_float(own) if own else default


def _name_outputs(writer: GraphWriter, results: list[str], flat: Model, names: Names) -> list[str]:
    """Give the results the model's names. A tensor that has one already is copied."""
    new: dict[str, str] = {}
    for result, wanted in zip(results, flat.outputs, strict=True):
        if result in (*new, *flat.inputs, *writer.parameters):
            result = writer.add("Identity", result)
        new[result] = names.new(wanted) if wanted in (*new.values(), *flat.inputs) else wanted
    for node in writer.nodes:
        for field in (node.input, node.output):
            field[:] = [new.get(name, name) for name in field]
    return list(new.values())


def _info(name: str, dtype: DType, rank: int | None) -> Any:
    shape = None if rank is None else [None] * rank
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[dtype], shape)
