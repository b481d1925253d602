"""Graphs on whole arrays and numbers, numbered from 0: what is left once a host has made the views.

A host subclasses `FlatGraph` to keep, with each graph, its own way of running it.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, Self

from eltwise.arrays.library import ArrayLibrary
from eltwise.calls.call import Request
from eltwise.calls.dispatch import FORWARD, Args, Direction, Dispatcher, Kwargs
from eltwise.calls.formula import frozen_formula
from eltwise.graph import serial
from eltwise.graph.dtypes import DType
from eltwise.graph.node import Node, View, array, node, number, substitute, topological
from eltwise.graph.symbol import Symbol
from eltwise.locking import COMPILE_LOCK
from eltwise.plan.shapes import arrays_read


class FlatGraph:
    """Each output has a stored type, and the shape of the arrays that it reads."""

    def __init__(self, outputs: tuple[Node, ...]) -> None:
        self.outputs = outputs
        self.leaves = sorted(_leaves(outputs), key=slot_of)
        self.sources = [[leaf.attr.slot for leaf in arrays_read(output)] for output in outputs]

    @classmethod
    @lru_cache(maxsize=1024)
    def of(cls, values: tuple[Node, ...], types: tuple[DType, ...]) -> tuple[Self, list[Node]]:
        """The graph of some values, and the leaf of theirs that each of its inputs stands for."""
        with COMPILE_LOCK:
            leaves = _leaves(values)
            renumbered = {
                leaf: array(View(index), leaf.dtype) if leaf.op == "array" else number(index)
                for index, leaf in enumerate(leaves)
            }
            pairs = zip(substitute(values, renumbered), types, strict=True)
            return cls._interned(tuple(_stored_as(*pair) for pair in pairs)), leaves

    @classmethod
    @lru_cache(maxsize=1024)
    def parse(cls, text: str) -> Self:
        with COMPILE_LOCK:
            return cls._interned(serial.loads(text))

    @classmethod
    @lru_cache(maxsize=1024)
    def _interned(cls, outputs: tuple[Node, ...]) -> Self:
        return cls(outputs)

    @cached_property
    def text(self) -> str:
        return serial.dumps(self.outputs)

    def dispatcher(self, route: "KernelRoute", direction: Direction = FORWARD) -> Dispatcher:
        """Runs the graph as kernels. It takes one argument for each leaf, and returns a tuple."""
        formula = frozen_formula("formula", self.outputs, self.leaves)
        return Dispatcher(formula, direction, route, only_route=True)


class KernelRoute:
    """For arrays that are known to be plain, whatever is watching further out."""

    def __init__(self, library: ArrayLibrary) -> None:
        self.library = library

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        return dispatcher.run(self.library, key, args, kwargs)

    def describe(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> Request:
        return dispatcher.request(self.library, args, kwargs)[0]


def slot_of(leaf: Node) -> int:
    return int(leaf.attr.slot if leaf.op == "array" else leaf.attr)


def _leaves(roots: Sequence[Node]) -> list[Node]:
    return [item for item in topological(roots) if item.op in ("array", "number")]


def _stored_as(value: Node, dtype: DType) -> Node:
    if not dtype.is_float:
        return (Symbol(value) != 0).node if value.dtype.is_float else value
    return value if value.dtype is dtype else node("convert", (value,), dtype)
