"""The time that moving a cell's bytes takes, with no arithmetic."""

import math
from functools import partial

import numpy as np
import torch

import eltwise as ew
from benchmarks.inputs import aligned_copy
from eltwise.cli.timing import Timing, interleave

_SIZES_PER_DOUBLING = 4
_timings: dict[int, Timing] = {}


def floor_seconds(moved: int, working_set: int, rounds: int) -> float:
    """`moved` bytes at the best streaming rate for a working set of about that many bytes."""
    step = round(math.log2(working_set) * _SIZES_PER_DOUBLING)
    size = int(2 ** (step / _SIZES_PER_DOUBLING))
    if size not in _timings or _timings[size].disturbed:
        _timings[size] = _time_streams(size, rounds)
    return min(map(min, _timings[size].turns.values())) * moved / size


def _time_streams(working_set: int, rounds: int) -> Timing:
    """Each library's copy and sum. Ours take part, which can only lower the floor."""

    def streams(count: int) -> tuple[list[np.ndarray], list[torch.Tensor]]:
        ones = np.ones(working_set // (4 * count), np.float32)
        arrays = [aligned_copy(ones) for _ in range(count)]
        return arrays, [torch.from_numpy(array) for array in arrays]

    (source, target), (source_tensor, target_tensor) = streams(2)
    (*terms, total), (*term_tensors, total_tensor) = streams(3)
    calls = {
        "NumPy copy": partial(np.copyto, target, source),
        "PyTorch copy": partial(target_tensor.copy_, source_tensor),
        "eltwise copy": partial(ew.positive, source, out=target),
        "PyTorch sum": partial(torch.add, *term_tensors, out=total_tensor),
        "eltwise sum": partial(ew.add, *terms, out=total),
    }
    return interleave(calls, rounds)
