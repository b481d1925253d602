"""`torch.ops.eltwise.fused`, which stands for a flat graph's kernels in whatever is tracing.

Importing this defines it.
"""

from collections.abc import Sequence
from typing import Any

import torch

from eltwise.arrays.tensor import TORCH, TORCH_TYPES
from eltwise.hosts.flat import FlatGraph
from eltwise.hosts.pytorch.transformable import input_gradients, remember, run_kernels
from eltwise.plan.layout import broadcast, dense

# The graph travels as its own text, so that a cached compilation runs in any process.
torch.library.define(
    "eltwise::fused", "(str graph, Tensor[] tensors, Scalar[] numbers) -> Tensor[]"
)


def _interleaved(graph: FlatGraph, tensors: Sequence[Any], numbers: Sequence[Any]) -> list[Any]:
    remaining = {"array": iter(tensors), "number": iter(numbers)}
    return [next(remaining[leaf.op]) for leaf in graph.leaves]


def _fused(
    text: str, tensors: Sequence[torch.Tensor], numbers: Sequence[float]
) -> list[torch.Tensor]:
    graph = FlatGraph.parse(text)
    return list(run_kernels(graph, _interleaved(graph, tensors, numbers)))


def _fused_fake(
    text: str, tensors: Sequence[torch.Tensor], numbers: Sequence[float]
) -> list[torch.Tensor]:
    graph = FlatGraph.parse(text)
    inputs = _interleaved(graph, tensors, numbers)
    outputs = []
    for output, sources in zip(graph.outputs, graph.sources, strict=True):
        layouts = [TORCH.layout(inputs[n], "tensors") for n in sources]
        strides = dense(
            broadcast([item.shape for item in layouts]) or (), output.dtype, layouts
        ).strides
        order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
        shape = torch.broadcast_shapes(*(inputs[n].shape for n in sources))  # type: ignore[no-untyped-call]
        kind: Any = {"dtype": TORCH_TYPES[output.dtype], "device": tensors[0].device}
        outputs.append(torch.empty_permuted(shape, order, **kind))
    return outputs


def _fused_setup(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    text, tensors, numbers = inputs
    graph = FlatGraph.parse(text)
    remember(ctx, graph, _interleaved(graph, tensors, numbers))


def _fused_backward(ctx: Any, grads: Sequence[Any]) -> tuple[Any, ...]:
    needed = _interleaved(ctx.graph, ctx.needs_input_grad[1], [False] * len(ctx.numbers))
    found = zip(input_gradients(ctx, grads, needed), ctx.graph.leaves, strict=True)
    # PyTorch takes a list of numbers as one input, but an empty one as a list of none.
    numbers: Any = None if any(leaf.op == "number" for leaf in ctx.graph.leaves) else []
    return None, [gradient for gradient, leaf in found if leaf.op == "array"], numbers


torch.library.impl("eltwise::fused", ("cpu", "cuda"), _fused)
torch.library.register_fake("eltwise::fused", _fused_fake)
torch.library.register_autograd("eltwise::fused", _fused_backward, setup_context=_fused_setup)
