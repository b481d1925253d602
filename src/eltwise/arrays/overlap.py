"""Whether operands share memory, for the arrays of any library."""

import ctypes

import numpy as np

from eltwise.arrays.ndarray import Array
from eltwise.plan.layout import Layout

_SEARCH_LIMIT = 100_000


def _in_memory(memory: Array, layout: Layout) -> Array:
    bytes_per_element = np.dtype(f"u{layout.dtype.size}")
    return np.ndarray(layout.shape, bytes_per_element, memory, -layout.span()[0], layout.strides)


def alias(address: int, layout: Layout) -> Array:
    """The raw elements of a non-empty array, which the caller keeps alive."""
    low, high = layout.span()
    memory = (ctypes.c_char * (high - low)).from_address(address + low)
    return _in_memory(np.frombuffer(memoryview(memory), np.uint8), layout)


def overlap(a: Array, b: Array) -> bool:
    """Whether two arrays share an element; true too where that is very hard to decide."""
    return bool(np.may_share_memory(a, b, max_work=_SEARCH_LIMIT))  # type: ignore[arg-type]


def copy_with_strides(elements: Array, layout: Layout) -> Array:
    """A copy that a program planned for the original can read."""
    low, high = layout.span()
    copy = _in_memory(np.empty(high - low, np.uint8), layout)
    copy[...] = elements
    return copy
