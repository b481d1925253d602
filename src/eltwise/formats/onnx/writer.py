"""A layer or a network as an ONNX model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx import helper, numpy_helper

from eltwise.arrays.ndarray import NUMPY
from eltwise.errors import FormatError
from eltwise.formats import limits
from eltwise.formats.flatten import built_inputs, flattened
from eltwise.formats.model import Model, Names
from eltwise.formats.onnx.graph import GraphWriter
from eltwise.formats.onnx.spelling import OPSET, check_expressible
from eltwise.formats.onnx.tensors import ELEMENT_TYPES
from eltwise.formats.patterns import step_graph
from eltwise.formats.reading import within
from eltwise.graph.dtypes import FLOAT32, NUMBER, DType, compute_type, stored_type
from eltwise.graph.node import Node, leaves, topological
from eltwise.graph.precision import arithmetic_types
from eltwise.graph.symbol import Symbol, convert
from eltwise.layers import Component
from eltwise.locking import COMPILE_LOCK
from eltwise.plan.layout import Layout, dense

_IR_VERSION = 9  # that of the opset; onnx's default is often too new for runtimes


def write(component: Component, path: Path, *, rank: int | None = None, dtype: Any = None) -> bytes:
    """`rank` and `dtype` describe every input, in place of what the component was built for."""
    flat = flattened(component)
    layouts = _input_layouts(component, rank, dtype)
    held = [NUMPY.layout(p, name) for step in flat.steps for name, p in step.parameters.items()]
    limits.FILE_BYTES.check(sum(layout.nbytes for layout in held))
    names = Names([*flat.inputs, *flat.outputs])
    writer = GraphWriter(names)
    with COMPILE_LOCK:
        traced = _traced(flat, layouts, held, writer)
        limits.NODES.check(len(topological(traced)))
        default = NUMPY.default_float([*layouts, *held])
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
        [_info(n, x.dtype, len(x.shape)) for n, x in zip(flat.inputs, layouts, strict=True)],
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


def _input_layouts(component: Component, rank: int | None, dtype: Any) -> list[Layout]:
    """Only their ranks and types count: every axis of the file may have any length."""
    count = len(component.inputs)
    facts = component.metadata.get("onnx", {})
    ranks, dtypes = facts.get("ranks", [None] * count), facts.get("dtypes", [FLOAT32] * count)
    if built := built_inputs(component):
        ranks, dtypes = [len(item.shape) for item in built], [item.dtype for item in built]
    ranks = ranks if rank is None else [rank] * count
    stored = [stored_type(item if dtype is None else dtype) for item in dtypes]
    if not all(isinstance(item, int) and 0 <= item <= 64 for item in ranks):
        raise FormatError(
            f"ONNX states how many axes each input has. Build or call {component.name!r} first, or "
            "pass that number, as in rank=2."
        )
    known = [item for item in stored if item is not None]
    if len(known) != count:
        raise FormatError(f"{dtype or dtypes!r} is not a type that eltwise stores.")
    return [dense((1,) * axes, item) for axes, item in zip(ranks, known, strict=True)]


def _traced(
    flat: Model, layouts: Sequence[Layout], held: Sequence[Layout], writer: GraphWriter
) -> tuple[Node, ...]:
    """The whole model's graph, a layer at a time so that an error can name its layer."""
    arrays = [*layouts, *held]

    def promoted(leaf: Node) -> Node:
        dtype = NUMPY.arithmetic_type(dense((), leaf.dtype), arrays)
        return convert(Symbol(leaf), dtype).node

    values = {
        name: promoted(writer.leaf(name, layout.dtype, len(layout.shape)))
        for name, layout in zip(flat.inputs, layouts, strict=True)
    }
    for step in flat.steps:
        given = dict(zip(step.arguments or (), map(values.__getitem__, step.inputs), strict=True))
        for name, value in step.parameters.items():
            dtype = stored_type(value.dtype)
            assert dtype is not None
            given[name] = promoted(writer.parameter(f"{step.name}.{name}", value, dtype))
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


def _info(name: str, dtype: DType, rank: int) -> Any:
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[dtype], [None] * rank)
