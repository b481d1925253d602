"""Whether operands share memory, for the arrays of any library and device."""

import ctypes

import numpy as np

from eltwise.arrays.ndarray import Array
from eltwise.plan.layout import Layout

_SEARCH_LIMIT = 100_000
_ANYWHERE = 1 << 56


def _in_memory(memory: Array, layout: Layout) -> Array:
    bytes_per_element = np.dtype(f"u{layout.dtype.size}")
    return np.ndarray(layout.shape, bytes_per_element, memory, -layout.span()[0], layout.strides)


def _alias(address: int, layout: Layout) -> Array:
    low, high = layout.span()
    memory = (ctypes.c_char * (high - low)).from_address(address + low)
    return _in_memory(np.frombuffer(memoryview(memory), np.uint8), layout)


def overlap(a: Layout, b: Layout, apart: int) -> bool:
    """Whether two non-empty arrays, of which the second starts `apart` bytes after the first, share
    an element; true too where that is very hard to decide. No memory is read."""
    arrays = _alias(_ANYWHERE, a), _alias(_ANYWHERE + apart, b)
    return bool(np.may_share_memory(*arrays, max_work=_SEARCH_LIMIT))  # type: ignore[arg-type]


def copy_with_strides(address: int, layout: Layout) -> Array:
    """A copy of an array on the CPU, which a program planned for the original can read."""
    low, high = layout.span()
    copy = _in_memory(np.empty(high - low, np.uint8), layout)
    copy[...] = _alias(address, layout)
    return copy
