"""Flat graphs on tensors. Their derivatives are such graphs too."""

from collections.abc import Sequence
from functools import lru_cache, reduce

from eltwise.graph.derive import gradients
from eltwise.graph.dtypes import DType, compute_type
from eltwise.graph.node import Node, View, array, constant
from eltwise.graph.primitives import shaped_like
from eltwise.graph.symbol import Symbol, convert
from eltwise.hosts.flat import FlatGraph, slot_of
from eltwise.locking import COMPILE_LOCK


def _extra_leaves(graph: FlatGraph, types: Sequence[DType | None]) -> list[Node | None]:
    """Leaves for tensors that follow the graph's own inputs."""
    first = len(graph.leaves)
    return [array(View(slot), dtype) if dtype else None for slot, dtype in enumerate(types, first)]


@lru_cache(maxsize=1024)
def pullback(
    graph: FlatGraph, grad_types: tuple[DType | None, ...], wanted: tuple[tuple[int, bool], ...]
) -> tuple[FlatGraph | None, list[int], list[int]]:
    """The unsummed gradients for the grads of outputs of one shape; a type of None means no grad.

    `wanted` pairs an input with whether its gradient will be summed, and so must stay wide. Returns
    the graph, its inputs as indices into (inputs + grads), and the input that each output is for.
    """
    with COMPILE_LOCK:
        grads = _extra_leaves(graph, grad_types)
        seeds = [(output, grad) for output, grad in zip(graph.outputs, grads, strict=True) if grad]
        found = gradients(seeds, [graph.leaves[index] for index, _ in wanted])
        reached = [
            (index, is_summed) for index, is_summed in wanted if graph.leaves[index] in found
        ]
        if not reached:
            return None, [], []
        values = tuple(found[graph.leaves[index]] for index, _ in reached)
        own = [graph.leaves[index].dtype for index, _ in reached]
        types = tuple(
            compute_type(t) if is_summed else t
            for t, (_, is_summed) in zip(own, reached, strict=True)
        )
        result, leaves = FlatGraph.of(values, types)
    return result, list(map(slot_of, leaves)), [index for index, _ in reached]


@lru_cache(maxsize=1024)
def pushforward(
    graph: FlatGraph, tangent_types: tuple[DType | None, ...]
) -> tuple[FlatGraph, list[int]]:
    """The tangents of the float outputs, and their inputs as indices into (inputs + tangents).

    Element by element the Jacobian is its own transpose, so reverse mode serves, masks included.
    """
    with COMPILE_LOCK:
        pairs = zip(graph.leaves, _extra_leaves(graph, tangent_types), strict=True)
        moving = [(leaf, tangent) for leaf, tangent in pairs if tangent]
        outputs = [output for output in graph.outputs if output.dtype.is_float]
        values = []
        for output in outputs:
            found = (gradients([(output, tangent)], [leaf]).get(leaf) for leaf, tangent in moving)
            terms = [Symbol(term) for term in found if term] or [
                convert(Symbol(constant(0)), output.dtype)
            ]
            values.append(shaped_like(reduce(Symbol.__add__, terms), Symbol(output)).node)
        result, leaves = FlatGraph.of(tuple(values), tuple(output.dtype for output in outputs))
    return result, list(map(slot_of, leaves))
