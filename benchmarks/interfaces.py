"""The ways to run our side of a cell. Another interface is one more entry in `INTERFACES`."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from benchmarks.cell import Call, Cell, Contender, Pass, one_or_tuple

OURS = "eltwise"
Interface = Callable[[Cell, Sequence[np.ndarray]], Contender]


def through_numpy(cell: Cell, inputs: Sequence[np.ndarray]) -> Contender:
    operands, grads = cell.operands_and_grads(cell.view(np, *inputs))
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


def _blank_like(results: np.ndarray | tuple[np.ndarray, ...]) -> object:
    """Buffers as a user would make them, and not from our pool, whose arrays are page-aligned."""
    if isinstance(results, tuple):
        return tuple(map(np.zeros_like, results))
    return np.zeros_like(results)


def _in_order(steps: Sequence[Call]) -> Call:
    return steps[0] if len(steps) == 1 else lambda: [step() for step in steps]


INTERFACES: dict[str, Interface] = {"numpy": through_numpy}
