"""Chooses how a call on DTensors is made. The native entry remembers the choice."""

from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from eltwise.arrays.tensor import TORCH, in_forward_mode, is_in_memory, is_intercepted
from eltwise.calls.call import Request
from eltwise.calls.dispatch import BACKWARD, FORWARD, Args, Dispatcher, Kwargs, is_same_call
from eltwise.calls.formula import leaves_of
from eltwise.calls.gradients import OPTIONS
from eltwise.hosts.pytorch.route import TorchRoute, plain_argument
from eltwise.hosts.pytorch.sharded.local import LocalCall
from eltwise.hosts.pytorch.sharded.recorded import ShardedRecorded
from eltwise.hosts.pytorch.sharded.seam import local_of

_distributions: dict[object, object] = {}


def distribution_of(tensor: DTensor) -> object:
    """One everlasting object for each mesh and placements, which goes into a call's key."""
    spec = tensor._spec
    distribution = spec.mesh, spec.placements, spec.shard_order
    found = _distributions.get(distribution)
    if found is None:
        # An embedding's placement holds a mask, and is new each time. Any will do: it is reduced.
        kinds: list[Any] = [
            type(item) if isinstance(item, Partial) and type(item) is not Partial else item
            for item in spec.placements
        ]
        distribution = spec.mesh, tuple(kinds), spec.shard_order
        found = _distributions.setdefault(distribution, distribution)
    return found


class ShardedRoute(TorchRoute):
    def describe(self, dispatcher: Dispatcher, args: Args, kwargs: Kwargs) -> Request:
        plain = dispatcher.each_leaf(plain_argument, args, kwargs)
        if not _has_pieces(_dtensors(plain)):
            return super().describe(dispatcher, args, kwargs)
        note = "each rank runs the kernels on its own pieces"
        return dispatcher.request(TORCH, *plain)[0]._replace(instead_of_kernels=note)

    def call(self, dispatcher: Dispatcher, key: bytes | None, args: Args, kwargs: Kwargs) -> Any:
        with dispatcher.formula.naming_errors():
            plain = dispatcher.each_leaf(plain_argument, args, kwargs)
        if not is_same_call(plain, (args, kwargs)):
            return dispatcher.native(*plain)

        dtensors, tensors = _dtensors(plain), list(filter(TORCH.is_array, leaves_of(plain)))
        is_recorded = torch.is_grad_enabled() and any(item.requires_grad for item in tensors)
        is_forward = dispatcher.direction is FORWARD
        is_ours = (is_forward or dispatcher.direction is BACKWARD) and _has_pieces(dtensors)
        if not is_ours or (is_recorded and _out(is_forward, args, kwargs) is not None):
            return super().call(dispatcher, None, args, kwargs)

        pieces = [local_of(item) if isinstance(item, DTensor) else item for item in tensors]
        is_direct = not is_intercepted() and all(map(is_in_memory, pieces))
        # A key holds the distribution unless it was made before this host was loaded.
        is_keyed = key and id(distribution_of(dtensors[0])) in memoryview(key).cast("q")
        prepare = partial(_prepare, dispatcher, plain, is_direct and is_recorded and is_forward)
        return dispatcher.run(TORCH, key if is_keyed and is_direct else None, *plain, prepare)


def _prepare(
    dispatcher: Dispatcher,
    arguments: tuple[Args, Kwargs],
    is_one_node: bool,
    request: Request,
    operands: list[Any],
) -> Any:
    local = LocalCall(dispatcher, arguments, request, operands)
    if is_one_node:
        return ShardedRecorded(local, dispatcher.formula, request, operands).entry
    return local if local.moved else local.compute


def _dtensors(arguments: tuple[Args, Kwargs]) -> list[DTensor]:
    return [item for item in leaves_of(arguments) if isinstance(item, DTensor)]


def _out(is_forward: bool, args: Args, kwargs: Kwargs) -> Any:
    return kwargs.get("out") if is_forward else args[OPTIONS.index("out")]


def _has_pieces(dtensors: list[DTensor]) -> bool:
    """False where the call is left to DTensor's own operations, which know what to do."""
    is_transformed = in_forward_mode() or torch._C._are_functorch_transforms_active()
    if is_transformed or torch.compiler.is_exporting():
        return False
    return all(
        type(item) is DTensor
        and item.device_mesh.get_coordinate() is not None
        and not has_free_unbacked_symbols(item.shape)
        and DTensorSpec.is_default_device_order(item._spec.shard_order or ())
        for item in dtensors
    )
