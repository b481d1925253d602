"""Calls on JAX's arrays and tracers. Views and sums are JAX's, so every transform knows them."""

from collections.abc import Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from eltwise.arrays.ndarray import as_plain, is_masked
from eltwise.calls.call import Request
from eltwise.calls.dispatch import Args, Dispatcher, Kwargs
from eltwise.errors import ArgumentTypeError
from eltwise.graph.dtypes import BOOL, FLOAT64, NUMBER, STORED, DType, promote
from eltwise.graph.node import Part
from eltwise.hosts.composition import (
    Composition,
    Step,
    Target,
    index_of,
    joined,
    refuse_out,
    summed_axes,
)
from eltwise.hosts.jax.derivatives import Graph
from eltwise.hosts.jax.replay import jax_type, stretched
from eltwise.hosts.plans import Plans, Shapes
from eltwise.plan.layout import Layout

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


_JAX = _Jax()


class _Operations(Composition):
    graph_type = Graph

    def evaluate(self, step: Step, inputs: Sequence[Any], operands: Sequence[Any]) -> Sequence[Any]:
        results = []
        for value, target in zip(step.graph(inputs), step.targets, strict=True):
            if value.shape != step.shape:
                models = [item for item in operands if np.shape(item) == step.shape]
                value = jnp.broadcast_to(stretched(value, models[:1]), step.shape)
            if axes := summed_axes(step.shape, target):
                value = value.sum(axes).reshape(target.shape)
            results.append(_typed(value, target.dtype))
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


def _plain(name: str, value: Any) -> Any:
    if name == "dtype" or isinstance(value, ARRAY_TYPES):
        return value
    if is_masked(value):
        raise ArgumentTypeError(f"`{name}` is masked, and JAX has no masks. Pass {name}.filled().")
    plain = as_plain(value, name)
    if not isinstance(plain, np.ndarray):
        return plain
    return jnp.asarray(plain, jax_type(Shapes().layout(plain, name).dtype))


class JaxRoute:
    def __init__(self) -> None:
        self._plans = Plans(_Operations)

    def describe(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> Request:
        request, _ = dispatcher.request(_JAX, *dispatcher.each_leaf(_plain, args, kwargs))
        return request._replace(instead_of_kernels="the graph is replayed with JAX's operations")

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        with dispatcher.formula.naming_errors():
            refuse_out(dispatcher, args, kwargs, "JAX's arrays are immutable")
            plain = dispatcher.each_leaf(_plain, args, kwargs)
            request, operands = dispatcher.request(_JAX, *plain)
            return self._plans.get(dispatcher, request, jax_type(FLOAT64)).run(operands)
