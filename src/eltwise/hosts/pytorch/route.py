"""Chooses how a call on tensors is made.

Plain CPU and CUDA tensors go straight to kernels, or through `recorded` when autograd is watching.
The native entry remembers either choice. Everything else (forward mode, `torch.func`, tracing,
other devices, subclasses, gradients of gradients) goes through `composed`.
"""

from functools import partial
from typing import Any

import torch

from eltwise.arrays.cuda_tensor import common_place
from eltwise.arrays.frame import used_reader
from eltwise.arrays.places import check_one_device
from eltwise.arrays.tensor import (
    PLAIN_TYPES,
    TORCH,
    in_forward_mode,
    is_in_memory,
    is_intercepted,
    materialized,
)
from eltwise.calls.call import Request
from eltwise.calls.device_route import beside_other_arrays
from eltwise.calls.dispatch import FORWARD, Args, Dispatcher, Kwargs, is_same_call
from eltwise.calls.formula import leaves_of
from eltwise.errors import ArgumentError, ArgumentTypeError
from eltwise.hosts.pytorch.composed import Composed
from eltwise.hosts.pytorch.recorded import Recorded
from eltwise.hosts.pytorch.transformable import is_replayed


class TorchRoute:
    def describe(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> Request:
        request, operands = dispatcher.request(
            TORCH, *dispatcher.each_leaf(plain_argument, args, kwargs)
        )
        tensors = list(filter(TORCH.is_array, operands))
        for tensor in tensors:
            if is_replayed(tensor):
                place = f"{type(tensor).__name__} on {tensor.device}"
                note = f"no kernel for a {place}: the graph is replayed with PyTorch's operations"
                return request._replace(instead_of_kernels=note)
        return request._replace(library=common_place(tensors) or TORCH)

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        with dispatcher.formula.naming_errors():
            try:
                plain = dispatcher.each_leaf(plain_argument, args, kwargs)
            except ArgumentTypeError:  # another library's array, perhaps also on another device
                check_one_device(dispatcher.named_leaves(args, kwargs))
                raise
        if not is_same_call(plain, (args, kwargs)) or (key and _predates_reader(key, plain)):
            return dispatcher.native(*plain)

        tensors = list(filter(TORCH.is_array, leaves_of(plain)))
        is_direct = all(map(is_in_memory, tensors)) and not (is_intercepted() or in_forward_mode())
        place = common_place(tensors) if is_direct else None
        is_recorded = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        if place and not is_recorded:
            return dispatcher.run(place, key, args, kwargs)
        if place and dispatcher.direction is FORWARD and kwargs.get("out") is None:
            return dispatcher.run(place, key, args, kwargs, partial(self._record, dispatcher))
        with dispatcher.formula.naming_errors():
            request, operands = dispatcher.request(TORCH, args, kwargs)
            if is_recorded and request.options.get("out") is not None:
                raise ArgumentError(
                    "autograd cannot record a result that is written to `out`. Leave `out` out, or "
                    "call under torch.no_grad()."
                )
            return Composed(dispatcher, request, operands).result()

    def _record(self, dispatcher: Dispatcher, request: Request, operands: list[Any]) -> Any:
        return Recorded(dispatcher.formula, request, operands, self).entry


def _predates_reader(key: bytes, arguments: tuple[Args, Kwargs]) -> bool:
    is_read = (type(value) in PLAIN_TYPES for value in leaves_of(arguments))
    return not used_reader(key) and any(is_read)


def plain_argument(name: str, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        real = materialized(value)
        if name == "out" and real is not value:
            raise ArgumentError("`out` is a lazily negated or zero tensor. Pass an ordinary one.")
        return real
    if name == "dtype" or isinstance(value, torch.SymFloat | torch.SymInt):
        return value
    return beside_other_arrays(name, value, "a tensor. Convert it with torch.as_tensor")
