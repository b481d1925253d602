"""Graphs on whole tensors and numbers, numbered from 0. Their derivatives are such graphs too."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, reduce
from typing import Any

from eltwise.arrays.tensor import TORCH
from eltwise.calls.call import Request
from eltwise.calls.dispatch import FORWARD, Args, Dispatcher, Kwargs
from eltwise.calls.formula import frozen_formula
from eltwise.graph import serial
from eltwise.graph.derive import gradients
from eltwise.graph.dtypes import DType, compute_type
from eltwise.graph.node import Node, View, array, constant, node, number, substitute, topological
from eltwise.graph.primitives import shaped_like
from eltwise.graph.symbol import Symbol, convert
from eltwise.locking import COMPILE_LOCK
from eltwise.plan.shapes import arrays_read


class _KernelRoute:
    """For tensors that are known to be plain, whatever is watching further out."""

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        return dispatcher.run(TORCH, key, args, kwargs)

    def describe(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> Request:
        return dispatcher.request(TORCH, args, kwargs)[0]


class Flat:
    """Each output has a stored type, and the shape of the tensors that it reads."""

    def __init__(self, outputs: tuple[Node, ...]) -> None:
        self.outputs = outputs
        self.leaves = sorted(_leaves(outputs), key=_slot)
        self.sources = [[leaf.attr.slot for leaf in arrays_read(output)] for output in outputs]

    @cached_property
    def kernels(self) -> Dispatcher:
        formula = frozen_formula("formula", self.outputs, self.leaves)
        return Dispatcher(formula, FORWARD, _KernelRoute(), only_route=True)

    @cached_property
    def text(self) -> str:
        return serial.dumps(self.outputs)


def _leaves(roots: Sequence[Node]) -> list[Node]:
    return [item for item in topological(roots) if item.op in ("array", "number")]


def _slot(leaf: Node) -> int:
    return int(leaf.attr.slot if leaf.op == "array" else leaf.attr)


@lru_cache(maxsize=1024)
def flatten(values: tuple[Node, ...], types: tuple[DType, ...]) -> tuple[Flat, list[Node]]:
    """The flat graph of some values, and the leaf of theirs that each of its inputs stands for."""
    with COMPILE_LOCK:
        leaves = _leaves(values)
        renumbered = {
            leaf: array(View(index), leaf.dtype) if leaf.op == "array" else number(index)
            for index, leaf in enumerate(leaves)
        }
        pairs = zip(substitute(values, renumbered), types, strict=True)
        return _interned(tuple(_stored_as(value, dtype) for value, dtype in pairs)), leaves


def _stored_as(value: Node, dtype: DType) -> Node:
    if not dtype.is_float:
        return (Symbol(value) != 0).node if value.dtype.is_float else value
    return value if value.dtype is dtype else node("convert", (value,), dtype)


_interned = lru_cache(maxsize=1024)(Flat)


@lru_cache(maxsize=1024)
def parse(text: str) -> Flat:
    with COMPILE_LOCK:
        return _interned(serial.loads(text))


def _extra_leaves(graph: Flat, types: Sequence[DType | None]) -> list[Node | None]:
    """Leaves for tensors that follow the graph's own inputs."""
    first = len(graph.leaves)
    return [array(View(slot), dtype) if dtype else None for slot, dtype in enumerate(types, first)]


@lru_cache(maxsize=1024)
def pullback(
    graph: Flat, grad_types: tuple[DType | None, ...], wanted: tuple[tuple[int, bool], ...]
) -> tuple[Flat | None, list[int], list[int]]:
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
        result, leaves = flatten(values, types)
    return result, list(map(_slot, leaves)), [index for index, _ in reached]


@lru_cache(maxsize=1024)
def pushforward(graph: Flat, tangent_types: tuple[DType | None, ...]) -> tuple[Flat, list[int]]:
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
        result, leaves = flatten(tuple(values), tuple(output.dtype for output in outputs))
    return result, list(map(_slot, leaves))
