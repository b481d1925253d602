"""Whether two contenders did the same work. Accuracy itself is the test suite's business."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from eltwise.arrays.ndarray import Array, numpy_type
from eltwise.graph.dtypes import BFLOAT16

# Loose enough for peers that round after every step and add up long sums in float32.
_TOLERANCE = {"float64": 1e-9, "float32": 5e-4, "float16": 1e-2, "bfloat16": 5e-2, "bool": 0}
# One element on the other side of a kink moves a whole sum.
_FEW_TERMS, _SUM_ALLOWANCE = 16, 10
_MOST_COMPARED = 20_000


def flatten(results: Any) -> list[Any]:
    if isinstance(results, tuple | list):
        return [array for item in results for array in flatten(item)]
    return [] if results is None else [results]


def as_arrays(results: Any) -> list[Array]:
    return list(map(_as_array, flatten(results)))


def _as_array(result: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(result, torch.Tensor):
        return np.asarray(result)
    if result.dtype == torch.bfloat16:
        return np.asarray(result.detach().view(torch.int16)).view(numpy_type(BFLOAT16))
    return np.asarray(result.detach())


def difference(results: Any, expected: Sequence[Array]) -> str | None:
    """What is wrong with the results, if anything."""
    found = as_arrays(results)
    kinds = [[f"{a.dtype}{list(a.shape)}" for a in arrays] for arrays in (found, expected)]
    if kinds[0] != kinds[1]:
        return f"gives {kinds[0]} and not {kinds[1]}"
    largest = max(reference.size for reference in expected)
    for array, reference in zip(found, expected, strict=True):
        if not reference.size:
            continue
        ours, theirs = _sample(reference), _sample(array)
        if np.isnan(ours).any():
            return "is compared with NaN, so the inputs are outside the domain"
        tolerance = _TOLERANCE[reference.dtype.name]
        if (terms := largest / reference.size) > _FEW_TERMS:
            tolerance *= _SUM_ALLOWANCE
        # Peers lose tails to cancellation, so errors are measured against 1 for each term at least.
        typical = max(np.sqrt(terms), np.median(np.abs(ours)))
        differing = np.mean(~np.isclose(theirs, ours, rtol=tolerance, atol=tolerance * typical))
        # Rounding puts a few elements on the other side of a jump.
        if differing > tolerance / 2:
            return f"differs in {differing:.2%} of the elements"
    return None


def _sample(array: Array) -> Array:
    places = np.linspace(0, array.size - 1, min(array.size, _MOST_COMPARED)).astype(np.intp)
    return array.flat[places].astype(np.float64)
