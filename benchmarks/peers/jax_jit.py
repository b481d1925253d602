"""JAX under `jax.jit`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cell import Call, Cell, Contender, Pass, one_or_tuple
from benchmarks.inputs import aligned_copy
from eltwise.cli.checking import flatten

Arrays = Sequence[np.ndarray]

_SHORTEST_PADDED, _PADDED_MULTIPLE = 1 << 14, 256


def pullback(function: Callable[..., Any], results: int = 1) -> Callable[..., Any]:
    """The gradients, from the operands followed by the results' gradients."""
    return lambda *args: jax.vjp(function, *args[:-results])[1](one_or_tuple(args[-results:]))


def contenders(cell: Cell, inputs: Arrays, expected: Arrays) -> Iterator[Contender]:
    """XLA may not vectorise a loop that its threads cannot share evenly, so an expert pads."""
    length = inputs[0].size
    if length < _SHORTEST_PADDED or any(array.ndim != 1 for array in inputs):
        yield from _as_given(cell, inputs, expected)
        return

    def padded(arrays: Arrays) -> Arrays:
        extra = (0, -length % _PADDED_MULTIPLE)
        return [np.pad(a, extra, "edge") if a.size == length else a for a in arrays]

    def trimmed(results: Any) -> Arrays:
        return [np.asarray(result)[:length] for result in flatten(results)]

    for contender in _as_given(cell, padded(inputs), padded(expected)):
        yield replace(contender, finish=trimmed)


def _as_given(cell: Cell, inputs: Arrays, expected: Arrays) -> Iterator[Contender]:
    if cell.spellings.jax is None:
        return

    def function(*arrays: jax.Array) -> Any:  # JAX has no views, but XLA fuses their indexing
        return cell.spellings.jax(*cell.view(jnp, *arrays))

    arrays = [jax.device_put(aligned_copy(array)) for array in inputs]
    if cell.passes is not Pass.BOTH:
        yield Contender("JAX", _allocating(function, arrays), _donating(function, arrays, expected))
        return

    def gradients(*arrays: jax.Array) -> Any:
        return cell.wanted(pullback(function, cell.results)(*arrays))

    operands, grads = cell.operands_and_grads(arrays)
    forward, backward = _allocating(function, operands), _allocating(gradients, arrays)
    forward_into = _donating(function, operands, expected[: cell.results])
    backward_into = _donating(gradients, arrays, expected[cell.results :])
    yield Contender(
        "JAX", lambda: (forward(), backward()), lambda: (forward_into(), backward_into())
    )

    saving = jax.jit(partial(jax.vjp, function))
    resuming = jax.jit(lambda saved, grad: cell.wanted(saved(grad)))

    def with_residuals() -> Any:
        results, saved = saving(*operands)
        return results, _ready(resuming(saved, one_or_tuple(grads)))

    yield Contender("JAX, residuals", with_residuals)


def _ready(results: Sequence[jax.Array]) -> Sequence[jax.Array]:
    for result in results:
        result.block_until_ready()
    return results


def _allocating(function: Callable[..., Any], arrays: Sequence[jax.Array]) -> Call:
    compiled = jax.jit(lambda *arrays: one_or_tuple(flatten(function(*arrays))))
    if isinstance(compiled(*arrays), tuple):
        return lambda: _ready(compiled(*arrays))
    return lambda: compiled(*arrays).block_until_ready()


def _donating(function: Callable[..., Any], arrays: Sequence[jax.Array], expected: Arrays) -> Call:
    """JAX's `out=`: each call is given the previous one's results to overwrite."""
    compiled = jax.jit(
        lambda _, *arrays: flatten(function(*arrays)), donate_argnums=0, keep_unused=True
    )
    buffers = [jnp.zeros(array.shape, array.dtype) for array in expected]

    def call() -> Sequence[jax.Array]:
        nonlocal buffers
        buffers = _ready(compiled(buffers, *arrays))
        return buffers

    return call
