"""The ways to run our side of a cell. Another interface is one more entry in `INTERFACES`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.cell import Call, Cell, Contender, Pass, one_or_tuple
from benchmarks.peers.pytorch import to_tensor, with_autograd

OURS = "eltwise"
Interface = Callable[[Cell, Sequence[np.ndarray]], Contender]


def through_numpy(cell: Cell, inputs: Sequence[np.ndarray]) -> Contender:
    return _called_directly(cell, cell.view(np, *inputs))


def through_pytorch(cell: Cell, inputs: Sequence[np.ndarray]) -> Contender:
    """Forward plus backward goes through autograd, which has no preallocated form."""
    tensors = cell.view(torch, *map(to_tensor, inputs))
    if cell.passes is not Pass.BOTH:
        return _called_directly(cell, tensors)
    return Contender(OURS, with_autograd(cell, partial(cell.op, **cell.settings), tensors))


def _called_directly(cell: Cell, arrays: Sequence[Any]) -> Contender:
    operands, grads = cell.operands_and_grads(arrays)
    forward = partial(cell.op, *operands, **cell.settings)
    backward = partial(cell.op.backward, grad=one_or_tuple(grads), wrt=cell.wrt, **cell.settings)
    steps = {
        Pass.FORWARD: [forward],
        Pass.BACKWARD: [partial(backward, *operands)],
        Pass.BACKWARD_FROM_OUTPUT: [partial(backward, output=operands[0])],
        Pass.BOTH: [forward, partial(backward, *operands)],
    }[cell.passes]
    preallocated = [partial(step, out=_blank_like(step())) for step in steps]
    return Contender(OURS, _in_order(steps), _in_order(preallocated))


def _blank_like(results: Any) -> Any:
    """Buffers as a user would make them, and not from our pool, whose arrays are page-aligned."""
    if isinstance(results, tuple):
        return tuple(map(_blank_like, results))
    return (torch if torch.is_tensor(results) else np).zeros_like(results)


def _in_order(steps: Sequence[Call]) -> Call:
    return steps[0] if len(steps) == 1 else lambda: [step() for step in steps]


INTERFACES: dict[str, Interface] = {"numpy": through_numpy, "pytorch": through_pytorch}
