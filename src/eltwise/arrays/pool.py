"""Reuses the memory of large results, which otherwise cost more in page faults than in arithmetic.

A result is a view of a block, and NumPy makes every view of that view refer to the block itself.
So a block with no reference but the pool's own cannot be reached by anyone, and is free.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

SMALLEST_POOLED = 1 << 19  # the C allocator reuses smaller ones well
MAX_BYTES = 1 << 30
_MAX_BLOCKS = 128
_PAGE = 4096

# (block, where its first page starts), the most recently used last. The list is replaced, never
# changed, and a thread that is looking at a block makes it look taken, so there is no lock to
# deadlock in a finaliser or to inherit in a fork.
_blocks: list[tuple[NDArray[np.uint8], int]] = []


def _references_when_free() -> int:
    entry = (np.empty(0), 0)
    block, _ = entry
    return sys.getrefcount(block)


_FREE = _references_when_free()


def block_size(nbytes: int) -> int:
    """Sizes are rounded up by at most an eighth, so that similar shapes share blocks."""
    return nbytes + -nbytes % (1 << max(nbytes.bit_length() - 4, 0)) + _PAGE


def allocate(
    size: int, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...]
) -> NDArray[Any]:
    """An uninitialised, page-aligned array in a block of `size` bytes."""
    global _blocks
    blocks = _blocks
    for entry in reversed(blocks):
        block, start = entry
        if block.size == size and sys.getrefcount(block) == _FREE:
            if entry is not blocks[-1]:
                _blocks = [other for other in blocks if other is not entry] + [entry]
            return np.ndarray(shape, dtype, block, start, strides)
    try:
        block = np.empty(size, np.uint8)
    except MemoryError:
        release_memory()
        block = np.empty(size, np.uint8)
    start = -block.ctypes.data % _PAGE
    if size <= MAX_BYTES:
        # Forgetting a block that is in use is harmless: it is then freed with its last view.
        kept, total = [(block, start)], size
        for entry in reversed(_blocks):
            total += entry[0].size
            if total > MAX_BYTES or len(kept) == _MAX_BLOCKS:
                break
            kept.append(entry)
        _blocks = kept[::-1]
    return np.ndarray(shape, dtype, block, start, strides)


def release_memory() -> None:
    """Give back the memory kept for future results (at most 1 GiB). Live arrays are untouched."""
    global _blocks
    _blocks = []
