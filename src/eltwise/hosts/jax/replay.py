"""Evaluates a flat graph with JAX's own operations, and so with XLA's accuracy."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eltwise.arrays.ndarray import NUMPY, numpy_type
from eltwise.calls.host_terms import largest_terms
from eltwise.graph.derive import values_only
from eltwise.graph.dtypes import BOOL, FLOAT32, FLOAT64, DType
from eltwise.graph.node import Node, number, rewrite, substitute, topological
from eltwise.graph.symbol import Symbol, convert, truth
from eltwise.hosts.flat import FlatGraph, KernelRoute, slot_of
from eltwise.hosts.jax.cheaper import cheaper
from eltwise.hosts.replay import LOGICAL, in_common_operations
from eltwise.locking import COMPILE_LOCK

_COMPARISONS = {"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal"}
_ARITHMETIC = {"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"}
_RENAMED = LOGICAL | _COMPARISONS | _ARITHMETIC


def jax_type(dtype: DType) -> np.dtype[Any]:
    """Unless 64-bit types are enabled, JAX has the 32-bit ones in their place."""
    return np.dtype(jax.dtypes.canonicalize_dtype(numpy_type(dtype)))


def _nextafter(x: jax.Array, towards: jax.Array, stored: DType | None = None) -> jax.Array:
    dtype = jax_type(stored) if stored else x.dtype
    return jnp.nextafter(x.astype(dtype), towards.astype(dtype)).astype(x.dtype)


# The operations that are not simply `jnp.<name>`.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "detach": lax.stop_gradient,
    "integer_power": lax.integer_pow,
    "nextafter": _nextafter,
    "erf": lax.erf,
    "erfc": lax.erfc,
    "erfinv": lax.erf_inv,
    "sigmoid": lax.logistic,
}


class Replay:
    """A flat graph as one jitted function. Numbers are arguments, so new ones compile nothing."""

    def __init__(self, graph: FlatGraph) -> None:
        self._graph = graph
        self._terms = None
        with COMPILE_LOCK:
            values = values_only(graph.outputs)
            # JAX may have no float64, so a kernel computes these, and they follow the inputs.
            if terms := tuple(largest_terms(values)):
                flat, leaves = FlatGraph.of(terms, (FLOAT64,) * len(terms))
                self._terms = flat.dispatcher(KernelRoute(NUMPY)), list(map(slot_of, leaves))
                values = substitute(values, _as_numbers(terms, first=len(graph.leaves)))
            self._roots = in_common_operations(rewrite(values, cheaper), own=_OPERATIONS)
            self._integers = _compared_with_integers(self._roots)
        self._compiled = jax.jit(self._evaluate, inline=True)

    def __call__(self, inputs: Sequence[Any]) -> tuple[jax.Array, ...]:
        given = list(inputs)
        if self._terms:
            kernels, slots = self._terms
            given += map(float, kernels.call(tuple(inputs[n] for n in slots), {}))
        for leaf, dtype in self._integers.items():
            if leaf.op == "number":
                given[leaf.attr] = _whole(given[leaf.attr], dtype)
        results: tuple[jax.Array, ...] = self._compiled(*map(_in_range, given))
        return results

    def _evaluate(self, *inputs: Any) -> tuple[jax.Array, ...]:
        values: dict[Node, Any] = {}

        def unconverted(item: Node) -> Any:
            leaf = _unconverted(item)
            is_whole = leaf.op == "constant" and leaf in self._integers
            return _whole(leaf.attr, self._integers[leaf]) if is_whole else values[leaf]

        def compute(item: Node) -> Any:
            args = [values[arg] for arg in item.args]
            if item.op in ("array", "number"):
                return jnp.asarray(inputs[slot_of(item)])
            if item.op == "constant":
                with np.errstate(over="ignore"):
                    return jnp.asarray(np.array(item.attr).astype(jax_type(item.dtype)))
            if item.op == "convert":
                return args[0].astype(jax_type(item.dtype))
            if item.op in _COMPARISONS:
                args = _exactly_comparable(*map(unconverted, item.args)) or args
            operation = _OPERATIONS.get(item.op) or getattr(jnp, _RENAMED.get(item.op, item.op))
            return operation(*args, *([] if item.attr is None else [item.attr]))

        for item in topological(self._roots):
            values[item] = compute(item)
        outputs = zip(self._roots, self._graph.outputs, self._graph.sources, strict=True)
        return tuple(
            stretched(values[root].astype(jax_type(output.dtype)), [inputs[n] for n in sources])
            for root, output, sources in outputs
        )


def stretched(value: jax.Array, others: Sequence[jax.Array]) -> jax.Array:
    """A value in the shape, and the sharding, that it would have if it depended on the others."""
    for other in others:
        if jnp.broadcast_shapes(value.shape, other.shape) != value.shape:
            value = jnp.where(jnp.ones_like(other, bool), value, jnp.zeros((), value.dtype))
    return value


def _as_numbers(terms: Sequence[Node], first: int) -> dict[Node, Node]:
    numbers = {term: Symbol(number(slot)) for slot, term in enumerate(terms, first)}
    return {
        term: (truth(value) if term.dtype is BOOL else convert(value, term.dtype)).node
        for term, value in numbers.items()
    }


def _unconverted(item: Node) -> Node:
    while item.op == "convert":
        item = item.args[0]
    return item


def _exactly_comparable(a: Any, b: Any) -> list[Any] | None:
    """32-bit integers in one integer type. float32, which may be all there is, rounds them."""
    types = {jnp.result_type(a).name, jnp.result_type(b).name}
    if not types <= {"int32", "uint32"}:
        return None
    if len(types) == 1:
        return [a, b]
    # A negative one is less than any that is unsigned, as 0 is less than 1.
    has_negative = (a < 0) | (b < 0)
    return [jnp.where(has_negative, x >= 0, x.astype(jnp.uint32)) for x in (a, b)]


def _compared_with_integers(roots: Sequence[Node]) -> dict[Node, DType]:
    """The numbers and constants that are compared with 32-bit integers, and the type of those."""
    comparisons = [item for item in topological(roots) if item.op in _COMPARISONS]
    pairs = [tuple(map(_unconverted, item.args)) for item in comparisons]
    return {
        leaf: other.dtype
        for leaf, other in (*pairs, *(pair[::-1] for pair in pairs))
        if leaf.op in ("number", "constant") and other.dtype.name in ("int32", "uint32")
    }


def _in_range(value: Any) -> Any:
    """JAX would warn of a number that overflows its widest type."""
    overflows = type(value) is float and abs(value) > FLOAT32.max
    return FLOAT32.round(value) if overflows and jax_type(FLOAT64).itemsize == 4 else value


def _whole(value: Any, dtype: DType) -> Any:
    """A number as an integer of this type, if that is exact."""
    limits = np.iinfo(dtype.name)
    fits = limits.min <= value <= limits.max and value == int(value)
    return numpy_type(dtype).type(value) if fits else value
