"""PyTorch, eager and compiled by Inductor."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch
import torch._dynamo

from benchmarks.cell import Call, Cell, Contender, Pass, one_or_tuple
from benchmarks.inputs import aligned_copy, aligned_zeros
from benchmarks.peers.out import writing_into
from eltwise.cli.checking import flatten
from eltwise.cli.peers import configure_pytorch

Arrays = Sequence[np.ndarray]
Tensors = Sequence[torch.Tensor]


def configure() -> None:
    # Past its limit Dynamo would run eagerly, and the time would be reported as Inductor's.
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    configure_pytorch()


def to_tensor(array: np.ndarray) -> torch.Tensor:
    return _sharing(aligned_copy(array))


def _sharing(array: np.ndarray) -> torch.Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def eager(cell: Cell, inputs: Arrays, expected: Arrays) -> Iterator[Contender]:
    function, tensors = _viewed(cell, inputs)
    if cell.passes is Pass.BOTH:
        yield Contender("PyTorch", with_autograd(cell, function, tensors))
    else:
        call = partial(function, *tensors)
        yield Contender("PyTorch", call, writing_into(call, _buffers(expected)))


def inductor(cell: Cell, inputs: Arrays, expected: Arrays) -> Iterator[Contender]:
    torch._dynamo.reset()  # or this cell's calls would first try the guards of earlier cells
    function, tensors = _viewed(cell, inputs)
    if cell.spare_compiles:
        for tensor in tensors:
            torch._dynamo.mark_dynamic(tensor, 0)
        yield Contender("Inductor", partial(_compile(function), *tensors))
        return
    buffers = _buffers(expected)
    if cell.passes is not Pass.BOTH:
        into = partial(_compile_into(function), buffers, *tensors)
        yield Contender("Inductor", partial(_compile(function), *tensors), into)
        return

    # Autograd lets Inductor choose what to save; two plain functions avoid autograd's overhead.
    yield Contender("Inductor, autograd", with_autograd(cell, _compile(function), tensors))

    def gradients(*tensors: torch.Tensor) -> Tensors:
        operands, grads = cell.operands_and_grads(tensors)
        return cell.wanted(torch.func.vjp(function, *operands)[1](one_or_tuple(grads)))

    operands, _ = cell.operands_and_grads(tensors)
    forward, backward = _compile(function), _compile(gradients)
    forward_into, backward_into = _compile_into(function), _compile_into(gradients)
    values, slopes = buffers[: cell.results], buffers[cell.results :]
    yield Contender(
        "Inductor",
        lambda: (forward(*operands), backward(*tensors)),
        lambda: (forward_into(values, *operands), backward_into(slopes, *tensors)),
    )


def _viewed(cell: Cell, inputs: Arrays) -> tuple[Callable[..., Any], Tensors]:
    """The function and its arguments. A tensor cannot be reversed in place, so that is timed."""
    function, view = cell.spellings.torch, cell.view
    tensors = [to_tensor(array) for array in inputs]
    views = view(torch, *tensors)
    memory = {tensor.untyped_storage().data_ptr() for tensor in tensors}
    if all(operand.untyped_storage().data_ptr() in memory for operand in views):
        return function, views
    return lambda *tensors, **out: function(*view(torch, *tensors), **out), tensors


def _buffers(expected: Arrays) -> Tensors:
    return [_sharing(aligned_zeros(array)) for array in expected]


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    def fresh(*tensors: Any) -> Any:
        return function(*tensors)

    # Dynamo keeps its guards on the code object, so each function gets its own.
    fresh.__code__ = fresh.__code__.replace()
    return torch.compile(fresh, fullgraph=True, dynamic=False)


def _compile_into(function: Callable[..., Any]) -> Callable[..., Any]:
    """Inductor turns the copy into the kernel's own store."""

    def into(buffers: Tensors, *tensors: torch.Tensor) -> Tensors:
        for buffer, result in zip(buffers, flatten(function(*tensors)), strict=True):
            buffer.copy_(result)
        return buffers

    return _compile(into)


def with_autograd(cell: Cell, function: Callable[..., Any], tensors: Tensors) -> Call:
    operands, grads = cell.operands_and_grads([tensor.detach() for tensor in tensors])
    leaves = [operand.requires_grad_() for operand in cell.wanted(operands)]

    def step() -> Any:
        results = function(*operands)
        return results, torch.autograd.grad(results, leaves, grads)

    return step
