"""Making DTensors without communication, and comparing them with one process's tensors."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

from eltwise.hosts.pytorch import transformable
from tests.pytorch.helpers import as_tuple

R, P, S0, S1, S2 = Replicate(), Partial(), Shard(0), Shard(1), Shard(2)


def strided(dim, factor):
    return _StridedShard(dim, split_factor=factor)


def values(*shape, dtype=torch.float64):
    """The same on every rank."""
    return torch.rand(shape, dtype=dtype) + 0.5


def spread(whole, mesh, *placements):
    """A leaf with the tensor's values. Partial ones are made of unequal terms."""
    settled = [R if item == P else item for item in placements]
    piece = distribute_tensor(whole.detach(), mesh, settled, src_data_rank=None).to_local().clone()
    for dim, item in enumerate(placements):
        if item == P:
            size = mesh.size(dim)
            piece *= (mesh.get_local_rank(dim) + 1) / (size * (size + 1) / 2)
    geometry = {"shape": whole.shape, "stride": whole.stride()} if whole.ndim else {}
    tensor = DTensor.from_local(piece, mesh, placements, **geometry)
    return tensor.requires_grad_(whole.requires_grad)


def assert_matches(actual, expected, **tolerances):
    for ours, theirs in zip(as_tuple(actual), as_tuple(expected), strict=True):
        if theirs is None:
            assert ours is None
            continue
        assert type(ours) is DTensor
        assert ours.shape == theirs.shape
        torch.testing.assert_close(ours.detach().full_tensor(), theirs.detach(), **tolerances)


@contextmanager
def collectives(mesh, count):
    """Asserts how many the process groups themselves see. A dispatch mode would change our path."""

    def so_far():
        return sum(group._get_sequence_number_for_group() for group in mesh.get_all_groups())

    before = so_far()
    yield
    assert so_far() - before == count, f"{so_far() - before} collectives, not {count}"


def kernels_only():
    return mock.patch.object(transformable, "replay", side_effect=AssertionError("replayed"))


def derivatives(function, inputs, order, like=lambda weight, tensor: weight):
    """The results, and then the gradients of an uneven loss on the last, `order` times over."""
    generator = torch.Generator().manual_seed(1)
    leaves = [item for item in inputs if torch.is_tensor(item) and item.requires_grad]
    found = [as_tuple(function(*inputs))]
    for remaining in reversed(range(order)):
        last = [item for item in found[-1] if item is not None and item.requires_grad]
        weights = [like(torch.rand(y.shape, generator=generator).to(y.dtype), y) for y in last]
        found.append(
            torch.autograd.grad(
                last, leaves, weights, create_graph=remaining > 0, allow_unused=True
            )
        )
    return tuple(item for results in found for item in results)


def placed_like(weight, tensor):
    placements = [R if item.is_partial() else item for item in tensor.placements]
    return spread(weight, tensor.device_mesh, *placements)


def compare(op, reference, mesh, *arguments, order=1, like=placed_like):
    """Checks an op against PyTorch in one process. An array is given as (shape, *placements)."""
    wholes = [
        values(*item[0]).requires_grad_() if type(item) is tuple else item for item in arguments
    ]
    inputs = [
        spread(whole, mesh, *item[1:]) if type(item) is tuple else item
        for whole, item in zip(wholes, arguments, strict=True)
    ]
    with kernels_only():
        actual = derivatives(op, inputs, order, like)
    assert_matches(actual, derivatives(reference, wholes, order))
    return actual
