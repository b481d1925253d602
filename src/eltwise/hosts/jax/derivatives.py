"""A flat graph as a function that JAX differentiates by our slopes, and not by its own rules."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from eltwise.graph.derive import gradients
from eltwise.graph.dtypes import BOOL, FLOAT32
from eltwise.graph.node import Node, constant
from eltwise.graph.symbol import Symbol
from eltwise.hosts.flat import FlatGraph, slot_of
from eltwise.hosts.jax.replay import Replay
from eltwise.locking import COMPILE_LOCK

Numbers = tuple[float | None, ...]  # for each of a graph's leaves; None where an array goes


class Graph(FlatGraph):
    def __call__(self, inputs: Sequence[Any]) -> tuple[jax.Array, ...]:
        """The inputs are JAX's arrays and Python's floats."""
        if not any(isinstance(item, jax.core.Tracer) for item in inputs):
            return self.replay(inputs)
        numbers = tuple(item if type(item) is float else None for item in inputs)
        return _differentiable(self, numbers, *(x for x in inputs if type(x) is not float))

    @cached_property
    def replay(self) -> Replay:
        return Replay(self)


def _merged(numbers: Numbers, arrays: Sequence[Any]) -> list[Any]:
    remaining = iter(arrays)
    return [next(remaining) if number is None else number for number in numbers]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _differentiable(graph: Graph, numbers: Numbers, *arrays: Any) -> tuple[jax.Array, ...]:
    return graph.replay(_merged(numbers, arrays))


@partial(_differentiable.defjvp, symbolic_zeros=True)
def _jvp(graph: Graph, numbers: Numbers, arrays: Any, array_tangents: Any) -> tuple[Any, Any]:
    """JAX gets reverse mode by transposing this, which turns the order of mask and product around.
    So a slope is 0 where it is masked, and the product is masked too: both modes give exactly 0."""
    inputs, tangents = _merged(numbers, arrays), _merged(numbers, array_tangents)
    moving = tuple(n for n, t in enumerate(tangents) if not isinstance(t, float | SymbolicZero))
    slopes, sources, entries = _jacobian(graph, moving)
    outputs = graph(inputs)
    values = iter(slopes([inputs[n] for n in sources]) if entries else ())
    terms: list[list[jax.Array]] = [[] for _ in outputs]
    for output, source, has_mask in entries:
        slope = next(values)
        term = tangents[source].astype(slope.dtype) * slope
        terms[output].append(jnp.where(next(values), term, 0) if has_mask else term)
    return outputs, tuple(map(_tangent, outputs, terms))


def _tangent(output: jax.Array, terms: Sequence[jax.Array]) -> Any:
    if not terms:
        return zero_from_primal(output, symbolic_zeros=True)  # type: ignore[no-untyped-call]
    total = reduce(jnp.add, terms).astype(output.dtype)
    if jax.typeof(total) == jax.typeof(output):
        return total
    return jnp.where(jnp.ones_like(output, bool), total, 0)  # in the output's shape and sharding


class _Entry(NamedTuple):
    output: int
    source: int
    has_mask: bool  # which then follows the slope among the graph's outputs


@lru_cache(maxsize=1024)
def _jacobian(graph: Graph, moving: tuple[int, ...]) -> tuple[Graph, list[int], list[_Entry]]:
    """The graph of the slopes that are not zero, the inputs that it reads, and what each one is."""
    values, types, entries = [], [], []
    with COMPILE_LOCK:
        wanted = [graph.leaves[n] for n in moving if graph.leaves[n].dtype.is_float]
        for index, output in enumerate(graph.outputs):
            seeds = [(output, constant(1, output.dtype))] if output.dtype.is_float else []
            for leaf, slope in gradients(seeds, wanted).items():
                slope, mask = _with_mask(slope)
                values += [slope, mask] if mask else [slope]
                types += [output.dtype, BOOL] if mask else [output.dtype]
                entries.append(_Entry(index, slot_of(leaf), mask is not None))
        slopes, leaves = Graph.of(tuple(values), tuple(types))
    return slopes, list(map(slot_of, leaves)), entries


def _with_mask(slope: Node) -> tuple[Node, Node | None]:
    """The slope, and where its argument is not selected away, unless that is everywhere."""
    if slope.op != "where" or not any(branch.is_constant(0) for branch in slope.args[1:]):
        return slope, None
    mask, live, dead = slope.args
    if not dead.is_constant(0):
        mask, live = (~Symbol(mask)).node, dead
    is_finite = live.op == "constant" and abs(live.attr) <= FLOAT32.max  # so one mask is enough
    return live if is_finite else slope, mask
