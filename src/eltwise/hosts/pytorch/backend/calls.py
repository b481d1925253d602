"""What a node of Dynamo's graph calls."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.fx import Node

from eltwise.hosts.pytorch.dynamo import call_op
from eltwise.op import Op

# Their functions act on nothing but their arguments, through PyTorch's dispatcher.
_TRUSTED_MODULES = {
    *("builtins", "math", "_operator", "torch", "torch.functional", "torch.nn.functional"),
    *(f"torch._C._{name}" for name in ("nn", "special", "linalg", "fft")),
    *("torch._ops.aten", "torch._tensor"),
}


def is_call(node: Node) -> bool:
    return node.op.startswith("call_")


def is_trusted(node: Node) -> bool:
    """Whether trying the call out shows all that it does."""
    if node.op != "call_function":
        return node.op == "call_method"
    return node.target is call_op or getattr(node.target, "__module__", "") in _TRUSTED_MODULES


def called_op(node: Node) -> Op | None:
    """The eltwise op that the model itself calls here."""
    return Op.by_label[str(node.args[0])] if node.target is call_op else None


def name_of(node: Node) -> str:
    return str(getattr(called_op(node) or node.target, "__name__", node.target))


def function_of(node: Node) -> Callable[..., Any]:
    return _method(node.target) if isinstance(node.target, str) else node.target


@cache
def _method(name: str) -> Callable[..., Any]:
    return lambda owner, /, *args, **kwargs: getattr(owner, name)(*args, **kwargs)


def changes_metadata(node: Node) -> bool:
    """Whether it changes a tensor's shape, strides, storage or place in autograd, in place."""
    name = name_of(node).partition(".")[0]
    if name in ("requires_grad_", "detach_"):
        return True
    packet: Any = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return any(torch.Tag.inplace_view in overload.tags for overload in overloads)
