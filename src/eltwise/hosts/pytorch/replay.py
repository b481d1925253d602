"""Evaluates a flat graph with PyTorch's own operations, and so with PyTorch's accuracy."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch

from eltwise.arrays.tensor import TORCH, TORCH_TYPES
from eltwise.graph.node import Node, topological
from eltwise.hosts.flat import FlatGraph
from eltwise.hosts.replay import LOGICAL, in_common_operations

_RENAMED = LOGICAL | {"rint": "round"}


def _erfc(x: torch.Tensor) -> torch.Tensor:
    return 1 - torch.erf(x) if torch.onnx.is_in_onnx_export() else torch.erfc(x)  # ONNX has none


def _nextafter(x: torch.Tensor, towards: torch.Tensor, stored: Any = None) -> torch.Tensor:
    dtype = TORCH_TYPES[stored] if stored else x.dtype
    return torch.nextafter(x.to(dtype), towards.to(dtype)).to(x.dtype)


# The operations that are not simply `torch.<name>`.
_OPERATIONS: dict[str, Callable[..., torch.Tensor]] = {
    "detach": torch.Tensor.detach,
    "integer_power": torch.pow,
    "nextafter": _nextafter,
    "erfc": _erfc,
    "mish": lambda x: torch.nn.functional.mish(x.clamp(min=-1000)),
}


@lru_cache(maxsize=256)
def _typed(graph: FlatGraph) -> tuple[Node, ...]:
    return in_common_operations(graph.outputs, own=_OPERATIONS)


def replay(graph: FlatGraph, inputs: Sequence[Any]) -> tuple[torch.Tensor, ...]:
    tensors = list(filter(TORCH.is_array, inputs))
    device = tensors[0].device if tensors else "cpu"
    values: dict[Node, torch.Tensor] = {}

    def compute(item: Node) -> torch.Tensor:
        args = [values[arg] for arg in item.args]
        if item.op == "array":
            return inputs[item.attr.slot]  # type: ignore[no-any-return]
        dtype = TORCH_TYPES[item.dtype]
        if item.op == "number":  # on the CPU, since a device may have no float64
            return torch.scalar_tensor(inputs[item.attr], dtype=dtype)
        if item.op == "constant":
            value = item.dtype.round(item.attr) if item.dtype.is_float else item.attr
            return torch.scalar_tensor(
                value, dtype=dtype, device="cpu" if dtype is torch.float64 else device
            )
        if item.op == "convert":
            return args[0].to(dtype)
        operation = _OPERATIONS.get(item.op) or getattr(torch, _RENAMED.get(item.op, item.op))
        return operation(*args, *([] if item.attr is None else [item.attr]))

    roots = _typed(graph)
    for item in topological(roots):
        values[item] = compute(item)
    results: list[torch.Tensor] = []
    for root, output, sources in zip(roots, graph.outputs, graph.sources, strict=True):
        result = values[root].to(device, TORCH_TYPES[output.dtype])
        shape = torch.broadcast_shapes(*(inputs[n].shape for n in sources))  # type: ignore[no-untyped-call]
        is_own = result.shape == shape and not any(
            result is other for other in (*tensors, *results)
        )
        results.append(result if is_own and root.op != "detach" else result.expand(shape).clone())
    return tuple(results)
