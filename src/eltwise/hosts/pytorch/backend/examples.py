"""Dynamo's example values, in plain numbers. Reading them this way adds no guard."""

from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from eltwise.arrays.tensor import OWN_TYPES, has_kernels
from eltwise.plan.layout import Layout

NUMBERS = (int, float, torch.SymInt, torch.SymFloat)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Spec(NamedTuple):
    """A tensor, at the sizes that the graph was first called with."""

    layout: Layout
    requires_grad: bool


def example(node: Node) -> Any:
    return node.meta.get("example_value")


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [item for item in tree_leaves(value) if isinstance(item, torch.Tensor)]


def main_device(graph: Graph) -> torch.device:
    """Where regions are fused: on the first GPU that the graph uses, or else on the CPU."""
    devices = (tensor.device for node in graph.nodes for tensor in tensors_in(example(node)))
    return next((item for item in devices if item.type == "cuda"), torch.device("cpu"))


def hint(value: Any) -> Any:
    """A symbolic number's value in the first call, or None if it depends on data."""
    return value.node.hint if isinstance(value, _SYMBOLIC) else value


def spec_of(tensor: torch.Tensor) -> Spec | None:
    """None unless it is a dense, real tensor of a known size, on a device that has kernels."""
    if type(tensor) is not FakeTensor or not has_kernels(tensor.device):
        return None
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.dtype not in OWN_TYPES:
        return None
    shape, strides = tuple(map(hint, tensor.shape)), tuple(map(hint, tensor.stride()))
    if None in shape + strides:
        return None
    dtype = OWN_TYPES[tensor.dtype]
    layout = Layout(tuple(map(int, shape)), tuple(int(n) * dtype.size for n in strides), dtype)
    return Spec(layout, tensor.requires_grad)


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for tensors that share their memory."""
    return int(tensor.untyped_storage()._cdata)


def extent(layout: Layout) -> int:
    """The bytes from a tensor's first element to its last."""
    return layout.span()[1] if layout.size else 0
