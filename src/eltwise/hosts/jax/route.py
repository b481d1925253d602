"""Calls on JAX's arrays and tracers. Views and sums are JAX's, so every transform knows them."""

from collections.abc import Collection, Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from eltwise.arrays.ndarray import as_plain, is_masked
from eltwise.calls.call import Request
from eltwise.calls.dispatch import Direction
from eltwise.calls.formula import Formula
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.graph.dtypes import BOOL, FLOAT64, NUMBER, STORED, DType, promote
from eltwise.graph.node import Node, Part
from eltwise.hosts.composition import ComposedRoute, Composition, Step, Target
from eltwise.hosts.jax.derivatives import Graph
from eltwise.hosts.jax.replay import jax_type, stretched
from eltwise.hosts.pieces import index_of, joined
from eltwise.hosts.plans import Shapes
from eltwise.plan.layout import Layout
from eltwise.plan.shapes import arrays_read

ARRAY_TYPES = (jax.Array, jax.core.Tracer)


class _Weak(Layout):
    """That of a weakly typed array, which is what `jit` makes of a Python number."""


class _Jax(Shapes):
    def layout(self, array: Any, name: str) -> Layout:
        layout = super().layout(array, name)
        return _Weak(*layout) if array.weak_type else layout

    def default_float(self, arrays: Collection[Layout]) -> DType:
        widest = promote(*(self.arithmetic_type(array, arrays) for array in arrays))
        return STORED[jax_type(FLOAT64).name] if widest is NUMBER else widest

    def arithmetic_type(self, array: Layout, arrays: Collection[Layout]) -> DType:
        """Neither an integer array nor a weakly typed one widens a float array."""
        is_strong = array.dtype.is_float and not isinstance(array, _Weak)
        return array.dtype if is_strong or array.dtype is BOOL else NUMBER


class _Operations(Composition):
    graph_type = Graph

    def __init__(self, formula: Formula, direction: Direction, request: Request) -> None:
        super().__init__(formula, direction, request)
        may_be_weak = not self.is_backward and request.options.get("dtype") is None
        outputs = enumerate(self.call.outputs)
        self._weak = {n for n, output in outputs if may_be_weak and self._is_weak(output)}

    def _is_weak(self, output: Node) -> bool:
        """As in JAX, what follows from weakly typed arrays alone widens nothing later."""
        layouts = [self.call.layouts[leaf.attr.slot] for leaf in arrays_read(output)]
        return output.dtype is NUMBER and all(isinstance(item, _Weak) for item in layouts)

    def evaluate(self, step: Step, inputs: Sequence[Any], operands: Sequence[Any]) -> Sequence[Any]:
        results = []
        for value, target, n in zip(step.graph(inputs), step.targets, step.numbers, strict=True):
            if value.shape != step.shape:
                models = [item for item in operands if np.shape(item) == step.shape]
                value = jnp.broadcast_to(stretched(value, models[:1]), step.shape)
            if axes := step.summed_axes(target):
                value = value.sum(axes).reshape(target.shape)
            typed = _typed(value, target.dtype)
            results.append(_weakly_typed(typed) if n in self._weak else typed)
        return results

    def piece(self, array: Any, part: Part) -> Any:
        return array[index_of(part, array.shape[part.axis])]

    def join(self, pieces: Sequence[Any], part: Part) -> Any:
        return joined(jnp, pieces, part)

    def zeros(self, target: Target, like: Any = None) -> Any:
        dtype = jax_type(target.dtype)
        is_array = isinstance(like, ARRAY_TYPES)
        return jnp.zeros_like(like, dtype) if is_array else jnp.zeros(target.shape, dtype)

    def as_gradient_of(self, total: Any, argument: Any, dtype: DType) -> Any:
        return _typed(total, dtype)


def _typed(value: Any, dtype: DType) -> Any:
    wanted = jax_type(dtype)
    return value if value.dtype == wanted else value.astype(wanted)


def _weakly_typed(value: Any) -> Any:
    """Of JAX's public functions only `full_like` passes weakness on, and it takes one element."""
    is_default = value.dtype == jax_type(FLOAT64)
    return jnp.vectorize(partial(lax.full_like, 0.0))(value) if is_default else value


class JaxRoute(ComposedRoute):
    library = _Jax()
    composition_type = _Operations
    instead_of_kernels = "the graph is replayed with JAX's operations"
    why_no_out = "JAX's arrays are immutable"

    def plain(self, name: str, value: Any) -> Any:
        if name == "dtype" or isinstance(value, ARRAY_TYPES):
            return value
        if is_masked(value):
            raise ArgumentTypeError(
                f"`{name}` is masked, and JAX has no masks. Pass {name}.filled()."
            )
        plain = as_plain(value, name)
        if not isinstance(plain, np.ndarray):
            return plain
        dtype = jax_type(Shapes().layout(plain, name).dtype)
        if dtype.kind in "iu" and not np.array_equal(plain.astype(dtype), plain):
            raise ArgumentError(
                f"`{name}` has integers beyond {dtype}, which is JAX's widest type for them. "
                "Convert them to floats, or enable jax_enable_x64."
            )
        return jnp.asarray(plain, dtype)

    def setting(self) -> Hashable:
        return jax_type(FLOAT64)
