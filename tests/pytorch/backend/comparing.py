"""Runs a function eagerly and through the backend, and demands the same of both."""

import copy
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from eltwise.hosts.pytorch.backend import FusionReport

EVERYTHING = {"fuse": "all"}


class Outcome(NamedTuple):
    results: list
    gradients: list
    arguments: list  # as the call leaves them
    saved_bytes: int


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def regions(report):
    return [" ".join(item.operations) for item in report.fused]


def reasons(report, operation):
    return " ".join(item.reason for item in report.left if item.operation == operation)


def uneven_loss(results):
    return sum(
        (y * torch.linspace(-1, 2, y.numel()).reshape(y.shape)).sum()
        for y in results
        if y.requires_grad
    )


def run(function, args, kwargs, parameters=()):
    args, kwargs = tree_map_only(torch.Tensor, copy.deepcopy, (args, kwargs))
    given = _tensors((args, kwargs))
    wanted = [x for x in (*given, *parameters) if x.requires_grad]
    saved = {}

    def count(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor, tensor._version

    def unpack(packed):
        tensor, version = packed
        assert tensor._version == version, "written after it was saved"  # hooks turn this check off
        return tensor

    torch.manual_seed(1)
    with torch.autograd.graph.saved_tensors_hooks(count, unpack):
        results = _tensors(function(*args, **kwargs))
    for parameter in parameters:
        saved.pop(parameter.data_ptr(), None)
    loss = uneven_loss(results)
    gradients = (
        torch.autograd.grad(loss, wanted, allow_unused=True) if torch.is_tensor(loss) else ()
    )
    return Outcome(results, list(gradients), given, sum(saved.values()))


def compare(function, *args, options=None, dynamic=None, tolerance=None, **kwargs):
    """The report, once results, gradients, aliasing and side effects have proved to be eager's."""
    twin = copy.deepcopy(function)
    compiled = torch.compile(twin, backend="eltwise", options=options, dynamic=dynamic)
    expected = run(function, args, kwargs, _state(function, "parameters"))
    with FusionReport() as report:
        actual = run(compiled, args, kwargs, _state(twin, "parameters"))
    assert_same(actual, expected, tolerance)
    assert_close(_state(twin, "buffers"), _state(function, "buffers"), tolerance)
    if options is None:
        assert actual.saved_bytes <= expected.saved_bytes
    return report


def assert_same(actual, expected, tolerance=None):
    assert_close(actual.results, expected.results, tolerance)
    assert_close(actual.gradients, expected.gradients, tolerance)
    assert_close(actual.arguments, expected.arguments, tolerance)
    assert _structure(actual) == _structure(expected)


def assert_close(actual, expected, tolerance=None):
    """A tolerance is relative to the largest element, since sums cancel."""
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs is None or tolerance is None:
            torch.testing.assert_close(ours, theirs, equal_nan=True)
        else:
            scale = max(float(theirs.detach().abs().max()), 0.01)
            torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * scale)


def _structure(outcome):
    tensors = outcome.results + outcome.arguments
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    strides = [
        [n for n, size in zip(x.stride(), x.shape, strict=True) if size > 1] for x in tensors
    ]
    return list(map(storages.index, storages)), strides, [x.requires_grad for x in tensors]


def _tensors(value):
    return [item for item in tree_leaves(value) if torch.is_tensor(item)]


def _state(function, kind):
    return list(getattr(function, kind)()) if isinstance(function, torch.nn.Module) else []
