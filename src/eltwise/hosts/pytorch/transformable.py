"""A flat graph as a PyTorch operation that every transform understands.

Neither a custom operator nor an `autograd.Function` is enough alone: the first gives zeros in
forward mode, and tracers cannot see through the second's kernels. So the function calls the
operator in `custom_op` whenever something is tracing. Each derivative is one more application of
the function, as it must be for transforms to nest.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from eltwise.arrays.cuda_tensor import common_place
from eltwise.arrays.tensor import (
    OWN_TYPES,
    PLAIN_TYPES,
    TORCH,
    has_kernels,
    is_in_memory,
    is_intercepted,
    materialized,
)
from eltwise.calls.dispatch import Dispatcher
from eltwise.graph.dtypes import DType
from eltwise.hosts.flat import FlatGraph, KernelRoute
from eltwise.hosts.pytorch import flat
from eltwise.hosts.pytorch.replay import replay

Tensors = tuple[torch.Tensor, ...]


def is_replayed(tensor: torch.Tensor) -> bool:
    """Whether no kernel, real or pretended, can take this tensor."""
    is_ordinary = type(tensor) in (*PLAIN_TYPES, FakeTensor, FunctionalTensor)
    return not is_ordinary or not (tensor.is_meta or has_kernels(tensor.device))


def evaluate(graph: FlatGraph, *inputs: Any) -> Tensors:
    # An exported program must run without eltwise, and `func.functionalize` refuses functions.
    if torch.compiler.is_exporting() or torch.jit.is_tracing() or _is_functionalizing():  # type: ignore[attr-defined,no-untyped-call]
        return replay(graph, inputs)
    outputs: Tensors = TransformableFunction.apply(graph, *inputs)  # type: ignore[no-untyped-call]
    return outputs


def _is_functionalizing() -> bool:
    functorch = torch._C._functorch
    layers = functorch.get_interpreter_stack() or ()
    return any(layer.key() == functorch.TransformType.Functionalize for layer in layers)


def run_kernels(graph: FlatGraph, inputs: Sequence[Any]) -> Tensors:
    real = tuple(materialized(item) if TORCH.is_array(item) else item for item in inputs)
    place: Any = common_place(list(filter(TORCH.is_array, real)))
    outputs: Tensors = _kernels(graph, place).call(real, {})
    return outputs


@lru_cache(maxsize=1024)
def _kernels(graph: FlatGraph, place: Any) -> Dispatcher:
    return graph.dispatcher(KernelRoute(place))


def _types(tensors: Sequence[Any]) -> tuple[DType | None, ...]:
    return tuple(OWN_TYPES[item.dtype] if TORCH.is_array(item) else None for item in tensors)


def remember(ctx: Any, graph: FlatGraph, inputs: Sequence[Any]) -> None:
    ctx.graph = graph
    ctx.numbers = [None if TORCH.is_array(item) else item for item in inputs]
    ctx.save_for_backward(*(item if TORCH.is_array(item) else None for item in inputs))


def _recalled(ctx: Any) -> list[Any]:
    pairs = zip(ctx.saved_tensors, ctx.numbers, strict=True)
    return [number if tensor is None else tensor for tensor, number in pairs]


def _is_same(a: torch.Size, b: torch.Size) -> bool:
    """False where that depends on data."""
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # which loads SymPy

    return len(a) == len(b) and all(guard_or_false(m == n) for m, n in zip(a, b, strict=True))


def input_gradients(ctx: Any, grads: Sequence[Any], needed: Sequence[bool]) -> list[Any]:
    graph, inputs = ctx.graph, _recalled(ctx)
    totals: list[Any] = [None] * len(inputs)
    outputs = zip(grads, graph.outputs, strict=True)
    waiting = [grad if output.dtype.is_float else None for grad, output in outputs]
    while shapes := [grad.shape for grad in waiting if grad is not None]:
        shape = shapes[0]
        group = [
            None if grad is None or not _is_same(grad.shape, shape) else grad for grad in waiting
        ]
        waiting = [
            grad if taken is None else None for grad, taken in zip(waiting, group, strict=True)
        ]
        wanted = tuple(
            (n, not _is_same(inputs[n].shape, shape))
            for n, is_needed in enumerate(needed)
            if is_needed
        )
        pulled, sources, targets = flat.pullback(graph, _types(group), wanted)
        available = [*inputs, *group]
        values = evaluate(pulled, *(available[n] for n in sources)) if pulled else ()
        for target, value in zip(targets, values, strict=True):
            term = value.expand(shape).sum_to_size(inputs[target].shape)
            totals[target] = term if totals[target] is None else totals[target] + term
    return [
        total if total is None else total.to(item.dtype)
        for total, item in zip(totals, inputs, strict=True)
    ]


class TransformableFunction(torch.autograd.Function):
    @staticmethod
    def forward(graph: FlatGraph, *inputs: Any) -> Tensors:
        tensors = list(filter(TORCH.is_array, inputs))
        if all(map(is_in_memory, tensors)) and not is_intercepted():
            return run_kernels(graph, inputs)
        # The tensors of `is_grads_batched` have no storage, and know only PyTorch's operations.
        if (
            any(is_replayed(item) or not torch._C._has_storage(item) for item in tensors)
            or not tensors
        ):
            return replay(graph, inputs)
        numbers = [item for item in inputs if not TORCH.is_array(item)]
        return tuple(torch.ops.eltwise.fused(graph.text, tensors, numbers))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
        graph, *operands = inputs
        remember(ctx, graph, operands)
        ctx.save_for_forward(*(item if TORCH.is_array(item) else None for item in operands))
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return None, *input_gradients(ctx, grads, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:
        graph = ctx.graph
        if not any(output.dtype.is_float for output in graph.outputs):
            return (None,) * len(graph.outputs)
        pushed, sources = flat.pushforward(graph, _types(tangents))
        available = [*_recalled(ctx), *tangents]
        values = iter(evaluate(pushed, *(available[n] for n in sources)))
        return tuple(next(values) if output.dtype.is_float else None for output in graph.outputs)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], graph: FlatGraph, *inputs: Any) -> Any:
        """The batch axis goes first, and ones after it bring each tensor up to the highest rank."""
        axes = in_dims[1:]
        ranks = [
            item.ndim - (axis is not None) if TORCH.is_array(item) else 0
            for item, axis in zip(inputs, axes, strict=True)
        ]
        aligned = [
            item
            if axis is None
            else item.movedim(axis, 0)[(slice(None), *[None] * (max(ranks) - rank))]
            for item, axis, rank in zip(inputs, axes, ranks, strict=True)
        ]
        outputs, out_dims = [], []
        for output, sources in zip(evaluate(graph, *aligned), graph.sources, strict=True):
            is_batched = any(axes[n] is not None for n in sources)
            padding = max(ranks) - max(ranks[n] for n in sources) if is_batched else 0
            outputs.append(output.flatten(0, padding) if padding else output)
            out_dims.append(0 if is_batched else None)
        return tuple(outputs), tuple(out_dims)
